"""Creating a root Mission for an ACP folder, so that its result can be signed."""

from pathlib import Path

from missiondeck.acp.collaboration import Collaboration
from missiondeck.acp.folder import read_folder_with_retry
from missiondeck.bridge import system_agents
from missiondeck.bridge.follow import sync_or_raise
from missiondeck.bridge.pinning import build_folder_link, list_gate_texts, require_confined
from missiondeck.common.filesystem import StrPath
from missiondeck.errors import convert_to_incomplete
from missiondeck.missions.briefs import MissionBrief
from missiondeck.missions.domain.records import LIVE_MISSION_STATES, Mission, WorkItem
from missiondeck.missions.domain.state import DomainState
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.owner import Owner
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.commands import MAX_LEASE_SECONDS
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.protocol.references import ChangeSourceRef
from missiondeck.missions.workspace import Workspace

_MAX_OBJECTIVE_LENGTH = 10_000


def require_adoptable_folder(workspace: Workspace, path: StrPath) -> Collaboration:
    """Return the folder at `path`, or raise if it cannot be adopted. This needs no passphrase."""
    link, folder = build_folder_link(workspace, path), read_folder_with_retry(path)
    if not Path(folder.path).is_dir():
        raise CommandRejectedError(
            "INVALID_COMMAND", f"{path} is not a directory. Name an ACP folder."
        )
    if not folder.objective.strip() or not list_gate_texts(folder):
        raise CommandRejectedError(
            "SCHEMA_VALIDATION_FAILED",
            f"{path} has no protocol.json with an objective and gates. "
            f"See: missiondeck acp validate --folder {path}",
        )
    require_confined(workspace, folder)
    with workspace.authority.read_state() as state:
        _require_unlinked_folder(state, link)
    return folder


def adopt(owner: Owner, path: StrPath) -> str:
    """Create a Mission for the folder `path`, submit it if complete, and return its id."""
    workspace, mission_id = owner.workspace, ids.generate_mission_id()
    folder, link = require_adoptable_folder(workspace, path), build_folder_link(workspace, path)
    system_agents.register_system_agents(workspace)
    brief = MissionBrief(
        objective=folder.objective.strip()[:_MAX_OBJECTIVE_LENGTH],
        done=list_gate_texts(folder),
        coordinator=ids.shorten_id(system_agents.SYSTEM_COORDINATOR_ID),
    )
    adoption_fields = {"folder": link.model_dump(), "coordinatorLeaseSeconds": MAX_LEASE_SECONDS}
    payload = brief.build_payload(mission_id, "business_rule") | adoption_fields
    with workspace.authority.begin_batch(ids.NO_GROUP) as batch:
        _require_unlinked_folder(batch.state, link)
        batch.execute_command(
            owner.signer.sign_command(
                CommandKind.CREATE_MISSION, payload, ids.get_group_id(mission_id)
            )
        )
    with convert_to_incomplete(
        f"Mission {ids.shorten_id(mission_id)} was created, but cannot follow {link.path}",
        "Fix the cause, then run: missiondeck sync",
        mission=mission_id,
    ):
        sync_or_raise(workspace, mission_id)
    return mission_id


def _require_unlinked_folder(state: DomainState, link: ChangeSourceRef) -> None:
    for mission in state.list_records(Mission, None, LIVE_MISSION_STATES):
        items = state.list_records(WorkItem, mission.group_id)
        if link in (mission.change_source, *(item.change_source for item in items)):
            short_id = ids.shorten_id(mission.id)
            raise CommandRejectedError(
                "INVALID_COMMAND",
                f"Mission {short_id} already follows {link.path}. "
                f"See: missiondeck review {short_id}",
            )
