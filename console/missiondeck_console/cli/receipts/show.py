"""The `receipts show` command."""

import json
from collections.abc import Iterator
from itertools import islice

import click

from missiondeck.receipts.index import ReceiptIndex
from missiondeck.receipts.queries.lineage import (
    BrokenLink,
    find_first_broken_link,
    iter_ancestors,
    iter_descendants,
)
from missiondeck.receipts.queries.statuses import read_next_command
from missiondeck.receipts.records import SUSPECT_REASON, Receipt
from missiondeck.receipts.resolution.edges import Edge
from missiondeck.receipts.status.summary import format_status_sections
from missiondeck_console.cli.output import json_option, print_json, print_lines
from missiondeck_console.cli.receipts.common import (
    catalog_option,
    load_project_index,
    project_option,
    serialize_receipt,
)

_MAX_LISTED_NAMES = 10
_CHECK_RESULT_LABELS = {True: "ok", False: "FAILS", None: "-"}


@click.command("show")
@click.argument("receipt_id", metavar="ID")
@project_option
@catalog_option
@json_option
def show_receipt(
    receipt_id: str, paths: tuple[str, ...], catalog: str | None, as_json: bool
) -> int:
    """Show a receipt, its lineage, and why it is trusted or not.

    \b
    Example:
      missiondeck receipts show accept-7 --in runs/
    """
    index = load_project_index(paths, catalog)
    receipt = index.require_receipt(receipt_id)
    if as_json:
        print_json(_serialize_details(index, receipt))
    else:
        print_lines(_format_details(index, receipt))
    return 0


def _serialize_details(index: ReceiptIndex, receipt: Receipt) -> dict[str, object]:
    link = find_first_broken_link(index, receipt)
    copy = receipt.primary_copy
    return serialize_receipt(index, receipt) | {
        "edges": list(map(_serialize_edge, index.explain_edges(receipt))),
        "status_refs": list(map(_serialize_edge, index.explain_status_refs(receipt))),
        "next_command": read_next_command(index, copy),
        "first_broken_link": _serialize_broken_link(link) if link else None,
        "copies": [{"file": stored.source, "line": stored.line} for stored in receipt.copies],
        "ancestors": [ancestor.id for ancestor in iter_ancestors(index, receipt)],
        "descendants": [descendant.id for descendant in iter_descendants(index, receipt)],
        # A malformed envelope may not be valid JSON.
        "envelope": None if copy.error else index.read_document(copy),
    }


def _serialize_broken_link(link: BrokenLink) -> dict[str, object]:
    return {
        "receipt": link.receipt.id,
        "parent": link.edge.parent_id if link.edge else None,
        "kind": link.cause.kind,
        "reason": link.reason,
    }


def _serialize_edge(edge: Edge) -> dict[str, object]:
    checks = [check.to_json() for check in edge.checks]
    return {"parent": edge.parent_id, "status": edge.status, "checks": checks}


def _format_details(index: ReceiptIndex, receipt: Receipt) -> Iterator[str]:
    copy = receipt.primary_copy
    is_suspect = index.is_suspect(receipt)
    yield f"{receipt.name}: {receipt.trust}" + (", but the suspect" if is_suspect else "")
    link = find_first_broken_link(index, receipt)
    fields = {
        "because": SUSPECT_REASON if is_suspect else link and link.reason,
        "producer": copy.producer,
        "schema": copy.payload_schema,
        "goal": copy.goal_hash,
        "code": copy.triage_code,
        "stored at": ", ".join(stored.location for stored in receipt.copies),
        "ancestors": _format_names(iter_ancestors(index, receipt, with_status_refs=True)),
        "descendants": _format_names(iter_descendants(index, receipt, with_status_refs=True)),
        "next command": read_next_command(index, copy),
    }
    yield from (f"  {label:<13}{value}" for label, value in fields.items() if value)
    for edge in index.explain_edges(receipt):
        yield from _format_edge("parent", edge)
    for edge in index.explain_status_refs(receipt):
        yield from _format_edge("status cites", edge)
    yield ""
    if copy.error:
        yield from index.read_stored_bytes(copy).decode(errors="replace").splitlines()
    elif copy.status:
        for label, items in format_status_sections(index.read_document(copy)["payload"]):
            for item_index, item in enumerate(items):
                yield f"{'' if item_index else label:<14} {item}"
    else:
        payload = index.read_document(copy)["payload"]
        yield from json.dumps(payload, indent=2, ensure_ascii=False).split("\n")


def _format_edge(label: str, edge: Edge) -> Iterator[str]:
    yield from ("", f"{label} {edge.parent_id}: {edge.status}")
    for name, expected, actual, passed in edge.checks:
        values = expected if passed else f"expected {expected or '-'}, found {actual or '-'}"
        yield f"  {name:<10}{_CHECK_RESULT_LABELS[passed]:<7}{values}"


def _format_names(receipts: Iterator[Receipt]) -> str:
    names = ", ".join(receipt.name for receipt in islice(receipts, _MAX_LISTED_NAMES))
    omitted_count = sum(1 for _ in receipts)
    return f"{names} and {omitted_count:,} more" if omitted_count else names
