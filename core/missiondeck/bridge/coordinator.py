"""The system Coordinator, which submits an adopted folder's Mission while the folder is valid."""

from collections.abc import Iterator
from pathlib import Path

from missiondeck.acp.collaboration import Collaboration
from missiondeck.acp.constants import FEEDBACK_FILE
from missiondeck.acp.folder import read_folder
from missiondeck.acp.steering import start_new_round
from missiondeck.bridge.drift import read_folder_state
from missiondeck.bridge.pinning import MANIFEST_TYPE, build_folder_link
from missiondeck.bridge.system_agents import (
    SYSTEM_COORDINATOR_ID,
    SYSTEM_WORKER_ID,
    SyncStep,
    SystemAgent,
)
from missiondeck.bridge.worker import find_blocker, plan_worker_steps
from missiondeck.missions.briefs import WorkBrief
from missiondeck.missions.domain.records import UNRESOLVED_WORK_STATES, Mission, WorkItem
from missiondeck.missions.domain.state import DomainState
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.protocol.references import ChangeSourceRef
from missiondeck.missions.storage.project_paths import resolve_project_path
from missiondeck.missions.workspace import Workspace


def plan_adopted_steps(
    workspace: Workspace, state: DomainState, mission: Mission, items: list[WorkItem]
) -> Iterator[SyncStep]:
    """Yield the next step of `mission`. Each snapshot and round is a new, superseding WorkItem."""
    if mission.change_source is None or not workspace.has_folder(mission.change_source):
        return
    if all(item.change_source != mission.change_source for item in items):
        yield _plan_folder_work(workspace, mission, items, mission.change_source)
        return
    item, group_id = items[-1], mission.group_id
    folder_state = read_folder_state(workspace, item, item.change_source or mission.change_source)
    work_payload = {"workItemId": item.id}
    if item.state == "open":
        yield SyncStep.from_command(
            SYSTEM_COORDINATOR_ID,
            CommandKind.OFFER_WORK,
            group_id,
            work_payload | {"candidateAgentIds": [SYSTEM_WORKER_ID]},
        )
    elif item.state == "blocked":
        if round_path := _find_next_round(folder_state.collaboration):
            yield _plan_folder_work(
                workspace, mission, items, build_folder_link(workspace, round_path)
            )
        elif not find_blocker(workspace, folder_state):
            yield SyncStep.from_command(
                SYSTEM_COORDINATOR_ID, CommandKind.UNBLOCK_WORK, group_id, work_payload
            )
    elif item.state == "submitted":
        yield SyncStep.from_command(
            SYSTEM_COORDINATOR_ID, CommandKind.ACCEPT_RESULT, group_id, work_payload
        )
    elif item.state != "verified":
        yield from plan_worker_steps(workspace, state, mission, folder_state)
    elif folder_state.error:
        yield _plan_folder_work(workspace, mission, items, folder_state.link)._replace(
            description=folder_state.error
        )
    elif mission.state == "active" and not _is_rejected_snapshot(mission, item):
        description = f"submitted revision {mission.revision}"
        yield SyncStep.from_command(
            SYSTEM_COORDINATOR_ID, CommandKind.SUBMIT_MISSION, group_id, {}, description
        )


def _plan_folder_work(
    workspace: Workspace, mission: Mission, items: list[WorkItem], link: ChangeSourceRef
) -> SyncStep:
    previous_item = items[-1] if items else None
    brief = WorkBrief(
        goal=f"Complete the collaboration in {link.path}",
        checks=["The ACP folder is completed and valid"],
    )
    authorization = {
        "workItemId": ids.build_work_item_id(mission.id, f"folder-{len(items) + 1}"),
        "contract": brief.build_contract(mission, "schema_validation"),
        "folder": link.model_dump(),
        "supersedes": previous_item and previous_item.id,
    }

    def authorize_work(coordinator: SystemAgent) -> None:
        request = mission.change_request
        if (
            request
            and previous_item
            and previous_item.change_source
            and previous_item.change_source != link == mission.change_source
        ):
            # The change request names this round. Creating it is idempotent.
            root = workspace.root
            old_path = resolve_project_path(root, root / previous_item.change_source.path)
            new_path = resolve_project_path(root, root / link.path)
            start_new_round(old_path, request.feedback, new_path)
        if previous_item and previous_item.state in UNRESOLVED_WORK_STATES:
            cancellation = {
                "workItemId": previous_item.id,
                "reason": f"It continues in {link.path}.",
            }
            coordinator.send_command(CommandKind.CANCEL_WORK, mission.group_id, cancellation)
        coordinator.send_command(CommandKind.AUTHORIZE_WORK, mission.group_id, authorization)

    return SyncStep(SYSTEM_COORDINATOR_ID, authorize_work, f"following {link.path}")


def _find_next_round(folder: Collaboration | None) -> Path | None:
    """Return the sibling directory that continues the blocked `folder`, if there is one."""
    if folder is None or folder.phase != "blocked":
        return None
    siblings = sorted(path.parent for path in Path(folder.path).parent.glob(f"*/{FEEDBACK_FILE}"))
    others = (path for path in siblings if not path.is_symlink() and str(path) != folder.path)
    return next((path for path in others if read_folder(path).previous_round == folder.path), None)


def _is_rejected_snapshot(mission: Mission, item: WorkItem) -> bool:
    """Return whether the last change request rejected the manifest that `item` pinned."""
    hashes = mission.change_request.submission.hashes if mission.change_request else ()
    return any(ref.media_type == MANIFEST_TYPE and ref.hash in hashes for ref in item.artifacts)
