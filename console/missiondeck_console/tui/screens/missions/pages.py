"""The pages of the Mission detail view: its WorkItems, its Conversations and its Events."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from textual.app import ComposeResult

from missiondeck.errors import MissiondeckError
from missiondeck.missions.domain.graph import WorkGraph
from missiondeck.missions.domain.records import UNRESOLVED_WORK_STATES
from missiondeck.missions.domain.view import MessageWithText
from missiondeck.missions.history import History, HistoryEntry
from missiondeck.missions.protocol import ids
from missiondeck_console.presentation import (
    mission_labels,
    mission_messages,
    mission_overview,
    mission_work,
)
from missiondeck_console.presentation.lines import (
    BLANK_LINE,
    Line,
    make_cell,
    make_field,
    make_line,
)
from missiondeck_console.presentation.location import Location
from missiondeck_console.presentation.mission_context import MissionContext
from missiondeck_console.tui.actions import Action, BoundAction
from missiondeck_console.tui.screens.missions.presenter import MissionPresenter
from missiondeck_console.tui.shared_actions import COPY
from missiondeck_console.tui.widgets.base import BaseWidget
from missiondeck_console.tui.widgets.list_filter import SectionHeading
from missiondeck_console.tui.widgets.split_pane import SplitPane
from missiondeck_console.tui.widgets.text_pane import TextPane
from missiondeck_console.tui.widgets.virtual_list import OPEN, VirtualList
lazy from missiondeck_console.tui.screens.missions import commands

CANCEL_WORK = Action(
    "mission.cancel-work",
    "cancel WorkItem",
    "K",
    "Cancel this WorkItem",
    is_write=True,
    in_footer=False,
)
REDACT = Action("mission.redact", "redact", "R", "Erase this Message's text", is_write=True)

_MAX_ROW_TEXT_LENGTH = 300
_MAX_LISTED_MESSAGES = 500


class MissionPage(BaseWidget):
    """A list beside a detail pane. Only the visible page is reloaded."""

    DEFAULT_CSS = "MissionPage { height: 1fr; }"
    mission_context: MissionContext | None = None

    def __init__(self, rows: VirtualList[Any]) -> None:
        super().__init__()
        self.rows, self.detail = rows, TextPane()
        self.split = SplitPane(rows, self.detail, width_percent=48, stacked_height_percent=45)

    def compose(self) -> ComposeResult:
        yield self.split

    @property
    def work_id(self) -> str | None:
        """The id of the WorkItem that the selected row belongs to."""
        return None

    async def load_mission(self, mission_context: MissionContext) -> None:
        raise NotImplementedError

    def clear_content(self) -> None:
        self.mission_context = None
        self.rows.set_items([])
        self.rows.set_filter("")
        self.detail.set_lines([])


class WorkPage(MissionPage):
    """The WorkItem graph. Rows are keyed by WorkItem id; the overview row's key is empty."""

    rows: VirtualList[str]

    def __init__(self, presenter: MissionPresenter, on_move: Callable[[], None]) -> None:
        super().__init__(
            VirtualList(
                get_key=str,
                render_item=self._render_row,
                on_select=lambda key: self._update_detail(),
            )
        )
        self._graph_rows: dict[str, mission_work.WorkGraphRow] = {}
        self._presenter = presenter
        self._legend, self._on_move = "", on_move

    @property
    def work_id(self) -> str | None:
        return self.rows.selected_item or None

    async def load_mission(self, mission_context: MissionContext) -> None:
        graph_rows = await asyncio.to_thread(mission_work.build_graph_rows, mission_context)
        self.mission_context = mission_context
        self._graph_rows = {row.item.id: row for row in graph_rows}
        has_critical_path = len(WorkGraph(mission_context.view.work_items).critical_path) > 1
        self._legend = "◆ critical path " if has_critical_path else ""
        self.rows.set_items(["", *self._graph_rows])
        self._update_detail()

    def get_actions(self) -> Iterable[BoundAction]:
        if (mission_context := self.mission_context) is None:
            return
        item = mission_context.find_work_item(self.work_id)
        if item and item.child_id:
            yield OPEN(
                partial(self.context.navigator.open_location, Location("mission", item.child_id)),
                "child Mission",
            )
        elif (
            item
            and item.change_source
            and (path := mission_context.get_local_path(item.change_source))
        ):
            yield OPEN(
                partial(self.context.navigator.open_location, Location("folder", path)), "folder"
            )
        elif self.rows.display:
            yield OPEN(partial(self.split.zoom_pane, self.detail), "read")
        if item:
            yield COPY(partial(self.context.clipboard.copy_text, item.id))
            if (
                mission_context.workspace
                and mission_context.mission.is_live
                and item.state in UNRESOLVED_WORK_STATES
            ):
                yield CANCEL_WORK(
                    lambda: commands.cancel_work_item(self._presenter, mission_context, item)
                )

    def _render_row(self, key: str) -> Line:
        if key in self._graph_rows:
            return self._graph_rows[key].line
        return make_line(("Overview", "strong"), right=(self._legend, "muted"))

    def _update_detail(self) -> None:
        if (mission_context := self.mission_context) is None:
            return
        self._on_move()
        if item := mission_context.find_work_item(self.work_id):
            self.detail.load_lines(
                partial(mission_work.format_work_item, mission_context, item), item.id
            )
        else:
            self.detail.load_lines(
                partial(self._format_overview, mission_context), mission_context.mission.id
            )

    def _format_overview(self, mission_context: MissionContext) -> list[Line]:
        receipts = self._presenter.format_receipt_link(mission_context.mission.id)
        return [
            *mission_labels.format_section(
                "Needs you", mission_overview.format_attention_items(mission_context)
            ),
            *mission_labels.format_section(
                "Proposed work", mission_overview.format_proposals(mission_context)
            ),
            *mission_overview.format_details(mission_context, receipts),
        ][1:]


class ConversationsPage(MissionPage):
    rows: VirtualList[tuple[str | None, MessageWithText]]

    def __init__(self, presenter: MissionPresenter) -> None:
        super().__init__(
            VirtualList(
                get_key=lambda entry: entry[1].message.id,
                render_item=lambda entry: self._render_row(entry[1]),
                get_search_text=lambda entry: f"{entry[1].message.author.id} {entry[1].text or ''}",
                on_select=lambda entry: self._update_detail(),
                placeholder=[BLANK_LINE, make_line(("No Messages yet.", "muted"))],
            )
        )
        self._presenter = presenter

    @property
    def work_id(self) -> str | None:
        return self.rows.selected_item[0] if self.rows.selected_item else None

    async def load_mission(self, mission_context: MissionContext) -> None:
        entries = await asyncio.to_thread(lambda: list(self._iter_list_items(mission_context)))
        self.mission_context = mission_context
        self.rows.set_items(entries)
        self.split.set_detail_enabled(bool(entries))

    def get_actions(self) -> Iterable[BoundAction]:
        if (mission_context := self.mission_context) and (entry := self.rows.selected_item):
            message_with_text = entry[1]
            yield COPY(partial(self.context.clipboard.copy_text, message_with_text.message.id))
            if mission_context.workspace and message_with_text.message.state != "redacted":
                yield REDACT(
                    lambda: commands.redact_message(
                        self._presenter, mission_context, message_with_text
                    )
                )

    def _iter_list_items(
        self, mission_context: MissionContext
    ) -> Iterator[tuple[str | None, MessageWithText] | SectionHeading]:
        limit = _MAX_LISTED_MESSAGES
        for work_id, messages in mission_messages.iter_conversations(mission_context, limit + 1):
            yield SectionHeading(
                ids.shorten_id(work_id) if work_id else "The Mission",
                f"only the latest {limit}" if len(messages) > limit else f"{len(messages):,}",
            )
            yield from ((work_id, message_with_text) for message_with_text in messages[-limit:])

    def _render_row(self, message_with_text: MessageWithText) -> list[Line]:
        truncated = message_with_text._replace(
            text=message_with_text.text
            and message_with_text.text[:_MAX_ROW_TEXT_LENGTH].replace("\n", " ")
        )
        byline = mission_messages.format_byline(message_with_text)
        padded = make_line(byline, right=make_line(Line(byline.right), " "))
        return [padded, *mission_messages.format_message_text(truncated)[:1]]

    def _update_detail(self) -> None:
        if (entry := self.rows.selected_item) is None:
            self.detail.set_lines([])
            return
        message_with_text = entry[1]
        notice = make_line((mission_messages.NO_AUTHORITY_NOTICE, "muted"))
        lines = [
            mission_messages.format_byline(message_with_text),
            *mission_messages.format_message_text(message_with_text),
            BLANK_LINE,
            notice,
        ]
        self.detail.set_lines(lines, message_with_text.message.id)


class EventsPage(MissionPage):
    rows: VirtualList[HistoryEntry]

    def __init__(self, on_move: Callable[[], None]) -> None:
        super().__init__(
            VirtualList(
                get_key=lambda entry: entry.sequence,
                render_item=self._render_row,
                get_search_text=lambda entry: (
                    f"{entry.sequence} {entry.actor} {entry.kind} {entry.summary}"
                ),
                on_select=lambda entry: self._update_detail(),
                follow_tail=True,
                placeholder=[BLANK_LINE, make_line(("Reading the Events…", "muted"))],
            )
        )
        self._history: History | None = None
        self._on_move = on_move

    async def load_mission(self, mission_context: MissionContext) -> None:
        history = self._history
        if history is None or history.source is not mission_context.source:
            history = History(mission_context.source, mission_context.mission.id)
        entries = await asyncio.to_thread(history.list_entries, mission_context.view.event_count)
        self.mission_context, self._history = mission_context, history
        self.rows.set_items(entries)
        self._update_detail()

    def clear_content(self) -> None:
        self._history = None
        super().clear_content()

    def _render_row(self, entry: HistoryEntry) -> Line:
        sequence_width = (
            len(str(self.mission_context.view.event_count)) if self.mission_context else 1
        )
        return make_line(
            (f"{entry.sequence:>{sequence_width}} ", "muted"),
            make_cell(entry.actor.rpartition("/")[2], 10, "accent"),
            f" {entry.summary[:_MAX_ROW_TEXT_LENGTH]}",
            right=(f"{mission_labels.format_local_time(entry.occurred_at, '%H:%M')} ", "muted"),
        )

    def _update_detail(self) -> None:
        if self.mission_context and self._history and (entry := self.rows.selected_item):
            self._on_move()
            if (
                entry.sequence < self.mission_context.view.event_count
                and self._history.is_slow_to_replay(entry.sequence)
            ):
                loading_notice = make_line(("Replaying the log…", "muted"))
                self.detail.set_lines(
                    [
                        *_format_event_header(self.mission_context, entry),
                        BLANK_LINE,
                        loading_notice,
                    ],
                    self.mission_context.mission.id,
                )
            lines = partial(_format_event_detail, self._history, self.mission_context, entry)
            self.detail.load_lines(lines, self.mission_context.mission.id)


def _format_event_header(current_context: MissionContext, entry: HistoryEntry) -> list[Line]:
    event_count = current_context.view.event_count
    time_label = (" live", "ok") if entry.sequence == event_count else (" past", "warn bold")
    position = make_line(
        ("◀ ", "key"), (f"seq {entry.sequence:,} of {event_count:,}", "strong"), (" ▶", "key")
    )
    return [
        make_line(
            position,
            time_label,
            right=(mission_labels.format_local_time(entry.occurred_at, "%d %b %H:%M:%S"), "muted"),
        ),
        make_line((entry.actor, "accent"), " ", entry.summary, wrap_indent=2),
    ]


def _format_event_detail(
    history: History, current_context: MissionContext, entry: HistoryEntry
) -> list[Line]:
    lines = _format_event_header(current_context, entry)
    try:
        past_context = current_context.replay_to(history, entry.sequence)
    except MissiondeckError as error:
        return [*lines, BLANK_LINE, make_line((str(error), "warn"))]
    state = mission_labels.format_section(
        "The Mission then", mission_overview.format_header(past_context)[1:], entry.kind
    )
    coordinator = make_field(
        "Coordinator", ids.shorten_id(past_context.mission.coordinator.agent_id)
    )
    ledger = past_context.mission.ledger
    budget = mission_labels.format_budget(ledger.limits, ledger.used, past_context.mission.currency)
    return [
        *lines,
        *state,
        *mission_overview.format_work_graph(past_context)[2:],
        BLANK_LINE,
        coordinator,
        *budget,
    ]
