"""The inbox: the rows that need attention, followed by running and completed work."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from functools import partial
from inspect import isawaitable
from itertools import chain, groupby

from textual.app import ComposeResult

from missiondeck.projection.coverage import format_coverage_warning
from missiondeck.projection.rows import InboxRow, Snapshot
from missiondeck.text import format_count
from missiondeck_console.presentation.inbox_rows import (
    RowLayout,
    format_row_counts,
    get_search_text,
    render_row,
    render_row_summary,
)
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
from missiondeck_console.tui.shared_actions import CREATE_COLLABORATION, START_RUN
from missiondeck_console.tui.view import LinkPresenter, View
from missiondeck_console.tui.widgets.list_filter import SectionHeading
from missiondeck_console.tui.widgets.split_pane import MIN_SIDE_BY_SIDE_WIDTH, SplitPane
from missiondeck_console.tui.widgets.text_pane import TextPane
from missiondeck_console.tui.widgets.virtual_list import OPEN, VirtualList
lazy from missiondeck.crypto.keys import PrivateKey
lazy from missiondeck_console.tui.widgets.dialog import choose_option

RESOLVE = Action("inbox.resolve", "resolve", "space", "Resolve this row", is_alias=True)
COPY_AUDIT = Action("inbox.audit", "copy command", "c", "Copy the command that audits the store")
SNOOZE = Action("inbox.snooze", "snooze", "s", "Snooze this row")
DISMISS = Action("inbox.dismiss", "dismiss", "x", "Dismiss this row until it changes")
RESTORE = Action("inbox.restore", "restore", "u", "Restore this row")

_SECTION_TITLES = {
    "needs_you": "Needs you",
    "running": "Running",
    "done": "Done",
    "hidden": "Snoozed and dismissed",
}
# By row kind, the actions that resolve a row, best first. Any other row is opened.
RESOLVING_ACTION_IDS = {
    "tampered": (COPY_AUDIT.id,),
    "forged": (COPY_AUDIT.id,),
    "execution": ("mission.grant",),
    "needs_human": ("mission.answer", DISMISS.id),
    "blocked": ("mission.answer", "collaboration.new-round", "mission.say"),
    "budget": ("mission.extend",),
    "overdue": ("mission.extend",),
    "lapsed": ("mission.coordinator", "mission.say"),
    "permission": ("run.answer",),
    "fault": ("run.resume", DISMISS.id),
    "stopped": ("run.resume",),
    "merge": ("mission.merge",),
    "invalid": ("document.edit", DISMISS.id),
    "stalled": ("collaboration.prompt", "mission.say"),
    "completed": ("mission.adopt",),
    **dict.fromkeys(
        ("key", "terminated", "failed", "untrusted", "unproven", "unfinished", "notice"),
        (DISMISS.id,),
    ),
}
# The tab that opens from a row without a link.
_TABS_BY_KIND = {"completed": "collaborations", "offline": "missions"}
_MIN_VISIBLE_ROWS = 12
_STACKED_HEIGHT_PERCENT = 75
_LIST_GUTTER_WIDTH = 4  # The cursor's marker and the scrollbar.
_SNOOZE_SECONDS = {
    "15 minutes": 900,
    "1 hour": 3600,
    "4 hours": 14400,
    "1 day": 86400,
    "1 week": 604800,
}

_SCANNING_PLACEHOLDER = [BLANK_LINE, make_line(("Scanning for agents' work…", "muted"))]
_IDLE_PLACEHOLDER = [BLANK_LINE, make_line(("Nothing needs you, and nothing is running.", "muted"))]

# Takes the row and a verb. Returns the owner's key, or None if the user cancels.
type KeyPrompt = Callable[[InboxRow, str], Awaitable[PrivateKey | None]]


class InboxView(View):
    """`get_presenter` returns the presenter for a `RowLink.kind`."""

    def __init__(
        self,
        get_presenter: Callable[[str], LinkPresenter],
        create_collaboration: Callable[[ConsoleContext], object],
        prompt_for_key: KeyPrompt,
        get_start_actions: Callable[[], Iterable[BoundAction]],
    ) -> None:
        super().__init__()
        self._get_start_actions = get_start_actions
        self._get_presenter = get_presenter
        self._create_collaboration = create_collaboration
        self._prompt_for_key = prompt_for_key
        self.rows: VirtualList[InboxRow] = VirtualList(
            get_key=lambda row: row.key,
            render_item=lambda row: render_row(row, self._get_layout()),
            get_search_text=get_search_text,
            on_select=lambda row: self._update_preview(),
        )
        self.detail = TextPane()
        self._split = SplitPane(
            self.rows, self.detail, width_percent=50, stacked_height_percent=_STACKED_HEIGHT_PERCENT
        )
        self._displayed_rows: Sequence[InboxRow] | None = None
        # A presenter imports its protocol's package, which must not delay the first frame.
        self._is_first_frame_drawn = False
        self._is_scanning = True
        self._is_compact = self._shows_project = False
        # The row on which the user last acted. The cursor does not follow it to another section.
        self._acted_key: str | None = None

    def compose(self) -> ComposeResult:
        yield self._split

    def on_mount(self) -> None:
        self.call_after_refresh(self._enable_presenters)

    def on_resize(self) -> None:
        if self._update_density():
            self.rows.refresh(layout=True)
            self.rows.repaint_frame()
            self._update_preview()

    def apply_snapshot(self, snapshot: Snapshot) -> None:
        self.rows.placeholder = [*self._render_placeholder(snapshot), *self._render_problems()]
        self._split.set_detail_enabled(bool(snapshot.inbox))
        if snapshot.inbox is not self._displayed_rows or not snapshot.inbox:
            next_key = self._find_next_key(snapshot.inbox)
            self._displayed_rows = snapshot.inbox
            self._shows_project = len({row.project for row in snapshot.inbox} - {None}) > 1
            if self._update_density():
                self.rows.refresh(layout=True)
            self.rows.set_items(list(_insert_headings(snapshot.inbox)))
            if next_key:
                self.rows.select_key(next_key)
            if self._is_scanning and not self.context.actions.has_received_input:
                self.rows.jump_to_fraction(0)  # The first scan adds rows in arbitrary order.
        self._is_scanning = snapshot.progress is not None
        self._update_preview()

    def get_actions(self) -> Iterable[BoundAction]:
        if row := self.rows.selected_item:
            actions = list(self._iter_row_actions(row))
            resolve = partial(self._resolve_row, row)
            if bound := _find_resolving_action(row, actions):
                yield RESOLVE(resolve, bound.label)
            yield from actions
            if bound is None and actions:
                yield RESOLVE(resolve, actions[0].label)
        yield from self._list_start_actions()  # These take the key in a git project.
        yield CREATE_COLLABORATION(partial(self._create_collaboration, self.context))

    def _list_start_actions(self) -> list[BoundAction]:
        return list(self._get_start_actions()) if self._is_first_frame_drawn else []

    def _iter_row_actions(self, row: InboxRow) -> Iterator[BoundAction]:
        yield from self._iter_link_actions(row)
        if row.kind in ("tampered", "forged"):
            yield COPY_AUDIT(partial(self.context.clipboard.copy_text, "missiondeck audit"))
        if row.section == "hidden":
            yield RESTORE(partial(self.context.deck.restore_row, row))
        elif row.hide_policy == "anyone" or (
            row.hide_policy == "owner" and not self.context.read_only
        ):
            yield SNOOZE(partial(self._snooze_row, row))
            yield DISMISS(partial(self._dismiss_row, row))

    def _iter_link_actions(self, row: InboxRow) -> Iterator[BoundAction]:
        open_location = self.context.navigator.open_location
        if row.link and self._is_first_frame_drawn:
            presenter = self._get_presenter(row.link.kind)
            label, location = presenter.get_open_target(Location(*row.link), row)
            yield OPEN(partial(open_location, location), label)
            for bound in presenter.get_row_actions(row.link.target, row):
                if not bound.action.is_write:
                    yield bound
                elif not self.context.read_only:
                    yield bound._replace(callback=partial(self._act_on_row, row, bound.callback))
        elif row.link:
            yield OPEN(partial(open_location, row.link))
        elif row.kind in _TABS_BY_KIND:
            yield OPEN(partial(open_location, Location(_TABS_BY_KIND[row.kind])))

    def _act_on_row(self, row: InboxRow, callback: Callable[[], object]) -> object:
        self._acted_key = row.key
        return callback()

    async def _resolve_row(self, row: InboxRow) -> None:
        if row.link:  # The key may have been pressed before the preview had loaded.
            await self._get_presenter(row.link.kind).load_actions(row.link.target)
        actions = list(self._iter_row_actions(row))
        open_actions = (bound for bound in actions if bound.action is OPEN)
        bound = _find_resolving_action(row, actions) or next(open_actions, None)
        if bound and isawaitable(result := bound.callback()):
            await result

    def _find_next_key(self, new_rows: Sequence[InboxRow]) -> str | None:
        """Return the key of the row to select if the selected row is resolved in `new_rows`."""
        if (selected := self.rows.selected_item) is None:
            return None
        sections = {row.key: row.section for row in new_rows}
        if selected.key in sections and (
            selected.key != self._acted_key or sections[selected.key] == selected.section
        ):
            return None
        self._acted_key = None
        visible_rows = [row for row in self.rows.items if isinstance(row, InboxRow)]
        old_keys = {row.key for row in self._displayed_rows or ()}
        # A stored question replaces its receipt's row, and a fault that of a deleted Mission.
        replacements = (
            row.key
            for row in new_rows
            if row.subject == selected.subject
            and row.kind in (selected.kind, "tampered")
            and row.key not in old_keys
            and not self.rows.filter_text
        )
        index = visible_rows.index(selected)
        neighbours = (
            row.key
            for row in (*visible_rows[index + 1 :], *reversed(visible_rows[:index]))
            if sections.get(row.key) == selected.section
        )
        successors = (
            row.key
            for row in new_rows
            if selected.mission_id
            and row.mission_id == selected.mission_id
            and row.key not in old_keys
            and not self.rows.filter_text
        )
        # A running row is not resolved: its Mission continues in another row.
        if selected.section == "running":
            return next(chain(replacements, successors, neighbours), None)
        return next(chain(replacements, neighbours, successors), None)

    def _get_layout(self) -> RowLayout:
        width = (self.rows.size.width or self.app.size.width) - _LIST_GUTTER_WIDTH
        return RowLayout(width, self._is_compact, self._shows_project)

    def _update_density(self) -> bool:
        """Use one line per row if two would show too few rows. Return whether that changed."""
        width, height = self.size if self.size else self.app.size - (0, 2)
        if width < MIN_SIDE_BY_SIDE_WIDTH:
            height = height * _STACKED_HEIGHT_PERCENT // 100
        rows = (self._displayed_rows or ())[:_MIN_VISIBLE_ROWS]
        heading_height = 2 * len({row.section for row in rows}) - 1
        was_compact, self._is_compact = self._is_compact, 2 * len(rows) + heading_height > height
        return was_compact != self._is_compact

    def _enable_presenters(self) -> None:
        self._is_first_frame_drawn = True
        self._update_preview()
        self.context.refresh_hints()

    def _update_preview(self) -> None:
        row = self.rows.selected_item
        if row is None:
            self.detail.set_lines([])
        elif self._is_first_frame_drawn:
            self.detail.load_lines(partial(self._load_preview, row), row.key)

    async def _load_preview(self, row: InboxRow) -> Sequence[Line]:
        problem_lines = self._render_problems()
        if row.link is None:
            title = make_line((row.title, "strong"))
            return [title, BLANK_LINE, *make_paragraph(row.reason), *problem_lines]
        preview_lines = await self._get_presenter(row.link.kind).load_preview(row.link.target)
        # A Mission's preview explains neither a stall nor a pending merge.
        has_summary = self._is_compact or row.kind in ("stalled", "merge", "tampered")
        summary_lines = [render_row_summary(row)] if has_summary else []
        return [*preview_lines[:1], *summary_lines, *preview_lines[1:], *problem_lines]

    def _render_problems(self) -> list[Line]:
        lines = [
            make_line(("! ", "warn"), (shorten_path(path), "code"), "  ", message, wrap_indent=2)
            for path, message in self.context.snapshot.problems
        ]
        return [BLANK_LINE, make_heading("Could not be watched or read"), *lines] if lines else []

    def _render_placeholder(self, snapshot: Snapshot) -> list[Line]:
        if snapshot.progress:
            return _SCANNING_PLACEHOLDER
        if warning := format_coverage_warning(snapshot):
            return [BLANK_LINE, *make_paragraph(f"{warning} See: missiondeck check", "warn")]
        if snapshot.observation_count:
            label = make_line((format_count(snapshot.observation_count, "observation"), "link"))
            hint = " in the Receipts tab: verdicts without an envelope."
            link = make_link(label, Location("observations"))
            return [*_IDLE_PLACEHOLDER, BLANK_LINE, make_line(link, hint)]
        if snapshot.folders or snapshot.missions or any(snapshot.receipts):
            return _IDLE_PLACEHOLDER
        action, effect = CREATE_COLLABORATION, "create a collaboration"
        if self._list_start_actions():
            action, effect = START_RUN, "start a coding agent from one sentence"
        key = (self.context.keymap.format_keys(action), "key")
        create_hint = make_field("start work", "press ", key, f" to {effect}")
        return [
            BLANK_LINE,
            make_line(("Nothing to supervise here yet.", "strong")),
            make_line(
                "ACP folders, Missions and receipts below this directory appear as agents write."
            ),
            BLANK_LINE,
            *([] if self.context.read_only else [create_hint]),
            make_field("other path", ("missiondeck PATH", "code")),
            make_field("see a demo", ("missiondeck demo", "code")),
        ]

    async def _snooze_row(self, row: InboxRow) -> None:
        options = [(make_line(duration), duration) for duration in _SNOOZE_SECONDS]
        if duration := await choose_option(self.context, f"Snooze {row.title}", options):
            snooze_row = partial(self.context.deck.snooze_row, row, _SNOOZE_SECONDS[duration])
            message = f"Snoozed for {duration}, or until it changes"
            await self._hide_row(row, "snooze", snooze_row, message)

    async def _dismiss_row(self, row: InboxRow) -> None:
        dismiss_row = partial(self.context.deck.dismiss_row, row)
        await self._hide_row(row, "dismiss", dismiss_row, "Dismissed until it changes")

    async def _hide_row(
        self,
        row: InboxRow,
        verb: str,
        write_mark: Callable[[PrivateKey | None], None],
        message: str,
    ) -> None:
        key = None
        if row.hide_policy == "owner" and not (key := await self._prompt_for_key(row, verb)):
            return
        self._select_next_row(row)
        write_mark(key)
        self.context.notifier.show_message(f"{message}: {row.title}")

    def _select_next_row(self, row: InboxRow) -> None:
        """Move the cursor off `row`, so that it does not follow `row` to the last section."""
        if self.rows.selected_item == row:
            self.rows.move_by(1)


def _insert_headings(inbox_rows: Iterable[InboxRow]) -> Iterator[InboxRow | SectionHeading]:
    for section, group in groupby(inbox_rows, lambda row: row.section):
        rows = list(group)
        new_count = sum(row.is_new for row in rows)
        prefix = f"{new_count:,} new · " if new_count else ""
        yield SectionHeading(_SECTION_TITLES[section], prefix + format_row_counts(rows))
        yield from rows


def _find_resolving_action(row: InboxRow, actions: Iterable[BoundAction]) -> BoundAction | None:
    action_ids = (
        (RESTORE.id,) if row.section == "hidden" else RESOLVING_ACTION_IDS.get(row.kind, ())
    )
    actions_by_id = {bound.action.id: bound for bound in actions}
    if row.work_id:  # Only the Coordinator can give a WorkItem to another Worker.
        actions_by_id.pop("mission.coordinator", None)
    return next(filter(None, map(actions_by_id.get, action_ids)), None)
