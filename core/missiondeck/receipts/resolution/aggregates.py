"""Incrementally maintained counts and groupings, so that no query scans all receipts."""

from collections import defaultdict
from typing import Literal

from missiondeck.receipts.records import EMISSION_ORDER, Receipt, RootCause, Trust

# An insertion-ordered set. Receipts mostly arrive in time order, so it sorts quickly.
type ReceiptSet = dict[Receipt, None]
# Parent producer, child producer, payload schema, and whether the edge is resolved.
type HandoffKey = tuple[str, str, str, bool]
type Delta = Literal[1, -1]


class ReceiptAggregates:
    """Call an `update_*` method with `delta=-1` before a receipt changes, and with 1 after."""

    def __init__(self) -> None:
        self.by_goal: dict[str | None, ReceiptSet] = {}
        self.by_code: dict[str, ReceiptSet] = {}
        self.by_own_cause: dict[RootCause, ReceiptSet] = {}
        # The agent statuses and failing verdicts.
        self.reports_by_goal: dict[str | None, ReceiptSet] = {}
        self.needing_supervisor: ReceiptSet = {}
        self.by_status_parent_id: dict[str, ReceiptSet] = {}
        self.with_checkable_content: ReceiptSet = {}  # These can have findings even when trusted.
        self.producer_schema_counts: dict[tuple[str, str], int] = defaultdict(int)
        self.goal_trust_counts: dict[tuple[str | None, Trust], int] = defaultdict(int)
        self.affected_counts: dict[RootCause, int] = defaultdict(int)
        # These two are computed on first use and maintained from then on.
        self._sorted_by_goal: dict[str | None, list[Receipt]] = {}
        self._handoff_counts: dict[HandoffKey, int] | None = None

    def list_goal_receipts(self, goal_hash: str | None) -> list[Receipt]:
        """Return the receipts with `goal_hash`, oldest first."""
        if goal_hash in self.by_goal and goal_hash not in self._sorted_by_goal:
            self._sorted_by_goal[goal_hash] = sorted(self.by_goal[goal_hash], key=EMISSION_ORDER)
        return self._sorted_by_goal.get(goal_hash, []).copy()

    def count_handoffs(self) -> dict[HandoffKey, int]:
        if self._handoff_counts is None:
            self._handoff_counts = defaultdict(int)
            for group in self.by_goal.values():
                for receipt in group:
                    self.update_edges(receipt, 1)
        return dict(self._handoff_counts)

    def update_content(self, receipt: Receipt, delta: Delta) -> None:
        """Update the aggregates that depend only on the copies of `receipt`."""
        copy = receipt.primary_copy
        _update_group(self.by_goal, copy.goal_hash, receipt, delta)
        if sorted_receipts := self._sorted_by_goal.get(copy.goal_hash):
            if delta > 0 and copy > sorted_receipts[-1].primary_copy:
                sorted_receipts.append(receipt)
            else:
                del self._sorted_by_goal[copy.goal_hash]
        _update_count(self.producer_schema_counts, (copy.producer, copy.payload_schema), delta)
        if copy.status or copy.failing_verdict:
            _update_group(self.reports_by_goal, copy.goal_hash, receipt, delta)
        if copy.triage_code or copy.status or len(receipt.copies) > 1:
            for code in {code for stored in receipt.copies for code in stored.triage_codes}:
                _update_group(self.by_code, code, receipt, delta)
            if copy.status and copy.status.needs_supervisor and not receipt.error:
                _update_set(self.needing_supervisor, receipt, delta)
            for parent_id in {ref[0] for ref in copy.status_refs}:
                _update_group(self.by_status_parent_id, parent_id, receipt, delta)
            if copy.triage_codes or copy.status_refs or (copy.status and copy.status.proof_paths):
                _update_set(self.with_checkable_content, receipt, delta)

    def update_edges(self, receipt: Receipt, delta: Delta) -> None:
        """Update the aggregates that depend on `receipt.edge_statuses`."""
        if self._handoff_counts is None:
            return
        child_producer = receipt.primary_copy.producer
        edges = zip(receipt.parent_refs, receipt.edge_statuses, strict=True)
        for (_, schema, parent_producer, _), status in edges:
            key = (parent_producer, child_producer, schema, status == "resolved")
            _update_count(self._handoff_counts, key, delta)

    def update_trust(self, receipt: Receipt, delta: Delta) -> None:
        """Update the aggregates that depend on the trust and causes of `receipt`."""
        key = (receipt.primary_copy.goal_hash, receipt.trust)
        _update_count(self.goal_trust_counts, key, delta)
        if receipt.root_cause:
            for cause in receipt.own_causes or (receipt.root_cause,):
                _update_count(self.affected_counts, cause, delta)
            for cause in receipt.own_causes:
                _update_group(self.by_own_cause, cause, receipt, delta)


def _update_count[Key](counts: dict[Key, int], key: Key, delta: Delta) -> None:
    counts[key] = count = counts[key] + delta
    if not count:
        del counts[key]


def _update_set(receipts: ReceiptSet, receipt: Receipt, delta: Delta) -> None:
    if delta > 0:
        receipts[receipt] = None
    else:
        del receipts[receipt]


def _update_group[Key](
    groups: dict[Key, ReceiptSet], key: Key, receipt: Receipt, delta: Delta
) -> None:
    if delta > 0:
        groups.setdefault(key, {})[receipt] = None
    else:
        del groups[key][receipt]
        if not groups[key]:
            del groups[key]
