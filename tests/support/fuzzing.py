"""Hypothesis strategies that make one change to a valid input, to reach a parser's later checks."""

import copy

from hypothesis import strategies as st

UNEXPECTED_VALUES = st.sampled_from(
    [None, True, -1, 0, 1.5, 2**70, "", "x", "\0", "../..", "approved", [], [[]], {}, {"id": 1}]
)


def _iter_member_paths(value, parent_path=()):
    members = value.items() if isinstance(value, dict) else ()
    for key, member in enumerate(value) if isinstance(value, list) else members:
        yield (*parent_path, key)
        yield from _iter_member_paths(member, (*parent_path, key))


@st.composite
def mutate_json(draw, document):
    """Return a copy of `document` with one member replaced or removed."""
    *parent_path, member_key = draw(st.sampled_from(list(_iter_member_paths(document))))
    parent = mutated_document = copy.deepcopy(document)
    for key in parent_path:
        parent = parent[key]
    if draw(st.integers(0, 4)):
        parent[member_key] = draw(UNEXPECTED_VALUES)
    else:
        del parent[member_key]
    return mutated_document


@st.composite
def mutate_bytes(draw, content):
    """Return a copy of `content` with up to four bytes replaced, inserted or removed."""
    start = draw(st.integers(0, len(content)))
    replacement = draw(st.binary(max_size=4))
    return content[:start] + replacement + content[start + draw(st.integers(0, 4)) :]
