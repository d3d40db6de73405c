"""The base classes of the console's widgets, and `StaticLines`."""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from textual import events
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from missiondeck_console.presentation.lines import BLANK_LINE, Line
from missiondeck_console.tui.actions import Action, BoundAction
from missiondeck_console.tui.context import ConsoleContext, get_context
from missiondeck_console.tui.painter import Painter

UP = Action("move.up", "up", "up k", in_footer=False)
DOWN = Action("move.down", "down", "down j", in_footer=False)
PAGE_UP = Action("move.page-up", "page up", "pageup ctrl+b ctrl+u", in_footer=False)
PAGE_DOWN = Action("move.page-down", "page down", "pagedown ctrl+f ctrl+d", in_footer=False)
TOP = Action("move.top", "top", "home g", "Go to the top", in_footer=False)
BOTTOM = Action("move.bottom", "bottom", "end G", "Go to the end", in_footer=False)

_ROWS_PER_WHEEL_STEP = 3
_MIN_DRAWABLE_WIDTH = 4


def find_first_focusable(root: Widget) -> Widget | None:
    """Return the first focusable widget among `root` and its descendants."""
    widgets = root.walk_children(Widget, with_self=True)
    return next((widget for widget in widgets if widget.focusable), None)


class BaseWidget(Widget):
    """A widget that has access to the context and can provide actions."""

    ALLOW_SELECT = False

    @property
    def context(self) -> ConsoleContext:
        return get_context(self)

    def get_actions(self) -> Iterable[BoundAction]:
        """Return the actions available while this widget or a descendant has the focus."""
        return ()


class Canvas(BaseWidget):
    """Draws all visible rows as one frame, and refreshes only the rows that changed."""

    _frame: Sequence[Strip] = ()
    _frame_size = Size(0, 0)
    _painter: Painter | None = None

    def draw_frame(self, width: int, height: int) -> list[Strip]:
        raise NotImplementedError

    @property
    def painter(self) -> Painter:
        if self._painter is None:
            self._painter = Painter(self.context.theme.current, self.rich_style.background_style)
        return self._painter

    def repaint_frame(self, restyle: bool = False) -> None:
        """Draw a new frame. Pass `restyle` after a theme change."""
        if restyle:
            self._painter = None
        if not self.is_attached or not self.size:
            self._frame_size = Size(0, 0)
            self.refresh()  # Otherwise Textual shows cached rows when a hidden widget reappears.
            return
        previous_frame, is_resized = self._frame, self._frame_size != self.size
        self._update_frame()
        dirty_regions = [
            Region(0, y, self.size.width, 1)
            for y, row in enumerate(self._frame)
            if is_resized or row != previous_frame[y]
        ]
        if dirty_regions:
            self.refresh(*dirty_regions)

    def render_line(self, y: int) -> Strip:
        if self._frame_size != self.size:
            self._update_frame()
        return self._frame[y] if y < len(self._frame) else Strip.blank(self.size.width)

    def pad_rows(self, rows: list[Strip], width: int, height: int) -> list[Strip]:
        """Return exactly `height` rows: `rows`, truncated or followed by blank rows of `width`."""
        return rows[:height] + [self.painter.fit_line(BLANK_LINE, width)] * (height - len(rows))

    def _update_frame(self) -> None:
        width, height = self._frame_size = self.size
        rows = self.draw_frame(width, height) if width >= _MIN_DRAWABLE_WIDTH and height else []
        self._frame = self.pad_rows(rows, width, height)


class ScrollableCanvas(Canvas, can_focus=True):
    """A canvas that implements its own scrolling, so its total content height can be unknown."""

    DEFAULT_CLASSES = "fill"

    def move_by(self, row_count: int) -> None:
        """Move the cursor or viewport down by `row_count` rows, or up if it is negative."""
        raise NotImplementedError

    def jump_to_fraction(self, fraction: float) -> None:
        """Move to `fraction` of the content, where 0 is the start and 1 is the end."""
        raise NotImplementedError

    def handle_click(self, row_index: int, is_double_click: bool) -> None:
        raise NotImplementedError

    def handle_wheel(self, row_count: int) -> None:
        self.move_by(row_count)

    def get_actions(self) -> Iterable[BoundAction]:
        yield UP(lambda: self.move_by(-1))
        yield DOWN(lambda: self.move_by(1))
        yield PAGE_UP(lambda: self.move_by(-max(1, self.size.height - 2)))
        yield PAGE_DOWN(lambda: self.move_by(max(1, self.size.height - 2)))
        yield TOP(lambda: self.jump_to_fraction(0))
        yield BOTTOM(lambda: self.jump_to_fraction(1))

    def add_scrollbar(
        self, rows: list[Strip], start_index: int, end_index: int, item_count: int
    ) -> list[Strip]:
        """Append a scrollbar column to `rows`, which show the items `[start_index:end_index]`."""
        thumb_rows = range(0)
        if start_index > 0 or end_index < item_count:
            visible_count = end_index - start_index
            thumb_height = max(1, len(rows) * visible_count // item_count)
            hidden_count = max(1, item_count - visible_count)
            thumb_top = round((len(rows) - thumb_height) * start_index / hidden_count)
            thumb_rows = range(thumb_top, thumb_top + thumb_height)
        thumb = self.painter.paint_literal("▐", "accent" if self.has_focus else "rule")
        track = self.painter.paint_literal(" ")
        return [row + (thumb if y in thumb_rows else track) for y, row in enumerate(rows)]

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) is None:
            return
        if offset.x == self.size.width - 1:
            self.jump_to_fraction(offset.y / max(1, self.size.height - 1))
        else:
            self.handle_click(offset.y, event.chain > 1)

    def on_mouse_scroll_down(self) -> None:
        self.handle_wheel(_ROWS_PER_WHEEL_STEP)

    def on_mouse_scroll_up(self) -> None:
        self.handle_wheel(-_ROWS_PER_WHEEL_STEP)

    def watch_has_focus(self, has_focus: bool, /) -> None:
        super().watch_has_focus(has_focus)
        self.repaint_frame()


class StaticLines(Canvas):
    """Shows a few lines without scrolling. Its height follows its content."""

    def __init__(
        self, *lines: Line, wrap: bool = False, id: str | None = None, classes: str = ""
    ) -> None:
        super().__init__(id=id, classes=f"static-lines {classes}")
        self.lines: Sequence[Line] = lines
        self.wrap = wrap

    def set_lines(self, lines: Sequence[Line]) -> None:
        is_unchanged = _get_appearance(lines) == _get_appearance(self.lines)
        self.lines = lines
        if is_unchanged:
            return
        can_wrap = self.wrap and self.is_attached
        height = self.measure_height(self.size.width) if can_wrap else len(lines)
        if height != self.size.height:
            self.refresh(layout=True)
        self.repaint_frame()

    def measure_height(self, width: int) -> int:
        return len(self._paint_rows(width))

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return self.measure_height(width)

    def draw_frame(self, width: int, height: int) -> list[Strip]:
        margin = self.painter.paint_literal(" ")
        return [Strip.join([margin, row, margin]) for row in self._paint_rows(width)]

    def on_click(self, event: events.Click) -> None:
        # Count from the bottom: lines that wrap, such as a message, precede the clickable ones.
        rows_from_end = self.size.height - event.y
        if not 0 < rows_from_end <= len(self.lines):
            return
        line = self.lines[-rows_from_end]
        right_start = self.size.width - 1 - Line(line.right).width
        spans, column = (line.right, right_start) if event.x >= right_start else (line.spans, 1)
        for span in spans:
            column += cell_len(span.display_text)
            if event.x < column:
                self.context.actions.activate_target(span.target)
                return

    def _paint_rows(self, width: int) -> list[Strip]:
        text_width = max(1, width - 2)
        if self.wrap:
            return [row for line in self.lines for row in self.painter.wrap_line(line, text_width)]
        return [self.painter.fit_line(line, text_width) for line in self.lines]


def _get_appearance(lines: Sequence[Line]) -> list[object]:
    """Return a comparison key for `lines` without click targets, which are new on every call."""
    return [
        (
            [(span.text, span.style, span.since) for span in (*line.spans, *line.right)],
            len(line.right),
            line.wrap_indent,
            line.fill,
            line.style,
            line.fallbacks,
        )
        for line in lines
    ]
