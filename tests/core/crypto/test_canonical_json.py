import pytest
import rfc8785
from hypothesis import example, given, settings
from hypothesis import strategies as st

from missiondeck.crypto.canonical_json import CanonicalJsonError, canonicalize_json

json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**53) + 1, 2**53 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda values: st.lists(values) | st.dictionaries(st.text() | st.sampled_from("aB_1"), values),
    max_leaves=8,
)


@settings(max_examples=300)
@given(json_values)
@example({"text": "".join(map(chr, range(0x100))) + "\u2028\U0001f600"})
@example({"\U0001f600": 1, "\ufb33": 2})
@example({"numbers": [1.0, 1e21, 1e-7, -0.0]})
def test_output_equals_the_rfc8785_library(value):
    assert canonicalize_json(value) == rfc8785.dumps(value)


@pytest.mark.parametrize("value", [float("nan"), 2**53, -(2**53), "\ud800"], ids=ascii)
def test_value_without_a_canonical_form_is_rejected(value):
    with pytest.raises(CanonicalJsonError):
        canonicalize_json({"key": [value]})
