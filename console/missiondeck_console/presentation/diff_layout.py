"""Arranges a diff as rows: changed lines, their context, gaps and comments."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from missiondeck.common.alignment import Change
from missiondeck.common.diffs import CONTEXT_LINES, Side
from missiondeck_console.presentation.diff_document import DiffDocument
from missiondeck_console.presentation.lines import Line

_MIN_GAP_LENGTH = 3


class CodeRow(NamedTuple):
    """Line indexes. A context row has both; a changed row has both only when side by side."""

    old: int | None
    new: int | None
    is_changed: bool


class GapRow(NamedTuple):
    """Unchanged lines that are not shown, as indexes of the new side."""

    indexes: range


class TextRow(NamedTuple):
    line: Line
    # What an action on this row applies to, such as a comment.
    subject: object = None
    is_indented: bool = False
    is_wrapped: bool = True


class HeaderRow(NamedTuple):
    """The heading of a file. It is formatted when drawn, because its marks and counts change."""


type DiffRow = CodeRow | GapRow | TextRow | HeaderRow
type Annotations = Mapping[tuple[Side, int], Sequence[TextRow]]


class LayoutOptions(NamedTuple):
    is_side_by_side: bool = False
    is_whole_file: bool = False
    # Indexes of the new side that are shown even if no change is near.
    expanded_ranges: tuple[range, ...] = ()


def lay_out_diff(
    document: DiffDocument, options: LayoutOptions, annotations: Annotations
) -> tuple[list[DiffRow], list[int]]:
    """Return the rows, with `annotations` below their lines, and each change's first row index."""
    diff = document.diff
    visibility = _compute_visibility(document, options)
    rows: list[DiffRow] = []
    change_starts = []
    new_index = 0
    old_count, new_count = len(diff.old_lines), len(diff.new_lines)
    for change in [*diff.changes, Change(old_count, old_count, new_count, new_count)]:
        offset = change.old_start - change.new_start
        for row in _iter_context_rows(visibility, new_index, change.new_start, offset):
            _append_row(rows, row, annotations)
        change_starts.append(len(rows))
        for row in _iter_changed_rows(document, change, options.is_side_by_side):
            _append_row(rows, row, annotations)
        new_index = change.new_end
    return rows, change_starts[:-1]


def _append_row(rows: list[DiffRow], row: CodeRow | GapRow, annotations: Annotations) -> None:
    rows.append(row)
    if annotations and isinstance(row, CodeRow):
        if row.old is not None:
            rows += annotations.get(("old", row.old), ())
        if row.new is not None:
            rows += annotations.get(("new", row.new), ())


def _compute_visibility(document: DiffDocument, options: LayoutOptions) -> bytearray:
    """Return 1 for each line of the new side that is shown, and 0 for the others."""
    line_count = len(document.diff.new_lines)
    visibility = bytearray(line_count)
    ranges = [range(line_count)] if options.is_whole_file else list(options.expanded_ranges)
    ranges += (
        range(change.new_start - CONTEXT_LINES, change.new_end + CONTEXT_LINES)
        for change in document.diff.changes
    )
    for indexes in ranges:
        start, end = max(0, indexes.start), min(line_count, indexes.stop)
        visibility[start:end] = b"\1" * (end - start)
    return visibility


def _iter_context_rows(
    visibility: bytearray, start: int, end: int, old_offset: int
) -> Iterator[CodeRow | GapRow]:
    while start < end:
        is_visible = visibility[start]
        run_end = visibility.find(1 - is_visible, start, end)
        indexes = range(start, end if run_end < 0 else run_end)
        if is_visible or len(indexes) < _MIN_GAP_LENGTH:
            yield from (CodeRow(index + old_offset, index, False) for index in indexes)
        else:
            yield GapRow(indexes)
        start = indexes.stop


def _iter_changed_rows(
    document: DiffDocument, change: Change, is_side_by_side: bool
) -> Iterator[CodeRow]:
    new_index = change.new_start
    for old_index in range(change.old_start, change.old_end):
        paired_index = document.new_index_by_old.get(old_index) if is_side_by_side else None
        if paired_index is not None:
            yield from (CodeRow(None, index, True) for index in range(new_index, paired_index))
            new_index = paired_index + 1
        yield CodeRow(old_index, paired_index, True)
    yield from (CodeRow(None, index, True) for index in range(new_index, change.new_end))
