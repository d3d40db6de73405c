"""Renders the inbox's rows and section headings."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from rich.cells import cell_len

from missiondeck.projection.rows import InboxRow
from missiondeck_console.presentation.inbox_facts import (
    format_row_summary,
    get_project_name,
    get_urgency_style,
    list_row_facts,
)
from missiondeck_console.presentation.lines import (
    Line,
    LinePart,
    join_parts,
    make_age,
    make_cell,
    make_line,
)

_LABELS_BY_KIND = {
    "approve": ("APPROVE", "warn bold"),
    "merge": ("MERGE", "ok bold"),
    "terminated": ("ENDED", "bad bold"),
    "needs_human": ("DECIDE", "warn bold"),
    "execution": ("PERMIT", "warn bold"),
    "permission": ("ALLOW", "warn bold"),
    "budget": ("BUDGET", "warn bold"),
    "lapsed": ("LAPSED", "warn bold"),
    "overdue": ("OVERDUE", "warn bold"),
    "unfinished": ("PENDING", "warn bold"),
    "stalled": ("STALLED", "warn bold"),
    "offline": ("OFFLINE", "warn bold"),
    "notice": ("NOTICE", "info"),
    "running": ("running", "accent"),
    "stopped": ("stopped", "muted"),
    "completed": ("done", "muted"),
}
_LABEL_STYLES_BY_VERDICT = {"go": "ok bold", "no_go": "bad bold"}
_TITLE_STYLES_BY_SECTION = {"needs_you": "strong", "hidden": "muted"}
_URGENCY_MARKERS = {"critical": "!! ", "high": "! "}
_LABEL_WIDTH = 10
_AGE_WIDTH = 6
_MAX_PROJECT_WIDTH = 12
_MIN_TITLE_WIDTH = 16
_MIN_REASON_WIDTH = 16
_TITLE_PERCENT = 42
_MAX_SHORT_SECTION_ROWS = 6
_MAX_COUNTED_KINDS = 3


class RowLayout(NamedTuple):
    width: int
    is_compact: bool  # Whether a row has one line instead of two.
    shows_project: bool


def render_row(row: InboxRow, layout: RowLayout) -> list[Line]:
    label, label_style = _get_label(row)
    is_hidden = row.section == "hidden"
    label_cell = make_cell(label, _LABEL_WIDTH, "muted" if is_hidden else label_style)
    if layout.is_compact and not is_hidden:
        return [_render_compact_row(row, label_cell, layout)]
    age = make_line(("new " if row.is_new else "", "accent"), make_age(row.since), " ")
    title_line = make_line(label_cell, _render_title(row, layout), right=age)
    if is_hidden:
        return [title_line]
    details = _render_details(row, layout.width - _LABEL_WIDTH - 1)
    return [title_line, make_line(" " * _LABEL_WIDTH, details)]


def render_row_summary(row: InboxRow) -> Line:
    """Return everything that a row can truncate, as one line that wraps."""
    return join_parts([_render_reason(row, ""), *list_row_facts(row)])


def format_row_counts(rows: Sequence[InboxRow]) -> str:
    """Return the number of `rows`, broken down by kind if they may not fit on the screen."""
    counts = Counter(_get_label(row)[0].lower() for row in rows).most_common()
    if len(rows) <= _MAX_SHORT_SECTION_ROWS or len(counts) == 1:
        return f"{len(rows):,}"
    if len(counts) > _MAX_COUNTED_KINDS:
        other_count = sum(count for _, count in counts[_MAX_COUNTED_KINDS - 1 :])
        counts[_MAX_COUNTED_KINDS - 1 :] = [("other", other_count)]
    return " · ".join(f"{count:,} {label}" for label, count in counts)


def get_search_text(row: InboxRow) -> str:
    summary = format_row_summary(row)
    return f"{_get_label(row)[0]} {row.title} {summary} {row.subject} {get_project_name(row)}"


def _get_label(row: InboxRow) -> tuple[str, str]:
    """Return the text and style of the label for `row.kind`."""
    label, style = _LABELS_BY_KIND.get(row.kind, (row.kind.upper(), "bad bold"))
    return label, _LABEL_STYLES_BY_VERDICT[row.verdict] if row.verdict else style


def _render_compact_row(row: InboxRow, label_cell: Line, layout: RowLayout) -> Line:
    free_width = layout.width - _LABEL_WIDTH - _AGE_WIDTH
    title_width = max(_MIN_TITLE_WIDTH, free_width * _TITLE_PERCENT // 100)
    title = _truncate_line(_render_title(row, layout), title_width)
    padding = " " * (title_width - title.width + 1)
    details = _render_details(row, free_width - title_width - 1)
    age = make_line(("•" if row.is_new else "", "accent"), make_age(row.since), " ")
    return make_line(label_cell, title, padding, details, right=age)


def _render_title(row: InboxRow, layout: RowLayout) -> Line:
    is_waiting = row.section == "needs_you"
    marker = _URGENCY_MARKERS.get(row.urgency, "") if is_waiting else ""
    project = make_line((get_project_name(row) if layout.shows_project else "", "muted"))
    return make_line(
        (marker, get_urgency_style(row.urgency)),
        _truncate_line(project, _MAX_PROJECT_WIDTH),
        (" › " if project.spans else "", "muted"),
        (row.title, _TITLE_STYLES_BY_SECTION.get(row.section, "")),
    )


def _render_reason(row: InboxRow, style: str) -> Line:
    if row.verdict is None:
        return make_line((row.reason, style))
    verdict, _, summary = row.reason.partition(" · ")
    summary_style = "bad" if row.verdict == "no_go" else "warn"
    return join_parts([(verdict, _LABEL_STYLES_BY_VERDICT[row.verdict]), (summary, summary_style)])


def _render_details(row: InboxRow, width: int) -> Line:
    """Return the reason and facts of `row`. To fit `width`, the facts are abbreviated first."""
    unmarked_row = row._replace(urgency="normal")  # The title has a marker for the urgency.
    brief_row = unmarked_row._replace(reason=row.brief_reason or row.reason)
    for variant in (row, unmarked_row, brief_row):
        reason = _render_reason(variant, "muted")
        if (line := join_parts([reason, *list_row_facts(variant)])).width <= width:
            return line
    facts: list[LinePart] = [*list_row_facts(row, is_brief=True)]
    reserved_width = min(reason.width, _MIN_REASON_WIDTH)
    while facts and reserved_width + 1 + join_parts(facts, " ").width > width:
        facts.pop()
    suffix = make_line(" ", join_parts(facts, " ")) if facts else make_line()
    separator = (" ·", "muted") if facts and reason.width + suffix.width + 2 <= width else ""
    return make_line(_truncate_line(reason, width - suffix.width), separator, suffix)


def _truncate_line(line: Line, width: int) -> Line:
    if line.width <= width:
        return line
    parts: list[Line] = []
    for span in line.spans:
        if (span_width := cell_len(span.text)) >= width:
            return make_line(*parts, make_cell(f"{span.text}…", width, span.style))
        parts.append(Line((span,)))
        width -= span_width
    return line
