"""A pane for text that grows at its end."""

from collections.abc import Hashable, Sequence

from missiondeck_console.presentation.lines import Line
from missiondeck_console.tui.widgets.text_pane import TextPane


class LogPane(TextPane):
    """Follows the end of its text. After the user scrolls up, updates wait until they return."""

    is_following = True
    _log_key: Hashable = None
    _latest_lines: Sequence[Line] = ()

    @property
    def has_pending_lines(self) -> bool:
        return self.lines is not self._latest_lines

    def set_log(self, lines: Sequence[Line], log_key: Hashable = None) -> None:
        """Show `lines`. A new `log_key` starts at the end again."""
        self.is_following |= log_key != self._log_key
        self._latest_lines, self._log_key = lines, log_key
        if self.is_following and self.has_pending_lines:
            self.set_lines(lines, log_key)

    def handle_lines_changed(self) -> None:
        self._scroll_past_end()

    def on_resize(self) -> None:
        if self.is_following:
            self.jump_to_fraction(1)

    def move_by(self, row_count: int) -> None:
        super().move_by(row_count)
        self._update_following()

    def jump_to_fraction(self, fraction: float) -> None:
        super().jump_to_fraction(fraction)
        self._update_following()

    def _update_following(self) -> None:
        self.is_following = self.is_at_end
        if self.is_following and self.has_pending_lines:
            self.set_lines(self._latest_lines, self._log_key)
