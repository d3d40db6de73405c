"""Build the inbox rows of the receipt index."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from missiondeck.projection.cache.fingerprints import get_modification_time
from missiondeck.projection.rows import InboxRow, RowLink
from missiondeck.receipts.goals import MissionGoal
from missiondeck.receipts.index import ReceiptIndex
from missiondeck.receipts.queries.statuses import read_next_command
from missiondeck.receipts.resolution.problems import ReceiptProblem
from missiondeck.text import format_excerpt

# By problem kind. Every other problem is a broken chain.
_ROW_KINDS = {
    "needs_human": "needs_human",
    "failed": "failed",
    "verdict": "failed",
    "invalid": "invalid",
    "illegal_status": "invalid",
    "unproven": "unproven",
    "unfinished": "unfinished",
}


class ReceiptRows(NamedTuple):
    rows: tuple[InboxRow, ...]
    # The keys of the rows that a write in progress could explain.
    chain_error_keys: set[str]
    proofs: tuple[tuple[str, bool], ...]


def build_receipt_rows(index: ReceiptIndex, goals: Sequence[MissionGoal]) -> ReceiptRows:
    """Return a row for each problem. Under `goals`, these are the no-gos of a review."""
    goal_hashes = {goal.goal_hash for goal in goals}
    problems = [
        problem for problem in index.problems() if goal_hashes.isdisjoint(problem.goal_hashes)
    ]
    observations: list[ReceiptProblem] = []
    proofs: dict[str, bool] = {}
    for goal, assessment in zip(goals, index.assess_goals(goals), strict=True):
        if goal.is_archived:
            problems += (entry for entry in assessment.problems if entry.kind == "needs_human")
            continue
        problems += (*assessment.questions, *assessment.problems)
        if goal.awaits_review:
            problems += assessment.completion_problems
            observations += assessment.observations
            proofs |= assessment.proofs
    rows_by_key = {row.key: row for row in map(_build_observation_row, observations)}
    chain_error_keys = set()
    for problem in problems:
        row = _build_inbox_row(problem)
        if problem.kind == "unfinished" and (
            command := read_next_command(index, problem.receipt_copy)
        ):
            row = row._replace(reason=f"{row.reason}; next: {format_excerpt(command)}")
        rows_by_key[row.key] = row
        if not problem.is_agent_status:
            chain_error_keys.add(row.key)
    return ReceiptRows(tuple(rows_by_key.values()), chain_error_keys, tuple(proofs.items()))


def _build_observation_row(problem: ReceiptProblem) -> InboxRow:
    row = _build_inbox_row(problem)
    return row._replace(kind="notice", reason=f"from outside the Group: {row.reason}")


def _build_inbox_row(problem: ReceiptProblem) -> InboxRow:
    receipt = problem.receipt_copy
    title = problem.subject.removeprefix(os.path.dirname(receipt.source) + os.sep)
    if problem.kind in ("failed", "needs_human") and receipt.producer:
        title = f"{receipt.producer}: {title}"
    reason = problem.reason
    if problem.affected_count > 1:
        reason += f"; {problem.affected_count:,} receipts affected"
    link = (
        RowLink("receipt", problem.receipt_key)
        if problem.receipt_key
        else RowLink("file", receipt.source)
    )
    return InboxRow(
        key=f"receipt:{problem.kind}:{problem.subject}",
        kind=_ROW_KINDS.get(problem.kind, "untrusted"),
        title=title,
        subject=problem.subject,
        reason=reason,
        since=receipt.emitted_at or get_modification_time([receipt.source]),
        link=link,
        version=receipt.digest,
        goal_hash=receipt.goal_hash,
    )
