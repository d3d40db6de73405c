"""Synchronising Missions with their linked ACP folders and git repository.

Each step is derived from the current state, and all of a Mission's steps share one transaction, so
concurrent syncs are safe and a crash leaves no partial update.
"""

from collections.abc import Iterable
from typing import NamedTuple

from missiondeck.bridge import system_agents
from missiondeck.bridge.coordinator import plan_adopted_steps
from missiondeck.bridge.mission_receipts import try_write_receipt_files
from missiondeck.bridge.pinning import build_folder_link
from missiondeck.bridge.system_agents import SYSTEM_COORDINATOR_ID, SyncStep, SystemAgent
from missiondeck.bridge.worker import plan_delegated_steps
from missiondeck.common.filesystem import StrPath
from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.errors import MissiondeckError
from missiondeck.missions.domain.records import Mission, WorkItem
from missiondeck.missions.domain.state import DomainState
from missiondeck.missions.errors import StoreUnavailableError
from missiondeck.missions.protocol import ids
from missiondeck.missions.workspace import Workspace
lazy from missiondeck.bridge.git.checks import CheckObserver
lazy from missiondeck.bridge.git.follow import sync_repository
lazy from missiondeck.bridge.questions import record_project_questions

# Bounds the write transaction if a folder changes as fast as it is pinned.
_MAX_STEPS_PER_SYNC = 200


class SyncResult(NamedTuple):
    mission_id: str
    steps: tuple[str, ...]
    error: str | None = None


def sync(
    workspace: Workspace,
    mission_ids: Iterable[str] | None = None,
    observer: CheckObserver | None = None,
) -> list[SyncResult]:
    """Sync `mission_ids` (default: all Missions). Report those that changed or failed.

    Without `mission_ids`, also scan the project and store its new questions to the owner.
    """
    results: list[SyncResult] = []
    if mission_ids is None:
        results += (
            SyncResult(
                ids.get_mission_id(question.group_id), (f"recorded question {question.short_id}",)
            )
            for question in record_project_questions(workspace)
        )
        with workspace.authority.read_state() as state:
            mission_ids = [
                mission.id
                for mission in state.list_records(Mission, None)
                if mission.is_live or mission.git
            ]
    for mission_id in mission_ids:
        try:
            steps = _sync_folders(workspace, ids.get_group_id(mission_id))
            with workspace.authority.read_state() as state:
                mission = state.get_mission(mission_id)
            if mission.git and not mission.parent_id:
                steps += tuple(sync_repository(workspace, mission, observer))
            if steps:
                results.append(SyncResult(mission_id, steps))
                try_write_receipt_files(workspace, mission_id)
        except StoreUnavailableError:
            raise
        except MissiondeckError as error:
            results.append(SyncResult(mission_id, (), str(error)))
    return results


def prepare_folder_delegation(workspace: Workspace, folder: StrPath) -> JsonObject:
    """Register the system Agents, and return the `folder` field of a WorkItem for `folder`."""
    link = build_folder_link(workspace, folder)
    system_agents.register_system_agents(workspace)
    return link.model_dump()


def _sync_folders(workspace: Workspace, group_id: str) -> tuple[str, ...]:
    with workspace.authority.read_state() as state:
        if _find_next_step(workspace, state, group_id) is None:
            return ()
    descriptions: list[str] = []
    with workspace.authority.begin_batch(group_id) as batch:
        while len(descriptions) < _MAX_STEPS_PER_SYNC and (
            step := _find_next_step(workspace, batch.state, group_id)
        ):
            step.execute(SystemAgent(workspace, batch, step.agent_id))
            descriptions.append(step.description)
    return tuple(filter(None, descriptions))


def _find_next_step(workspace: Workspace, state: DomainState, group_id: str) -> SyncStep | None:
    mission = state.get_mission(group_id)
    if not mission.is_live:
        return None
    plan_steps = (
        plan_adopted_steps
        if mission.coordinator.agent_id == SYSTEM_COORDINATOR_ID
        else plan_delegated_steps
    )
    return next(plan_steps(workspace, state, mission, state.list_records(WorkItem, group_id)), None)


def sync_or_raise(workspace: Workspace, mission_id: str) -> None:
    for result in sync(workspace, [mission_id]):
        if result.error:
            raise MissiondeckError(result.error)
