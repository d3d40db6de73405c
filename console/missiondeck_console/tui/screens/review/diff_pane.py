"""The scrolling pane that shows every file's diff, one after another.

The viewport is derived from the cursor and its screen row. Rows that load or fold elsewhere
therefore never move the cursor, and drawing needs the height of no row outside the viewport.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

from textual.strip import Strip

from missiondeck_console.presentation.diff_layout import CodeRow, DiffRow, GapRow, TextRow
from missiondeck_console.presentation.lines import BLANK_LINE
from missiondeck_console.tui.screens.review.row_painter import RowPainter
from missiondeck_console.tui.screens.review.sections import FileSection, Section, SectionContent
from missiondeck_console.tui.widgets.base import ScrollableCanvas
from missiondeck_console.tui.widgets.virtual_list import OPEN

_SCROLL_MARGIN = 3
_JUMP_SCREEN_ROW = 4
_FRAME_WIDTH = 2  # The cursor's column and the scrollbar.


class Position(NamedTuple):
    section_index: int = 0
    row_index: int = 0
    wrap_index: int = 0


class DiffPane(ScrollableCanvas):
    """`on_move` runs after the cursor moves. `on_draw` runs after `visible_positions` is set."""

    def __init__(self, on_move: Callable[[], None], on_draw: Callable[[], None]) -> None:
        super().__init__(classes="fill second")
        self._on_move, self._on_draw = on_move, on_draw
        self.sections: Sequence[Section] = [Section([TextRow(BLANK_LINE)])]
        self.cursor = Position()
        self.visible_positions: list[Position] = []
        self.search_pattern: re.Pattern[str] | None = None
        # The other end of the selected rows, in the cursor's section.
        self.selection_anchor: int | None = None
        # With `has_progress`, the heading of the cursor's file also shows `progress`.
        self.progress, self.has_progress = BLANK_LINE, False
        self._requested_screen_row = self._drawn_screen_row = 0

    @property
    def row_width(self) -> int:
        return max(1, self.size.width - _FRAME_WIDTH)

    @property
    def current_section(self) -> Section:
        return self.sections[self.cursor.section_index]

    @property
    def current_row(self) -> DiffRow:
        return self.current_section.content.rows[self.cursor.row_index]

    @property
    def selected_indexes(self) -> range:
        row_index = self.cursor.row_index
        anchor = row_index if self.selection_anchor is None else self.selection_anchor
        return range(min(anchor, row_index), max(anchor, row_index) + 1)

    def set_sections(self, sections: Sequence[Section], cursor: Position) -> None:
        self.sections, self.visible_positions, self.selection_anchor = sections, [], None
        self.move_cursor(cursor, self._drawn_screen_row)

    def set_content(self, section: Section, content: SectionContent) -> None:
        """Replace the rows of `section`. The cursor stays on the same line, or near it."""
        if section is self.current_section:
            old_content, (section_index, old_index, wrap_index) = section.content, self.cursor
            row_index = _find_matching_row(old_content.rows, old_index, content.rows)
            self.cursor = Position(section_index, row_index, wrap_index)
            self.selection_anchor = None
        section.content = content
        self.repaint_frame()

    def move_cursor(self, position: Position, screen_row: int | None = None) -> None:
        """Move the cursor and draw it in `screen_row`, by default in the upper half."""
        if screen_row is None:
            is_visible = position in self.visible_positions[1 : self.size.height // 2]
            screen_row = self.visible_positions.index(position) if is_visible else _JUMP_SCREEN_ROW
        if position.section_index != self.cursor.section_index:
            self.selection_anchor = None
        self.cursor = position
        self._requested_screen_row = self._drawn_screen_row = screen_row
        self.repaint_frame()
        self._on_move()

    def move_by(self, row_count: int) -> None:
        if abs(row_count) > 1:
            self.handle_wheel(row_count)
            return
        margin = min(_SCROLL_MARGIN, self.size.height // 3)
        screen_row = self._drawn_screen_row
        if screen_row > margin if row_count < 0 else screen_row < self.size.height - 1 - margin:
            screen_row += row_count
        self.move_cursor(self._offset_cursor(row_count), screen_row)

    def handle_wheel(self, row_count: int) -> None:
        self.move_cursor(self._offset_cursor(row_count), self._drawn_screen_row)

    def jump_to_fraction(self, fraction: float) -> None:
        starts = self._compute_section_starts()
        target = round(fraction * (starts[-1] - 1))
        section_index = bisect_right(starts, target) - 1
        position = Position(section_index, target - starts[section_index])
        if fraction == 1:
            position = position._replace(wrap_index=self._measure_height(position) - 1)
        self.move_cursor(position, _JUMP_SCREEN_ROW)

    def jump_to_change(self, direction: int) -> None:
        """Go to the adjacent change. A file whose changes are not shown counts as one."""
        section_index, row_index, _ = self.cursor
        starts = self.current_section.content.change_starts
        index = (
            bisect_right(starts, row_index) if direction > 0 else bisect_left(starts, row_index) - 1
        )
        if 0 <= index < len(starts):
            self.move_cursor(Position(section_index, starts[index]))
        elif 0 < (section_index := section_index + direction) < len(self.sections):
            starts = self.sections[section_index].content.change_starts or [0]
            self.move_cursor(Position(section_index, starts[0 if direction > 0 else -1]))

    def handle_click(self, row_index: int, is_double_click: bool) -> None:
        if row_index < len(self.visible_positions):
            self.move_cursor(self.visible_positions[row_index], row_index)
            if is_double_click:
                self.context.actions.run_action(OPEN)

    def draw_frame(self, width: int, height: int) -> list[Strip]:
        painter, row_painter = self.painter, self._create_row_painter()
        self.visible_positions = positions = self._list_visible_positions(height)
        cursor_style = "cursor" if self.has_focus else "cursor-idle"
        rows = []
        for position in positions:
            section_index, row_index, wrap_index = position
            is_selected = (
                section_index == self.cursor.section_index and row_index in self.selected_indexes
            )
            overlay = cursor_style if is_selected else ""
            marker = "┃" if is_selected and self.selection_anchor is not None else " "
            if position == self.cursor:
                marker = "▶" if self.has_focus else "▷"
            strip = row_painter.paint_row(
                self.sections[section_index], row_index, wrap_index, overlay
            )
            rows.append(painter.paint_literal(marker, f"accent {overlay}") + strip)
        top, bottom = positions[0], positions[-1]
        top_section = self.sections[top.section_index]
        if isinstance(top_section, FileSection) and top.row_index and top != self.cursor:
            rows[0] = painter.paint_literal(" ") + row_painter.paint_pinned_header(top_section)
        self._on_draw()
        starts = self._compute_section_starts()
        return self.add_scrollbar(
            self.pad_rows(rows, width - 1, height),
            starts[top.section_index] + top.row_index,
            starts[bottom.section_index] + bottom.row_index + 1,
            starts[-1],
        )

    def _create_row_painter(self) -> RowPainter:
        progress = (self.current_section, self.progress) if self.has_progress else None
        return RowPainter(self.painter, self.row_width, self.search_pattern, progress)

    def _compute_section_starts(self) -> list[int]:
        """Return the index among all rows of each section's first row, then the row count."""
        return list(accumulate((len(section.content.rows) for section in self.sections), initial=0))

    def _list_visible_positions(self, height: int) -> list[Position]:
        last_wrap_index = self._measure_height(self.cursor) - 1
        self.cursor = self.cursor._replace(wrap_index=min(self.cursor.wrap_index, last_wrap_index))
        # Below a file's heading, the first screen row is reserved for the pinned heading.
        screen_row = min(height - 1, max(self._requested_screen_row, min(1, self.cursor.row_index)))
        above = self._walk_rows(self.cursor, -1, screen_row)
        below = self._walk_rows(self.cursor, 1, height - 1 - len(above))
        if len(above) + len(below) + 1 < height:
            above = self._walk_rows(self.cursor, -1, height - 1 - len(below))
        self._drawn_screen_row = len(above)
        return [*reversed(above), self.cursor, *below]

    def _offset_cursor(self, row_count: int) -> Position:
        positions = self._walk_rows(self.cursor, 1 if row_count > 0 else -1, abs(row_count))
        if self.selection_anchor is not None:
            positions = [item for item in positions if item[0] == self.cursor.section_index]
        return positions[-1] if positions else self.cursor

    def _walk_rows(self, start: Position, direction: int, row_count: int) -> list[Position]:
        """Return up to `row_count` screen rows after `start` in `direction`, nearest first."""
        positions: list[Position] = []
        step = self._find_next_position if direction > 0 else self._find_previous_position
        while len(positions) < row_count and (
            position := step(positions[-1] if positions else start)
        ):
            positions.append(position)
        return positions

    def _find_next_position(self, position: Position) -> Position | None:
        section_index, row_index, wrap_index = position
        if wrap_index + 1 < self._measure_height(position):
            return Position(section_index, row_index, wrap_index + 1)
        if row_index + 1 < len(self.sections[section_index].content.rows):
            return Position(section_index, row_index + 1)
        return Position(section_index + 1) if section_index + 1 < len(self.sections) else None

    def _find_previous_position(self, position: Position) -> Position | None:
        section_index, row_index, wrap_index = position
        if wrap_index:
            return Position(section_index, row_index, wrap_index - 1)
        if row_index == 0:
            if section_index == 0:
                return None
            section_index -= 1
            row_index = len(self.sections[section_index].content.rows)
        previous = Position(section_index, row_index - 1)
        return previous._replace(wrap_index=self._measure_height(previous) - 1)

    def _measure_height(self, position: Position) -> int:
        section = self.sections[position.section_index]
        return self._create_row_painter().measure_height(section, position.row_index)


def _find_matching_row(old_rows: Sequence[DiffRow], index: int, rows: Sequence[DiffRow]) -> int:
    """Return the index in `rows` of the line at or above `old_rows[index]`."""
    anchors = (old_rows[candidate] for candidate in range(index, -1, -1))
    anchor = next((row for row in anchors if isinstance(row, CodeRow | GapRow)), None)
    if anchor is None:
        return min(index, len(rows) - 1)
    is_removed = isinstance(anchor, CodeRow) and anchor.new is None
    if isinstance(anchor, GapRow):
        line_index = anchor.indexes.start
    else:
        line_index = (anchor.old if is_removed else anchor.new) or 0
    match = 0
    for row_index, row in enumerate(rows):
        if isinstance(row, CodeRow):
            row_line_index = row.old if is_removed else row.new
        else:
            row_line_index = (
                row.indexes.start if isinstance(row, GapRow) and not is_removed else None
            )
        if row_line_index is not None:
            if row_line_index > line_index:
                break
            match = row_index
    return match
