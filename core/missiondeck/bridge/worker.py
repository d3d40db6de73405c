"""The system Worker, which holds a WorkItem until its ACP folder completes, then submits it."""

from collections.abc import Iterator
from functools import partial
from io import BytesIO

from missiondeck.acp.collaboration import Collaboration
from missiondeck.bridge.drift import LinkedFolderState, read_folder_state
from missiondeck.bridge.pinning import (
    MANIFEST_NAME,
    MANIFEST_TYPE,
    list_gate_texts,
    require_confined,
    serialize_manifest,
    store_folder_files,
)
from missiondeck.bridge.system_agents import (
    SYSTEM_WORKER_ID,
    SyncStep,
    SystemAgent,
    build_lease_fields,
)
from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.errors import MissiondeckError
from missiondeck.missions.domain.approvals import can_execute
from missiondeck.missions.domain.records import UNRESOLVED_WORK_STATES, Mission, Proposal, WorkItem
from missiondeck.missions.domain.review_record import list_effective_work
from missiondeck.missions.domain.state import DomainState
from missiondeck.missions.protocol.commands import MAX_LEASE_SECONDS
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.workspace import Workspace


def plan_delegated_steps(
    workspace: Workspace, state: DomainState, mission: Mission, items: list[WorkItem]
) -> Iterator[SyncStep]:
    """Yield the Worker's steps under an external Coordinator. Drift results in a proposal."""
    superseded_ids = {item.supersedes for item in items if item.state in UNRESOLVED_WORK_STATES}
    effective_ids = {item.id for item in list_effective_work(items)} - superseded_ids
    for item in items:
        link, proposal_id = item.change_source, f"{item.id}:pin-again"
        if not (
            link
            and workspace.has_folder(link)
            and SYSTEM_WORKER_ID in (item.holder, *item.candidates)
        ):
            continue
        if item.state in ("offered", "queued", "active"):
            yield from plan_worker_steps(
                workspace, state, mission, read_folder_state(workspace, item, link)
            )
        elif (
            item.id in effective_ids
            and not state.get_record(Proposal, item.group_id, proposal_id)
            and (drift := read_folder_state(workspace, item, link).error)
        ):
            proposal = {
                "proposalId": proposal_id,
                "contract": item.contract.to_wire(),
                "folder": link.model_dump(),
                "supersedes": item.id,
            }
            description = f"{drift}; proposed pinning it again"
            yield SyncStep.from_command(
                SYSTEM_WORKER_ID, CommandKind.PROPOSE_WORK, item.group_id, proposal, description
            )


def plan_worker_steps(
    workspace: Workspace, state: DomainState, mission: Mission, folder_state: LinkedFolderState
) -> Iterator[SyncStep]:
    item, folder, now = folder_state.work_item, folder_state.collaboration, workspace.now()
    if item.state == "offered" and (item.offer_expires_at or "") > now:
        ownership = {"workItemId": item.id, "ownershipLeaseSeconds": MAX_LEASE_SECONDS}
        yield SyncStep.from_command(
            SYSTEM_WORKER_ID, CommandKind.ACCEPT_OFFER, item.group_id, ownership
        )
    elif item.state == "queued":
        has_pending_dependency = any(
            state.get_work_item(item.group_id, dependency_id).state != "verified"
            for dependency_id in item.depends_on
        )
        if not has_pending_dependency and can_execute(item, workspace.owner_keys, now):
            lease = build_lease_fields(item) | {"leaseSeconds": MAX_LEASE_SECONDS}
            yield SyncStep.from_command(
                SYSTEM_WORKER_ID, CommandKind.START_WORK, item.group_id, lease
            )
    elif item.state == "active":
        if reason := find_blocker(workspace, folder_state):
            blocker = build_lease_fields(item) | {"reason": reason}
            yield SyncStep.from_command(
                SYSTEM_WORKER_ID, CommandKind.BLOCK_WORK, item.group_id, blocker, reason
            )
        elif folder and folder.phase == "completed" and folder.valid:
            submit_artifacts = partial(_submit_artifacts, workspace, mission, item, folder)
            yield SyncStep(SYSTEM_WORKER_ID, submit_artifacts, f"pinned {folder_state.link.path}")


def find_blocker(workspace: Workspace, state: LinkedFolderState) -> str | None:
    """Return why the unpinned folder in `state` cannot be submitted, or None."""
    folder = state.collaboration
    if folder is None:
        return state.error
    if folder.phase == "blocked":
        blocked_event = next(event for event in reversed(folder.events) if event.name == "blocked")
        return f"{blocked_event.sender} blocked the collaboration: {blocked_event.summary[:500]}"
    try:
        require_confined(workspace, folder)
    except MissiondeckError as error:
        return str(error)
    return None


def _submit_artifacts(
    workspace: Workspace,
    mission: Mission,
    item: WorkItem,
    folder: Collaboration,
    worker: SystemAgent,
) -> None:
    stored = store_folder_files(workspace, folder)
    manifest_content = serialize_manifest(
        {name: content_hash for name, (content_hash, _) in stored.items()}
    )
    sign_artifact, producer = worker.signer.sign_artifact, worker.record
    artifacts = [(name, sign_artifact(producer, item, name, blob)) for name, blob in stored.items()]
    manifest_blob = workspace.blobs.put_blob(BytesIO(manifest_content))
    manifest = sign_artifact(producer, item, MANIFEST_NAME, manifest_blob, media_type=MANIFEST_TYPE)
    artifacts.append((MANIFEST_NAME, manifest))
    for name, artifact in artifacts:
        payload = {"name": name, "artifact": artifact}
        worker.send_work_command(CommandKind.PUBLISH_ARTIFACT, item.id, payload)
    result = {
        "artifactIds": [artifact["artifactId"] for _, artifact in artifacts],
        "evidence": list(
            _sign_folder_evidence(worker, mission, item, folder, manifest["contentHash"])
        ),
    }
    worker.send_work_command(CommandKind.SUBMIT_WORK, item.id, result)


def _sign_folder_evidence(
    worker: SystemAgent, mission: Mission, item: WorkItem, folder: Collaboration, manifest_hash: str
) -> Iterator[JsonObject]:
    # An adopted folder's contract requires only validity. Any other contract requires more
    # than validation can prove, so for it this Evidence is self-reported.
    yield worker.signer.sign_evidence(
        item,
        "schema_validation",
        [criterion.criterion_id for criterion in item.contract.acceptance_criteria],
        f"The ACP folder is valid, and completed with [{folder.outcome}].",
        artifact_hashes=[manifest_hash],
        self_reported=mission.change_source is None,
    )
    gates = set(list_gate_texts(folder))  # A valid, completed folder has every gate checked.
    if criterion_ids := [
        criterion.criterion_id for criterion in mission.criteria if criterion.description in gates
    ]:
        method = "Ticked in readiness.md."
        yield worker.signer.sign_evidence(
            item, "business_rule", criterion_ids, method, self_reported=True
        )
