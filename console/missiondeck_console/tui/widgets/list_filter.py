"""Incremental filtering of a list by search words."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple


class SectionHeading(NamedTuple):
    """A non-selectable list entry that starts a section."""

    title: str
    note: str = ""


class _FilterResult[T](NamedTuple):
    query: str
    match_indexes: list[int]
    entries: list[T | SectionHeading]


class ListFilter[T]:
    """Filters `items`. A query that extends the previous one scans only the previous matches."""

    def __init__(
        self, items: Sequence[T | SectionHeading], get_search_text: Callable[[T], str]
    ) -> None:
        self.items = items
        self.match_count = 0
        self._get_search_text = get_search_text
        self._search_texts: list[str] = []
        self._headings: list[tuple[int, SectionHeading]] = []
        # The results for prefixes of the latest query, shortest first, which backspace reuses.
        self._result_stack: list[_FilterResult[T]] = []

    def build_index(self) -> None:
        """Compute every item's search text. This is slow: call it before the first keystroke."""
        if self._result_stack:
            return
        item_indexes = []
        for index, item in enumerate(self.items):
            if isinstance(item, SectionHeading):
                # Drop the note, because its count includes the items that the filter hides.
                self._headings.append((index, SectionHeading(item.title)))
                self._search_texts.append("")
            else:
                item_indexes.append(index)
                self._search_texts.append(self._get_search_text(item).casefold())
        self._result_stack.append(_FilterResult("", item_indexes, self._list_entries(item_indexes)))

    def find_matches(self, query: str) -> Sequence[T | SectionHeading]:
        """Return the items that contain every word of `query`, with their section headings."""
        if not query:
            return self.items
        self.build_index()
        query, search_texts = query.casefold(), self._search_texts
        while not query.startswith(self._result_stack[-1].query):
            self._result_stack.pop()
        prefix, match_indexes, entries = self._result_stack[-1]
        for word in set(query.split()) - set(prefix.split()):
            remaining_indexes = [index for index in match_indexes if word in search_texts[index]]
            if len(remaining_indexes) < len(match_indexes):
                match_indexes, entries = remaining_indexes, self._list_entries(remaining_indexes)
        if query != prefix:
            self._result_stack.append(_FilterResult(query, match_indexes, entries))
        self.match_count = len(match_indexes)
        return entries

    def _list_entries(self, item_indexes: list[int]) -> list[T | SectionHeading]:
        """Return the items at `item_indexes`, with the heading of each non-empty section."""
        matches = [self.items[index] for index in item_indexes]
        boundaries = [bisect_right(item_indexes, index) for index, _ in self._headings]
        boundaries.append(len(item_indexes))
        entries = matches[: boundaries[0]]
        for (_, heading), (start, end) in zip(self._headings, pairwise(boundaries), strict=True):
            if start < end:
                entries += [heading, *matches[start:end]]
        return entries
