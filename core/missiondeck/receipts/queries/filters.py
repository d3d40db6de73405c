"""Filtering receipts and grouping them by goal."""

from typing import NamedTuple

from missiondeck.receipts.index import ReceiptIndex
from missiondeck.receipts.records import Receipt, Trust


class GoalGroup(NamedTuple):
    goal_hash: str | None
    receipts: list[Receipt]  # The matching receipts, oldest first.
    trust_counts: dict[Trust, int]  # Of all the goal's receipts, matching or not.


class ReceiptFilter(NamedTuple):
    """Matches the receipts that equal every field that is not None."""

    goal: str | None = None
    trust: str | None = None
    producer: str | None = None
    schema: str | None = None

    def matches_receipt(self, receipt: Receipt) -> bool:
        return (
            self.trust in (None, receipt.trust)
            and self.producer in (None, receipt.primary_copy.producer)
            and self.schema in (None, receipt.primary_copy.payload_schema)
            and self.goal in (None, receipt.primary_copy.goal_hash)
        )

    def group_by_goal(self, index: ReceiptIndex) -> list[GoalGroup]:
        """Return the matching receipts by goal, ordered by each goal's oldest receipt."""
        with index.lock:
            goal_hashes = index.list_goal_hashes() if self.goal is None else [self.goal]
            groups = [
                GoalGroup(goal, index.list_goal_receipts(goal), index.count_goal_receipts(goal))
                for goal in goal_hashes
            ]
        groups = sorted(
            filter(_has_receipts, groups), key=lambda group: group.receipts[0].primary_copy
        )
        if self.trust or self.producer or self.schema:
            for group in groups:
                group.receipts[:] = filter(self.matches_receipt, group.receipts)
        return list(filter(_has_receipts, groups))


def _has_receipts(group: GoalGroup) -> bool:
    return bool(group.receipts)
