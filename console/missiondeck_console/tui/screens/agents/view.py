"""The Agents view: every supervised run, beside the selected one's transcript, diff or details."""

import asyncio
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from textual.app import ComposeResult
from textual.widget import Widget

from missiondeck.common.transcripts import TranscriptReader
from missiondeck.errors import MissiondeckError
from missiondeck.projection.rows import Snapshot
from missiondeck_console.presentation.lines import BLANK_LINE, Line, make_line, make_paragraph
from missiondeck_console.presentation.location import Location
from missiondeck_console.presentation.run_output import TranscriptFormatter, format_patch
from missiondeck_console.presentation.run_status import format_run_details, format_run_row
from missiondeck_console.tui.actions import Action, BoundAction
from missiondeck_console.tui.screens.agents.presenter import RunEntry, RunPresenter
from missiondeck_console.tui.shared_actions import FOLLOW_LIVE, START_RUN
from missiondeck_console.tui.view import Reloader, View
from missiondeck_console.tui.widgets.list_filter import SectionHeading
from missiondeck_console.tui.widgets.log_pane import LogPane
from missiondeck_console.tui.widgets.page_tabs import PageTabs
from missiondeck_console.tui.widgets.split_pane import MIN_SIDE_BY_SIDE_WIDTH, SplitPane
from missiondeck_console.tui.widgets.text_pane import TextPane
from missiondeck_console.tui.widgets.virtual_list import OPEN, VirtualList
lazy from missiondeck.supervisor.changes import read_run_diff

SHOW_DIFF = Action("run.diff", "diff", "d", "Switch between the transcript and the diff so far")

_MAX_TWO_LINE_ROWS = 3  # Applies while the list is above the transcript.
_ACTIVE_POLL_SECONDS = 0.03
_IDLE_POLL_SECONDS = 0.5
# A diff hashes the worktree's changed files, so it is limited to a fifth of one core.
_MIN_DIFF_INTERVAL_SECONDS = 1
_IDLE_SECONDS_PER_DIFF_SECOND = 4


class _Conversation(NamedTuple):
    name: str
    reader: TranscriptReader
    formatter: TranscriptFormatter


class AgentsView(View):
    def __init__(self, presenter: RunPresenter) -> None:
        super().__init__()
        self._presenter = presenter
        self.rows: VirtualList[RunEntry] = VirtualList(
            get_key=lambda entry: entry.run.id,
            render_item=self._render_row,
            on_select=lambda entry: self._handle_selection(),
        )
        self.transcript, self._diff, self._details = LogPane(), TextPane(), TextPane()
        self._pages = {"Transcript": self.transcript, "Diff": self._diff, "Details": self._details}
        self._tabs = PageTabs(Widget(*self._pages.values(), classes="fill"), self._show_page)
        self._split = SplitPane(self.rows, self._tabs, width_percent=45, stacked_height_percent=40)
        self._entries: Sequence[RunEntry] = ()
        self._drawn_second = 0
        self._pending_run_id = self._selected_run_id = ""
        self._conversation: _Conversation | None = None
        self._next_diff_at = 0.0
        self._reloader = Reloader(self, self._reload_runs)
        self._diff_reloader = Reloader(self, self._reload_diff)

    def compose(self) -> ComposeResult:
        yield self._split

    def on_mount(self) -> None:
        self._idle_timer = self.set_interval(_IDLE_POLL_SECONDS, self._reloader.request_reload)
        self._tabs.set_pages({name: name for name in self._pages}, "")
        self._split.set_detail_enabled(False)
        self._show_page("Transcript")

    def show_location(self, location: Location) -> None:
        self._pending_run_id = location.target
        self.rows.placeholder = self._build_placeholder()
        self._idle_timer.resume()

    def handle_deactivation(self) -> None:
        self._idle_timer.pause()

    def apply_snapshot(self, snapshot: Snapshot) -> None:
        self._reloader.request_reload()

    def get_actions(self) -> Iterable[BoundAction]:
        if entry := self.rows.selected_item:
            page = self._tabs.current_page
            if self.rows.display:
                yield OPEN(self._read_page, "read")
            if page == "Transcript" and not self.transcript.is_following:
                yield FOLLOW_LIVE(partial(self.transcript.jump_to_fraction, 1))
            run_actions = list(self._presenter.get_actions(entry.run.id))
            yield from run_actions[:2]
            other_page = "Transcript" if page == "Diff" else "Diff"
            yield SHOW_DIFF(partial(self._show_page, other_page), other_page.lower())
            yield from run_actions[2:]
            for bound in self._tabs.get_page_actions():
                yield bound._replace(label="pages") if bound.action.in_footer else bound
        yield from self._presenter.get_start_actions()

    def _render_row(self, entry: RunEntry) -> list[Line]:
        is_stacked = self.app.size.width < MIN_SIDE_BY_SIDE_WIDTH
        is_crowded = len(self._entries) > _MAX_TWO_LINE_ROWS
        return format_run_row(entry.run, is_compact=is_stacked and is_crowded)

    def _read_page(self) -> None:
        self._split.zoom_pane(self._tabs)
        self.screen.set_focus(self._pages[self._tabs.current_page])

    def _show_page(self, name: str) -> None:
        had_focus = self._tabs.has_focus_within
        self._tabs.select_page(name)
        for page_name, page in self._pages.items():
            page.display = page_name == name
        if had_focus:
            self.screen.set_focus(self._pages[name])
        self._next_diff_at = 0
        self._update_details()

    def _handle_selection(self) -> None:
        entry = self.rows.selected_item
        if entry and entry.run.id != self._selected_run_id:
            self._selected_run_id, self._next_diff_at = entry.run.id, 0
            self.transcript.set_log([])
            self._conversation = None
            self._diff.set_lines([make_line(("Reading the worktree…", "muted"))])
            if not self._pending_run_id:
                self.location = Location("run", entry.run.id)
            self._reloader.request_reload()
        self._update_details()

    def _update_details(self) -> None:
        if (entry := self.rows.selected_item) is None:
            return
        if self._details.display:
            self._details.load_lines(partial(format_run_details, entry.run), entry.run.id)
        elif self._diff.display and time.monotonic() >= self._next_diff_at:
            self._next_diff_at = float("inf")
            self._diff_reloader.request_reload()

    async def _reload_runs(self) -> None:
        """Poll once, or for as long as an agent works and this view is visible."""
        while True:
            selected, conversation = self.rows.selected_item, self._conversation
            if selected and (not conversation or conversation.name != selected.run.conversation):
                reader = TranscriptReader(selected.directory.get_conversation_path(selected.run))
                conversation = _Conversation(
                    selected.run.conversation, reader, TranscriptFormatter()
                )
                self._conversation = conversation

            entries = await asyncio.to_thread(self._read_files, conversation)
            if conversation and conversation is self._conversation:
                self.transcript.set_log(conversation.formatter.lines, conversation.name)
            is_active = any(entry.run.is_active for entry in entries)
            self._show_entries(entries, int(time.time()) if is_active else 0)
            # A request can wait for hours, and the idle timer notices its answer.
            is_working = any(
                item.run.is_active and item.run.state != "permission" for item in entries
            )
            if not (is_working and self.display):
                return
            await asyncio.sleep(_ACTIVE_POLL_SECONDS)

    def _read_files(self, conversation: _Conversation | None) -> list[RunEntry]:
        if conversation and (new_entries := conversation.reader.read_new()):
            conversation.formatter.append_entries(new_entries)
        return self._presenter.read_entries()

    def _show_entries(self, entries: Sequence[RunEntry], second: int) -> None:
        """Redraw the list if it has changed, or its elapsed times may have since `second`."""
        if entries != self._entries or second != self._drawn_second:
            self._entries, self._drawn_second = entries, second
            self.rows.set_items(list(_iter_list_items(entries)))
            self._split.set_detail_enabled(bool(entries))
            self._update_details()
            self.context.refresh_hints()
        if self._pending_run_id and self.rows.select_key(self._pending_run_id):
            self._pending_run_id = ""
            if (entry := self.rows.selected_item) and entry.run.fault:
                self._show_page("Details")

    async def _reload_diff(self) -> None:
        if (entry := self.rows.selected_item) is None:
            return

        def read_diff() -> list[Line]:
            workspace = self.context.deck.get_source(entry.source_name).workspace
            return format_patch(read_run_diff(workspace, entry.run) if workspace else b"")

        started_at = time.monotonic()
        try:
            lines = await asyncio.to_thread(read_diff)
        except (MissiondeckError, OSError) as error:
            lines = make_paragraph(str(error), "bad")
        if entry.run.id == self._selected_run_id:
            self._diff.set_lines(lines, entry.run.id)
            ended_at = time.monotonic()
            delay = (ended_at - started_at) * _IDLE_SECONDS_PER_DIFF_SECOND
            self._next_diff_at = ended_at + max(_MIN_DIFF_INTERVAL_SECONDS, delay)
            if entry.run.is_active:  # The last change of a run must be shown too.
                self.set_timer(self._next_diff_at - ended_at + 0.01, self._refresh_visible_diff)

    def _refresh_visible_diff(self) -> None:
        if self.display:
            self._update_details()

    def _build_placeholder(self) -> list[Line]:
        key = (self.context.keymap.format_keys(START_RUN), "key")
        hint = make_line("Press ", key, " and describe a change in one sentence.")
        if not self._presenter.git_roots:
            hint = make_line("A run needs a git repository. Run: git init")
        return [
            BLANK_LINE,
            make_line(("No runs yet.", "strong")),
            make_line("A run is a coding agent that works in its own git worktree."),
            BLANK_LINE,
            *([] if self.context.read_only else [hint]),
        ]


def _iter_list_items(entries: Sequence[RunEntry]) -> Iterator[RunEntry | SectionHeading]:
    """List the newest Mission first, and its runs oldest first. No other state reorders them."""
    started_at = {entry.run.mission_id: entry.run.created_at for entry in reversed(entries)}
    ordered = sorted(entries, key=lambda entry: -started_at[entry.run.mission_id])
    for title, is_finished in (("Runs", False), ("Finished", True)):
        if members := [item for item in ordered if (item.run.state == "finished") == is_finished]:
            active_count = sum(item.run.is_active for item in members)
            prefix = f"{active_count:,} active · " if active_count else ""
            yield SectionHeading(title, f"{prefix}{len(members):,}")
            yield from members
