"""The tree of a review's files."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from missiondeck.common.source_text import escape_text
from missiondeck_console.presentation.lines import Line, add_fallbacks, make_line
from missiondeck_console.presentation.review_files import abbreviate_path, format_file_row
from missiondeck_console.tui.screens.review.sections import FileSection
from missiondeck_console.tui.widgets.virtual_list import VirtualList

_ROW_MARGIN_WIDTH = 4  # The list's cursor and scrollbar.
_DETAILS_WIDTH = 14  # The glyphs and the line counts.


class FileTreeEntry(NamedTuple):
    """A file, or the directory that starts with it. `section_index` is its index in the pane."""

    section_index: int
    section: FileSection
    is_directory: bool = False

    @property
    def directory(self) -> str:
        path = self.section.file.change.path
        return path[: path.rfind("/") + 1]


class FileTree(VirtualList[FileTreeEntry]):
    """Lists files under their directory's whole path, so that depth costs no columns."""

    def __init__(self, on_select: Callable[[FileTreeEntry | None], object]) -> None:
        super().__init__(
            get_key=lambda entry: (entry.section.file.key, entry.is_directory),
            render_item=_render_entry,
            on_select=on_select,
            get_search_text=_get_search_text,
        )
        self.preferred_width = 0

    def set_sections(self, sections: Sequence[FileSection]) -> None:
        name_lengths = [len(section.file.label.rpartition("/")[2]) for section in sections]
        self.preferred_width = max(name_lengths, default=0) + _DETAILS_WIDTH + _ROW_MARGIN_WIDTH
        self.set_items(list(_iter_entries(sections)))

    def select_section(self, section: FileSection) -> None:
        selected = self.selected_item
        if not self.filter_text and (selected is None or selected.section is not section):
            self.select_key((section.file.key, False))


def _iter_entries(sections: Sequence[FileSection]) -> Iterator[FileTreeEntry]:
    directory = ""
    for index, section in enumerate(sections, 1):
        entry = FileTreeEntry(index, section)
        if entry.directory != directory:
            directory = entry.directory
            yield entry._replace(is_directory=True)
        yield entry


def _render_entry(entry: FileTreeEntry) -> Line:
    section, directory = entry.section, entry.directory
    if not entry.is_directory:
        return format_file_row(section.session, section.file, section.displayed_counts, directory)
    names = abbreviate_path(escape_text(directory.removesuffix("/")) or ".")
    return add_fallbacks(*(make_line((f"{name}/", "heading")) for name in names))


def _get_search_text(entry: FileTreeEntry) -> str:
    file = entry.section.file
    return entry.directory if entry.is_directory else f"{file.label} {file.change.flag}"
