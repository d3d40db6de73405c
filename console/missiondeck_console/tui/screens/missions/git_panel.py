"""The panel that shows a git Mission's running check, or whether it is merged."""

import asyncio
from collections.abc import Iterator

from missiondeck.missions.domain.view import MissionView
from missiondeck.missions.interfaces import MissionSource
from missiondeck_console.tui.actions import BoundAction
from missiondeck_console.tui.screens.missions.presenter import MERGE, MissionPresenter
from missiondeck_console.tui.shared_actions import CHECK_LOG
from missiondeck_console.tui.view import Reloader
from missiondeck_console.tui.widgets.base import StaticLines
lazy from missiondeck.bridge.git.checks import read_check_progress
lazy from missiondeck_console.presentation import git_status
lazy from missiondeck_console.tui.screens.missions.check_log import CheckLogDialog

_POLL_INTERVAL_SECONDS = 0.5
_LOG_ROW_COUNT = 4


class GitPanel(StaticLines):
    """Takes no rows unless it has something to show. A check's output causes no snapshot."""

    def __init__(self, presenter: MissionPresenter) -> None:
        super().__init__()
        self._presenter = presenter
        self._subject: tuple[MissionSource, MissionView] | None = None
        self._is_checking = False
        self._reloader = Reloader(self, self._reload_lines)

    def on_mount(self) -> None:
        self._timer = self.set_interval(
            _POLL_INTERVAL_SECONDS, self._reloader.request_reload, pause=True
        )

    def show_mission(self, source: MissionSource, view: MissionView) -> None:
        if self._subject and self._subject[1].mission.id != view.mission.id:
            self.clear_mission()
        if source.workspace and view.mission.git:
            self._subject = source, view
            self._timer.resume()
            self._reloader.request_reload()

    def clear_mission(self) -> None:
        self._subject, self._is_checking = None, False
        self._timer.pause()
        self.set_lines([])

    def get_log_actions(self) -> Iterator[BoundAction]:
        if self._is_checking and self._subject and (workspace := self._subject[0].workspace):
            mission = self._subject[1].mission
            yield CHECK_LOG(
                lambda: self.context.dialogs.push_dialog(CheckLogDialog(workspace, mission))
            )

    async def _reload_lines(self) -> None:
        if not (subject := self._subject) or not (workspace := subject[0].workspace):
            return
        mission, lines, progress = subject[1].mission, [], None
        if mission.checks:
            progress = await asyncio.to_thread(read_check_progress, workspace, mission.id)
        if progress:
            lines = git_status.format_check_progress(mission, progress, _LOG_ROW_COUNT)
        elif subject[1].approval_status == "verified":
            merges = self._presenter.merges
            if (is_merged := await merges.load_merge_state(workspace, mission)) is not None:
                key = "" if self.context.read_only else self.context.keymap.format_keys(MERGE)
                lines = git_status.format_merge_state(mission, is_merged, key)
        if self._subject and self._subject[1].mission.id == mission.id:
            self._is_checking = progress is not None
            self.set_lines(lines)
