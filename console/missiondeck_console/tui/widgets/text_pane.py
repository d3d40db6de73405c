"""A scrollable pane of wrapped lines. Only the visible lines are wrapped."""

from asyncio import to_thread
from collections.abc import Awaitable, Callable, Hashable, Sequence
from inspect import isawaitable, iscoroutinefunction
from typing import NamedTuple

from textual.strip import Strip

from missiondeck.errors import MissiondeckError
from missiondeck_console.presentation.lines import Line, make_paragraph
from missiondeck_console.tui.widgets.base import ScrollableCanvas

type LineLoader = Callable[[], Sequence[Line] | Awaitable[Sequence[Line]]]

_GUTTER_WIDTH = 3  # Two margins and the scrollbar.
_LINES_ABOVE_HIGHLIGHT = 3


class _ScrollPosition(NamedTuple):
    line_index: int = 0
    row_index: int = 0  # Among the rows that the line wraps into.


class _LoadRequest(NamedTuple):
    loader: LineLoader
    content_key: Hashable


class TextPane(ScrollableCanvas):
    """Shows lines. An update with an unchanged `content_key` keeps the scroll position."""

    def __init__(self, lines: Sequence[Line] = (), id: str | None = None) -> None:
        super().__init__(id=id)
        self.lines = lines
        self.highlighted_index: int | None = None
        self._content_key: Hashable = None
        self._top_position = _ScrollPosition()
        self._line_index_by_row: list[int] = []
        self._pending_request: _LoadRequest | None = None
        self._is_loader_running = False

    @property
    def top_line_index(self) -> int:
        return self._top_position.line_index

    @property
    def is_at_end(self) -> bool:
        end_position = self._offset_position(_ScrollPosition(len(self.lines)), -self.size.height)
        return self._clamp_top_position() >= end_position

    def set_lines(self, lines: Sequence[Line], content_key: Hashable = None) -> None:
        self._pending_request = None
        self._replace_lines(lines, content_key)

    def load_lines(self, loader: LineLoader, content_key: Hashable = None) -> None:
        """Show the result of `loader`, superseding earlier requests.

        A `loader` that is not a coroutine function runs in a thread.
        """
        self._pending_request = _LoadRequest(loader, content_key)
        if not self._is_loader_running:
            self._is_loader_running = True
            self.app.run_worker(self._process_load_requests)  # type: ignore[arg-type]

    def scroll_to_line(self, index: int, *, highlight: bool = False) -> None:
        """Scroll the line at `index` to the top, or with `highlight` to just below the top."""
        self.highlighted_index = index if highlight else None
        top_index = index - _LINES_ABOVE_HIGHLIGHT if highlight else index
        self._top_position = _ScrollPosition(max(0, top_index))
        self.repaint_frame()

    def measure_height(self, width: int) -> int:
        return sum(len(self.painter.wrap_line(line, width)) for line in self.lines)

    def handle_lines_changed(self) -> None:
        """React to a replacement of `lines`. Subclasses override this."""

    def move_by(self, row_count: int) -> None:
        self._top_position = self._offset_position(self._clamp_top_position(), row_count)
        self.repaint_frame()

    def jump_to_fraction(self, fraction: float) -> None:
        self._top_position = _ScrollPosition(int(fraction * len(self.lines)))
        self.repaint_frame()

    def handle_click(self, row_index: int, is_double_click: bool) -> None:
        if row_index < len(self._line_index_by_row):
            spans = self.lines[self._line_index_by_row[row_index]].spans
            target = next((span.target for span in spans if span.target), None)
            self.context.actions.activate_target(target)

    def draw_frame(self, width: int, height: int) -> list[Strip]:
        start_index, skipped_row_count = self._top_position = self._clamp_top_position()
        rows: list[Strip] = []
        self._line_index_by_row = []
        index = start_index
        while index < len(self.lines) and len(rows) < height:
            line_rows = self._paint_line(index)[skipped_row_count if index == start_index else 0 :]
            rows += line_rows
            self._line_index_by_row += [index] * len(line_rows)
            index += 1
        end_index = index - 1 if len(rows) > height else index
        margin = self.painter.paint_literal(" ")
        rows = self.pad_rows(rows, width - _GUTTER_WIDTH, height)
        rows = [Strip.join([margin, row, margin]) for row in rows]
        return self.add_scrollbar(rows, start_index, end_index, len(self.lines))

    async def _process_load_requests(self) -> None:
        try:
            while request := self._pending_request:
                lines = await _run_loader(request.loader)
                # Only a request for other content discards the result. Otherwise, content that
                # changes faster than it loads would never be drawn.
                latest_request = self._pending_request
                if latest_request and latest_request.content_key == request.content_key:
                    self._replace_lines(lines, request.content_key)
                if self._pending_request is request:
                    self._pending_request = None
        finally:
            self._is_loader_running = False

    def _replace_lines(self, lines: Sequence[Line], content_key: Hashable) -> None:
        if content_key != self._content_key:
            self._top_position = _ScrollPosition()
            self.highlighted_index = None
        self.lines = lines
        self._content_key = content_key
        self._line_index_by_row = []
        self.handle_lines_changed()
        self.repaint_frame()

    def _scroll_past_end(self) -> None:
        """Make the next frame end with the last line."""
        self._top_position = _ScrollPosition(len(self.lines))

    def _paint_line(self, index: int) -> list[Strip]:
        overlay = "cursor" if index == self.highlighted_index else ""
        text_width = max(1, self.size.width - _GUTTER_WIDTH)
        return self.painter.wrap_line(self.lines[index], text_width, overlay)

    def _clamp_top_position(self) -> _ScrollPosition:
        """Return the scroll position, limited so that scrolling stops at the end of the text."""
        line_index, row_index = position = self._top_position
        if line_index < len(self.lines):
            if row_index:
                last_row_index = len(self._paint_line(line_index)) - 1
                position = _ScrollPosition(line_index, min(row_index, last_row_index))
            if position == (0, 0) or len(self.lines) - line_index > self.size.height:
                return position
        end_position = _ScrollPosition(len(self.lines))
        return min(position, self._offset_position(end_position, -self.size.height))

    def _offset_position(self, position: _ScrollPosition, row_count: int) -> _ScrollPosition:
        line_index, row_index = position.line_index, position.row_index + row_count
        while row_index < 0 and line_index > 0:
            line_index -= 1
            row_index += len(self._paint_line(line_index))
        while line_index < len(self.lines):
            if row_index < (line_height := len(self._paint_line(line_index))):
                break
            line_index, row_index = line_index + 1, row_index - line_height
        return _ScrollPosition(line_index, max(0, row_index))


async def _run_loader(loader: LineLoader) -> Sequence[Line]:
    """Return the lines from `loader`, or the message of an expected error that it raises."""
    try:
        result = loader() if iscoroutinefunction(loader) else await to_thread(loader)
        return await result if isawaitable(result) else result
    except (MissiondeckError, OSError) as error:
        return make_paragraph(str(error), "bad")
