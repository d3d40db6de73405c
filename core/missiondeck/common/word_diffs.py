"""Pairs the removed and added lines of a change, and finds the words that differ in a pair."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate

lazy from rapidfuzz.distance import Indel

from missiondeck.common.alignment import Change, find_changes
from missiondeck.common.source_text import MARKER_PATTERN, TAB_MARKER

_MAX_COMPARISONS_PER_CHANGE = 2500
_MAX_COMPARED_LENGTH = 400
_MIN_PAIR_SIMILARITY = 0.5
_MIN_UNCHANGED_FRACTION = 0.3
_WORD_WINDOW_SIZE = 2000


def pair_lines(change: Change, old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Yield the index of each removed line and of the added line that replaced it, in order."""
    old_indexes = range(change.old_start, change.old_end)
    new_indexes = range(change.new_start, change.new_end)
    comparison_count = len(old_indexes) * len(new_indexes)
    if len(old_indexes) == len(new_indexes) or comparison_count > _MAX_COMPARISONS_PER_CHANGE:
        yield from zip(old_indexes, new_indexes, strict=False)
        return
    for old_index in old_indexes:
        old_text = old[old_index].strip()[:_MAX_COMPARED_LENGTH]
        scores = [
            Indel.normalized_similarity(old_text, new[index].strip()[:_MAX_COMPARED_LENGTH])
            for index in new_indexes
        ]
        if old_text and scores and max(scores) >= _MIN_PAIR_SIMILARITY:
            offset = scores.index(max(scores))
            yield old_index, new_indexes[offset]
            new_indexes = new_indexes[offset + 1 :]


def find_word_changes(old_text: str, new_text: str) -> list[Change]:
    """Return the character ranges that differ in two escaped lines; none if they are unrelated."""
    old, new = _get_word_pattern().findall(old_text), _get_word_pattern().findall(new_text)
    old_offsets = list(accumulate(map(len, old), initial=0))
    new_offsets = list(accumulate(map(len, new), initial=0))
    changes: list[Change] = []
    for old_start, old_end, new_start, new_end in find_changes(old, new, _WORD_WINDOW_SIZE):
        change = Change(
            old_offsets[old_start],
            old_offsets[old_end],
            new_offsets[new_start],
            new_offsets[new_end],
        )
        if changes and old_text[changes[-1].old_end : change.old_start] == " ":
            previous = changes.pop()
            change = change._replace(old_start=previous.old_start, new_start=previous.new_start)
        changes.append(change)
    changed_length = sum(change.old_end - change.old_start for change in changes)
    shorter_length = min(len(old_text.lstrip()), len(new_text.lstrip()))
    indent = min(len(text) - len(text.lstrip()) for text in (old_text, new_text))
    unchanged_length = len(old_text) - changed_length - indent
    return changes if unchanged_length >= shorter_length * _MIN_UNCHANGED_FRACTION else []


@cache
def _get_word_pattern() -> re.Pattern[str]:
    # Chinese and Japanese have no spaces, so each character is a word.
    return re.compile(f"{TAB_MARKER}|{MARKER_PATTERN}| {{1,4}}|[^\\W\u3040-\u30ff\u4e00-\u9fff]+|.")
