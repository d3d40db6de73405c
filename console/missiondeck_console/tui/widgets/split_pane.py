"""Two panes: side by side, or stacked in a narrow terminal."""

from collections.abc import Iterable

from textual.widget import Widget

from missiondeck_console.tui.actions import Action, BoundAction
from missiondeck_console.tui.widgets.base import BaseWidget, find_first_focusable

ZOOM = Action("pane.zoom", "zoom", "z", "Maximize or restore this pane", in_footer=False)
UNZOOM = Action("pane.unzoom", "both panes", "escape", "Show both panes again")
SWITCH_PANE = Action("pane.switch", "pane", "tab shift+tab", "Focus the other pane")

MIN_SIDE_BY_SIDE_WIDTH = 100
_MAX_FIRST_PANE_WIDTH = 84


class SplitPane(BaseWidget):
    """A list pane and its detail pane.

    `width_percent` is the width of `first_pane` when the panes are side by side.
    `stacked_height_percent` is its maximum height when they are stacked.
    """

    DEFAULT_CLASSES = "fill split"

    def __init__(
        self,
        first_pane: Widget,
        second_pane: Widget,
        width_percent: int = 45,
        stacked_height_percent: int = 45,
    ) -> None:
        super().__init__(first_pane, second_pane)
        self.first_pane = first_pane
        self.second_pane = second_pane
        self._width_percent = width_percent
        self._stacked_height_percent = stacked_height_percent
        self._zoomed_pane: Widget | None = None
        self._is_detail_enabled = True

    def on_mount(self) -> None:
        self._arrange_panes()

    def on_resize(self) -> None:
        self._arrange_panes()

    def get_actions(self) -> Iterable[BoundAction]:
        if not self._is_detail_enabled:
            return
        if self._zoomed_pane:
            yield UNZOOM(self._restore_panes)
        yield SWITCH_PANE(self._switch_pane)
        yield ZOOM(self._toggle_zoom)

    def zoom_pane(self, pane: Widget | None) -> None:
        """Show only `pane`, or both panes if it is None."""
        self._zoomed_pane = pane
        if self.is_attached:
            self._arrange_panes()
            if pane and self.has_focus_within and not pane.has_focus_within:
                self.screen.set_focus(find_first_focusable(pane))

    def set_detail_enabled(self, is_enabled: bool) -> None:
        """Show or hide the second pane. While it is hidden, the pane actions are unavailable."""
        if is_enabled != self._is_detail_enabled:
            self._is_detail_enabled = is_enabled
            self.zoom_pane(None if is_enabled else self.first_pane)

    def _restore_panes(self) -> None:
        self.zoom_pane(None)
        self.screen.set_focus(find_first_focusable(self.first_pane))

    def _toggle_zoom(self) -> None:
        focused_pane = self.second_pane if self.second_pane.has_focus_within else self.first_pane
        self.zoom_pane(None if self._zoomed_pane else focused_pane)

    def _switch_pane(self) -> None:
        if self._zoomed_pane is None:
            self.screen.focus_next()
        elif self._zoomed_pane is self.second_pane:
            self.zoom_pane(self.first_pane)
        else:
            self.zoom_pane(self.second_pane)

    def _arrange_panes(self) -> None:
        width = self.size.width or self.app.size.width
        is_stacked = width < MIN_SIDE_BY_SIDE_WIDTH
        is_zoomed = self._zoomed_pane is not None
        self.set_class(is_stacked, "stacked")
        self.second_pane.set_class(not is_zoomed, "second")
        for pane in (self.first_pane, self.second_pane):
            pane.display = self._zoomed_pane in (None, pane)
        styles = self.first_pane.styles
        side_width = min(_MAX_FIRST_PANE_WIDTH, width * self._width_percent // 100)
        styles.width = "1fr" if is_stacked or is_zoomed else side_width
        shares_height = is_stacked and not is_zoomed
        styles.height = "auto" if shares_height else "1fr"
        styles.max_height = f"{self._stacked_height_percent if shares_height else 100}%"
