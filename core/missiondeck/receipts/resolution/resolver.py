"""Incremental trust resolution. A full scan is one change applied to an empty graph.

A change consists of added and removed copies. The resolver rebuilds the receipts with those ids,
rechecks their edges and their children's edges, and propagates trust in topological order.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from operator import attrgetter

from missiondeck.receipts.catalog import Catalog
from missiondeck.receipts.generated import get_expected_receipt_id
from missiondeck.receipts.parsing.store import SourceStore
from missiondeck.receipts.records import (
    DIGEST_SIZE,
    EdgeStatus,
    Receipt,
    ReceiptCopy,
    RootCause,
)
from missiondeck.receipts.resolution.aggregates import ReceiptAggregates, ReceiptSet
from missiondeck.receipts.resolution.components import iter_strong_components
from missiondeck.receipts.resolution.edges import get_edge_status
from missiondeck.receipts.triage import find_code_error

_LOCATION_ORDER = attrgetter("source", "line")
# The most common `edge_statuses` value, shared to save memory and compared by identity.
_ONE_RESOLVED: tuple[EdgeStatus, ...] = ("resolved",)
# An edge to an invalid parent has the same root cause as the parent itself.
_CAUSE_KIND_BY_EDGE_STATUS = {"invalid_parent": "invalid"}


class TrustResolver:
    def __init__(self, store: SourceStore) -> None:
        self.receipts: dict[str, Receipt] = {}
        # Includes parent ids that do not exist.
        self.children_by_parent_id: dict[str, list[Receipt]] = {}
        self.aggregates = ReceiptAggregates()
        self.catalog: Catalog | None = None
        self._store = store
        self._stale_keys: set[str] = set()

    def set_catalog(self, catalog: Catalog | None) -> None:
        """Set the catalog. The next `apply_changes` revalidates all receipts that have a code."""
        self.catalog = catalog
        self._stale_keys.update(
            receipt.key for group in self.aggregates.by_code.values() for receipt in group
        )

    def apply_changes(
        self, added: Iterable[ReceiptCopy], removed: Iterable[ReceiptCopy]
    ) -> set[str]:
        """Apply a change. Return the keys of the added, removed and changed receipts."""
        copies_by_key = self._collect_changed_copies(added, removed)
        self._remove_receipts([self.receipts[key] for key in copies_by_key if key in self.receipts])
        new_receipts = {
            self._add_receipt(key, copies): None for key, copies in copies_by_key.items() if copies
        }
        changed_keys = set(copies_by_key)
        children = {
            child: None
            for key in copies_by_key
            for child in self.children_by_parent_id.get(key, ())
            if child not in new_receipts
        }
        for receipt in new_receipts:
            self._check_edges(receipt)
        for child in children:
            previous_statuses = child.edge_statuses
            self.aggregates.update_edges(child, -1)
            self._check_edges(child)
            if child.edge_statuses != previous_statuses:
                changed_keys.add(child.key)
        for receipt, cycle in self._iter_parents_first(
            new_receipts | self._collect_descendants(children, new_receipts)
        ):
            if self._resolve_trust(receipt, cycle, is_new=receipt in new_receipts):
                changed_keys.add(receipt.key)
        return changed_keys

    def find_copy_error(self, copy: ReceiptCopy) -> str | None:
        """Return the envelope error or triage code error of `copy`, or None."""
        if copy.error is None and copy.triage_code:
            return find_code_error(copy.triage_code, copy.producer, self.catalog)
        return copy.error

    def _collect_changed_copies(
        self, added: Iterable[ReceiptCopy], removed: Iterable[ReceiptCopy]
    ) -> dict[str, list[ReceiptCopy]]:
        """Return the complete new list of copies for each key that must be rebuilt."""
        removed_by_key: dict[str, set[ReceiptCopy]] = {key: set() for key in self._stale_keys}
        self._stale_keys = set()
        for copy in removed:
            removed_by_key.setdefault(copy.key, set()).add(copy)
        copies_by_key: dict[str, list[ReceiptCopy]] = defaultdict(list)
        for copy in added:
            copies_by_key[copy.id or copy.key].append(copy)
        for key in (copies_by_key.keys() | removed_by_key.keys()) & self.receipts.keys():
            removed_copies = removed_by_key.get(key, ())
            copies_by_key[key] += (
                copy for copy in self.receipts[key].copies if copy not in removed_copies
            )
        return copies_by_key

    def _remove_receipts(self, receipts: list[Receipt]) -> None:
        for receipt in receipts:
            del self.receipts[receipt.key]
            self.aggregates.update_content(receipt, -1)
            self.aggregates.update_edges(receipt, -1)
            self.aggregates.update_trust(receipt, -1)
        removed_receipts = set(receipts)
        for parent_id in {ref[0] for receipt in receipts for ref in receipt.parent_refs}:
            self.children_by_parent_id[parent_id] = [
                child
                for child in self.children_by_parent_id[parent_id]
                if child not in removed_receipts
            ]
            if not self.children_by_parent_id[parent_id]:
                del self.children_by_parent_id[parent_id]

    def _add_receipt(self, key: str, copies: list[ReceiptCopy]) -> Receipt:
        receipt = (
            self._merge_copies(key, copies)
            if len(copies) > 1
            else Receipt(key, copies[0], (copies[0],))
        )
        receipt.error = self.find_copy_error(receipt.primary_copy)
        if not receipt.error:
            receipt.parent_refs = receipt.primary_copy.parent_refs
        self.receipts[key] = receipt
        for ref in receipt.parent_refs:
            children = self.children_by_parent_id.get(ref[0])
            if children is None:
                self.children_by_parent_id[ref[0]] = [receipt]
            elif children[-1] is not receipt:
                children.append(receipt)
        self.aggregates.update_content(receipt, 1)
        return receipt

    def _merge_copies(self, key: str, copies: list[ReceiptCopy]) -> Receipt:
        copies.sort(key=_LOCATION_ORDER)
        if edited_copy := self._find_edited_copy(key, copies):
            return Receipt(key, edited_copy, tuple(copies), is_edited=True)
        digest_pairs = (
            (copy.digests[:DIGEST_SIZE], copy.digests[-DIGEST_SIZE:]) for copy in copies
        )
        return Receipt(
            key,
            next((copy for copy in copies if not self.find_copy_error(copy)), copies[0]),
            tuple(copies),
            is_ambiguous=self._has_conflicting_copies(key, copies),
            digests=frozenset(chain.from_iterable(digest_pairs)),
        )

    def _find_edited_copy(self, key: str, copies: list[ReceiptCopy]) -> ReceiptCopy | None:
        """Return a copy that represents an edited file of a generated receipt, or None.

        The result has the location and digests of the file, but the goal and parents of the
        in-memory original, so that an edit cannot detach the receipt from its chain.
        """
        original = next(
            (copy for copy in copies if copy.source in self._store.memory_sources), None
        )
        for file_copy in copies:
            if (
                original
                and get_expected_receipt_id(file_copy.source)
                and self._has_conflicting_copies(key, [original, file_copy])
            ):
                return original._replace(
                    source=file_copy.source,
                    line=file_copy.line,
                    offset=file_copy.offset,
                    size=file_copy.size,
                    digests=file_copy.digests,
                    error=file_copy.error,
                )
        return None

    def _has_conflicting_copies(self, key: str, copies: list[ReceiptCopy]) -> bool:
        """Return whether `copies` differ in more than whitespace, key order and escapes."""
        # A JSONL line's last digest includes its terminator, as that of a one-line file does.
        if len({copy.digests[-DIGEST_SIZE:] for copy in copies}) == 1:
            return False
        first, *others = {copy.digest: copy for copy in copies}.values()
        expected = self._store.hash_content(first) if others else None
        for other in others:
            actual = self._store.hash_content(other)
            if expected is None or actual is None:
                # A file changed after it was indexed. Compare again on the next change.
                self._stale_keys.add(key)
                return True
            if actual != expected:
                return True
        return False

    def _check_edges(self, receipt: Receipt) -> None:
        get_receipt = self.receipts.get
        statuses = tuple(
            [get_edge_status(receipt, ref, get_receipt(ref[0])) for ref in receipt.parent_refs]
        )
        receipt.edge_statuses = _ONE_RESOLVED if statuses == _ONE_RESOLVED else statuses
        self.aggregates.update_edges(receipt, 1)

    def _collect_descendants(self, receipts: ReceiptSet, new_receipts: ReceiptSet) -> ReceiptSet:
        """Return `receipts` and their descendants, without traversing `new_receipts`."""
        result = dict(receipts)
        queue = list(receipts)
        for receipt in queue:
            for child in self.children_by_parent_id.get(receipt.key, ()):
                if child not in result and child not in new_receipts:
                    result[child] = None
                    queue.append(child)
        return result

    def _iter_parents_first(
        self, pending: ReceiptSet
    ) -> Iterator[tuple[Receipt, RootCause | None]]:
        """Yield each of `pending` after its parents, with its cycle if it is on one."""

        def list_pending_parents(receipt: Receipt) -> list[Receipt]:
            return [parent for parent in self._list_resolved_parents(receipt) if parent in pending]

        # Fast path: logs list parents first, so most receipts are already in order.
        get_receipt = self.receipts.get
        for receipt in list(pending):
            for ref in receipt.parent_refs:
                if get_receipt(ref[0]) in pending:
                    break
            else:
                del pending[receipt]
                yield receipt, None
        for members in iter_strong_components(pending, list_pending_parents):
            cycle = None
            if len(members) > 1 or members[0] in list_pending_parents(members[0]):
                cycle = RootCause("cycle", min(member.key for member in members))
            for member in members:
                yield member, cycle

    def _list_resolved_parents(self, receipt: Receipt) -> list[Receipt]:
        edges = zip(receipt.parent_refs, receipt.edge_statuses, strict=True)
        return [self.receipts[ref[0]] for ref, status in edges if status == "resolved"]

    def _resolve_trust(self, receipt: Receipt, cycle: RootCause | None, *, is_new: bool) -> bool:
        """Set the trust of `receipt`, whose parents are resolved. Return whether it changed."""
        own_causes = _find_own_causes(receipt, cycle)
        cause, origin_key = (own_causes[0], receipt.key) if own_causes else (None, None)
        for ref in receipt.parent_refs:
            if cause:
                break
            parent = self.receipts[ref[0]]
            cause, origin_key = parent.root_cause, parent.origin_key
        if not is_new:
            previous = (receipt.own_causes, receipt.root_cause, receipt.origin_key)
            if previous == (own_causes, cause, origin_key):
                return False
            self.aggregates.update_trust(receipt, -1)
        receipt.trust = "invalid" if receipt.error else "untrusted" if cause else "trusted"
        receipt.own_causes, receipt.root_cause, receipt.origin_key = own_causes, cause, origin_key
        self.aggregates.update_trust(receipt, 1)
        return True


def _find_own_causes(receipt: Receipt, cycle: RootCause | None) -> tuple[RootCause, ...]:
    causes = []
    if receipt.is_ambiguous:
        causes.append(RootCause("ambiguous", receipt.key))
    elif receipt.error:
        causes.append(RootCause("invalid", receipt.key))
    elif receipt.is_edited:
        causes.append(RootCause("digest_mismatch", receipt.key))
    if receipt.edge_statuses is not _ONE_RESOLVED:
        causes += (
            get_edge_cause(ref[0], status)
            for ref, status in zip(receipt.parent_refs, receipt.edge_statuses, strict=True)
            if status != "resolved"
        )
    if cycle:
        causes.append(cycle)
    return tuple(dict.fromkeys(causes)) if causes else ()


def get_edge_cause(parent_id: str, status: EdgeStatus) -> RootCause:
    return RootCause(_CAUSE_KIND_BY_EDGE_STATUS.get(status, status), parent_id)
