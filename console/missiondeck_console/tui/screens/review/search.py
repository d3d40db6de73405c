"""Searches the diff rows of every file, including folded files and those not loaded yet."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from missiondeck_console.presentation.diff_layout import CodeRow
from missiondeck_console.tui.screens.review.diff_pane import Position
from missiondeck_console.tui.screens.review.row_painter import RowGeometry
from missiondeck_console.tui.screens.review.sections import FileSection, Section, SectionContent


class SearchMatch(NamedTuple):
    section: FileSection
    # The unfolded content that `position` refers to.
    content: SectionContent
    position: Position


def compile_query(query: str) -> re.Pattern[str]:
    """Match `query` literally, ignoring case unless it has an upper-case letter."""
    return re.compile(re.escape(query), re.IGNORECASE if query == query.lower() else re.NOFLAG)


def find_match(
    sections: Sequence[Section],
    cursor: Position,
    pattern: re.Pattern[str],
    direction: int,
    width: int,
) -> SearchMatch | None:
    """Return the nearest match from `cursor` in `direction`, wrapping around. Use a thread."""
    for step in range(len(sections) + 1):
        section_index = (cursor.section_index + step * direction) % len(sections)
        section = sections[section_index]
        if not isinstance(section, FileSection) or section.file.role == "record":
            continue
        content = section.content
        if section.is_outdated or content.document is None:
            content = section.build_content(should_unfold=True)
        row_indexes = range(len(content.rows))
        if step == 0:
            is_forward, start = direction > 0, cursor.row_index
            row_indexes = row_indexes[start:] if is_forward else row_indexes[: start + 1]
        for row_index in row_indexes[::direction]:
            wrap_indexes = sorted(set(_iter_matches(content, row_index, pattern, width)))
            for wrap_index in wrap_indexes[::direction]:
                position = Position(section_index, row_index, wrap_index)
                if step or (position > cursor if direction > 0 else position < cursor):
                    return SearchMatch(section, content, position)
    return None


def _iter_matches(
    content: SectionContent, row_index: int, pattern: re.Pattern[str], width: int
) -> Iterator[int]:
    """Yield the wrap index of each screen row of one diff row in which a match starts."""
    row, document = content.rows[row_index], content.document
    if not (isinstance(row, CodeRow) and document):
        return
    geometry = RowGeometry(content, document, width)
    for side, index in geometry.list_cells(row):
        if index is not None and pattern.search(text := document.get_search_text(side, index)):
            starts = geometry.get_row_starts(side, index)
            yield from (bisect_right(starts, match.start()) - 1 for match in pattern.finditer(text))
