"""The Hand-offs page: edge counts between producers, grouped by parent producer."""

from collections.abc import Iterator
from itertools import groupby

from textual.app import ComposeResult

from missiondeck.receipts.index import Handoff, ReceiptIndex
from missiondeck.text import format_count
from missiondeck_console.presentation.lines import (
    BLANK_LINE,
    Line,
    join_parts,
    make_cell,
    make_line,
)
from missiondeck_console.presentation.location import Location
from missiondeck_console.tui.screens.receipts.labels import strip_generated_prefix
from missiondeck_console.tui.screens.receipts.page import ReceiptsPage
from missiondeck_console.tui.widgets.list_filter import SectionHeading
from missiondeck_console.tui.widgets.virtual_list import VirtualList

_EMPTY_PLACEHOLDER = [BLANK_LINE, make_line(("No receipt cites another yet.", "muted"))]
_MAX_SCHEMA_WIDTH = 44


class HandoffsView(ReceiptsPage[list[Handoff]]):
    kind = "handoffs"

    def __init__(self) -> None:
        super().__init__()
        self.rows: VirtualList[Handoff] = VirtualList(
            get_key=lambda handoff: handoff[:3],
            render_item=self._render_row,
            get_search_text=lambda handoff: " ".join(handoff[:3]),
            on_open=lambda handoff: self.context.navigator.open_location(
                Location("receipts", "", handoff.child_producer)
            ),
            placeholder=_EMPTY_PLACEHOLDER,
        )
        self._schema_width = 0
        self._last_by_producer: dict[str, Handoff] = {}

    def compose(self) -> ComposeResult:
        yield from (self.header, self.rows)

    def query_index(self, index: ReceiptIndex) -> list[Handoff]:
        return index.list_handoffs()

    def show_result(self, result: list[Handoff]) -> None:
        max_width = max(
            (make_line(strip_generated_prefix(handoff.payload_schema)).width for handoff in result),
            default=0,
        )
        self._schema_width = min(max_width, _MAX_SCHEMA_WIDTH)
        self._last_by_producer = {handoff.parent_producer: handoff for handoff in result}
        self.rows.set_items(list(_group_by_parent_producer(result)))

    def _render_row(self, handoff: Handoff) -> Line:
        branch = "╰─ " if handoff == self._last_by_producer.get(handoff.parent_producer) else "├─ "
        schema = strip_generated_prefix(handoff.payload_schema)
        child_name = strip_generated_prefix(handoff.child_producer)
        width = min(self._schema_width, make_line(schema).width)
        arrow = f" {'─' * (self._schema_width - width)}─▶ "
        broken_label = f"✗ {handoff.broken_count:,} broken" if handoff.broken_count else ""
        return make_line(
            (branch, "muted"),
            make_cell(schema, width, "code"),
            (arrow, "muted"),
            # Keep the prefix visible: `qa` and `missiondeck.qa` are different producers.
            (handoff.child_producer.removesuffix(child_name), "muted"),
            (child_name, "strong"),
            right=make_line(
                join_parts(
                    [(broken_label, "bad"), (format_count(handoff.edge_count, "edge"), "muted")]
                ),
                " ",
            ),
        )


def _group_by_parent_producer(handoffs: list[Handoff]) -> Iterator[Handoff | SectionHeading]:
    for parent_producer, group in groupby(handoffs, lambda handoff: handoff.parent_producer):
        yield SectionHeading(parent_producer)
        yield from group
