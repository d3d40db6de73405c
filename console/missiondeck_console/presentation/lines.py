"""The styled text model that all widgets draw.

The `make_*` functions sanitize every string, and widgets draw only `Line` objects. Agents' text is
therefore never interpreted as markup or an escape sequence, with no effort from the caller.
"""

import time
from collections.abc import Iterable
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

from missiondeck.common.findings import Finding
from missiondeck.text import format_duration, to_single_line, visible

_MAX_LOG_LINE_LENGTH = 2000
_SEVERITY_GLYPHS = {"error": ("✗", "bad"), "warning": ("!", "warn"), "notice": ("i", "info")}
# Terminals disagree on the width of a sequence with a joiner, a selector or a skin tone.
_EMOJI_MODIFIER_DELETIONS = dict.fromkeys((0x200D, 0xFE0E, 0xFE0F, *range(0x1F3FB, 0x1F400)))


class Span(NamedTuple):
    text: str
    style: str
    target: object = None
    """The click target: a link to open or a function to call."""
    since: float | None = None
    """A Unix time. If set, the span displays the time elapsed since then instead of `text`."""

    @property
    def display_text(self) -> str:
        if self.since is None:
            return self.text
        elapsed_seconds = time.time() - self.since
        # Showing seconds would require a redraw every second while the console is idle.
        return format_duration(elapsed_seconds) if elapsed_seconds >= 60 else "<1m"


class Line(NamedTuple):
    spans: tuple[Span, ...] = ()
    right: tuple[Span, ...] = ()
    """Right-aligned spans. They remain visible when `spans` is truncated."""
    wrap_indent: int = 0
    """The indent of continuation rows."""
    fill: str = " "
    """The character that pads the gap between `spans` and `right`."""
    style: str = ""
    """The base style of the full row."""
    fallbacks: tuple[Line, ...] = ()
    """Narrower variants of this line, widest first."""

    def select_variant(self, width: int) -> Line:
        """Return the first variant that fits in `width` cells, or the narrowest one."""
        if not self.fallbacks:
            return self
        variants = (self, *self.fallbacks)
        return next((variant for variant in variants if variant.width <= width), variants[-1])

    @property
    def plain_text(self) -> str:
        left, right = (
            "".join(span.display_text for span in spans) for spans in (self.spans, self.right)
        )
        return f"{left} {right}" if right else left

    @property
    def width(self) -> int:
        return cell_len(self.plain_text)


type LinePart = str | tuple[str, str] | Line
"""Plain text, a pair of text and style names, or a line whose `spans` are inserted."""

BLANK_LINE = Line()


def make_line(
    *parts: LinePart, right: LinePart = "", wrap_indent: int = 0, style: str = ""
) -> Line:
    return Line(_build_spans(parts), _build_spans([right]), wrap_indent, " ", style)


def make_heading(title: LinePart, right: LinePart = "") -> Line:
    """Return a section heading: `title`, a horizontal rule, then `right`."""
    title = (title, "heading") if isinstance(title, str) else title
    right = (right, "muted") if isinstance(right, str) else right
    return make_line(title, " " if make_line(title).spans else "", right=right)._replace(fill="─")


def make_paragraph(text: str, style: str = "", indent: int = 0) -> list[Line]:
    """Return one line per line of `text`."""
    text_lines = visible(text).expandtabs(4).split("\n")
    return [make_line(" " * indent, (line, style), wrap_indent=indent) for line in text_lines]


def make_log_lines(text: str, style: str = "") -> list[Line]:
    """Return all of `text`. A long line is split, because a pane wraps whole lines to draw."""
    return [
        make_line((line[start : start + _MAX_LOG_LINE_LENGTH], style))
        for line in visible(text).expandtabs(4).split("\n")
        for start in range(0, max(1, len(line)), _MAX_LOG_LINE_LENGTH)
    ]


def make_field(label: str, *value: LinePart, width: int = 12) -> Line:
    """Return `label` in a column of `width` cells, and `value`, which wraps in its own column."""
    return make_line(make_cell(label, width - 1, "muted"), " ", *value, wrap_indent=width)


def make_cell(text: str, width: int, style: str = "") -> Line:
    """Return `text` padded or truncated to exactly `width` terminal cells."""
    text = _sanitize_text(text)
    if cell_len(text) > width:
        text = set_cell_size(text, max(0, width - 1)) + "…"
    return make_line((set_cell_size(text, width), style))


def join_parts(parts: Iterable[LinePart], separator: LinePart = (" · ", "muted")) -> Line:
    """Join the non-empty `parts` with `separator`."""
    non_empty_lines = [line for part in parts if (line := make_line(part)).spans]
    return make_line(*[part for line in non_empty_lines for part in (separator, line)][1:])


def add_fallbacks(line: Line, *fallbacks: Line) -> Line:
    return line._replace(fallbacks=fallbacks)


def make_age(since: float | None, style: str = "muted") -> Line:
    """Return the time since the Unix time `since`, such as `41m`, recomputed on every draw."""
    return BLANK_LINE if since is None else Line((Span("", style, since=since),))


def make_link(part: LinePart, target: object) -> Line:
    """Return `part` with the click target `target`: a link or a function without parameters."""
    line = part if isinstance(part, Line) else make_line(part)
    return line._replace(spans=tuple(span._replace(target=target) for span in line.spans))


def format_finding(finding: Finding, location: str | None = None) -> Line:
    """Return `finding` as one line. `location` replaces the text of `finding.location`."""
    glyph, style = _SEVERITY_GLYPHS[finding.severity]
    if location is None:
        location = finding.location
    return make_line((f"{glyph} ", style), (location, "code"), "  ", finding.message, wrap_indent=2)


def _sanitize_text(text: str) -> str:
    text = to_single_line(text)
    return text if text.isascii() else text.translate(_EMOJI_MODIFIER_DELETIONS)


def _build_spans(parts: Iterable[LinePart]) -> tuple[Span, ...]:
    spans: list[Span] = []
    for part in parts:
        if isinstance(part, Line):
            spans += part.spans
        else:
            text, style = (part, "") if isinstance(part, str) else part
            if text:
                spans.append(Span(_sanitize_text(text), style))
    return tuple(spans)
