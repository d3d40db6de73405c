"""A tab bar above a pane."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

from textual.widget import Widget

from missiondeck_console.presentation.lines import make_line, make_link
from missiondeck_console.tui.actions import Action, BoundAction
from missiondeck_console.tui.widgets.base import BaseWidget, StaticLines

NEXT_PAGE = Action("page.next", "next page", ".", "Show the next page")
PREVIOUS_PAGE = Action(
    "page.previous", "previous page", ",", "Show the previous page", in_footer=False
)

_RESERVED_WIDTH = 4  # The margins and an ellipsis on each side.


class PageTabs(BaseWidget):
    """Shows page titles above `pane`. `on_request` receives the name of the page a user picks."""

    DEFAULT_CLASSES = "fill page-tabs"

    def __init__(self, pane: Widget, on_request: Callable[[str], None]) -> None:
        self._tab_bar = StaticLines()
        super().__init__(self._tab_bar, pane)
        self._request_page = on_request
        self._titles: Mapping[str, str] = {}
        self.current_page = ""

    def set_pages(self, titles: Mapping[str, str], current_page: str) -> None:
        """Replace the pages. `titles` maps page names to titles, in display order."""
        self._titles = titles
        self.select_page(current_page)

    def select_page(self, name: str) -> None:
        """Highlight the page `name`, or the first page if there is no such page."""
        self.current_page = name if name in self._titles else next(iter(self._titles), "")
        tabs = [
            make_link(
                (f" {title} ", "tab" if page == self.current_page else "muted"),
                partial(self._request_page, page),
            )
            for page, title in self._titles.items()
        ]
        current_index = list(self._titles).index(self.current_page) if tabs else 0
        max_width = self.size.width - _RESERVED_WIDTH
        start_index = 0
        while (
            start_index < current_index
            and make_line(*tabs[start_index : current_index + 1]).width > max_width
        ):
            start_index += 1
        ellipsis = ("…" if start_index else "", "muted")
        self._tab_bar.set_lines([make_line(ellipsis, *tabs[start_index:])])

    def on_resize(self) -> None:
        self.select_page(self.current_page)

    def get_page_actions(self) -> Iterable[BoundAction]:
        if names := list(self._titles):
            index = names.index(self.current_page)
            next_name, previous_name = names[(index + 1) % len(names)], names[index - 1]
            yield NEXT_PAGE(partial(self._request_page, next_name), "documents")
            yield PREVIOUS_PAGE(partial(self._request_page, previous_name))
