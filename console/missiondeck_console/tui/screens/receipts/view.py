"""The Chains page: receipts grouped by goal, broken goals first, beside a detail pane."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from textual.app import ComposeResult

from missiondeck.receipts.index import ReceiptIndex
from missiondeck.receipts.queries.filters import GoalGroup, ReceiptFilter
from missiondeck.receipts.queries.lineage import list_parent_ids
from missiondeck.receipts.records import TRUST_LEVELS, Receipt
from missiondeck_console.presentation.lines import (
    BLANK_LINE,
    Line,
    join_parts,
    make_age,
    make_cell,
    make_line,
)
from missiondeck_console.presentation.location import Location
from missiondeck_console.presentation.paths import shorten_path
from missiondeck_console.tui.actions import Action, BoundAction
from missiondeck_console.tui.screens.receipts.detail import COMPACT_GRAPH_LIMIT, ZOOMED_GRAPH_LIMIT
from missiondeck_console.tui.screens.receipts.labels import (
    format_payload_label,
    get_short_name,
    get_trust_badge,
    is_generated,
    read_work_item_label,
    render_trust_counts,
    shorten_hash,
    strip_generated_prefix,
)
from missiondeck_console.tui.screens.receipts.page import ReceiptsPage
from missiondeck_console.tui.screens.receipts.presenter import ReceiptPresenter
from missiondeck_console.tui.widgets.dialog import choose_option
from missiondeck_console.tui.widgets.list_filter import SectionHeading
from missiondeck_console.tui.widgets.split_pane import SplitPane
from missiondeck_console.tui.widgets.text_pane import TextPane
from missiondeck_console.tui.widgets.virtual_list import OPEN, VirtualList

PARENT = Action("receipt.parent", "parent", "left [", "Go to a parent", in_footer=False)
CHILD = Action("receipt.child", "child", "right ]", "Go to a child", in_footer=False)
SHOW_ALL = Action("receipts.show-all", "show all", "x", "Clear the filters")
_FILTERS = {
    "trust": Action("receipts.trust", "trust", "t", "Filter by trust"),
    "producer": Action("receipts.producer", "producer", "p", "Filter by producer"),
    "schema": Action("receipts.schema", "schema", "s", "Filter by payload schema"),
}

_SCANNING_PLACEHOLDER = [BLANK_LINE, make_line(("Reading the receipts…", "muted"))]
_NO_MATCH_PLACEHOLDER = [BLANK_LINE, make_line(("No receipt matches these filters.", "muted"))]
_EMPTY_PLACEHOLDER = [
    BLANK_LINE,
    make_line(("No receipts found under this directory.", "strong")),
    BLANK_LINE,
    make_line("Missions generate receipts, and agents write them with"),
    make_line(("missiondeck receipts emit", "code")),
]
_TRUST_WIDTH = 12

type _ReceiptListing = tuple[ReceiptFilter, list[Receipt | SectionHeading]]


def _is_broken(group: GoalGroup) -> bool:
    return bool(group.trust_counts["untrusted"] or group.trust_counts["invalid"])


class _ReceiptDetailPane(TextPane):
    """Reports resizes, from which the view detects that the pane was zoomed or restored."""

    def __init__(self, resize_callback: Callable[[], None]) -> None:
        super().__init__()
        self._resize_callback = resize_callback

    def on_resize(self) -> None:
        self._resize_callback()


class ReceiptsView(ReceiptsPage[_ReceiptListing]):
    """`Location("receipts", goal_hash)` filters by goal; `Location("receipt", id)` selects."""

    kind = "receipts"

    def __init__(self, presenter: ReceiptPresenter) -> None:
        super().__init__()
        self._presenter = presenter
        self.rows: VirtualList[Receipt] = VirtualList(
            get_key=lambda receipt: receipt.key,
            render_item=self._render_row,
            get_search_text=lambda receipt: (
                f"{receipt.name} {receipt.trust} {receipt.primary_copy.producer} "
                f"{self._get_payload_label(receipt)[0]} {receipt.primary_copy.triage_code or ''}"
            ),
            on_select=lambda receipt: self._show_selected(),
            placeholder=_SCANNING_PLACEHOLDER,
        )
        self.detail = _ReceiptDetailPane(self._sync_zoom_state)
        self.receipt_filter = ReceiptFilter()
        self._split = SplitPane(self.rows, self.detail, width_percent=50, stacked_height_percent=40)
        self._pending_key: str | None = None  # Selected once it is loaded.
        self._work_item_labels: dict[bytes, str] = {}  # By digest, for generated receipts.
        self._is_zoomed = False

    def compose(self) -> ComposeResult:
        yield from (self.header, self._split)

    def show_location(self, location: Location) -> None:
        if location.kind == "receipts":
            self._set_filter(ReceiptFilter(goal=location.target or None, producer=location.part))
            self._split.zoom_pane(None)
            return
        receipt = self.context.deck.receipt_index.get_receipt(location.target)
        if receipt and not self.receipt_filter.matches_receipt(receipt):
            self.receipt_filter = ReceiptFilter()
        elif self.rows.select_key(location.target):
            return
        self._pending_key = location.target
        self.request_reload()

    def query_index(self, index: ReceiptIndex) -> _ReceiptListing:
        receipt_filter = self.receipt_filter
        titles = {
            row.goal_hash: row.title for row in self.context.snapshot.missions if row.goal_hash
        }
        items: list[Receipt | SectionHeading] = []
        groups = sorted(receipt_filter.group_by_goal(index), key=_is_broken)
        for goal, receipts, counts in reversed(groups):
            for receipt in filter(is_generated, receipts if goal in titles else ()):
                if receipt.primary_copy.digests not in self._work_item_labels:
                    self._work_item_labels[receipt.primary_copy.digests] = read_work_item_label(
                        index, receipt
                    )
            title = titles.get(goal or "") or shorten_hash(goal or "No goal")
            items.append(SectionHeading(title, render_trust_counts(counts).plain_text))
            items += reversed(receipts)
        return receipt_filter, items

    def show_result(self, result: _ReceiptListing) -> None:
        receipt_filter, items = result
        is_scanning = self.context.snapshot.progress is not None
        self.rows.placeholder = (
            _SCANNING_PLACEHOLDER
            if is_scanning
            else _NO_MATCH_PLACEHOLDER
            if any(receipt_filter)
            else _EMPTY_PLACEHOLDER
        )
        if self.rows.placeholder is _EMPTY_PLACEHOLDER and self.context.snapshot.observation_count:
            self.rows.placeholder = [
                *_EMPTY_PLACEHOLDER,
                BLANK_LINE,
                self.render_observation_hint(),
            ]
        pending_key, self._pending_key = self._pending_key, None
        self.rows.set_items(items)
        if pending_key and not self.rows.select_key(pending_key):
            if is_scanning or receipt_filter != self.receipt_filter:
                self._pending_key = pending_key
            else:
                self.context.notifier.show_message(f"No receipt has the id {pending_key}.", "warn")
        self._show_selected()

    def render_subtitle(self) -> Line:
        values = {
            "goal": self.receipt_filter.goal,
            "trust": self.receipt_filter.trust,
            "producer": self.receipt_filter.producer,
            "schema": self.receipt_filter.schema,
        }
        filters = join_parts(
            make_line((f"{name} ", "muted"), (shorten_hash(value), "strong"))
            for name, value in values.items()
            if value
        )
        return make_line(("only ", "warn"), filters) if any(self.receipt_filter) else BLANK_LINE

    def get_actions(self) -> Iterable[BoundAction]:
        if receipt := self.rows.selected_item:
            if self.rows.display:
                yield OPEN(self._zoom_detail)
            yield from self._presenter.get_actions(receipt.key)
            if parent_ids := list_parent_ids(receipt, with_status_refs=True):
                yield PARENT(partial(self._open_related, "Parents", parent_ids))
            yield CHILD(partial(self._open_child, receipt))
        if any(self.receipt_filter):
            yield SHOW_ALL(partial(self._set_filter, ReceiptFilter()))
        if any(self.context.snapshot.receipts):
            for name, action in _FILTERS.items():
                yield action(partial(self._choose_filter, name))
        yield from super().get_actions()

    def _zoom_detail(self) -> None:
        self._split.zoom_pane(self.detail)
        self.detail.focus()

    def _sync_zoom_state(self) -> None:
        was_zoomed, self._is_zoomed = self._is_zoomed, not self.rows.display
        if was_zoomed != self._is_zoomed:
            (self.detail if self._is_zoomed else self.rows).focus()
            self._show_selected()

    def _show_selected(self) -> None:
        if receipt := self.rows.selected_item:
            self.location = Location("receipt", receipt.key)
            graph_limit = ZOOMED_GRAPH_LIMIT if self._is_zoomed else COMPACT_GRAPH_LIMIT
            self.detail.load_lines(
                partial(self._presenter.load_preview, receipt.key, graph_limit), receipt.key
            )
        else:
            self.detail.set_lines([])

    def _set_filter(self, receipt_filter: ReceiptFilter) -> None:
        if receipt_filter != self.receipt_filter:
            self.receipt_filter = receipt_filter
            self.request_reload()

    async def _choose_filter(self, name: str) -> None:
        producer_schemas = self.context.deck.receipt_index.list_producer_schemas()
        values: Sequence[str] = {
            "trust": [str(trust) for trust in TRUST_LEVELS],
            "producer": sorted({producer for producer, _ in producer_schemas if producer}),
            "schema": sorted({schema for _, schema in producer_schemas if schema}),
        }[name]
        options = [
            (make_line(("any", "muted")), ""),
            *((make_line(value), value) for value in values),
        ]
        if (choice := await choose_option(self.context, f"Filter by {name}", options)) is not None:
            self._set_filter(self.receipt_filter._replace(**{name: choice or None}))

    async def _open_child(self, receipt: Receipt) -> None:
        index = self.context.deck.receipt_index
        children = index.list_children(receipt.key) + index.list_citing_statuses(receipt.key)
        await self._open_related("Children", [child.key for child in children])

    async def _open_related(self, title: str, keys: list[str]) -> None:
        existing_keys = [
            key for key in dict.fromkeys(keys) if self.context.deck.receipt_index.get_receipt(key)
        ]
        if not existing_keys:
            self.context.notifier.show_message(
                f"This receipt has no {title.lower()} in the project.", "warn"
            )
        elif len(existing_keys) == 1:
            self.context.navigator.open_location(Location("receipt", existing_keys[0]))
        elif key := await choose_option(
            self.context, title, [(make_line(option), option) for option in existing_keys]
        ):
            self.context.navigator.open_location(Location("receipt", key))

    def _get_payload_label(self, receipt: Receipt) -> tuple[str, str]:
        return format_payload_label(
            receipt, self._work_item_labels.get(receipt.primary_copy.digests, "")
        )

    def _render_row(self, receipt: Receipt) -> Line:
        glyph, trust_label, style = get_trust_badge(self.context.deck.receipt_index, receipt)
        available_width = max(20, self.rows.size.width - _TRUST_WIDTH - 10)
        name = (
            get_short_name(receipt)
            if receipt.id
            else shorten_path(receipt.primary_copy.location, self.context.deck.roots)
        )
        return make_line(
            make_cell(f"{glyph} {trust_label}", _TRUST_WIDTH, style),
            make_cell(name, available_width * 3 // 8),
            " ",
            make_cell(
                strip_generated_prefix(receipt.primary_copy.producer), available_width // 4, "muted"
            ),
            " ",
            self._get_payload_label(receipt),
            right=make_line(" ", make_age(receipt.primary_copy.emitted_at or None), " "),
        )
