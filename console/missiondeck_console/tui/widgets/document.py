"""A pane that shows a file as rendered Markdown, highlighted source or binary metadata."""

import hashlib
import mimetypes
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from missiondeck.common.filesystem import MEGABYTE
from missiondeck.common.source_text import decode_content
from missiondeck.text import format_count, get_hidden_character_pattern
from missiondeck_console.presentation.lines import BLANK_LINE, Line, make_field, make_line
from missiondeck_console.tui.actions import Action, BoundAction
from missiondeck_console.tui.widgets.text_pane import LineLoader, TextPane
lazy from missiondeck_console.tui.widgets.form import ask_number
lazy from missiondeck_console.tui.widgets.markdown import RenderedMarkdown
lazy from missiondeck_console.tui.widgets.syntax import highlight_source

TOGGLE_SOURCE = Action("document.source", "source", "s", "Switch between rendered text and source")
GO_TO_LINE = Action("document.line", "go to line", ":", in_footer=False)

_MAX_MARKDOWN_LENGTH = MEGABYTE
_MAX_LINE_LENGTH = 4000


class _DocumentLines(list[Line]):
    """Rendered lines. `source_line_numbers` has the file line of each, or 0 for a header line."""

    def __init__(self, numbered_lines: Iterable[tuple[int, Line]]) -> None:
        pairs = list(numbered_lines)
        super().__init__(line for _, line in pairs)
        self.source_line_numbers = [number for number, _ in pairs]


class _Document(NamedTuple):
    name: str
    content: bytes | Callable[[], bytes]
    header_lines: Sequence[Line]
    content_key: Hashable


class _ScrollRequest(NamedTuple):
    line_number: int
    highlight: bool


class DocumentPane(TextPane):
    """A text pane that can also show a file. Links in the file are displayed but not clickable."""

    source_mode = False
    """Whether Markdown is shown as source instead of rendered."""
    _document: _Document | None = None
    _scroll_request: _ScrollRequest | None = None

    @property
    def line_number(self) -> int:
        """The file line number of the highlighted line, or else of the top visible line."""
        numbers = self.lines.source_line_numbers if isinstance(self.lines, _DocumentLines) else []
        index = self.top_line_index if self.highlighted_index is None else self.highlighted_index
        return max(1, numbers[index]) if index < len(numbers) else 1

    def open_document(
        self,
        name: str,
        content: bytes | Callable[[], bytes],
        *,
        at_line: int | None = None,
        header_lines: Sequence[Line] = (),
        content_key: Hashable = None,
    ) -> None:
        """Show the file `name` below `header_lines`. A callable `content` runs in a thread."""
        self._document = _Document(name, content, header_lines, content_key)
        if at_line is None:
            self._load_document(self.source_mode, None)
        else:
            self.go_to_line(at_line)

    def set_lines(self, lines: Sequence[Line], content_key: Hashable = None) -> None:
        self._document = None
        super().set_lines(lines, content_key)

    def load_lines(self, loader: LineLoader, content_key: Hashable = None) -> None:
        self._document = None
        super().load_lines(loader, content_key)

    def go_to_line(self, line_number: int) -> None:
        self._load_document(True, _ScrollRequest(line_number, highlight=True))

    def handle_lines_changed(self) -> None:
        if self._scroll_request and isinstance(self.lines, _DocumentLines):
            line_number, highlight = self._scroll_request
            self._scroll_request = None
            index = 0  # At the start of the file, keep the header lines visible.
            if highlight or line_number > 1:
                index = bisect_left(self.lines.source_line_numbers, line_number)
            self.scroll_to_line(min(index, len(self.lines) - 1), highlight=highlight)

    def get_actions(self) -> Iterable[BoundAction]:
        yield from self.get_document_actions()
        yield from super().get_actions()

    def get_document_actions(self) -> Iterable[BoundAction]:
        """Return the actions that a view can also provide while its list has the focus."""
        if self._document:
            if _is_markdown(self._document.name):
                yield TOGGLE_SOURCE(
                    self._toggle_source_mode, "rendered" if self.source_mode else "source"
                )
            yield GO_TO_LINE(self._ask_line_number)

    def _toggle_source_mode(self) -> None:
        self._load_document(not self.source_mode, _ScrollRequest(self.line_number, highlight=False))

    def _load_document(self, source_mode: bool, scroll_request: _ScrollRequest | None) -> None:
        self.source_mode = source_mode
        self._scroll_request = scroll_request
        if document := self._document:
            content_key = (document.name, document.content_key, source_mode)
            super().load_lines(partial(_render_document, document, source_mode), content_key)

    async def _ask_line_number(self) -> None:
        if line_number := await ask_number(self.context, "Go to line", "Line"):
            self.go_to_line(line_number)


def format_binary_metadata(name: str, size: int, digest: str) -> list[Line]:
    """Return the media type, `size` and SHA-256 `digest` of a file that is not shown as text."""
    return [
        make_field("type", mimetypes.guess_type(name)[0] or "unknown"),
        make_field("size", format_count(size, "byte")),
        make_field("sha256", (digest, "code")),
    ]


def _is_markdown(name: str) -> bool:
    return name.lower().endswith((".md", ".markdown"))


def _render_document(document: _Document, source_mode: bool) -> _DocumentLines:
    name, content, header_lines, _ = document
    data = content if isinstance(content, bytes) else content()
    if (decoded := decode_content(data)) is None:
        metadata = format_binary_metadata(name, len(data), hashlib.sha256(data).hexdigest())
        lines = [*header_lines, make_line(("Not a text file.", "muted")), *metadata]
        return _DocumentLines((0, line) for line in lines)
    text = decoded.text.replace("\r\n", "\n").replace("\r", "\n")
    invisible_count = len(get_hidden_character_pattern().findall(text))
    hidden_counts = Counter({"invisible character": invisible_count})
    body: Iterable[tuple[int, Line]]
    should_render = _is_markdown(name) and not source_mode and len(text) <= _MAX_MARKDOWN_LENGTH
    if should_render and (markdown := RenderedMarkdown(text)).is_complete:
        hidden_counts += markdown.hidden_counts
        body = zip(markdown.source_line_numbers, markdown.lines, strict=True)
    else:
        body = _render_source(name, text)
    header_lines = [*header_lines, *_render_hidden_warning(hidden_counts)]
    chunks = ((number, chunk) for number, line in body for chunk in _split_long_line(line))
    return _DocumentLines([*((0, line) for line in header_lines), *chunks])


def _render_hidden_warning(hidden_counts: Counter[str]) -> list[Line]:
    counts = [format_count(count, kind) for kind, count in hidden_counts.items() if count]
    if not counts:
        return []
    warning = f"Shown here, but hidden by other viewers: {', '.join(counts)}"
    return [make_line(("! ", "warn bold"), (warning, "warn"), wrap_indent=2), BLANK_LINE]


def _render_source(name: str, text: str) -> Iterator[tuple[int, Line]]:
    lines = highlight_source(text.removesuffix("\n"), filename=name)
    number_width = len(str(len(lines)))
    for number, line in enumerate(lines, 1):
        gutter = (f"{number:>{number_width}}  ", "muted")
        yield number, make_line(gutter, line, wrap_indent=number_width + 2)


def _split_long_line(line: Line) -> Iterator[Line]:
    """Split a very long `line`, because a pane wraps a whole line to draw any row of it."""
    if sum(len(span.text) for span in line.spans) <= _MAX_LINE_LENGTH:
        yield line
        return
    text = line.plain_text
    for start in range(0, len(text), _MAX_LINE_LENGTH):
        yield make_line(text[start : start + _MAX_LINE_LENGTH])
