"""Aligns two sequences by their longest common subsequence, in time linear in their length."""

from collections.abc import Iterator, Sequence
from itertools import compress, count
from typing import NamedTuple

lazy from rapidfuzz.distance import Indel, Postfix, Prefix

# The matcher is quadratic and holds the GIL: a square of this side takes about 40 ms.
DEFAULT_WINDOW_SIZE = 20_000


class Change(NamedTuple):
    """`old[old_start:old_end]` became `new[new_start:new_end]`. One range may be empty."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int

    def shift_by(self, offset: int) -> Change:
        return Change(*(index + offset for index in self))


def find_changes(
    old: Sequence[str], new: Sequence[str], window_size: int = DEFAULT_WINDOW_SIZE
) -> list[Change]:
    """Return the changes that turn `old` into `new`, in order.

    They are minimal unless both sides have more than `window_size` elements in common. Longer
    inputs are aligned one window at a time, which can miss a move that is longer than a window.
    """
    # An element that only one side has cannot match, and omitting it keeps the result minimal.
    codes = dict(zip(set(old).intersection(new), count(1)))
    old_codes, old_indexes = _encode_common_elements(old, codes)
    new_codes, new_indexes = _encode_common_elements(new, codes)
    changes, old_start, new_start = [], 0, 0
    for old_offset, new_offset, length in _iter_matches(old_codes, new_codes, window_size):
        for old_index, new_index in zip(
            old_indexes[old_offset : old_offset + length],
            new_indexes[new_offset : new_offset + length],
            strict=True,
        ):
            if old_index != old_start or new_index != new_start:
                changes.append(Change(old_start, old_index, new_start, new_index))
            old_start, new_start = old_index + 1, new_index + 1
    if old_start < len(old) or new_start < len(new):
        changes.append(Change(old_start, len(old), new_start, len(new)))
    return changes


def _encode_common_elements(
    elements: Sequence[str], codes: dict[str, int]
) -> tuple[list[int], list[int]]:
    """Return the positive codes of the `elements` that have one, and their indexes."""
    all_codes = list(map(codes.get, elements))
    return list(filter(None, all_codes)), list(compress(count(), all_codes))


def _iter_matches(
    old: list[int], new: list[int], window_size: int
) -> Iterator[tuple[int, int, int]]:
    """Yield the start in `old`, the start in `new` and the length of each matching run."""
    if old == new:  # Edits that only add and remove distinct elements need no matcher.
        yield 0, 0, len(old)
        return
    suffix_length = Postfix.similarity(old, new)
    old_end, new_end = len(old) - suffix_length, len(new) - suffix_length
    old_start = new_start = 0
    while old_start < old_end and new_start < new_end:
        is_last = (old_end - old_start) * (new_end - new_start) <= window_size**2
        size = max(old_end, new_end) if is_last else window_size
        old_window = old[old_start : min(old_end, old_start + size)]
        new_window = new[new_start : min(new_end, new_start + size)]
        if not is_last and (length := Prefix.similarity(old_window, new_window)) > size // 8:
            yield old_start, new_start, length
            old_start, new_start = old_start + length, new_start + length
            continue
        # The second half of a window is aligned again, together with what follows it.
        old_stop = new_stop = 0
        for opcode in Indel.opcodes(old_window, new_window):
            old_stop, new_stop = opcode.src_end, opcode.dest_end
            if opcode.tag == "equal":
                length = old_stop - opcode.src_start
                yield old_start + opcode.src_start, new_start + opcode.dest_start, length
            if not is_last and max(old_stop, new_stop) > size // 2:
                break
        old_start, new_start = old_start + old_stop, new_start + new_stop
    yield old_end, new_end, suffix_length


def slide_changes(changes: list[Change], old: Sequence[str], new: Sequence[str]) -> list[Change]:
    """Move each ambiguous insertion or deletion of lines to its most readable position.

    It joins a neighbouring change if it can reach one, and otherwise starts at the line with the
    least indentation, such as the start of a function.
    """
    result: list[Change] = []
    for index, change in enumerate(changes):
        if result and result[-1].old_end == change.old_start:
            change = _join_changes(result.pop(), change)
        upper_limit = result[-1].old_end if result else 0
        lower_limit = changes[index + 1].old_start if index + 1 < len(changes) else len(old)
        if change.old_start == change.old_end:
            lines, start, end = new, change.new_start, change.new_end
        elif change.new_start == change.new_end:
            lines, start, end = old, change.old_start, change.old_end
        else:
            result.append(change)
            continue
        max_up, max_down = change.old_start - upper_limit, lower_limit - change.old_end
        up = down = 0
        while up < max_up and lines[start - up - 1] == lines[end - up - 1]:
            up += 1
        while down < max_down and lines[start + down] == lines[end + down]:
            down += 1
        if result and up == max_up:
            result.append(_join_changes(result.pop(), change.shift_by(-up)))
        elif index + 1 < len(changes) and down == max_down:
            result.append(change.shift_by(down))
        else:
            offsets = range(down, -up - 1, -1)
            ranks = [_rank_first_line(lines[start + offset]) for offset in offsets]
            result.append(change.shift_by(offsets[ranks.index(min(ranks))]))
    return result


def _join_changes(first: Change, second: Change) -> Change:
    return Change(first.old_start, second.old_end, first.new_start, second.new_end)


def _rank_first_line(line: str) -> tuple[bool, int]:
    """Rank blank lines and closing brackets last, and other lines by their indentation."""
    content = line.lstrip()
    return content[:1] in ")]}", len(line) - len(content)
