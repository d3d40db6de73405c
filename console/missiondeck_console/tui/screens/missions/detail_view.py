"""The detail view of one Mission: a header above its Work, Conversations or Events page."""

from collections.abc import Iterable
from functools import partial

from textual.app import ComposeResult

from missiondeck.errors import MissiondeckError
from missiondeck.missions.protocol import ids
from missiondeck.projection.rows import Snapshot
from missiondeck_console.presentation import mission_overview
from missiondeck_console.presentation.lines import make_line, make_paragraph
from missiondeck_console.presentation.location import Location
from missiondeck_console.presentation.mission_context import MissionContext
from missiondeck_console.tui.actions import Action, BoundAction
from missiondeck_console.tui.screens.missions.git_panel import GitPanel
from missiondeck_console.tui.screens.missions.pages import (
    ConversationsPage,
    EventsPage,
    MissionPage,
    WorkPage,
)
from missiondeck_console.tui.screens.missions.presenter import MissionPresenter
from missiondeck_console.tui.shared_actions import (
    FOLLOW_LIVE,
    GO_TO_SEQ,
    NEXT_STEP,
    PREVIOUS_STEP,
)
from missiondeck_console.tui.view import Reloader, View
from missiondeck_console.tui.widgets.base import BaseWidget, StaticLines
from missiondeck_console.tui.widgets.dialog import choose_option
from missiondeck_console.tui.widgets.form import ask_number
from missiondeck_console.tui.widgets.page_tabs import PageTabs

GO_TO_RELATED = Action("mission.links", "go to", "o", "Go to a related Mission, folder or receipts")

# Presence changes and lease expiry cause no Event, and therefore no snapshot.
_RELOAD_INTERVAL_SECONDS = 15


class _PageStack(BaseWidget):
    DEFAULT_CSS = "_PageStack { height: 1fr; }"


class MissionDetailView(View):
    def __init__(self, presenter: MissionPresenter) -> None:
        super().__init__()
        self._presenter = presenter
        self._header = StaticLines(wrap=True)
        self._git_panel = GitPanel(presenter)
        self.work = WorkPage(presenter, self._update_location)
        self.events = EventsPage(self._update_location)
        self._pages: dict[str, MissionPage] = {
            "Work": self.work,
            "Conversations": ConversationsPage(presenter),
            "Events": self.events,
        }
        self._tabs = PageTabs(_PageStack(*self._pages.values()), self._show_page)
        self._mission_context: MissionContext | None = None
        self._pending_location: Location | None = None
        self._reloader = Reloader(self, self._reload_mission)

    def compose(self) -> ComposeResult:
        yield from (self._header, self._git_panel, self._tabs)

    def on_mount(self) -> None:
        self._timer = self.set_interval(_RELOAD_INTERVAL_SECONDS, self._reloader.request_reload)

    @property
    def _current_page(self) -> MissionPage:
        return self._pages[self._tabs.current_page]

    def show_location(self, location: Location) -> None:
        self._pending_location = location
        self._timer.resume()
        self._tabs.set_pages({name: name for name in self._pages}, "")
        self._show_page("Events" if location.position else "Work")

    def handle_deactivation(self) -> None:
        self._timer.pause()
        self._git_panel.clear_mission()

    def apply_snapshot(self, snapshot: Snapshot) -> None:
        self._reloader.request_reload()

    def get_actions(self) -> Iterable[BoundAction]:
        mission_context = self._mission_context
        if mission_context is None or mission_context.mission.id != self.location.target:
            return
        if self._current_page is not self.events:
            yield from self._git_panel.get_log_actions()
        yield from self._presenter.get_actions(self.location.target, self._current_page.work_id)
        for bound_action in self._tabs.get_page_actions():
            is_in_footer = bound_action.action.in_footer
            yield bound_action._replace(label="pages") if is_in_footer else bound_action
        yield PREVIOUS_STEP(partial(self._step_through_events, -1))
        if self._current_page is self.events:
            yield NEXT_STEP(partial(self._step_through_events, 1))
            yield GO_TO_SEQ(self._prompt_for_sequence)
            entry, event_count = self.events.rows.selected_item, mission_context.view.event_count
            if entry and entry.sequence < event_count:
                yield FOLLOW_LIVE(partial(self.events.rows.select_key, event_count))
        yield GO_TO_RELATED(partial(self._go_to_related, mission_context))

    async def _reload_mission(self) -> None:
        page, mission_id = self._current_page, self.location.target
        if self._mission_context and self._mission_context.mission.id != mission_id:
            self._mission_context = None
            for stale_page in self._pages.values():
                stale_page.clear_content()
        if self._presenter.find_row(mission_id) is None:
            self._header.set_lines(
                [make_line((f"Looking for Mission {ids.shorten_id(mission_id)}…", "muted"))]
            )
            return
        offline_notice = self._presenter.format_offline_notice(mission_id)
        try:
            self._mission_context = mission_context = await self._presenter.load_context(mission_id)
            self._header.set_lines(
                [*mission_overview.format_header(mission_context), *offline_notice]
            )
            if self.display:
                self._git_panel.show_mission(mission_context.source, mission_context.view)
            await page.load_mission(mission_context)
        except (MissiondeckError, OSError) as error:
            last_header = (
                mission_overview.format_header(self._mission_context)
                if self._mission_context
                else []
            )
            self._header.set_lines(
                [*last_header, *(offline_notice or make_paragraph(str(error), "bad"))]
            )
            return
        if (
            (pending := self._pending_location)
            and pending.target == mission_id
            and page is self._current_page
        ):
            self._pending_location = None
            page.rows.select_key(pending.position or pending.part or "")
        self.context.refresh_hints()

    def _show_page(self, name: str) -> None:
        self._tabs.select_page(name)
        for page in self._pages.values():
            page.display = page is self._current_page
        self._current_page.split.zoom_pane(None)
        self.screen.set_focus(self._current_page.rows, scroll_visible=False)
        self._reloader.request_reload()

    def _step_through_events(self, direction: int) -> None:
        if self._current_page is self.events:
            self.events.rows.move_by(direction)
        elif self._mission_context:
            self._pending_location = self.location._replace(
                position=max(1, self._mission_context.view.event_count - 1)
            )
            self._show_page("Events")

    def _update_location(self) -> None:
        if self._pending_location:
            return
        entry = self.events.rows.selected_item if self._current_page is self.events else None
        self.location = Location(
            "mission", self.location.target, self.work.work_id, entry and entry.sequence
        )

    async def _prompt_for_sequence(self) -> None:
        sequence = await ask_number(self.context, "Go to an Event", "Seq")
        if sequence is not None and not self.events.rows.select_key(sequence):
            self.context.notifier.show_message(
                f"This Mission has no Event with seq {sequence}.", "bad"
            )

    async def _go_to_related(self, mission_context: MissionContext) -> None:
        receipts = self._presenter.format_receipt_link(mission_context.mission.id)
        options = [
            (row, target)
            for row in (*mission_overview.format_links(mission_context), *receipts)
            if isinstance(
                target := next((span.target for span in row.spans if span.target), None), Location
            )
        ]
        if not options:
            self.context.notifier.show_message(
                "This Mission has no related Mission, folder or receipt.", "warn"
            )
        elif location := await choose_option(self.context, "Go to", options):
            self.context.navigator.open_location(location)
