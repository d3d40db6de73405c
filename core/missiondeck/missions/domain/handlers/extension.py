"""The handler for the owner's extension of a deadline or a budget.

Nothing may exceed its parent's limits, so each ancestor is extended as far as necessary.
"""

from missiondeck.common import timestamps
from missiondeck.missions.domain.context import CommandContext
from missiondeck.missions.domain.records import Mission, WorkItem
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import commands, events, ids
from missiondeck.missions.protocol.contract import BudgetAmounts

_MAX_LIMIT = 2**53 - 1


def extend_limits(context: CommandContext, payload: commands.ExtendLimitsPayload) -> None:
    if context.actor.type != "human":
        raise CommandRejectedError(
            "AUTH_FORBIDDEN",
            f"Only the human owner may extend a limit, not {ids.shorten_id(context.actor.id)}. "
            "Ask the owner.",
        )
    item = context.get_target_work(payload.work_item_id) if payload.work_item_id else None
    deadline = payload.deadline and timestamps.normalize_timestamp(payload.deadline)
    increase = payload.budget_increase
    _validate_extension(context.mission, item, deadline, increase)
    if item and item.child_id and (child := context.state.get_mission(item.child_id)).is_live:
        # The child spends the WorkItem's budget, and has its own limits.
        _extend_work(context, item, deadline, increase)
        if child.state == "active":
            child_increase = {key: n for key, n in increase.items() if key in child.ledger.limits}
            _extend_mission(context, child, None, child_increase)
    elif item:
        _extend_work(context, item, deadline, increase)
        if increase and item.state == "blocked" and not item.change_source:
            is_held = item.has_live_holder(context.now)
            context.emit_event(
                events.WorkUnblocked(work_item_id=item.id, state="queued" if is_held else "open")
            )
    else:
        _extend_mission(context, context.mission, deadline, increase)


def _validate_extension(
    mission: Mission, item: WorkItem | None, deadline: str | None, increase: BudgetAmounts
) -> None:
    name = item.name if item else f"Mission {ids.shorten_id(mission.id)}"
    current_deadline = (item or mission).deadline
    if not (deadline or increase):
        raise CommandRejectedError(
            "SCHEMA_VALIDATION_FAILED", "The extension has no deadline or budgetIncrease. Give one."
        )
    if deadline and current_deadline == timestamps.NEVER:
        raise CommandRejectedError("INVALID_COMMAND", f"{name} has no deadline to extend.")
    if deadline and deadline <= current_deadline:
        raise CommandRejectedError(
            "INVALID_COMMAND",
            f"The deadline of {name} is {current_deadline}, and {deadline} is not later. "
            "Give a later time.",
        )
    limits = mission.ledger.limits | (item.ledger.limits if item else {})
    if unlimited := [dimension for dimension in increase if dimension not in limits]:
        raise CommandRejectedError(
            "INVALID_COMMAND",
            f"{name} has no limit of {unlimited[0]} to raise. "
            f"Its limits: {', '.join(limits) or 'none'}.",
        )


def _extend_work(
    context: CommandContext, item: WorkItem, deadline: str | None, increase: BudgetAmounts
) -> None:
    """Extend `item`. In a dimension for which it has no limit, raise its Mission's."""
    mission = context.state.get_mission(item.id)
    own_increase = {key: n for key, n in increase.items() if key in item.ledger.limits}
    shared_increase = {
        key: n
        for key, n in increase.items()
        if key not in own_increase and key in mission.ledger.limits
    }
    mission_increase = shared_increase | _get_shortfall(own_increase, mission.ledger.unreserved)
    _extend_mission(context, mission, deadline, mission_increase)
    item = context.state.get_work_item(item.group_id, item.id)
    deadline = deadline if deadline and deadline > item.deadline else None
    if deadline or own_increase:
        extended = events.WorkExtended(
            work_item_id=item.id, deadline=deadline, budget=_add_to_limits(item, own_increase)
        )
        context.emit_event(extended, item.group_id)
        if deadline:
            _extend_child_deadline(context, item, deadline)


def _extend_mission(
    context: CommandContext, mission: Mission, deadline: str | None, increase: BudgetAmounts
) -> None:
    if mission.parent_work_id:
        parent = context.state.get_mission(mission.parent_work_id)
        item = context.state.get_work_item(parent.group_id, mission.parent_work_id)
        required = {key: mission.ledger.remaining[key] + n for key, n in increase.items()}
        shortfall = _get_shortfall(required, parent.ledger.unreserved | item.ledger.remaining)
        _extend_work(context, item, deadline, shortfall)
        mission = context.state.get_mission(mission.id)
    deadline = deadline if deadline and deadline > mission.deadline else None
    if deadline or increase:
        _emit_mission_extended(context, mission, deadline, _add_to_limits(mission, increase))


def _emit_mission_extended(
    context: CommandContext, mission: Mission, deadline: str | None, budget: BudgetAmounts | None
) -> None:
    blocked_items = context.state.list_records(WorkItem, mission.group_id, ["blocked"])
    context.emit_event(events.MissionExtended(deadline=deadline, budget=budget), mission.group_id)
    for item in blocked_items:
        if deadline and item.deadline == mission.deadline:
            _extend_child_deadline(context, item, deadline)


def _extend_child_deadline(context: CommandContext, item: WorkItem, deadline: str) -> None:
    """Move the deadline of `item`'s active child, if it equals the one that `item` had."""
    child = context.state.get_mission(item.child_id) if item.child_id else None
    if child and child.state == "active" and child.deadline == item.deadline:
        _emit_mission_extended(context, child, deadline, None)


def _get_shortfall(required: BudgetAmounts, available: BudgetAmounts) -> BudgetAmounts:
    return {key: n - available[key] for key, n in required.items() if n > available.get(key, n)}


def _add_to_limits(record: Mission | WorkItem, increase: BudgetAmounts) -> BudgetAmounts | None:
    """Return the new limits of the dimensions in `increase`, or None if it is empty."""
    limits = record.ledger.limits
    return {key: min(limits[key] + n, _MAX_LIMIT) for key, n in increase.items()} or None
