"""The base class of the pages of the Receipts tab."""

from asyncio import to_thread
from collections.abc import Iterable
from functools import partial

from missiondeck.projection.rows import Snapshot
from missiondeck.receipts.index import ReceiptIndex
from missiondeck.receipts.records import TRUST_LEVELS
from missiondeck.text import format_count
from missiondeck_console.presentation.lines import (
    BLANK_LINE,
    Line,
    join_parts,
    make_line,
    make_link,
)
from missiondeck_console.presentation.location import Location
from missiondeck_console.tui.actions import Action, BoundAction
from missiondeck_console.tui.screens.receipts.labels import render_trust_counts
from missiondeck_console.tui.view import Reloader, View
from missiondeck_console.tui.widgets.base import StaticLines

_PAGES = {
    "receipts": (
        "Chains",
        Action("receipts.chains", "chains", "r", "List the receipts", in_footer=False),
    ),
    "handoffs": (
        "Hand-offs",
        Action("receipts.handoffs", "hand-offs", "h", "List the hand-offs", in_footer=False),
    ),
    "triage": (
        "Triage",
        Action("receipts.triage", "triage", "c", "List the triage codes", in_footer=False),
    ),
    "observations": (
        "Observations",
        Action(
            "receipts.observations", "observations", "v", "List unwrapped verdicts", in_footer=False
        ),
    ),
}


class ReceiptsPage[Result](View):
    """Runs `query_index` in a thread, since the indexer may hold the lock, then `show_result`."""

    kind: str

    def __init__(self) -> None:
        super().__init__()
        self.header = StaticLines()
        self._loaded_version: object = None
        self.request_reload = Reloader(self, self._reload_page).request_reload

    def query_index(self, index: ReceiptIndex) -> Result:
        raise NotImplementedError

    def show_result(self, result: Result) -> None:
        raise NotImplementedError

    def render_subtitle(self) -> Line:
        """Render the line below the page titles."""
        return BLANK_LINE

    def render_observation_hint(self) -> Line:
        count_text = format_count(self.context.snapshot.observation_count, "unwrapped document")
        return make_line(f"{count_text} with a verdict: ", self._render_page_title("observations"))

    def _render_header(self) -> list[Line]:
        page_titles = (self._render_page_title(kind) for kind in _PAGES)
        counts = dict(zip(TRUST_LEVELS, self.context.snapshot.receipts, strict=True))
        return [
            make_line(join_parts(page_titles, "   "), right=render_trust_counts(counts)),
            self.render_subtitle(),
        ]

    def apply_snapshot(self, snapshot: Snapshot) -> None:
        titles = [(row.goal_hash, row.title) for row in snapshot.missions]
        version = (snapshot.receipts_version, snapshot.progress is None, titles)
        if version != self._loaded_version:
            self._loaded_version = version
            self.request_reload()

    def get_actions(self) -> Iterable[BoundAction]:
        for kind, (_, action) in _PAGES.items():
            if kind != self.kind:
                yield action(partial(self.context.navigator.open_location, Location(kind)))

    def _render_page_title(self, kind: str) -> Line:
        title, action = _PAGES[kind]
        style = "accent bold underline" if kind == self.kind else "muted"
        key = self.context.keymap.format_keys(action)
        return make_link(make_line((key, "key"), " ", (title, style)), Location(kind))

    async def _reload_page(self) -> None:
        self.show_result(await to_thread(self.query_index, self.context.deck.receipt_index))
        self.header.set_lines(self._render_header())
        self.context.refresh_hints()
