"""Problems that need the owner: one per root cause, however many receipts it affects."""

from collections.abc import Collection, Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

from missiondeck.receipts.generated import DIRECTORY_NAME, get_relative_path
from missiondeck.receipts.records import EMISSION_ORDER, Receipt, ReceiptCopy, RootCause
from missiondeck.receipts.resolution.resolver import TrustResolver
from missiondeck.text import format_excerpt

_TIME_AND_LOCATION = attrgetter("emitted_at", "source", "line")
# The last four are problems only under a Mission's goal.
_STATUS_KINDS = ("failed", "needs_human", "unfinished", "illegal_status", "unproven", "verdict")


class ReceiptProblem(NamedTuple):
    """A root cause or an unanswered agent status. `(kind, subject)` is unique."""

    kind: str  # One of `_STATUS_KINDS`, or a `RootCause.kind`.
    subject: str  # The receipt id, or the location of a document without an id.
    reason: str  # Waivers sign this text, so its wording is a stored format.
    receipt_key: str | None  # The receipt to display. None for a bare status.
    goal_hashes: frozenset[str]
    affected_count: int  # The receipts that have this cause, or inherit it as their root cause.
    receipt_copy: ReceiptCopy  # The stored copy of that receipt or bare status.

    @property
    def is_agent_status(self) -> bool:
        """True for an agent's status or verdict, False for a broken chain."""
        return self.kind in _STATUS_KINDS


def find_problems(
    resolver: TrustResolver, bare_statuses: Iterable[ReceiptCopy]
) -> list[ReceiptProblem]:
    """Return the unanswered agent statuses and then the broken chains, both oldest first."""
    aggregates = resolver.aggregates
    problems = [
        _build_chain_problem(cause, members, aggregates.affected_counts[cause])
        for cause, members in aggregates.by_own_cause.items()
    ]
    problems += _iter_status_problems(
        receipt.primary_copy
        for receipt in aggregates.needing_supervisor
        if not is_answered(resolver, receipt)
    )
    problems += _iter_status_problems(bare_statuses)
    return sorted(
        problems,
        key=lambda problem: (
            not problem.is_agent_status,
            _TIME_AND_LOCATION(problem.receipt_copy),
            problem.kind,
            problem.subject,
        ),
    )


def build_status_problem(kind: str, reason: str, copy: ReceiptCopy) -> ReceiptProblem:
    goal_hashes = frozenset([copy.goal_hash] if copy.goal_hash else [])
    return ReceiptProblem(kind, copy.id or copy.location, reason, copy.id, goal_hashes, 1, copy)


def is_answered(resolver: TrustResolver, receipt: Receipt) -> bool:
    """Return whether a trusted receipt cites `receipt`. A later timestamp is not sufficient."""
    return any(
        child.trust == "trusted" for child in resolver.children_by_parent_id.get(receipt.key, ())
    )


def select_representative(cause: RootCause, members: Collection[Receipt]) -> Receipt:
    """Return the member that `cause` names, otherwise the oldest of `members`."""
    return min(
        members,
        key=lambda member: (member.key != cause.key, _TIME_AND_LOCATION(member.primary_copy)),
    )


def format_cause(cause: RootCause, receipt: Receipt, target: Receipt | None = None) -> str:
    """Describe an own `cause` of `receipt`, as in `accept-7 → handoff-6: digest mismatch`.

    `target` is the receipt with the key `cause.key`; if it was edited, the text names its file.
    Waivers sign this text. Do not reword it.
    """
    if target and target.is_edited and cause in target.own_causes[:1]:
        edit_note = f".missiondeck/{DIRECTORY_NAME}/{get_relative_path(target.key)} was edited"
        if target is not receipt:
            return f"{format_cause(cause, receipt)}; {edit_note}"
        return f"{edit_note}: {target.error}" if target.error else edit_note
    name = format_excerpt(receipt.name)
    if cause.kind == "cycle":
        return f"{name} is its own ancestor"
    if cause.key == receipt.key and cause.kind == "invalid":
        return f"{name} is invalid: {receipt.error}"
    if cause.key == receipt.key and cause.kind == "ambiguous":
        return f"{name} is ambiguous: its {len(receipt.copies):,} copies are not all alike"
    kind_label = cause.kind.replace("_", " ")
    state = kind_label if cause.kind.endswith("mismatch") else f"parent is {kind_label}"
    return f"{name} → {format_excerpt(cause.key)}: {state}"


def _build_chain_problem(
    cause: RootCause, members: Collection[Receipt], affected_count: int
) -> ReceiptProblem:
    representative = select_representative(cause, members)
    goal_hashes = frozenset(
        copy.goal_hash for member in members for copy in member.copies if copy.goal_hash
    )
    subject = representative.primary_copy.location if representative.id is None else cause.key
    children = (
        [member for member in members if member is not representative]
        if representative.is_edited
        else []
    )
    reason = format_cause(
        cause, min(children, key=EMISSION_ORDER, default=representative), representative
    )
    return ReceiptProblem(
        cause.kind,
        subject,
        reason,
        representative.key,
        goal_hashes,
        affected_count,
        representative.primary_copy,
    )


def _iter_status_problems(copies: Iterable[ReceiptCopy]) -> Iterator[ReceiptProblem]:
    for copy in copies:
        if copy.status and copy.status.needs_supervisor:
            yield build_status_problem(copy.status.state, copy.status.summary, copy)
