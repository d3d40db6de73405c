"""The dialog that follows the output of a Mission's running checks."""

import asyncio
from collections.abc import Iterable

from textual.widget import Widget

from missiondeck.bridge.git.checks import read_check_progress
from missiondeck.missions.domain.records import Mission
from missiondeck.missions.workspace import Workspace
from missiondeck_console.presentation import git_status
from missiondeck_console.presentation.lines import make_line
from missiondeck_console.tui.widgets.base import StaticLines
from missiondeck_console.tui.widgets.dialog import Dialog
from missiondeck_console.tui.widgets.log_pane import LogPane

_POLL_INTERVAL_SECONDS = 0.2


class CheckLogDialog(Dialog[None]):
    def __init__(self, workspace: Workspace, mission: Mission) -> None:
        super().__init__(mission.title)
        self._workspace, self._mission = workspace, mission
        self._status, self._log_pane = StaticLines(make_line()), LogPane()

    def compose_content(self) -> Iterable[Widget]:
        yield from (self._status, self._log_pane)

    def fit_content(self) -> None:
        self._log_pane.styles.height = max(1, self.available_height - 1)

    def on_mount(self) -> None:
        self.call_later(self._update_log)
        self.set_interval(_POLL_INTERVAL_SECONDS, self._update_log)

    async def _update_log(self) -> None:
        progress = await asyncio.to_thread(read_check_progress, self._workspace, self._mission.id)
        if progress is None:
            text = "No check is running now. The review has each result and its log."
            self._status.set_lines([make_line((text, "muted"))])
            return
        self._status.set_lines([git_status.format_check_heading(self._mission, progress.command)])
        self._log_pane.set_log(git_status.format_check_output(progress.log_tail), progress.command)
