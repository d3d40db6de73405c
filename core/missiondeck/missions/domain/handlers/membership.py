"""Handlers for a Group's Memberships: roles, and which Events each member can read."""

from collections.abc import Iterable

from missiondeck.missions.domain.actors import get_active_agent
from missiondeck.missions.domain.context import CommandContext
from missiondeck.missions.domain.records import UNFINISHED_WORK_STATES, Membership, WorkItem
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import commands, events, ids
from missiondeck.missions.protocol.references import MembershipState, Role
from missiondeck.missions.protocol.schema import Actor

# `membership.change` cannot grant or remove these roles, and they can read every Event.
_PRIVILEGED_ROLES: frozenset[Role] = frozenset({"mission_owner", "coordinator"})


def change_membership(context: CommandContext, payload: commands.ChangeMembershipPayload) -> None:
    context.require_coordinator_or_supervisor()
    agent = get_active_agent(context.state, payload.agent_id, context.now)
    member = context.get_membership(agent.id)
    privileged_roles = _PRIVILEGED_ROLES.intersection(member.roles if member else ())
    set_membership(
        context,
        context.group_id,
        Actor(type="agent", id=agent.id),
        {*privileged_roles, *payload.roles},
        visible_after=payload.visibility_after_sequence,
    )


def end_membership(context: CommandContext, payload: commands.EndMembershipPayload) -> None:
    context.require_coordinator_or_supervisor()
    member, name = context.get_membership(payload.agent_id), ids.shorten_id(payload.agent_id)
    if member is None:
        raise CommandRejectedError("MEMBERSHIP_REQUIRED", f"{name} is not a member of this Group.")
    if member.actor.type == "human" or _PRIVILEGED_ROLES.intersection(member.roles):
        raise CommandRejectedError(
            "AUTH_FORBIDDEN",
            f"{name} owns or coordinates this Mission, so its Membership cannot end.",
        )
    set_membership(context, context.group_id, member.actor, ())
    for item in context.state.list_records(WorkItem, context.group_id, UNFINISHED_WORK_STATES):
        if item.holder == member.id and item.state != "submitted":
            context.emit_event(events.WorkUnblocked(work_item_id=item.id, state="open"))


def add_role(context: CommandContext, group_id: str, actor: Actor, role: Role) -> None:
    member = context.get_membership(actor.id, group_id)
    if not member or role not in member.roles or member.state != "active":
        set_membership(context, group_id, actor, {*(member.roles if member else ()), role})


def remove_role(context: CommandContext, group_id: str, actor: Actor, role: Role) -> None:
    if member := context.get_membership(actor.id, group_id):
        set_membership(context, group_id, actor, set(member.roles) - {role})


def set_membership(
    context: CommandContext,
    group_id: str,
    actor: Actor,
    roles: Iterable[Role],
    *,
    provisional: bool = False,
    visible_after: int | None = None,
) -> None:
    """Start a new Membership epoch for `actor`. If `roles` is empty, the Membership ends."""
    roles = sorted(roles)
    previous = context.state.get_record(Membership, group_id, actor.id)
    if actor.type == "human" or _PRIVILEGED_ROLES.intersection(roles):
        visible_after = 0
    elif visible_after is None:
        current = context.get_membership(actor.id, group_id)
        visible_after = (
            current.visible_after if current else context.state.get_last_sequence(group_id)
        )
    state: MembershipState = "provisional" if provisional else "active"
    payload_type = events.MembershipChanged if roles else events.MembershipEnded
    change = payload_type(
        member=actor,
        roles=roles,
        state=state if roles else "ended",
        membership_epoch=previous.epoch + 1 if previous else 1,
        visibility_after_sequence=visible_after,
    )
    context.emit_event(change, group_id)
