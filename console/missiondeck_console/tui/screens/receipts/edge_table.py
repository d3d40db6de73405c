"""The table of expected and actual values for each of a receipt's edges."""

from collections.abc import Callable, Iterator, Sequence

from missiondeck.receipts.records import HASH_PREFIX
from missiondeck.receipts.resolution.edges import Edge, EdgeCheck
from missiondeck.text import format_excerpt
from missiondeck_console.presentation.lines import (
    BLANK_LINE,
    Line,
    add_fallbacks,
    make_cell,
    make_heading,
    make_line,
    make_link,
)
from missiondeck_console.presentation.location import Location
from missiondeck_console.tui.screens.receipts.labels import shorten_hash

_MAX_RENDERED_EDGES = 50
_LABEL_WIDTH = 10
_MAX_COLUMN_WIDTH = 32
_RESULT_GLYPHS = {True: ("✓ ", "ok"), False: ("✗ ", "bad"), None: ("· ", "muted")}


def render_edges(edges: list[Edge], label: str = "Parent") -> Iterator[Line]:
    """Render a table for each of `edges`, broken edges first."""
    for edge in sorted(edges, key=lambda edge: edge.status == "resolved")[:_MAX_RENDERED_EDGES]:
        yield from _render_edge(edge, label)
    if len(edges) > _MAX_RENDERED_EDGES:
        omitted_count = len(edges) - _MAX_RENDERED_EDGES
        yield make_line(
            (f"`missiondeck receipts show` lists the other {omitted_count:,} edges.", "muted")
        )


def _render_edge(edge: Edge, label: str) -> Iterator[Line]:
    name = make_line((format_excerpt(edge.parent_id, 40), "strong"))
    parent = (
        name if edge.status == "missing" else make_link(name, Location("receipt", edge.parent_id))
    )
    status = (edge.status.replace("_", " "), "ok" if edge.status == "resolved" else "bad")
    yield from (
        BLANK_LINE,
        make_heading(make_line((f"{label} ", "heading"), parent), make_line(status)),
    )
    full_rows, narrow_rows = (
        list(_render_table(edge.checks, formatter))
        for formatter in (_format_values, _format_narrow_values)
    )
    width = max(row.width for row in full_rows)
    for row, narrow_row in zip(full_rows, narrow_rows, strict=True):
        # Equal widths make all rows switch to their narrow form together.
        yield add_fallbacks(make_line(row, " " * (width - row.width)), narrow_row)


def _render_table(
    checks: Sequence[EdgeCheck], format_values: Callable[[EdgeCheck], tuple[str, str]]
) -> Iterator[Line]:
    values = list(map(format_values, checks))
    width = min(_MAX_COLUMN_WIDTH, max(make_line(expected).width for expected, _ in values)) + 2
    indent = _LABEL_WIDTH + 2
    yield make_line(" " * indent, make_cell("expected", width, "muted"), ("found", "muted"))
    for check, (expected, actual) in zip(checks, values, strict=True):
        # Do not truncate: the values may differ only in the last character.
        gap = " " * max(2, width - make_line(expected).width)
        style = "bad" if check.passed is False else "muted"
        label = make_cell(check.name, _LABEL_WIDTH)
        yield make_line(
            _RESULT_GLYPHS[check.passed], label, expected, gap, (actual, style), wrap_indent=indent
        )


def _format_values(check: EdgeCheck) -> tuple[str, str]:
    """Return the expected and actual value, abbreviated unless that would hide a mismatch."""
    expected, actual = check.expected or "not given", check.actual or "-"
    if check.passed is False and shorten_hash(expected) == shorten_hash(actual):
        return expected, actual
    return shorten_hash(expected), shorten_hash(actual)


def _format_narrow_values(check: EdgeCheck) -> tuple[str, str]:
    """Return shorter values, for a pane in which the full row would wrap."""
    expected, actual = (value.removeprefix(HASH_PREFIX) for value in _format_values(check))
    return expected, "the same" if check.passed else actual
