"""Full-text search over Missions, Messages, events, documents and receipts."""

import os
import re

from textual.app import ComposeResult

from missiondeck.projection.rows import SearchHit
from missiondeck.text import format_count
from missiondeck_console.presentation.lines import BLANK_LINE, Line, make_cell, make_line
from missiondeck_console.presentation.location import Location
from missiondeck_console.tui.view import Reloader, View
from missiondeck_console.tui.widgets.base import StaticLines
from missiondeck_console.tui.widgets.virtual_list import VirtualList, edit_query

_MAX_HIT_COUNT = 200
_KIND_WIDTH = 10
_EMPTY_QUERY_PLACEHOLDER = [
    make_line(("Type to search Missions, Messages, events, documents and receipts.", "muted"))
]
_NO_HITS_PLACEHOLDER = [make_line(("Nothing found.", "muted"))]


class SearchView(View):
    """`Location.target` is the query."""

    def __init__(self) -> None:
        super().__init__()
        self._prompt = StaticLines()
        self.hits: VirtualList[SearchHit] = VirtualList(
            get_key=lambda hit: hit,
            render_item=self._render_hit,
            on_open=self._open_hit,
            placeholder=_EMPTY_QUERY_PLACEHOLDER,
        )
        self.hits.key_handler = self._handle_query_key
        self._typed_query = ""
        self._completed_query = ""  # The query that produced `hits`.
        self._reloader = Reloader(self, self._run_search)

    def compose(self) -> ComposeResult:
        yield from (self._prompt, self.hits)

    def show_location(self, location: Location) -> None:
        self._typed_query = location.target
        self._update_prompt()
        self._reloader.request_reload()

    def _handle_query_key(self, key: str, text: str) -> bool:
        if (query := edit_query(self._typed_query, key, text)) is not None:
            self.location = Location("search", query)
            self.show_location(self.location)
        return query is not None

    async def _run_search(self) -> None:
        if (query := self._typed_query) != self._completed_query:
            hits = await self.context.deck.search(query, _MAX_HIT_COUNT)
            self._completed_query = query
            self.hits.placeholder = _NO_HITS_PLACEHOLDER if query else _EMPTY_QUERY_PLACEHOLDER
            self.hits.set_items(hits)
            self.hits.select_index(0)
            self._update_prompt()

    def _update_prompt(self) -> None:
        query, status = (self._typed_query, "strong"), (self._format_status(), "muted")
        prompt = make_line(("Search  ", "key"), query, ("▏", "accent"), right=status)
        self._prompt.set_lines([prompt, BLANK_LINE])

    def _format_status(self) -> str:
        if self._typed_query != self._completed_query:
            return "searching…"
        if not self._typed_query:
            return ""
        results = format_count(len(self.hits.items), "result")
        return f"top {results}" if len(self.hits.items) == _MAX_HIT_COUNT else results

    def _render_hit(self, hit: SearchHit) -> list[Line]:
        source = os.path.basename(hit.file) if hit.file else ""
        if hit.position is not None:
            source += f":{hit.position}" if source else f"seq {hit.position}"
        word_pattern = "|".join(map(re.escape, self._completed_query.split()))
        # Splitting on a capture group puts the matches at the odd indexes.
        fragments = re.split(f"({word_pattern})", hit.excerpt, flags=re.IGNORECASE)
        excerpt = [
            (fragment, "warn bold" if index % 2 else "muted")
            for index, fragment in enumerate(fragments)
        ]
        kind_cell = make_cell(hit.kind, _KIND_WIDTH, "info")
        return [
            make_line(kind_cell, hit.title, right=(f"{source} ", "code")),
            make_line(" " * _KIND_WIDTH, *excerpt),
        ]

    def _open_hit(self, hit: SearchHit) -> None:
        self.context.navigator.open_location(Location(*hit.link, hit.file, hit.position))
