"""Rendering of the receipt detail pane. It reads files, so call it in a worker thread."""

import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from missiondeck.errors import MissiondeckError
from missiondeck.projection.rows import MissionRow
from missiondeck.receipts.index import ReceiptIndex
from missiondeck.receipts.queries.lineage import find_first_broken_link
from missiondeck.receipts.queries.statuses import read_next_command
from missiondeck.receipts.records import SUSPECT_REASON, Receipt, ReceiptCopy
from missiondeck.receipts.status.summary import format_status_sections
from missiondeck_console.presentation.lines import (
    BLANK_LINE,
    Line,
    format_finding,
    make_field,
    make_heading,
    make_line,
    make_link,
    make_paragraph,
)
from missiondeck_console.presentation.location import Location
from missiondeck_console.presentation.paths import shorten_path
from missiondeck_console.tui.screens.receipts.edge_table import render_edges
from missiondeck_console.tui.screens.receipts.labels import (
    get_state_style,
    get_trust_badge,
    shorten_hash,
)
from missiondeck_console.tui.screens.receipts.lineage_graph import render_lineage
from missiondeck_console.tui.widgets.syntax import highlight_source

# The maximum number of ancestors, and of descendants, in the lineage graph.
COMPACT_GRAPH_LIMIT = 6
ZOOMED_GRAPH_LIMIT = 20
_MAX_LISTED_COPIES = 10
_MAX_PAYLOAD_LINES = 2000


def find_mission_by_goal(
    goal_hash: str | None, missions: Sequence[MissionRow]
) -> MissionRow | None:
    return (
        next((row for row in missions if row.goal_hash == goal_hash), None) if goal_hash else None
    )


def render_receipt(
    index: ReceiptIndex,
    key: str,
    roots: Sequence[str],
    missions: Sequence[MissionRow],
    graph_limit: int = COMPACT_GRAPH_LIMIT,
) -> list[Line]:
    """Render the receipt `key`, or no lines if it is not in `index`."""
    with index.lock:
        receipt = index.get_receipt(key)
        if receipt is None:
            return []
        header = list(_render_header(index, receipt, missions))
        graph = render_lineage(index, receipt, graph_limit)
        lineage = [BLANK_LINE, make_heading("Lineage"), *graph] if graph else []
        edges = list(render_edges(index.explain_edges(receipt)))
        edges += render_edges(index.explain_status_refs(receipt), "Status cites")
        is_broken = any(status != "resolved" for status in receipt.edge_statuses)
    chain = edges + lineage if is_broken else lineage + edges
    envelope = [
        BLANK_LINE,
        make_heading("Envelope"),
        *_render_envelope_fields(index, receipt, roots, missions),
    ]
    content = _render_content(index, receipt.primary_copy)
    if command := read_next_command(index, receipt.primary_copy):
        command_lines = make_paragraph(command, "code")[:_MAX_PAYLOAD_LINES]
        content[:0] = (BLANK_LINE, make_heading("Next command", "not run"), *command_lines)
    # The most relevant section is first: a broken edge, else an agent status, else the lineage.
    body = content + chain if receipt.primary_copy.status and not is_broken else chain + content
    return header + body + envelope


def _render_header(
    index: ReceiptIndex, receipt: Receipt, missions: Sequence[MissionRow]
) -> Iterator[Line]:
    glyph, trust_label, style = get_trust_badge(index, receipt)
    name = receipt.id or "A receipt without an id"
    yield make_line((name, "strong"), right=(f"{glyph} {trust_label}", style))
    if index.is_suspect(receipt):
        yield make_line((f"Its chain is trusted, but {SUSPECT_REASON}.", "warn"))
    if link := find_first_broken_link(index, receipt):
        reason = make_line((link.reason, "bad"))
        if link.receipt is not receipt:
            reason = make_line(
                ("upstream, ", "muted"), make_link(reason, Location("receipt", link.receipt.key))
            )
        yield reason
    copy = receipt.primary_copy
    if copy.question_origin and find_mission_by_goal(copy.goal_hash, missions):
        yield make_line(("A question to the owner. Its Mission shows any answer.", "warn"))
    elif copy.status and (copy.status.needs_supervisor or copy.status.is_unfinished):
        if index.is_answered(receipt):
            yield make_line(("Answered: a trusted receipt cites it.", "muted"))
        else:
            yield make_line(("Unanswered: no trusted receipt cites it yet.", "warn"))
    for finding in index.list_receipt_findings(receipt):
        yield format_finding(finding, finding.severity)


def _render_envelope_fields(
    index: ReceiptIndex, receipt: Receipt, roots: Sequence[str], missions: Sequence[MissionRow]
) -> Iterator[Line]:
    copy = receipt.primary_copy
    if mission := find_mission_by_goal(copy.goal_hash, missions):
        yield make_field(
            "Mission", make_link((mission.title, "link"), Location("mission", mission.id))
        )
    fields = {
        "goal": shorten_hash(copy.goal_hash or ""),
        "producer": copy.producer,
        "schema": copy.payload_schema,
        "emitted": _format_local_time(copy.emitted_at),
        "code": copy.triage_code,
        "digest": shorten_hash(copy.digest),
    }
    yield from (make_field(label, value) for label, value in fields.items() if value)
    for copy_index, stored in enumerate(receipt.copies[:_MAX_LISTED_COPIES]):
        location_line = make_line(shorten_path(stored.location, roots))
        if index.is_file_source(stored.source):
            location_line = make_link(
                (location_line.plain_text, "link"),
                Location("file", stored.source, None, stored.line),
            )
        yield make_field("also at" if copy_index else "stored at", location_line)
    if len(receipt.copies) > _MAX_LISTED_COPIES:
        yield make_field("", (f"and {len(receipt.copies) - _MAX_LISTED_COPIES:,} more", "muted"))


def _format_local_time(unix_seconds: float) -> str:
    try:
        moment = datetime.fromtimestamp(unix_seconds, UTC)
        return f"{moment.astimezone():%Y-%m-%d %H:%M:%S %Z}" if unix_seconds else ""
    except OverflowError, ValueError:  # The local time is outside the years 1 to 9999.
        return ""


def _render_content(index: ReceiptIndex, copy: ReceiptCopy) -> list[Line]:
    try:
        if copy.error:
            title = "As stored"
            lines = _render_json(index.read_stored_bytes(copy).decode(errors="replace"))
        elif copy.status:
            title = "Agent status"
            lines = list(_render_status(index.read_document(copy)["payload"]))
        else:
            payload = json.dumps(index.read_document(copy)["payload"], indent=2, ensure_ascii=False)
            title, lines = "Payload", _render_json(payload)
    except MissiondeckError as error:
        title, lines = "Payload", make_paragraph(str(error), "warn")
    if len(lines) > _MAX_PAYLOAD_LINES:
        lines[_MAX_PAYLOAD_LINES:] = [
            make_line(("`missiondeck receipts show` prints the rest.", "muted"))
        ]
    return [BLANK_LINE, make_heading(title), *lines]


def _render_json(text: str) -> list[Line]:
    lines = text.rstrip().replace("\r\n", "\n").split("\n")[: _MAX_PAYLOAD_LINES + 1]
    return highlight_source("\n".join(lines), language="json")


def _render_status(status: dict[str, Any]) -> Iterator[Line]:
    for label, items in format_status_sections(status):
        for item_index, item in enumerate(items[: _MAX_PAYLOAD_LINES + 1]):
            style = f"{get_state_style(item)} bold" if label == "state" else ""
            for line_index, text in enumerate(item.split("\n")[: _MAX_PAYLOAD_LINES + 1]):
                yield make_field("" if item_index or line_index else label, (text, style), width=13)
