"""Validation of one edge, which is a reference from a child receipt to a parent."""

from typing import Literal, NamedTuple

from missiondeck.receipts.records import (
    HASH_PREFIX,
    EdgeStatus,
    ParentRefTuple,
    Receipt,
    ReceiptCopy,
)

CheckName = Literal["exists", "schema", "producer", "goal", "digest"]


class EdgeCheck(NamedTuple):
    name: CheckName
    expected: str | None  # None: the ref has no digest.
    actual: str | None  # None: the parent or the value does not exist.
    passed: bool | None  # None: the check was skipped.

    def to_json(self) -> dict[str, object]:
        return {
            "name": self.name,
            "expected": self.expected,
            "found": self.actual,
            "passed": self.passed,
        }


class Edge(NamedTuple):
    child_key: str
    parent_id: str
    status: EdgeStatus
    checks: tuple[EdgeCheck, ...]

    @property
    def failed_check(self) -> EdgeCheck | None:
        """The first failed check, which determines `status`."""
        return next((check for check in self.checks if check.passed is False), None)


def get_edge_status(child: Receipt, ref: ParentRefTuple, parent: Receipt | None) -> EdgeStatus:
    """Return the status of the edge `ref` from `child`. `parent` is None if it does not exist."""
    _, schema, producer, digest = ref
    if parent is None:
        return "missing"
    if parent.is_ambiguous:
        return "ambiguous"
    if parent.error:
        return "invalid_parent"
    actual = parent.primary_copy
    if actual.payload_schema != schema:
        return "schema_mismatch"
    if actual.producer != producer:
        return "producer_mismatch"
    if actual.goal_hash != child.primary_copy.goal_hash:
        return "goal_mismatch"
    if digest and not _matches_digest(digest, parent):
        return "digest_mismatch"
    return "resolved"


def explain_edge(child: Receipt, ref: ParentRefTuple, parent: Receipt | None) -> Edge:
    """Return the edge `ref` with the expected and actual value of each check."""
    parent_id, schema, producer, digest = ref
    status = get_edge_status(child, ref, parent)
    goal_hash = child.primary_copy.goal_hash
    expected_digest = HASH_PREFIX + digest.hex() if digest else None
    if parent is None or parent.is_ambiguous or parent.error:
        parent_state = {"missing": "none", "ambiguous": "copies that differ"}.get(status, "invalid")
        checks = (
            EdgeCheck("exists", "one valid receipt", parent_state, False),
            EdgeCheck("schema", schema, None, None),
            EdgeCheck("producer", producer, None, None),
            EdgeCheck("goal", goal_hash, None, None),
            EdgeCheck("digest", expected_digest, None, None),
        )
    else:
        actual = parent.primary_copy
        is_match = _matches_digest(digest, parent) if digest else None
        checks = (
            EdgeCheck("exists", "one valid receipt", "one valid receipt", True),
            EdgeCheck("schema", schema, actual.payload_schema, schema == actual.payload_schema),
            EdgeCheck("producer", producer, actual.producer, producer == actual.producer),
            EdgeCheck("goal", goal_hash, actual.goal_hash, goal_hash == actual.goal_hash),
            EdgeCheck(
                "digest", expected_digest, expected_digest if is_match else actual.digest, is_match
            ),
        )
    return Edge(child.key, parent_id, status, checks)


def explain_status_ref(copy: ReceiptCopy, ref: ParentRefTuple, parent: Receipt | None) -> Edge:
    """Check `ref`, which is inside the agent status `copy`, as an edge is checked.

    Unlike an envelope with parents, a status needs no goal. Without one, goals are not compared.
    """
    if copy.goal_hash or parent is None:
        return explain_edge(Receipt(copy.key, copy, (copy,)), ref, parent)
    copy = copy._replace(goal_hash=parent.primary_copy.goal_hash)
    edge = explain_edge(Receipt(copy.key, copy, (copy,)), ref, parent)
    checks = (
        check._replace(expected=None, passed=None) if check.name == "goal" else check
        for check in edge.checks
    )
    return edge._replace(checks=tuple(checks))


def _matches_digest(digest: bytes, parent: Receipt) -> bool:
    primary_digests = parent.primary_copy.digests
    return (
        primary_digests.startswith(digest)
        or primary_digests.endswith(digest)
        or digest in parent.digests
    )
