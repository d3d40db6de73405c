"""A list that renders only its visible rows and keeps the selection across updates."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import cast

from textual.geometry import Size
from textual.strip import Strip

from missiondeck_console.presentation.lines import BLANK_LINE, Line, make_heading, make_line
from missiondeck_console.tui.actions import Action, BoundAction
from missiondeck_console.tui.widgets.base import ScrollableCanvas
from missiondeck_console.tui.widgets.list_filter import ListFilter, SectionHeading

FILTER = Action("list.filter", "filter", "/", "Filter this list")
CLEAR_FILTER = Action("list.clear-filter", "clear filter", "escape")
NEXT_SECTION = Action("move.next-section", "next section", "}", in_footer=False)
PREVIOUS_SECTION = Action("move.previous-section", "previous section", "{", in_footer=False)
OPEN = Action("open", "open", "enter", "Open the selected item")


def edit_query(query: str, key: str, text: str) -> str | None:
    """Return `query` after typing `text` or pressing `key`, or None if `key` does not edit."""
    if text:
        return query + text
    last_word_start = query.rstrip().rfind(" ") + 1
    return {"backspace": query[:-1], "ctrl+w": query[:last_word_start], "ctrl+u": ""}.get(key)


class VirtualList[T](ScrollableCanvas):
    """A filterable list of items and section headings.

    `get_key` identifies an item across updates. `render_item` is called only for visible items.
    `on_select` is called when the user or an update changes the selected item. `get_search_text`
    returns the text to filter on, by default the rendered text. With `follow_tail`, a cursor on the
    last item moves to newly appended items. `placeholder` is shown while the list is empty.
    """

    def __init__(
        self,
        get_key: Callable[[T], Hashable],
        render_item: Callable[[T], Line | Sequence[Line]],
        *,
        on_select: Callable[[T | None], object] = lambda item: None,
        on_open: Callable[[T], object] | None = None,
        get_search_text: Callable[[T], str] | None = None,
        placeholder: Sequence[Line] = (),
        follow_tail: bool = False,
        id: str | None = None,
    ) -> None:
        super().__init__(id=id)
        self._get_item_key = get_key
        self._item_renderer = render_item
        self._select_callback = on_select
        self._open_callback = on_open
        self._get_search_text = get_search_text or self._get_rendered_text
        self._follow_tail = follow_tail
        self.placeholder = placeholder
        self.filter_text = ""
        self.key_handler: Callable[[str, str], bool] | None = None
        """If set, receives each key name and text before actions do. It returns True if handled."""
        self.selected_item: T | None = None
        self.items: Sequence[T | SectionHeading] = ()
        """The entries that match the filter."""
        self._filter: ListFilter[T] = ListFilter((), self._get_search_text)
        self._cursor_index = 0
        self._top_index = 0
        self._viewport_height = 0
        self._must_reveal_cursor = True
        self._item_index_by_row: list[int] = []
        self._row_cache: dict[tuple[int, int], list[Strip]] = {}  # By item index and width.

    @property
    def _is_editing_filter(self) -> bool:
        return self.key_handler == self._handle_filter_key

    def set_items(self, items: Sequence[T | SectionHeading]) -> None:
        """Replace the entries. `items` can be lazy: it needs only a length and indexing."""
        is_following = self._follow_tail and self._cursor_index >= len(self.items) - 1
        cursor_offset = self._cursor_index - self._top_index
        old_count, new_count = len(self._filter.items), len(items)
        if old_count != new_count and min(old_count, new_count) < self.app.size.height:
            self.refresh(layout=True)
        self._filter = ListFilter(items, self._get_search_text)
        self.items = self._filter.find_matches(self.filter_text)
        self._row_cache.clear()
        index = len(self.items) - 1 if is_following else self._find_selected_index()
        if is_following:
            self._must_reveal_cursor = True
        elif self._top_index:
            self._top_index = max(0, index - cursor_offset)
        self._set_cursor(index, 1)

    def select_key(self, key: Hashable) -> bool:
        """Select the item with `key`, clearing a filter that hides it. Return whether it exists."""
        index = self._find_index(key)
        if index is None and self.filter_text:
            self.set_filter("")
            index = self._find_index(key)
        if index is not None:
            self.select_index(index)
        return index is not None

    def select_index(self, index: int, direction: int = 1) -> None:
        self._must_reveal_cursor = True
        self._set_cursor(index, direction)

    def move_by(self, row_count: int) -> None:
        item_count = row_count
        if abs(row_count) > 1:  # An item can span several rows.
            indexes = self._item_index_by_row
            item_count = row_count * len(set(indexes)) // max(1, len(indexes))
        self.select_index(self._cursor_index + item_count, 1 if item_count > 0 else -1)

    def jump_to_fraction(self, fraction: float) -> None:
        self.select_index(round(fraction * (len(self.items) - 1)))

    def handle_wheel(self, row_count: int) -> None:
        self._top_index = max(0, self._top_index + row_count)
        self.repaint_frame()

    def handle_click(self, row_index: int, is_double_click: bool) -> None:
        if row_index < len(self._item_index_by_row):
            self.select_index(self._item_index_by_row[row_index])
            if is_double_click:
                self.context.actions.run_action(OPEN)

    def get_actions(self) -> Iterable[BoundAction]:
        if self._is_editing_filter:
            yield OPEN(lambda: self._end_filter_input(self.filter_text), "keep filter")
            yield CLEAR_FILTER(lambda: self._end_filter_input(""))
        if (open_item := self._open_callback) and (item := self.selected_item) is not None:
            yield OPEN(lambda: open_item(item))
        if self.filter_text:
            yield CLEAR_FILTER(lambda: self.set_filter(""))
        if self._filter.items and not self.key_handler:
            yield FILTER(self.start_filter_input)
        yield from super().get_actions()
        if self.items and self._is_heading(0):
            yield NEXT_SECTION(
                lambda: self._jump_to_heading(range(self._cursor_index, len(self.items)))
            )
            yield PREVIOUS_SECTION(
                lambda: self._jump_to_heading(range(self._cursor_index - 2, -1, -1))
            )

    # Filtering

    def set_filter(self, text: str) -> None:
        if text != self.filter_text:
            self.filter_text = text
            self.items = self._filter.find_matches(text)
            self._cursor_index = self._top_index = 0
            self._row_cache.clear()
            with suppress(ValueError):  # The item objects are unchanged, so no key is needed.
                self._cursor_index = self.items.index(self.selected_item)
        self.select_index(self._cursor_index)

    def start_filter_input(self) -> None:
        self.key_handler = self._handle_filter_key
        self.repaint_frame()
        self.call_after_refresh(self._filter.build_index)

    def _end_filter_input(self, text: str) -> None:
        self.key_handler = None
        self.set_filter(text)

    def _handle_filter_key(self, key: str, text: str) -> bool:
        if (query := edit_query(self.filter_text, key, text)) is not None:
            self.set_filter(query)
        return query is not None

    def _get_rendered_text(self, item: T) -> str:
        return " ".join(line.plain_text for line in self._get_item_lines(item))

    # Drawing

    def repaint_frame(self, restyle: bool = False) -> None:
        self._row_cache.clear()
        super().repaint_frame(restyle)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        """Return the unfiltered height with a prompt row, so that filtering keeps the layout."""
        items = list(islice(self._filter.items, viewport.height))
        if not items:
            return viewport.height
        row_count = sum(
            2 if isinstance(item, SectionHeading) else len(self._get_item_lines(item))
            for item in items
        )
        # A leading heading has no blank row above it, which leaves that row for the prompt.
        return row_count if isinstance(items[0], SectionHeading) else row_count + 1

    def draw_frame(self, width: int, height: int) -> list[Strip]:
        if not (self._is_editing_filter or self.filter_text):
            return self._draw_viewport(width, height)
        rows = self._draw_viewport(width, height - 1)
        prompt = self.painter.fit_line(self._render_filter_prompt(), width - 1)
        return [prompt + self.painter.paint_literal(" "), *rows]

    def _render_filter_prompt(self) -> Line:
        caret = ("▏" if self._is_editing_filter else "", "accent")
        count = f"{self._filter.match_count:,} found" if self.filter_text else ""
        return make_line(
            (" / ", "key"), (self.filter_text, "strong"), caret, right=(count, "muted")
        )

    def _draw_viewport(self, width: int, height: int) -> list[Strip]:
        # A visible cursor stays visible when the list shrinks, for example under a banner.
        if height < self._viewport_height and self._cursor_index in self._item_index_by_row:
            self._must_reveal_cursor = True
        self._viewport_height = height
        self._adjust_top_index(height)
        rows, end_index = self._paint_visible_entries(width, height)
        if not self._filter.items:
            margin = self.painter.paint_literal(" ")
            rows = [
                margin + row
                for line in self.placeholder
                for row in self.painter.wrap_line(line, width - 2)
            ]
        rows = self.pad_rows(rows, width - 1, height)
        return self.add_scrollbar(rows, self._top_index, end_index, len(self.items))

    def _paint_visible_entries(self, width: int, height: int) -> tuple[list[Strip], int]:
        """Return the rows from `_top_index`, and the index after the last fully visible entry."""
        rows: list[Strip] = []
        self._item_index_by_row = []
        previous_cache, self._row_cache = self._row_cache, {}
        index = self._top_index
        while index < len(self.items) and len(rows) < height:
            is_heading = self._is_heading(index)
            if is_heading or index == self._cursor_index:
                entry_rows = self._paint_entry(index, width - 1)
            else:
                cached_rows = previous_cache.get((index, width))
                entry_rows = cached_rows or self._paint_entry(index, width - 1)
                self._row_cache[index, width] = entry_rows
            if is_heading and len(rows) == height - 1:
                entry_rows = entry_rows[-1:]  # The last row shows the title, not the blank row.
            rows += entry_rows
            self._item_index_by_row += [index] * len(entry_rows)
            index += 1
        return rows, index - 1 if len(rows) > height else index

    def _paint_entry(self, index: int, width: int) -> list[Strip]:
        item, painter = self.items[index], self.painter
        if isinstance(item, SectionHeading):
            margin = painter.paint_literal(" ")
            title = margin + painter.fit_line(make_heading(*item), width - 2) + margin
            if index == self._top_index:
                return [title]
            return [painter.fit_line(BLANK_LINE, width), title]
        overlay, marker = "", " "
        if index == self._cursor_index:
            overlay, marker = ("cursor", "▶") if self.has_focus else ("cursor-idle", "▷")
        return [
            painter.paint_literal(f" {' ' if line_index else marker} ", f"accent {overlay}")
            + painter.fit_line(line, width - 3, overlay)
            for line_index, line in enumerate(self._get_item_lines(item))
        ]

    def _get_item_lines(self, item: T) -> Sequence[Line]:
        rendered = self._item_renderer(item)
        return [rendered] if isinstance(rendered, Line) else rendered

    # Cursor and scroll position

    def _is_heading(self, index: int) -> bool:
        return isinstance(self.items[index], SectionHeading)

    def _jump_to_heading(self, indexes: range) -> None:
        if (index := next(filter(self._is_heading, indexes), None)) is not None:
            self._top_index = index
            self.select_index(index)

    def _adjust_top_index(self, height: int) -> None:
        """Scroll to the cursor if requested, and leave no blank rows below a scrolled list."""
        if self._must_reveal_cursor and self.items:
            cursor_index = self._cursor_index
            follows_heading = cursor_index > 0 and self._is_heading(cursor_index - 1)
            max_top_index = cursor_index - 1 if follows_heading else cursor_index
            min_top_index = self._find_top_index(cursor_index, height)
            self._top_index = max(min(self._top_index, max_top_index), min_top_index)
            self._must_reveal_cursor = False
        if self._top_index and len(self.items) - self._top_index < height:
            max_top_index = self._find_top_index(len(self.items) - 1, height)
            self._top_index = min(self._top_index, max_top_index)

    def _find_top_index(self, bottom_index: int, height: int) -> int:
        """Return the smallest top index at which the entry at `bottom_index` is fully visible."""
        free_height = height
        for index in range(bottom_index, -1, -1):
            item = self.items[index]
            if isinstance(item, SectionHeading):
                free_height -= 1
            else:
                cached_rows = self._row_cache.get((index, self.size.width))
                free_height -= len(cached_rows or self._get_item_lines(item))
            if free_height < 0:
                return min(bottom_index, index + 1)
            if isinstance(item, SectionHeading):
                free_height -= 1  # The blank row above it.
        return 0

    def _set_cursor(self, index: int, direction: int) -> None:
        """Select the item nearest to `index`, searching first in `direction` (1 or -1)."""
        last_index = len(self.items) - 1
        index = max(0, min(index, last_index))
        forward, backward = range(index, last_index + 1), range(min(index, last_index), -1, -1)
        candidates = chain(forward, backward) if direction > 0 else chain(backward, forward)
        item_index = next((index for index in candidates if not self._is_heading(index)), None)
        previous_item = self.selected_item
        self._cursor_index = item_index or 0
        self.selected_item = None if item_index is None else cast(T, self.items[item_index])
        super().repaint_frame()  # Keeps the row cache, because only the cursor's rows can differ.
        if self.selected_item != previous_item:
            self._select_callback(self.selected_item)

    def _find_selected_index(self) -> int:
        """Return the new index of the selected item, or the cursor index if it was removed."""
        if self.selected_item is None:
            return self._cursor_index
        index = self._find_index(self._get_item_key(self.selected_item))
        return self._cursor_index if index is None else index

    def _find_index(self, key: Hashable) -> int | None:
        # An update usually keeps an item's index or increases it, so search from the cursor.
        start_index = min(self._cursor_index, len(self.items))
        for index in chain(range(start_index, len(self.items)), range(start_index - 1, -1, -1)):
            item = self.items[index]
            if not isinstance(item, SectionHeading) and self._get_item_key(item) == key:
                return index
        return None
