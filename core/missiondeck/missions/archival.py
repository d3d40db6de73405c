"""Archival: a signed final snapshot of an ended Mission tree, after which no scan reads it."""

from collections.abc import Hashable, Mapping
from io import BytesIO
from typing import cast

from missiondeck.crypto.canonical_json import JsonObject, canonicalize_json
from missiondeck.crypto.hashing import compute_digest
from missiondeck.missions.domain.records import GroupArchive, Mission, WorkItem
from missiondeck.missions.domain.state import DomainState
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.service.integrity.faults import IntegrityError
from missiondeck.missions.service.integrity.rows import read_last_sequences
from missiondeck.missions.storage.queries import Queries
from missiondeck.missions.workspace import Workspace
lazy from missiondeck.missions.domain.handlers.archival import require_archivable
lazy from missiondeck.missions.owner import Owner
lazy from missiondeck.missions.protocol.schema import Actor
lazy from missiondeck.missions.service.signer import DocumentSigner

_PAGE_SIZE = 2000


def archive_mission(owner: Owner, mission_id: str) -> list[JsonObject]:
    """Archive the ended root Mission `mission_id` and its descendants. Return their snapshots."""
    workspace = owner.workspace
    # Later scans skip the tree, so this is the last time that they could report an edit.
    if faults := workspace.verifier.verify_mission(mission_id):
        raise IntegrityError(faults[0])
    with workspace.store.begin_read() as queries:
        require_archivable(DomainState(queries), mission_id)
        group_ids = sorted(read_last_sequences(queries, ids.get_root_tag(mission_id)))
        snapshots = [_sign_snapshot(workspace, queries, group_id) for group_id in group_ids]
    references = []
    for snapshot in snapshots:
        # A snapshot lists every Event, so it can exceed the size of a Command.
        content_hash, size = workspace.blobs.put_blob(BytesIO(canonicalize_json(snapshot)))
        keys = ("snapshotId", "groupId", "throughSequence", "stateHash")
        references.append(
            {key: snapshot[key] for key in keys} | {"contentHash": content_hash, "sizeBytes": size}
        )
    owner.execute_command(CommandKind.ARCHIVE_GROUP, mission_id, {"snapshots": references})
    return snapshots


def read_archives(
    workspace: Workspace, versions: Mapping[str, Hashable]
) -> dict[str, GroupArchive]:
    """Return, by Mission id, the archives of the trees that have had no Event since.

    They are read from the checkpoint, so no edit to the store can make a scan skip a Mission.
    """
    with workspace.verifier.checkpoint.begin_read() as checkpoint:
        archives = {entry.id: entry for entry in checkpoint.list_records(GroupArchive, None)}
    if not archives:
        return {}
    expected = {mission_id: archive.last_sequence for mission_id, archive in archives.items()}
    actual = {key: cast(tuple[int, ...], version)[0] for key, version in versions.items()}
    changed_trees = {ids.get_root_tag(key) for key, _ in expected.items() ^ actual.items()}
    return {
        key: entry for key, entry in archives.items() if ids.get_root_tag(key) not in changed_trees
    }


def _sign_snapshot(workspace: Workspace, queries: Queries, group_id: str) -> JsonObject:
    event_ids: list[str] = []
    policy_log: list[JsonObject] = []
    while events := queries.list_events(group_id, len(event_ids), _PAGE_SIZE):
        event_ids += (event["eventId"] for event in events)
        policy_log += (
            _build_log_entry(event) for event in events if event["actor"]["type"] == "human"
        )
    authority, now = Actor(type="service", id=ids.AUTHORITY_ID), workspace.now()
    mission = DomainState(queries).get_mission(group_id)
    state = _build_final_state(mission, queries.list_records(WorkItem, group_id))
    final_entry = {
        "entryId": ids.generate_id("policy"),
        "decision": CommandKind.ARCHIVE_GROUP.value,
        "actor": workspace.organization.owner.to_wire(),
        "occurredAt": now,
        "details": state,
    }
    snapshot = {
        "snapshotId": ids.generate_id("snapshot"),
        "groupId": group_id,
        "throughSequence": len(event_ids),
        "eventIds": event_ids,
        "stateHash": compute_digest(canonicalize_json(state)),
        "policyLog": [*policy_log, final_entry],
        "createdBy": authority.to_wire(),
        "createdAt": now,
    }
    signer = DocumentSigner(authority, workspace.organization.authority_key)
    return signer.sign_document(snapshot, now)


def _build_log_entry(event: JsonObject) -> JsonObject:
    return {
        "entryId": event["eventId"],
        "decision": event["kind"],
        "actor": event["actor"],
        "occurredAt": event["occurredAt"],
        "details": {"sequence": event["sequence"], "commandHash": event["commandHash"]},
    }


def _build_final_state(mission: Mission, items: list[WorkItem]) -> JsonObject:
    return {
        "missionId": mission.id,
        "title": mission.title,
        "goalHash": mission.goal_hash,
        "state": mission.state,
        "revision": mission.revision,
        "approval": mission.approval,
        "usage": mission.ledger.used,
        "workItems": [
            {
                "workItemId": item.id,
                "state": item.state,
                "holderId": item.holder,
                "executionApproval": item.execution_approval,
                "artifacts": [
                    {"name": ref.name, "contentHash": ref.hash} for ref in item.artifacts
                ],
            }
            for item in items
        ],
    }
