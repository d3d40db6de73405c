"""Handlers for creating root, follow-up and child Missions, and for their Coordinators."""

from typing import Any

from missiondeck.common import timestamps
from missiondeck.missions.domain.actors import get_active_agent
from missiondeck.missions.domain.budget import find_budget_shortfall, find_missing_permission
from missiondeck.missions.domain.context import CommandContext
from missiondeck.missions.domain.handlers.membership import add_role, remove_role
from missiondeck.missions.domain.handlers.planning import require_no_child
from missiondeck.missions.domain.records import Mission, WorkItem
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import commands, events, ids
from missiondeck.missions.protocol.schema import Actor

MAX_CHILD_DEPTH = 8


def create_mission(context: CommandContext, payload: commands.CreateRootPayload) -> None:
    _require_root_id(context, payload)
    _emit_mission_created(context, events.MissionCreated, payload, **_get_root_terms(payload))


def create_follow_up(context: CommandContext, payload: commands.CreateFollowUpPayload) -> None:
    _require_root_id(context, payload)
    original = context.state.get_mission(payload.follow_up_of_mission_id)
    if original.state != "approved" or original.owner != context.actor:
        raise CommandRejectedError(
            "INVALID_STATE_TRANSITION",
            "A follow-up needs a root Mission that you approved; "
            f"{ids.shorten_id(original.id)} is {original.state} and owned by {original.owner.id}.",
        )
    _emit_mission_created(
        context,
        events.FollowUpCreated,
        payload,
        follow_up_of_mission_id=payload.follow_up_of_mission_id,
        **_get_root_terms(payload),
    )


def create_child(context: CommandContext, payload: commands.CreateChildPayload) -> None:
    context.require_coordinator()
    parent, item = context.mission, context.get_target_work(payload.parent_work_item_id)
    require_no_child(item)
    context.require_dependencies(item)
    if ids.get_parent_id(payload.mission_id) != parent.id:
        raise CommandRejectedError(
            "PROTOCOL_VIOLATION",
            f"The child's id {payload.mission_id} must extend its parent's, {parent.id}.",
        )
    if ids.get_tag(payload.mission_id).count(".") > MAX_CHILD_DEPTH:
        raise CommandRejectedError(
            "PROTOCOL_VIOLATION",
            f"Missions nest at most {MAX_CHILD_DEPTH} deep. Offer {item.name} to a Worker instead.",
        )
    child_terms = _get_child_terms(parent, item, payload)
    child_created = events.ChildCreated(
        work_item_id=item.id, child_mission_id=payload.mission_id, title=payload.title
    )
    context.emit_event(child_created)
    _emit_mission_created(context, events.MissionCreated, payload, **child_terms)
    root = context.state.get_mission(f"{ids.PREFIX}mission:{ids.get_root_tag(parent.id)}")
    add_role(context, ids.get_group_id(payload.mission_id), root.owner, "observer")


def assign_coordinator(context: CommandContext, payload: commands.AssignCoordinatorPayload) -> None:
    context.require_supervisor()
    mission = context.mission
    if mission.change_source:
        raise CommandRejectedError(
            "AUTH_FORBIDDEN",
            f"Mission {ids.shorten_id(mission.id)} follows {mission.change_source.path}, "
            "so its built-in Coordinator cannot be replaced.",
        )
    new_coordinator = _build_agent_actor(
        get_active_agent(context.state, payload.coordinator_id, context.now).id
    )
    old_coordinator = _build_agent_actor(mission.coordinator.agent_id)
    assignment = events.CoordinatorAssigned(
        coordinator_id=new_coordinator.id,
        coordinator_epoch=mission.coordinator.epoch + 1,
        lease_expires_at=timestamps.add_seconds(context.now, payload.lease_seconds),
        previous_coordinator_id=old_coordinator.id,
    )
    context.emit_event(assignment)
    if new_coordinator == old_coordinator:
        return
    remove_role(context, mission.group_id, old_coordinator, "coordinator")
    add_role(context, mission.group_id, new_coordinator, "coordinator")
    # Child Missions are owned by the current Coordinator.
    for item in context.state.list_records(WorkItem, mission.group_id, ["blocked"]):
        if item.child_id:
            child_group = ids.get_group_id(item.child_id)
            context.emit_event(events.OwnerChanged(owner=new_coordinator), child_group)
            remove_role(context, child_group, old_coordinator, "mission_owner")
            add_role(context, child_group, new_coordinator, "mission_owner")


def renew_coordinator(context: CommandContext, payload: commands.RenewCoordinatorPayload) -> None:
    # A Coordinator may renew an expired lease until it is replaced.
    context.require_coordinator(allow_expired=True)
    lease = events.CoordinatorRenewed(
        coordinator_id=context.actor.id,
        coordinator_epoch=context.mission.coordinator.epoch,
        lease_expires_at=timestamps.add_seconds(context.now, payload.lease_seconds),
    )
    context.emit_event(lease)


def _require_root_id(context: CommandContext, payload: commands.CreateRootPayload) -> None:
    if (
        ids.get_parent_id(payload.mission_id)
        or ids.get_group_id(payload.mission_id) != context.group_id
    ):
        raise CommandRejectedError(
            "PROTOCOL_VIOLATION",
            f"missionId {payload.mission_id} and groupId {context.group_id} "
            "must name the same root Mission.",
        )


def _get_root_terms(payload: commands.CreateRootPayload) -> dict[str, Any]:
    return {
        "budget": payload.budget,
        "currency": payload.currency,
        "deadline": timestamps.normalize_timestamp(payload.deadline),
        "change_source": payload.change_source,
        **_get_inherited_terms(payload),
    }


def _get_inherited_terms(source: Mission | commands.CreateRootPayload) -> dict[str, Any]:
    """Return the terms that hold for a whole Mission tree. An Event omits their defaults."""
    return {
        "writes_need_approval": source.writes_need_approval or None,
        "git": source.git,
        "checks": list(source.checks) or None,
        "setup": source.setup,
    }


def _get_child_terms(
    parent: Mission, item: WorkItem, child: commands.CreateChildPayload
) -> dict[str, Any]:
    """Return `MissionCreated` fields for `child`. `item` sets their limits and defaults."""
    available = parent.ledger.unreserved | item.ledger.remaining
    if shortfall := find_budget_shortfall(child.budget, available):
        raise CommandRejectedError(
            "BUDGET_EXCEEDED", f"The child exceeds the budget of {item.name}: {shortfall}."
        )
    if permission := find_missing_permission(child.permissions, item.contract.allowed_resources):
        raise CommandRejectedError(
            "AUTH_FORBIDDEN", f"{item.name} may not {permission}, so its child may not."
        )
    latest = item.deadline
    deadline = (
        timestamps.normalize_timestamp(child.deadline)
        if "deadline" in child.model_fields_set
        else latest
    )
    if deadline > latest:
        raise CommandRejectedError(
            "INVALID_COMMAND",
            f"The child's deadline is {deadline}; it must be {latest} or earlier.",
        )
    return {
        "budget": available | child.budget,
        "currency": parent.currency,
        "deadline": deadline,
        "parent_work_item_id": child.parent_work_item_id,
        "failure_policy": _get_explicit_value(child, "failure_policy"),
        "needs_execution_approval": parent.needs_execution_approval or item.needs_approval,
        **_get_inherited_terms(parent),
    }


def _emit_mission_created(
    context: CommandContext,
    payload_type: type[events.MissionCreated],
    payload: commands.CreateMissionPayload,
    **terms: Any,
) -> None:
    group_id = ids.get_group_id(payload.mission_id)
    if context.state.get_last_sequence(group_id):
        raise CommandRejectedError(
            "INVALID_COMMAND", f"Mission id {payload.mission_id} is in use. Use a new one."
        )
    criterion_ids = [criterion.criterion_id for criterion in payload.definition_of_done]
    if len(set(criterion_ids)) < len(criterion_ids):
        raise CommandRejectedError(
            "SCHEMA_VALIDATION_FAILED",
            f"definitionOfDone repeats criterion id {max(criterion_ids, key=criterion_ids.count)}. "
            "Give each criterion its own id.",
        )
    coordinator = get_active_agent(context.state, payload.coordinator_id, context.now)
    created = payload_type(
        permissions=payload.permissions,
        mission_id=payload.mission_id,
        title=payload.title,
        objective=payload.objective,
        definition_of_done=payload.definition_of_done,
        coordinator_id=coordinator.id,
        coordinator_lease_seconds=_get_explicit_value(payload, "coordinator_lease_seconds"),
        owner=context.actor,
        coordinator_epoch=1,
        lease_expires_at=timestamps.add_seconds(context.now, payload.coordinator_lease_seconds),
        **terms,
    )
    context.emit_event(created, group_id)
    add_role(context, group_id, context.actor, "mission_owner")
    add_role(context, group_id, _build_agent_actor(coordinator.id), "coordinator")


def _get_explicit_value(payload: commands.CreateMissionPayload, field: str) -> Any:
    """Return `field` only if the Command has it: the Event does not record these defaults."""
    return getattr(payload, field) if field in payload.model_fields_set else None


def _build_agent_actor(agent_id: str) -> Actor:
    return Actor(type="agent", id=agent_id)
