"""The runs of every watched workspace, with their previews and actions."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import NamedTuple

from missiondeck.errors import MissiondeckError
from missiondeck.git.discovery import find_git_location
from missiondeck.projection.rows import InboxRow
from missiondeck_console.presentation.lines import Line, make_line
from missiondeck_console.presentation.location import Location
from missiondeck_console.tui.actions import Action, BoundAction
from missiondeck_console.tui.screens.missions.presenter import (
    GO_TO_MISSION,
    REVIEW,
    MissionPresenter,
)
from missiondeck_console.tui.shared_actions import CHECK_LOG, COPY, START_RUN
from missiondeck_console.tui.view import LinkPresenter
lazy from missiondeck.runs.directory import RunDirectory
lazy from missiondeck.runs.records import Run
lazy from missiondeck.runs.watcher import RunWatcher
lazy from missiondeck_console.presentation.run_status import format_run_details
lazy from missiondeck_console.tui.screens.agents import commands, creation, permissions
lazy from missiondeck_console.tui.screens.missions.check_log import CheckLogDialog

ANSWER_REQUEST = Action("run.answer", "allow or deny", "a", "Answer the request", is_write=True)
RESUME_RUN = Action("run.resume", "resume", "R", "Resume the run", is_write=True)
MESSAGE_RUN = Action("run.message", "message", "i", "Send the agent a message", is_write=True)
STOP_RUN = Action("run.stop", "stop", "X", "Stop the run, and keep its work", is_write=True)
HAND_OVER = Action("run.hand-over", "hand over", "H", "Continue with another agent", is_write=True)
OPEN_SHELL = Action("run.shell", "shell", "!", "Open a shell in the worktree", is_write=True)


class RunEntry(NamedTuple):
    run: Run
    directory: RunDirectory
    source_name: str


class RunPresenter(LinkPresenter):
    def __init__(self, missions: MissionPresenter) -> None:
        super().__init__(missions.context)
        self._missions = missions
        self._watchers: dict[str, RunWatcher] = {}
        self._entries: dict[str, RunEntry] = {}

    @cached_property
    def git_roots(self) -> list[str]:
        """The watched directories in which a run can start."""
        return [root for root in self.context.deck.roots if find_git_location(root)]

    def read_entries(self) -> list[RunEntry]:
        """Return every run, oldest first within a workspace. Call this in a thread."""
        names = {row.source for row in self.context.snapshot.missions}
        for name in names - self._watchers.keys():
            with suppress(MissiondeckError):  # The inbox reports a source that cannot be opened.
                if workspace := self.context.deck.get_source(name).workspace:
                    self._watchers[name] = RunWatcher(RunDirectory.from_workspace(workspace))
        entries = [
            RunEntry(run, watcher.directory, name)
            for name, watcher in list(self._watchers.items())
            for run in watcher.poll_runs()
        ]
        self._entries = {entry.run.id: entry for entry in entries}
        return entries

    async def load_preview(self, target: str) -> Sequence[Line]:
        await asyncio.to_thread(self.read_entries)
        self.context.refresh_hints()
        if (entry := self._entries.get(target)) is None:
            return [make_line((f"Looking for run {target}…", "muted"))]
        return await asyncio.to_thread(format_run_details, entry.run)

    def get_open_target(self, location: Location, row: InboxRow) -> tuple[str, Location]:
        return "watch", location

    def get_start_actions(self) -> Iterator[BoundAction]:
        if self.git_roots:
            yield START_RUN(lambda: creation.prompt_for_run(self._missions, self.git_roots))

    def get_row_actions(self, target: str, row: InboxRow) -> Iterable[BoundAction]:
        # These need no loaded preview, so that one key after another resolves the rows.
        if row.kind == "permission":
            yield ANSWER_REQUEST(partial(self._answer_request, target, row.key.rpartition(":")[2]))
        elif row.kind in ("fault", "stopped") and row.subject:
            yield RESUME_RUN(partial(self._resume_run, target))
        yield from self.get_actions(target)

    def get_actions(self, target: str) -> Iterable[BoundAction]:
        if (entry := self._entries.get(target)) is None or not entry.run.mission_id:
            return
        context, (run, directory, _) = self.context, entry
        if requests := run.permission_requests:
            yield ANSWER_REQUEST(partial(self._answer_request, run.id, requests[0].id))
        if run.state in ("stopped", "failed", "interrupted"):
            yield RESUME_RUN(partial(self._resume_run, run.id))
        if run.state == "checking":
            yield CHECK_LOG(partial(self._show_check_log, run.mission_id))
        yield from self._missions.get_answer_actions(run.mission_id)
        yield from self._missions.get_merge_actions(run.mission_id)
        if run.state in ("submitted", "finished"):
            location = Location("review", run.mission_id)
            yield REVIEW(partial(context.navigator.open_location, location))
        else:
            yield MESSAGE_RUN(lambda: commands.send_message(context, directory, run))
            if run.state not in ("stopped", "asking"):
                yield STOP_RUN(lambda: commands.stop_run(context, directory, run))
            yield HAND_OVER(lambda: commands.hand_over_run(context, directory, run))
        if run.worktree:
            yield OPEN_SHELL(partial(context.editor.open_shell, run.worktree))
        location = Location("mission", run.mission_id)
        yield GO_TO_MISSION(partial(context.navigator.open_location, location))
        yield COPY(partial(context.clipboard.copy_text, run.id))

    async def _load_entry(self, run_id: str) -> RunEntry:
        await asyncio.to_thread(self.read_entries)
        if (entry := self._entries.get(run_id)) is None:
            raise MissiondeckError(f"Run {run_id} has no record. See: missiondeck runs list")
        return entry

    async def _show_check_log(self, mission_id: str) -> None:
        mission_context = await self._missions.load_context(mission_id)
        if workspace := mission_context.workspace:
            self.context.dialogs.push_dialog(CheckLogDialog(workspace, mission_context.mission))

    async def _answer_request(self, run_id: str, request_id: str) -> None:
        run, directory, _ = await self._load_entry(run_id)
        await permissions.answer_request(self.context, directory, run, request_id)

    async def _resume_run(self, run_id: str) -> None:
        run, directory, _ = await self._load_entry(run_id)
        await commands.resume_run(self.context, directory, run)
