"""The preview and actions of an ACP folder, for every list that can select one."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from functools import partial

from missiondeck.acp.history.store import DocumentHistory
from missiondeck.acp.notes import read_notes
from missiondeck.acp.validation.state_machine import FINAL_PHASES
from missiondeck.projection.rows import FolderRow, InboxRow
from missiondeck_console.presentation.lines import (
    BLANK_LINE,
    Line,
    make_field,
    make_heading,
    make_line,
    make_link,
    make_paragraph,
)
from missiondeck_console.presentation.location import Location
from missiondeck_console.presentation.paths import shorten_path
from missiondeck_console.tui.actions import Action, BoundAction
from missiondeck_console.tui.context import ConsoleContext
from missiondeck_console.tui.screens.collaborations import formatting
from missiondeck_console.tui.screens.collaborations.loader import LoadedFolder, load_folder
from missiondeck_console.tui.shared_actions import COPY, EDIT
from missiondeck_console.tui.view import LinkPresenter
lazy from missiondeck_console.tui.screens.collaborations import dialogs

COPY_PROMPT = Action("collaboration.prompt", "prompt", "p", "Copy the prompt that starts an agent")
NOTE = Action("collaboration.note", "note", "D", "Leave a note for the agents", is_write=True)
STOP = Action("collaboration.stop", "stop", "S", "Stop this collaboration", is_write=True)
NEW_ROUND = Action("collaboration.new-round", "new round", "N", "Start a new round", is_write=True)

_PREVIEW_EVENT_COUNT = 3


class FolderPresenter(LinkPresenter):
    def __init__(
        self, context: ConsoleContext, get_mission_actions: Callable[[str], Iterable[BoundAction]]
    ) -> None:
        super().__init__(context)
        self._get_mission_actions = get_mission_actions
        self._history = DocumentHistory()
        self._cached_folder: LoadedFolder | None = None

    def find_row(self, path: str) -> FolderRow | None:
        return next((row for row in self.context.snapshot.folders if row.path == path), None)

    async def get_loaded_folder(self, path: str) -> LoadedFolder:
        row = self.find_row(path)
        if row is None or self._cached_folder is None or self._cached_folder.row != row:
            self._cached_folder = await asyncio.to_thread(load_folder, path, row, self._history)
        return self._cached_folder

    async def load_preview(self, target: str) -> Sequence[Line]:
        loaded_folder = await self.get_loaded_folder(target)
        folder, event_count = loaded_folder.folder, len(loaded_folder.timeline)
        progress_phase = (
            loaded_folder.timeline.step(event_count).progress_phase if event_count else None
        )
        lines = [
            make_line((folder.objective or os.path.basename(target), "strong")),
            make_line((shorten_path(target, self.context.deck.roots), "muted")),
            BLANK_LINE,
            formatting.render_phase_progress(folder.phase, progress_phase),
            formatting.render_wait_status(folder, folder.state),
            *formatting.render_awaiting_agents_notice(folder),
            *formatting.render_findings(
                folder, loaded_folder.collect_findings(self.context.settings.stall_seconds)
            ),
        ]
        if notes := await asyncio.to_thread(read_notes, folder.path):
            lines += (BLANK_LINE, make_heading("Supervisor's notes", f"{len(notes):,}"))
            for note in notes:
                prefix = f"to {note.recipient}: " if note.recipient else ""
                lines += make_paragraph(prefix + note.text)
        if event_count:
            lines += (BLANK_LINE, make_heading("Latest", f"seq {event_count:,}"))
            lines += map(formatting.render_event, folder.events[-_PREVIEW_EVENT_COUNT:])
        return [
            *lines,
            *formatting.render_readiness(folder.readiness),
            *formatting.render_gates(folder, folder.readiness),
            *formatting.render_metadata(folder),
            *self.render_related_links(target),
        ]

    def render_related_links(self, path: str) -> Iterator[Line]:
        for label, name, location in self.iter_related_links(path):
            yield make_field(label, make_link((name, "link"), location))

    def iter_related_links(self, path: str) -> Iterator[tuple[str, str, Location]]:
        """Yield the label, name and location of the Mission and adjacent rounds of `path`.

        Agents write the links between rounds, so only watched folders are included.
        """
        folder_row, snapshot = self.find_row(path), self.context.snapshot
        for mission in snapshot.missions:
            if path in mission.folders:
                yield "Mission", mission.title, Location("mission", mission.id)
        for row in snapshot.folders:
            if folder_row and row.path == folder_row.previous_round:
                yield "follows", os.path.basename(row.path), Location("folder", row.path)
            elif row.previous_round == path:
                yield "next round", os.path.basename(row.path), Location("folder", row.path)

    def get_actions(self, target: str) -> Iterable[BoundAction]:
        if row := self.find_row(target):
            yield from self._get_mission_actions(target)
            is_running = row.phase is not None and row.phase not in FINAL_PHASES
            if is_running:
                yield COPY_PROMPT(lambda: self._open_dialog(dialogs.copy_prompt, target))
                yield NOTE(lambda: self._open_dialog(dialogs.leave_note, target))
                yield STOP(lambda: self._open_dialog(dialogs.stop_collaboration, target))
            if not is_running or row.error_rules:
                yield NEW_ROUND(lambda: self._open_dialog(dialogs.start_new_round, target))
            yield EDIT(lambda: self._open_dialog(dialogs.edit_document, target))
        yield COPY(partial(self.context.clipboard.copy_text, target))

    def get_row_actions(self, target: str, row: InboxRow) -> Iterable[BoundAction]:
        def start_new_round() -> Awaitable[None]:
            return self._open_dialog(partial(dialogs.start_new_round, should_open=False), target)

        for bound in self.get_actions(target):
            yield NEW_ROUND(start_new_round) if bound.action is NEW_ROUND else bound

    async def _open_dialog(
        self, show_dialog: Callable[[ConsoleContext, LoadedFolder], Awaitable[None]], path: str
    ) -> None:
        await show_dialog(self.context, await self.get_loaded_folder(path))
