"""The lineage graph: the nearest ancestors above a receipt, and descendants below it."""

from collections.abc import Iterator
from itertools import islice

from missiondeck.receipts.index import ReceiptIndex
from missiondeck.receipts.queries.lineage import iter_ancestors, iter_descendants, list_parent_ids
from missiondeck.receipts.records import Receipt
from missiondeck.receipts.resolution.components import iter_strong_components
from missiondeck.text import format_excerpt
from missiondeck_console.presentation.lanes import LaneRow, compute_lane_layout
from missiondeck_console.presentation.lines import (
    Line,
    add_fallbacks,
    join_parts,
    make_cell,
    make_line,
    make_link,
)
from missiondeck_console.presentation.location import Location
from missiondeck_console.tui.screens.receipts.labels import (
    format_payload_label,
    get_short_name,
    get_trust_badge,
    is_generated,
    read_work_item_label,
    strip_generated_prefix,
)

_MAX_NAME_LENGTH = 40
_MAX_SPACED_NODES = 8  # Up to this size, a spacer row separates the nodes.


def render_lineage(index: ReceiptIndex, receipt: Receipt, limit: int) -> list[Line]:
    """Render up to `limit` ancestors and descendants. A receipt without edges has no graph."""
    ancestors = list(islice(iter_ancestors(index, receipt, with_status_refs=True), limit + 1))
    descendants = list(islice(iter_descendants(index, receipt, with_status_refs=True), limit + 1))
    if not (_list_cited_ids(receipt) or descendants):
        return []
    visible_receipts = sorted(
        {*ancestors[:limit], receipt, *descendants[:limit]}, key=lambda member: member.primary_copy
    )
    nodes: dict[str, Receipt | None] = {member.key: member for member in visible_receipts}
    missing_ids = (
        parent_id
        for member in (receipt, *visible_receipts)
        for parent_id in _list_cited_ids(member)
        if not index.get_receipt(parent_id)
    )
    nodes |= dict.fromkeys(islice(missing_ids, limit))
    parents = {
        key: [name for name in dict.fromkeys(_list_cited_ids(node)) if name in nodes]
        if node
        else []
        for key, node in nodes.items()
    }
    order = [
        key for members in iter_strong_components(nodes, parents.__getitem__) for key in members
    ]
    rows = list(compute_lane_layout(order, parents))
    width = max(len(row.left + row.right) for row in rows) + 4
    name_width = min(
        _MAX_NAME_LENGTH,
        max(make_line(format_excerpt(get_short_name(member))).width for member in visible_receipts),
    )
    lines = [_render_truncation_line("ancestors")] if len(ancestors) > limit else []
    for row in rows:
        node = nodes[row.key]
        notes = list(_render_edge_errors(row, node, width, limit)) if node else []
        notes += _render_status_refs(index, row, node, width, limit) if node else ()
        has_spacer = len(rows) <= _MAX_SPACED_NODES and row.above.strip()
        lines += notes or ([make_line((row.above, "muted"))] if has_spacer else [])
        node_line = _render_node(
            index, row, node, (width, name_width), is_selected=row.key == receipt.key
        )
        lines.append(_append_labels(index, node_line, node) if node else node_line)
    return [*lines, _render_truncation_line("descendants")] if len(descendants) > limit else lines


def _list_cited_ids(receipt: Receipt) -> list[str]:
    return list_parent_ids(receipt, with_status_refs=True)


def _render_status_refs(
    index: ReceiptIndex, row: LaneRow, node: Receipt, width: int, max_notes: int
) -> Iterator[Line]:
    """Label the lanes that are refs of an agent status, which would otherwise look like edges."""
    for edge in index.explain_status_refs(node)[:max_notes]:
        name = format_excerpt(edge.parent_id, _MAX_NAME_LENGTH)
        note = f"status cites {name}: {edge.status.replace('_', ' ')}"
        style = "muted" if edge.status == "resolved" else "warn"
        yield make_line(
            make_cell(row.above.rstrip(), width, "muted"), (note, style), wrap_indent=width
        )


def _render_truncation_line(relation: str) -> Line:
    return make_line((f"┊  more {relation}", "muted"))


def _render_edge_errors(row: LaneRow, node: Receipt, width: int, max_notes: int) -> Iterator[Line]:
    edges = zip(node.parent_refs, node.edge_statuses, strict=False)
    notes = [
        f"{status.replace('_', ' ')} with {format_excerpt(ref[0], _MAX_NAME_LENGTH)}"
        if status.endswith("mismatch")
        else f"cites {format_excerpt(ref[0], _MAX_NAME_LENGTH)}: {status.replace('_', ' ')}"
        for ref, status in edges
        if status != "resolved"
    ]
    notes += ("is its own ancestor" for cause in node.own_causes if cause.kind == "cycle")
    for note in notes[:max_notes]:
        yield make_line(
            make_cell(row.above.rstrip(), width, "muted"), (f"✗ {note}", "bad"), wrap_indent=width
        )


def _render_node(
    index: ReceiptIndex,
    row: LaneRow,
    node: Receipt | None,
    widths: tuple[int, int],
    *,
    is_selected: bool,
) -> Line:
    width, name_width = widths
    symbol, _, glyph_style = get_trust_badge(index, node) if node else ("?", "", "bad")
    glyph = symbol, glyph_style
    right = make_cell(row.right, width - len(row.left) - 3, "muted")
    lanes = make_line((row.left, "muted"), glyph, right, ("▶ " if is_selected else "  ", "accent"))
    if node is None:
        return make_line(
            lanes,
            format_excerpt(row.key, _MAX_NAME_LENGTH),
            ("  missing", "bad"),
            wrap_indent=width,
        )
    name = make_cell(
        format_excerpt(get_short_name(node)), name_width, "accent bold" if is_selected else ""
    )
    return make_line(lanes, make_link(name, Location("receipt", node.key)), wrap_indent=width)


def _append_labels(index: ReceiptIndex, node_line: Line, node: Receipt) -> Line:
    """Append the labels that fit to `node_line`. A wrapped line would break the lanes."""
    producer = (
        format_excerpt(strip_generated_prefix(node.primary_copy.producer), _MAX_NAME_LENGTH),
        "muted",
    )
    payload_label = format_payload_label(
        node, read_work_item_label(index, node) if is_generated(node) else ""
    )
    return add_fallbacks(
        make_line(node_line, "  ", join_parts([producer, payload_label])),
        make_line(node_line, "  ", producer),
        node_line,
    )
