"""Submitting a git Mission as its Coordinator: one commit, with the results of its checks."""

from collections.abc import Sequence
from typing import NamedTuple

from missiondeck.agents.session import AgentSession, CommandDraft
from missiondeck.bridge.git.check_report import ExecutedCheck
from missiondeck.bridge.git.checks import CheckObserver
from missiondeck.bridge.git.integration import (
    integrate_results,
    lock_submission,
    plan_integration,
    plan_submission,
    publish_integration,
)
from missiondeck.bridge.git.lineage import is_integration
from missiondeck.bridge.system_agents import register_system_agents
from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.git.private import MergeConflictError
from missiondeck.missions.domain.records import UNRESOLVED_WORK_STATES, Mission, WorkItem
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.kinds import CommandKind


class SubmissionOutcome(NamedTuple):
    events: list[JsonObject]
    checks: Sequence[ExecutedCheck] = ()


def submit_commit(
    session: AgentSession, mission_id: str, observer: CheckObserver | None = None
) -> SubmissionOutcome:
    """Integrate the verified results of `mission_id`, run its checks, and submit it.

    If the results conflict, raise `MergeConflictError`, and leave a blocked WorkItem as a need.
    """
    workspace = session.workspace

    def send_commands(drafts: Sequence[CommandDraft]) -> list[JsonObject]:
        return session.send_commands(mission_id, *drafts, as_coordinator=True)

    def read_mission() -> tuple[Mission, list[WorkItem]]:
        with workspace.authority.read_state() as state:
            mission = state.get_mission(mission_id)
            return mission, state.list_records(WorkItem, mission.group_id)

    with lock_submission(workspace, mission_id):
        mission, items = read_mission()
        is_ready = _can_submit(session, mission, items)
        if not (integration := is_ready and integrate_results(workspace, mission, observer)):
            # The authority submits plain files, or says why nothing can be submitted.
            return SubmissionOutcome(send_commands([(CommandKind.SUBMIT_MISSION, {})]))
        register_system_agents(workspace, [ids.CHECK_RUNNER_ID])
        work_id, drafts = plan_integration(mission, items, integration)
        send_commands(drafts)
        with workspace.authority.begin_batch(mission.group_id) as batch:
            publish_integration(workspace, batch, work_id, integration)
        if integration.conflict:
            raise MergeConflictError(f"{integration.conflict} Call `next` for the steps.")
        events = send_commands(
            plan_submission(read_mission()[1], work_id, integration.stale_artifacts)
        )
    return SubmissionOutcome(events, integration.checks)


def _can_submit(session: AgentSession, mission: Mission, items: Sequence[WorkItem]) -> bool:
    """Return False if the authority would reject the submission, so that no check runs in vain."""
    return (
        mission.state == "active"
        and mission.coordinator.agent_id == session.agent_id
        and all(is_integration(item) or item.state not in UNRESOLVED_WORK_STATES for item in items)
    )
