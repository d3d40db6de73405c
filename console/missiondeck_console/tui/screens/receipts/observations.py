"""The Observations page: unwrapped documents that state a verdict, grouped by schema."""

from itertools import groupby

from textual.app import ComposeResult

from missiondeck.receipts.index import ReceiptIndex
from missiondeck.receipts.records import OBSERVATION_CAVEAT, VerdictObservation
from missiondeck_console.presentation.lines import BLANK_LINE, Line, make_cell, make_line
from missiondeck_console.presentation.location import Location
from missiondeck_console.presentation.paths import shorten_path
from missiondeck_console.tui.screens.receipts.page import ReceiptsPage
from missiondeck_console.tui.widgets.list_filter import SectionHeading
from missiondeck_console.tui.widgets.virtual_list import VirtualList

_EMPTY_PLACEHOLDER = [
    BLANK_LINE,
    make_line(("No document outside an envelope has a schema and a verdict.", "muted")),
]
_VERDICT_WIDTH = 24
_MIN_PATH_WIDTH = 10


class ObservationsView(ReceiptsPage[list[VerdictObservation]]):
    kind = "observations"

    def __init__(self) -> None:
        super().__init__()
        self.rows: VirtualList[VerdictObservation] = VirtualList(
            get_key=lambda item: item.location,
            render_item=self._render_row,
            get_search_text=lambda item: f"{item.schema} {item.verdict} {self._format_path(item)}",
            on_open=lambda item: self.context.navigator.open_location(
                Location("file", item.source, None, item.line)
            ),
            placeholder=_EMPTY_PLACEHOLDER,
        )

    def compose(self) -> ComposeResult:
        yield from (self.header, self.rows)

    def render_subtitle(self) -> Line:
        return make_line((OBSERVATION_CAVEAT, "muted"))

    def query_index(self, index: ReceiptIndex) -> list[VerdictObservation]:
        return index.list_observations()

    def show_result(self, result: list[VerdictObservation]) -> None:
        items: list[VerdictObservation | SectionHeading] = []
        for schema, group in groupby(result, lambda item: item.schema):
            observations = list(group)
            items += (SectionHeading(schema, f"{len(observations):,}"), *observations)
        self.rows.set_items(items)

    def _format_path(self, observation: VerdictObservation) -> str:
        return shorten_path(observation.location, self.context.deck.roots)

    def _render_row(self, observation: VerdictObservation) -> Line:
        path = self._format_path(observation)
        max_length = max(_MIN_PATH_WIDTH, self.rows.size.width - _VERDICT_WIDTH - 5)
        if len(path) > max_length:
            path = "…" + path[1 - max_length :]  # The end of a path distinguishes it.
        # A verdict has no colour, because it is neither verified nor an alarm.
        return make_line(make_cell(observation.verdict, _VERDICT_WIDTH), " ", (path, "muted"))
