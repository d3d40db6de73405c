"""Finds what needs the owner's attention in a Mission. Expiry has no Event, so this takes `now`."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from missiondeck.missions.domain.execution_policy import list_writes
from missiondeck.missions.domain.records import UNFINISHED_WORK_STATES, Mission, WorkItem
from missiondeck.missions.domain.view import MissionView
from missiondeck.missions.protocol import ids

AttentionKind = Literal[
    "forged", "approve", "execution", "terminated", "blocked", "lapsed", "budget", "overdue"
]


class AttentionItem(NamedTuple):
    kind: AttentionKind
    reason: str
    since: str
    work_id: str | None = None
    # Shared by the items of one kind that a single event explains.
    cause: str | None = None
    # `reason` without the words that `kind` implies, or empty if there are none.
    brief_reason: str = ""


def list_attention_items(view: MissionView, now: str) -> list[AttentionItem]:
    mission = view.mission
    if view.approval_status == "forged":
        reason = "the owner's key did not sign the stored Approval"
        return [AttentionItem("forged", reason, view.updated_at)]
    if mission.state == "failed" and mission.parent_id is None:
        # Only an Agent's Command leads to this state. A child's failure goes to its parent.
        reason = f"an Agent terminated the Mission: {mission.end_reason}"
        return [AttentionItem("terminated", reason, mission.state_changed_at)]
    if not mission.is_live:
        return []
    attention_items = list(_find_mission_conditions(mission, view.updated_at, now))
    cancelled_ids = {item.id for item in view.work_items if item.state == "cancelled"}
    for item in view.work_items:
        if item.id in view.awaiting_execution:
            writes = list_writes(item.contract.allowed_resources)
            details = "; ".join([*writes[:3], f"risk: {item.contract.side_effect_risk}"])
            reason = (
                f"{ids.shorten_id(item.holder or '')} needs execution approval for "
                f"WorkItem '{item.name}' ({details})"
            )
            attention_items.append(
                AttentionItem(
                    "execution",
                    reason,
                    item.state_changed_at,
                    item.id,
                    brief_reason=f"{item.name}: {next(iter(writes), item.contract.goal)}",
                )
            )
        if item.state in UNFINISHED_WORK_STATES and (
            cancelled_dependencies := cancelled_ids.intersection(item.depends_on)
        ):
            dependency_name = ids.shorten_id(min(cancelled_dependencies))
            reason = f"{item.name} waits for {dependency_name}, which was cancelled"
            attention_items.append(
                AttentionItem("blocked", reason, item.state_changed_at, item.id, dependency_name)
            )
        else:
            attention_items += _find_work_conditions(item, mission, now)
    return attention_items


def merge_attention_items(items: Sequence[AttentionItem]) -> list[AttentionItem]:
    """Return one item per cause. `items` is a result of `list_attention_items`."""
    groups: dict[object, list[AttentionItem]] = {}
    for index, item in enumerate(items):
        groups.setdefault((item.kind, item.cause) if item.cause else index, []).append(item)
    return [
        first._replace(reason=f"{first.reason} (and {len(others):,} more)") if others else first
        for first, *others in groups.values()
    ]


def _find_mission_conditions(
    mission: Mission, updated_at: str, now: str
) -> Iterator[AttentionItem]:
    coordinator = mission.coordinator
    if mission.state == "awaiting_approval":
        if mission.parent_id is None:
            yield AttentionItem(
                "approve", f"submitted at revision {mission.revision}", mission.state_changed_at
            )
        return
    if coordinator.expires_at <= now:
        reason = f"the lease of Coordinator {ids.shorten_id(coordinator.agent_id)} lapsed"
        yield AttentionItem("lapsed", reason, coordinator.expires_at, cause=coordinator.agent_id)
    if exhausted := mission.ledger.exhausted_dimensions:
        yield AttentionItem(
            "budget",
            f"the Mission exhausted its {', '.join(exhausted)}",
            updated_at,
            cause=mission.id,
        )
    if mission.deadline <= now:
        yield AttentionItem(
            "overdue", "the Mission missed its deadline", mission.deadline, cause=mission.id
        )


def _find_work_conditions(item: WorkItem, mission: Mission, now: str) -> Iterator[AttentionItem]:
    if item.state == "failed" or (item.state == "blocked" and not item.child_id):
        verb = "failed" if item.state == "failed" else "is blocked"
        yield AttentionItem(
            "blocked",
            f"{item.name} {verb}: {item.reason}",
            item.state_changed_at,
            item.id,
            brief_reason=(item.reason or "") if item.state == "blocked" else "",
        )
    if item.state not in UNFINISHED_WORK_STATES or item.state == "submitted":
        return
    if item.state in ("queued", "active") and not item.has_live_holder(now):
        since = (
            item.lease.expires_at
            if item.lease
            else item.ownership_expires_at or item.state_changed_at
        )
        reason = f"the lease of {ids.shorten_id(item.holder or '')} on {item.name} lapsed"
        yield AttentionItem("lapsed", reason, since, item.id, item.holder)
    if item.state == "offered" and item.offer_expires_at and item.offer_expires_at <= now:
        yield AttentionItem(
            "lapsed",
            f"the offer of {item.name} expired",
            item.offer_expires_at,
            item.id,
            min(item.candidates, default=None),
        )
    if exhausted := item.ledger.exhausted_dimensions:
        yield AttentionItem(
            "budget",
            f"{item.name} exhausted its {', '.join(exhausted)}",
            item.state_changed_at,
            item.id,
            mission.id if mission.ledger.exhausted_dimensions else None,
        )
    deadline = item.deadline
    if deadline <= now and deadline < mission.deadline:
        cause = mission.id if mission.deadline <= now else deadline
        yield AttentionItem("overdue", f"{item.name} missed its deadline", deadline, item.id, cause)
