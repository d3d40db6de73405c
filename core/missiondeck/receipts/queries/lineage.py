"""Traversal of the ancestors and descendants of a receipt."""

from collections.abc import Iterator
from typing import NamedTuple

from missiondeck.receipts.index import ReceiptIndex
from missiondeck.receipts.records import Receipt, RootCause
from missiondeck.receipts.resolution.edges import Edge
from missiondeck.receipts.resolution.problems import format_cause
from missiondeck.receipts.resolution.resolver import get_edge_cause


class BrokenLink(NamedTuple):
    """The origin of a root cause. `edge` is None if the cause is `receipt` itself."""

    receipt: Receipt
    edge: Edge | None
    cause: RootCause
    reason: str


def list_parent_ids(receipt: Receipt, *, with_status_refs: bool = False) -> list[str]:
    """Return the ids that the envelope of `receipt` cites, and optionally its agent status."""
    status_refs = receipt.primary_copy.status_refs if with_status_refs else ()
    return [ref[0] for ref in (*receipt.parent_refs, *status_refs)]


def iter_ancestors(
    index: ReceiptIndex, receipt: Receipt, *, with_status_refs: bool = False
) -> Iterator[Receipt]:
    """Yield each ancestor of `receipt` once, breadth first."""
    visited_keys, queue = {receipt.key}, [receipt]
    for child in queue:
        for key in list_parent_ids(child, with_status_refs=with_status_refs):
            if key not in visited_keys and (parent := index.get_receipt(key)):
                visited_keys.add(key)
                queue.append(parent)
                yield parent


def iter_descendants(
    index: ReceiptIndex, receipt: Receipt, *, with_status_refs: bool = False
) -> Iterator[Receipt]:
    """Yield each descendant of `receipt` once, breadth first."""
    visited_keys, queue = {receipt.key}, [receipt]
    for parent in queue:
        statuses = index.list_citing_statuses(parent.key) if with_status_refs else ()
        for child in (*index.list_children(parent.key), *statuses):
            if child.key not in visited_keys:
                visited_keys.add(child.key)
                queue.append(child)
                yield child


def find_first_broken_link(index: ReceiptIndex, receipt: Receipt) -> BrokenLink | None:
    """Return the origin of the root cause of `receipt`, or None if it is trusted."""
    with index.lock:
        origin = index.get_receipt(receipt.origin_key) if receipt.origin_key else None
        if origin is None or origin.root_cause is None:
            return None
        cause = origin.root_cause
        broken_edges = (
            edge
            for edge in index.explain_edges(origin)
            if edge.status != "resolved" and get_edge_cause(edge.parent_id, edge.status) == cause
        )
        reason = format_cause(cause, origin, index.get_receipt(cause.key))
        return BrokenLink(origin, next(broken_edges, None), cause, reason)
