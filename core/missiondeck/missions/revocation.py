"""Revoking an Agent: the owner ends its sessions, tokens and Memberships, permanently."""

from typing import NamedTuple

from missiondeck.missions.domain.records import LIVE_MISSION_STATES, Membership, WorkItem
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.owner import Owner
from missiondeck.missions.protocol import ids
from missiondeck.missions.service import registry


class RevocationResult(NamedTuple):
    # WorkItems that the Agent held, and that are open for another Worker.
    reopened_work_ids: list[str]
    # Live Missions that the Agent coordinates. They stall until the owner names a Coordinator.
    coordinated_mission_ids: list[str]
    # Why the Agent's Membership of each of these Missions did not end.
    errors_by_mission_id: dict[str, str]


def revoke_agent(owner: Owner, name: str, reason: str) -> RevocationResult:
    """Revoke the Agent `name`. This is idempotent, so a repeated call finishes an earlier one."""
    authority, agent_id = owner.workspace.authority, ids.build_agent_id(name)
    # First and alone, so that one damaged Mission cannot keep the Agent active.
    registry.revoke_card(authority, owner.signer, agent_id, reason)
    with authority.read_state() as state:
        missions = [
            state.get_mission(member.group_id)
            for member in state.list_records(Membership, None, [agent_id])
            if member.state != "ended"
        ]
    result = RevocationResult([], [], {})
    for mission in missions:
        if mission.state not in LIVE_MISSION_STATES or mission.owner.id == agent_id:
            continue  # A child's owner changes with its parent's Coordinator.
        if mission.coordinator.agent_id == agent_id:
            result.coordinated_mission_ids.append(mission.id)
            continue
        try:
            result.reopened_work_ids.extend(_end_membership(owner, mission.id, agent_id))
        except CommandRejectedError as error:
            result.errors_by_mission_id[mission.id] = str(error)
    return result


def _end_membership(owner: Owner, mission_id: str, agent_id: str) -> list[str]:
    """End the Membership, and return the ids of the WorkItems that this reopened."""
    authority, group_id = owner.workspace.authority, ids.get_group_id(mission_id)
    with authority.read_state() as state:
        items = state.list_records(WorkItem, group_id, ["queued", "active", "blocked"])
    owner.end_membership(mission_id, agent_id)
    return [item.id for item in items if item.holder == agent_id]
