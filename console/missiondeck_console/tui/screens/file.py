"""The view and presenter for a single file, such as one that contains no readable receipt."""

from collections.abc import Iterable, Sequence
from functools import partial

from textual.app import ComposeResult

from missiondeck.common.filesystem import read_bytes
from missiondeck_console.presentation.lines import BLANK_LINE, Line, make_line
from missiondeck_console.presentation.location import Location
from missiondeck_console.presentation.paths import shorten_path
from missiondeck_console.tui.actions import BoundAction
from missiondeck_console.tui.shared_actions import COPY, EDIT
from missiondeck_console.tui.view import LinkPresenter, View
from missiondeck_console.tui.widgets.base import StaticLines
from missiondeck_console.tui.widgets.document import DocumentPane


class FilePresenter(LinkPresenter):
    async def load_preview(self, path: str) -> Sequence[Line]:
        lines = [make_line((shorten_path(path, self.context.deck.roots), "strong"))]
        for row in self.context.snapshot.inbox:
            if row.link == ("file", path):
                lines += (BLANK_LINE, make_line(row.reason))
        return lines

    def get_actions(self, path: str) -> Iterable[BoundAction]:
        yield COPY(partial(self.context.clipboard.copy_text, path))


class FileView(View):
    def __init__(self) -> None:
        super().__init__()
        self._header = StaticLines()
        self._document = DocumentPane()

    def compose(self) -> ComposeResult:
        yield from (self._header, self._document)

    def show_location(self, location: Location) -> None:
        path = location.target
        title = make_line((shorten_path(path, self.context.deck.roots), "strong"))
        self._header.set_lines([title, BLANK_LINE])
        read_content = partial(read_bytes, path, follow_symlinks=False)
        self._document.open_document(path, read_content, at_line=location.position)

    def get_actions(self) -> Iterable[BoundAction]:
        yield EDIT(self._edit_file)
        yield COPY(partial(self.context.clipboard.copy_text, self.location.target))

    def _edit_file(self) -> None:
        self.context.editor.open_file(self.location.target, self._document.line_number)
        self.show_location(self.location)
