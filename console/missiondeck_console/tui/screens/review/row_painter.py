"""Paints one screen row of a diff row."""

import re
from collections.abc import Sequence

from textual.strip import Strip

from missiondeck.common.diffs import Side
from missiondeck.text import format_count
from missiondeck_console.presentation.diff_document import DiffDocument
from missiondeck_console.presentation.diff_layout import CodeRow, GapRow, HeaderRow, TextRow
from missiondeck_console.presentation.lines import BLANK_LINE, Line, make_line
from missiondeck_console.presentation.review_files import format_file_header
from missiondeck_console.tui.painter import Painter
from missiondeck_console.tui.screens.review.sections import FileSection, Section, SectionContent

_SIGN_WIDTH = 3
_TEXT_INDENT = 4
_CHANGE_STYLES = {"old": ("−", "removed"), "new": ("+", "added")}


class RowGeometry:
    """The wrapping of the code rows of `content` in `width` cells. Any thread can use it."""

    def __init__(self, content: SectionContent, document: DiffDocument, width: int) -> None:
        self.document, self.is_side_by_side = document, content.is_side_by_side
        self.column_width = (width - 1) // 2 if content.is_side_by_side else width
        self.text_width = max(2, self.column_width - document.number_width - _SIGN_WIDTH)

    def list_cells(self, row: CodeRow) -> list[tuple[Side, int | None]]:
        """Return the side and line index of each column of `row`."""
        if self.is_side_by_side:
            return [("old", row.old), ("new", row.new)]
        return [("old", row.old) if row.new is None else ("new", row.new)]

    def get_row_starts(self, side: Side, index: int | None) -> Sequence[int]:
        if index is None:
            return ()
        return self.document.get_line(side, index).get_row_starts(self.text_width)

    def measure_height(self, row: CodeRow) -> int:
        return max(len(self.get_row_starts(*cell)) for cell in self.list_cells(row))


class RowPainter:
    """Paints rows of exactly `width` cells.

    Matches of `pattern` are highlighted. `progress` adds a text to the heading of one section.
    """

    def __init__(
        self,
        painter: Painter,
        width: int,
        pattern: re.Pattern[str] | None,
        progress: tuple[Section, Line] | None,
    ) -> None:
        self._painter, self._width, self._pattern = painter, width, pattern
        self._progress = progress

    def measure_height(self, section: Section, row_index: int) -> int:
        content = section.content
        row = content.rows[row_index]
        if isinstance(row, CodeRow) and content.document:
            return RowGeometry(content, content.document, self._width).measure_height(row)
        return len(self._paint_text(section, row_index, ""))

    def paint_row(self, section: Section, row_index: int, wrap_index: int, overlay: str) -> Strip:
        content = section.content
        row = content.rows[row_index]
        if not (isinstance(row, CodeRow) and content.document):
            return self._paint_text(section, row_index, overlay)[wrap_index]
        geometry = RowGeometry(content, content.document, self._width)
        first_cell, *other_cells = (
            self._paint_cell(geometry, side, index, row.is_changed, wrap_index, overlay)
            for side, index in geometry.list_cells(row)
        )
        if other_cells:
            divider = self._painter.paint_literal("│".ljust(2 - self._width % 2), "rule")
            first_cell = Strip.join([first_cell, divider, *other_cells])
        return first_cell.crop(0, self._width)

    def paint_pinned_header(self, section: FileSection) -> Strip:
        return self._painter.fit_line(self._format_header(section, is_pinned=True), self._width)

    def _format_header(self, section: FileSection, *, is_pinned: bool = False) -> Line:
        progress_section, progress = self._progress or (None, BLANK_LINE)
        suffix = progress if section is progress_section else BLANK_LINE
        return format_file_header(
            section.session, section.file, section.displayed_counts, suffix, is_pinned=is_pinned
        )

    def _paint_cell(
        self,
        geometry: RowGeometry,
        side: Side,
        index: int | None,
        is_changed: bool,
        wrap_index: int,
        overlay: str,
    ) -> Strip:
        painter, document = self._painter, geometry.document
        if index is None:
            return painter.fit_line(BLANK_LINE, geometry.column_width, overlay)
        sign, style = _CHANGE_STYLES[side] if is_changed else (" ", "")
        starts = geometry.get_row_starts(side, index)
        line = Line(style=f"{style}-line" if style else "")
        if wrap_index < len(starts):
            is_last = wrap_index + 1 == len(starts)
            end = len(document.get_line(side, index).text) if is_last else starts[wrap_index + 1]
            spans = document.render_segment(side, index, starts[wrap_index], end, self._pattern)
            line = line._replace(spans=spans)
        number = str(index + 1)
        if wrap_index:
            number, sign = "", "↪" if wrap_index < len(starts) else " "
        gutter = f"{number:>{document.number_width}} {sign} "
        # The cursor covers only the gutter of a changed line, whose background carries meaning.
        return painter.paint_literal(gutter, f"{style or 'muted'} {overlay}") + painter.fit_line(
            line, geometry.text_width, "" if is_changed else overlay
        )

    def _paint_text(self, section: Section, row_index: int, overlay: str) -> list[Strip]:
        row, painter = section.content.rows[row_index], self._painter
        if isinstance(row, HeaderRow) and isinstance(section, FileSection):
            line = self._format_header(section)
            return painter.wrap_line(line, self._width, overlay)
        if isinstance(row, GapRow):
            text = f"  ⋯ {format_count(len(row.indexes), 'unchanged line')}"
            return [painter.fit_line(make_line((text, "info")), self._width, overlay)]
        assert isinstance(row, TextRow)
        if not row.is_wrapped:
            return [painter.fit_line(row.line, self._width, overlay)]
        indent_width = min(_TEXT_INDENT, self._width - 1) if row.is_indented else 0
        indent = painter.paint_literal(" " * indent_width, overlay)
        strips = painter.wrap_line(row.line, self._width - indent_width, overlay)
        return [indent + strip for strip in strips]
