"""The display text of a diff's lines: escaping, word highlights, wrapping and syntax styles.

Every operation on a screen row costs time in proportion to the row, however long its line is.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from rich.cells import cell_len, chop_cells

from missiondeck.common.diffs import Side, TextDiff
from missiondeck.common.source_text import MARKER_PATTERN, SPACE_MARKER, TAB_MARKER
from missiondeck.common.word_diffs import find_word_changes, pair_lines
from missiondeck_console.presentation.lines import Line, Span

type _Range = tuple[int, int]
type SyntaxBlock = tuple[Side, int]

_LONG_LINE_LENGTH = 2000
_ELISION_CONTEXT_LENGTH = 60
_MIN_ELIDED_LENGTH = 400
# A file up to this length is one syntax block, so that its multi-line strings are coloured right.
_MAX_SINGLE_BLOCK_LENGTH = 100_000
_LINES_PER_SYNTAX_BLOCK = 300
_MAX_MARKER_LENGTH = 40
_MARKER_REGEX = re.compile(MARKER_PATTERN)
_WHITESPACE_MARKERS = str.maketrans({TAB_MARKER[0]: " ", SPACE_MARKER: " "})


class DisplayLine(NamedTuple):
    text: str
    # The character ranges that differ from the paired line, in order.
    changed_ranges: Sequence[_Range]
    # Whether no character is wider than one cell.
    is_narrow: bool

    def get_row_starts(self, width: int) -> Sequence[int]:
        """Return the offset in `text` of each screen row of `width` cells."""
        text = self.text
        if len(text) > _LONG_LINE_LENGTH:
            return range(0, len(text), width if self.is_narrow else max(1, width // 2))
        starts = [0]
        while cell_len(remainder := text[starts[-1] :]) > width:
            row = (
                remainder[:width]
                if self.is_narrow
                else chop_cells(remainder[: 2 * width], width)[0]
            )
            # Only the first space of a run ends a row, so that the others remain visible.
            word_end = len(row[: max(0, row.rfind(" "))].rstrip(" "))
            length = word_end + 1 if word_end > len(row) // 2 else max(1, len(row))
            if length == len(remainder):
                break
            starts.append(starts[-1] + length)
        return starts


class DiffDocument:
    """Create it in a thread. `should_elide` omits the unchanged parts of very long lines."""

    def __init__(self, diff: TextDiff, *, should_elide: bool = True) -> None:
        self.diff, self.should_elide = diff, should_elide
        self.number_width = max(2, len(str(max(len(diff.old_lines), len(diff.new_lines)))))
        self.new_index_by_old = {
            old_index: new_index
            for change in diff.changes
            for old_index, new_index in pair_lines(change, diff.old_lines, diff.new_lines)
        }
        self._old_index_by_new = {new: old for old, new in self.new_index_by_old.items()}
        self._lines: dict[tuple[Side, int], DisplayLine] = {}
        self._syntax_lines: dict[SyntaxBlock, Sequence[Line]] = {}
        is_small = sum(map(len, diff.old_lines or diff.new_lines)) <= _MAX_SINGLE_BLOCK_LENGTH
        is_small = is_small and sum(map(len, diff.new_lines)) <= _MAX_SINGLE_BLOCK_LENGTH
        self._block_size = _MAX_SINGLE_BLOCK_LENGTH if is_small else _LINES_PER_SYNTAX_BLOCK
        sides: tuple[Side, ...] = ("old", "new")
        for side in sides:
            for index, line in enumerate(diff.get_lines(side)):
                if index == 0 or len(line) > _LONG_LINE_LENGTH:
                    self.get_line(side, index)  # Too slow to compute while drawing.

    def get_line(self, side: Side, index: int) -> DisplayLine:
        if (side, index) not in self._lines:
            old_index = index if side == "old" else self._old_index_by_new.get(index)
            new_index = index if side == "new" else self.new_index_by_old.get(index)
            if old_index is None or new_index is None:
                self._lines[side, index] = _build_line(self.diff.format_line(side, index), [])
            else:
                self._add_line_pair(old_index, new_index)
        return self._lines[side, index]

    def get_search_text(self, side: Side, index: int) -> str:
        """Return the text of `get_line`, without the cost of a word diff."""
        line = self._lines.get((side, index))
        return line.text if line else self.diff.format_line(side, index)

    def find_missing_block(self, side: Side, index: int) -> SyntaxBlock | None:
        """Return the syntax block of a line, unless `set_syntax_lines` has received it."""
        block = side, index // self._block_size
        return None if block in self._syntax_lines else block

    def get_block_source(self, block: SyntaxBlock) -> str:
        """Return text for a lexer, with the offsets of the display text. Long lines are empty."""
        side, start = block[0], block[1] * self._block_size
        indexes = range(len(self.diff.get_lines(side)))[start : start + self._block_size]
        texts = (self.get_search_text(side, index) for index in indexes)
        source = "\n".join("" if len(text) > _LONG_LINE_LENGTH else text for text in texts)
        return source.translate(_WHITESPACE_MARKERS)

    def set_syntax_lines(self, block: SyntaxBlock, lines: Sequence[Line]) -> None:
        self._syntax_lines[block] = lines

    def render_segment(
        self, side: Side, index: int, start: int, end: int, pattern: re.Pattern[str] | None
    ) -> tuple[Span, ...]:
        """Return the characters `start` to `end` of a line, highlighting matches of `pattern`."""
        line = self.get_line(side, index)
        text = line.text[start:end]
        styles = [""] * len(text)
        for range_start, range_end, style in self._iter_styles(side, index, start, end, pattern):
            first, last = max(0, range_start - start), min(len(text), range_end - start)
            if first < last:
                styles[first:last] = [style] * (last - first)
        spans, offset = [], 0
        for style, group in groupby(styles):
            length = len(list(group))
            spans.append(Span(text[offset : offset + length], style))  # It is already escaped.
            offset += length
        return tuple(spans)

    def _iter_styles(
        self, side: Side, index: int, start: int, end: int, pattern: re.Pattern[str] | None
    ) -> Iterator[tuple[int, int, str]]:
        """Yield styled ranges that may overlap `start` to `end`, in increasing precedence."""
        text, changed_ranges, _ = self.get_line(side, index)
        block_index, line_offset = divmod(index, self._block_size)
        if syntax_lines := self._syntax_lines.get((side, block_index)):
            offset = 0
            for span in syntax_lines[line_offset].spans:
                yield offset, offset + len(span.text), span.style
                offset += len(span.text)
        margin = _MAX_MARKER_LENGTH
        for match in _MARKER_REGEX.finditer(text, max(0, start - margin), end + margin):
            yield *match.span(), "muted" if match[0] == TAB_MARKER[0] else "warn"
        first = bisect_left(changed_ranges, start, key=itemgetter(1))
        last = bisect_left(changed_ranges, end, key=itemgetter(0))
        for changed_range in changed_ranges[first:last]:
            yield *changed_range, "removed-word" if side == "old" else "added-word"
        if pattern:
            margin = len(pattern.pattern)
            for match in pattern.finditer(text, max(0, start - margin), end + margin):
                yield *match.span(), "tab"

    def _add_line_pair(self, old_index: int, new_index: int) -> None:
        old_text = self.diff.format_line("old", old_index)
        new_text = self.diff.format_line("new", new_index)
        changes = find_word_changes(old_text, new_text)
        old_ranges = [(change.old_start, change.old_end) for change in changes]
        new_ranges = [(change.new_start, change.new_end) for change in changes]
        raw_lengths = len(self.diff.old_lines[old_index]), len(self.diff.new_lines[new_index])
        if self.should_elide and changes and max(raw_lengths) > _LONG_LINE_LENGTH:
            old_text, old_ranges = _elide_unchanged_text(old_text, old_ranges)
            new_text, new_ranges = _elide_unchanged_text(new_text, new_ranges)
        self._lines["old", old_index] = _build_line(old_text, old_ranges)
        self._lines["new", new_index] = _build_line(new_text, new_ranges)


def _build_line(text: str, changed_ranges: list[_Range]) -> DisplayLine:
    is_narrow = text.isascii() or all(cell_len(character) <= 1 for character in set(text))
    return DisplayLine(text, changed_ranges, is_narrow)


def _elide_unchanged_text(text: str, changed_ranges: list[_Range]) -> tuple[str, list[_Range]]:
    """Replace each long stretch between `changed_ranges` with its length."""
    pieces: list[str] = []
    ranges, offset, length = [], 0, 0
    for start, end in [*changed_ranges, (len(text), len(text))]:
        unchanged = text[offset:start]
        if (elided_length := len(unchanged) - 2 * _ELISION_CONTEXT_LENGTH) >= _MIN_ELIDED_LENGTH:
            head, tail = unchanged[:_ELISION_CONTEXT_LENGTH], unchanged[-_ELISION_CONTEXT_LENGTH:]
            unchanged = f"{head}‹{elided_length:,} unchanged characters›{tail}"
        pieces += (unchanged, text[start:end])
        length += len(unchanged) + end - start
        ranges.append((length - (end - start), length))
        offset = end
    return "".join(pieces), ranges[:-1]
