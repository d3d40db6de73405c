"""The diff engine: line diffs of two texts or byte strings, and their unified format."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from missiondeck.common.alignment import Change, find_changes, slide_changes
from missiondeck.common.source_text import (
    DEFAULT_ENCODING,
    DecodedText,
    decode_content,
    escape_text,
    split_lines,
)
from missiondeck.text import format_count

CONTEXT_LINES = 3

_MAX_LOOKALIKE_CANDIDATES = 16

type Side = Literal["old", "new"]


class DiffLine(NamedTuple):
    """`line_number` refers to the old text for a removed line, otherwise to the new text."""

    sign: Literal[" ", "-", "+"]
    line_number: int
    text: str


class Hunk(NamedTuple):
    old_start: int
    new_start: int
    lines: list[DiffLine]


@dataclass(frozen=True, eq=False)
class TextDiff:
    """The lines of both sides, with their terminators, and the changes between them."""

    old_lines: Sequence[str] = ()
    new_lines: Sequence[str] = ()
    changes: Sequence[Change] = ()
    # The properties that the lines do not show, such as an encoding or a binary file's hash.
    notes: tuple[str, ...] = ()
    # Whether every line of both sides ends in CRLF. A note then replaces the per-line markers.
    is_crlf: bool = False

    @cached_property
    def added_count(self) -> int:
        return sum(change.new_end - change.new_start for change in self.changes)

    @cached_property
    def removed_count(self) -> int:
        return sum(change.old_end - change.old_start for change in self.changes)

    def get_lines(self, side: Side) -> Sequence[str]:
        return self.old_lines if side == "old" else self.new_lines

    def format_line(self, side: Side, index: int) -> str:
        """Return the line at `index`, escaped so that it looks like no other line."""
        line = (self.old_lines if side == "old" else self.new_lines)[index]
        content = line.removesuffix("\r\n" if self.is_crlf else "\n")
        text = escape_text(content)
        if len(content) == len(line):
            text += " ‹no newline›"
        if (column := self._lookalike_columns.get((side, index))) is not None:
            text += f" ‹column {column + 1} is U+{ord(line[column]):04X}›"
        return text

    def iter_hunks(self) -> Iterator[Hunk]:
        for group in self._group_changes():
            leading_count = min(CONTEXT_LINES, group[0].new_start)
            new_index = group[0].new_start - leading_count
            hunk = Hunk(group[0].old_start - leading_count + 1, new_index + 1, [])
            for old_start, old_end, new_start, new_end in group:
                hunk.lines.extend(self._iter_lines(" ", new_index, new_start))
                hunk.lines.extend(self._iter_lines("-", old_start, old_end))
                hunk.lines.extend(self._iter_lines("+", new_start, new_end))
                new_index = new_end
            end_index = min(len(self.new_lines), new_index + CONTEXT_LINES)
            hunk.lines.extend(self._iter_lines(" ", new_index, end_index))
            yield hunk

    def format_unified(self) -> list[str]:
        """Return the notes and hunks of a unified diff, without the file header."""
        output = [f"\\ {note}" for note in self.notes]
        for old_start, new_start, lines in self.iter_hunks():
            signs = [line.sign for line in lines]
            old_range = _format_range(old_start, len(lines) - signs.count("+"))
            new_range = _format_range(new_start, len(lines) - signs.count("-"))
            output.append(f"@@ -{old_range} +{new_range} @@")
            output += (line.sign + line.text for line in lines)
        return output

    def map_range(self, start: int, end: int) -> tuple[range, bool]:
        """Return what became of `old_lines[start:end]`, and whether a change touches it."""
        new_start, new_end, is_changed = start, end, False
        for change in self.changes:
            if change.old_end <= start and not change.old_start == start == end:
                offset = change.new_end - change.old_end
                new_start, new_end = start + offset, end + offset
            elif change.old_start < end or change.old_start == start:
                is_changed = True
                if change.old_start <= start:
                    new_start = change.new_start
                new_end = change.new_end + max(0, end - change.old_end)
            else:
                break
        return range(new_start, new_end), is_changed

    def _iter_lines(self, sign: Literal[" ", "-", "+"], start: int, end: int) -> Iterator[DiffLine]:
        side: Side = "old" if sign == "-" else "new"
        for index in range(start, end):
            yield DiffLine(sign, index + 1, self.format_line(side, index))

    def _group_changes(self) -> list[list[Change]]:
        groups: list[list[Change]] = []
        for change in self.changes:
            if groups and change.new_start - groups[-1][-1].new_end <= 2 * CONTEXT_LINES:
                groups[-1].append(change)
            else:
                groups.append([change])
        return groups

    @cached_property
    def _lookalike_columns(self) -> dict[tuple[Side, int], int]:
        """The first differing column of each removed and added line that may look alike."""
        columns: dict[tuple[Side, int], int] = {}
        for old_start, old_end, new_start, new_end in self.changes:
            old_block = self.old_lines[old_start:old_end]
            new_block = self.new_lines[new_start:new_end]
            if all(map(str.isascii, old_block)) and all(map(str.isascii, new_block)):
                continue
            indexes_by_length: dict[int, list[int]] = {}
            for old_index, line in enumerate(old_block, old_start):
                indexes_by_length.setdefault(len(line), []).append(old_index)
            for new_index, line in enumerate(new_block, new_start):
                candidates = indexes_by_length.get(len(line), [])
                for old_index in candidates[:_MAX_LOOKALIKE_CANDIDATES]:
                    column = _find_lookalike_column(self.old_lines[old_index], line)
                    if column is not None:
                        columns["old", old_index] = columns["new", new_index] = column
                        candidates.remove(old_index)
                        break
        return columns


def diff_texts(before: str, after: str) -> TextDiff:
    """Return the line diff from `before` to `after`. A changed line ending is a change."""
    old, new = split_lines(before), split_lines(after)
    changes = slide_changes(find_changes(old, new), old, new)
    crlf_count = before.count("\r\n") + after.count("\r\n")
    is_crlf = 0 < crlf_count == before.count("\n") + after.count("\n")
    return TextDiff(old, new, changes, ("CRLF line endings",) if is_crlf else (), is_crlf)


def diff_contents(before: bytes | None, after: bytes | None) -> TextDiff:
    """Return the diff of two versions of a file. None is a version that does not exist."""
    old = None if before is None else decode_content(before)
    new = None if after is None else decode_content(after)
    diff = diff_texts(old.text if old else "", new.text if new else "")
    old_description, new_description = _describe_content(before, old), _describe_content(after, new)
    if before is None or after is None or old_description == new_description:
        notes = [old_description or new_description]
    else:
        notes = [
            f"was: {old_description or DEFAULT_ENCODING}",
            f"now: {new_description or DEFAULT_ENCODING}",
        ]
    return replace(diff, notes=(*filter(None, notes), *diff.notes))


def format_unified_diff(before: str, after: str, old_label: str, new_label: str) -> list[str]:
    """Return the lines of a unified diff with its file header; no lines for equal texts."""
    if before == after:
        return []
    return [f"--- {old_label}", f"+++ {new_label}", *diff_texts(before, after).format_unified()]


def _describe_content(content: bytes | None, decoded: DecodedText | None) -> str:
    """Describe `content`, unless it is missing or is non-empty UTF-8 text without a BOM."""
    if content is None:
        return ""
    if decoded is None:
        digest = hashlib.sha256(content).hexdigest()
        return f"binary, {format_count(len(content), 'byte')}, sha256:{digest}"
    if not content:
        return "empty file"
    return "" if decoded.encoding == DEFAULT_ENCODING else decoded.encoding


def _find_lookalike_column(old_line: str, new_line: str) -> int | None:
    """Return the first differing column, if each difference could be between homoglyphs."""
    first_column = None
    pairs: Iterable[tuple[str, str]] = zip(old_line, new_line, strict=True)
    for column, (old, new) in enumerate(pairs):
        if old != new:
            if (old + new).isascii() or " " in (old, new) or not (old + new).isprintable():
                return None
            first_column = column if first_column is None else first_column
    return first_column


def _format_range(start: int, length: int) -> str:
    return f"{start if length else start - 1},{length}"
