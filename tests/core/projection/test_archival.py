"""Archived Missions: their snapshots, and the scans that skip or still read them."""

import json
from copy import replace

from missiondeck.bridge.mission_receipts import try_write_receipt_files
from missiondeck.crypto.signer import has_valid_signature
from missiondeck.missions.archival import archive_mission, read_archives
from missiondeck.missions.audit import audit
from missiondeck.missions.domain.records import GroupArchive
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.kinds import CommandKind, EventKind
from missiondeck.missions.service.integrity.faults import IntegrityError
from missiondeck.missions.storage.blobs import read_verified_blob
from missiondeck.missions.workspace import Workspace
from missiondeck.projection.check import check_paths
from missiondeck.projection.deck import Deck
from missiondeck.projection.retention import list_archivable_ids
from tests.support.missions import RawAgentClient, expect_rejection
from tests.support.schemas import get_schema_validator


def create_approved_mission(harness):
    harness.approve_mission(mission_id := harness.create_submitted_mission())
    return mission_id


def list_archived_ids(harness):
    return sorted(read_archives(harness.workspace, harness.workspace.get_mission_versions()))


async def scan_project(harness):
    async with Deck([harness.root]) as deck:
        return await deck.refresh()


def test_tree_gets_signed_snapshots_and_keeps_its_approval(harness):
    root_id, deputy = harness.create_mission(), RawAgentClient(harness, "deputy")
    work_id = harness.coordinator.plan_work(root_id, "part", covers=["done-1"])
    child_id = harness.coordinator.create_child(work_id, deputy)
    harness.create_verified_work(child_id, lead=deputy)
    deputy.submit_mission(child_id)
    harness.coordinator.approve_mission(child_id)
    harness.coordinator.submit_mission(root_id)
    for mission_id, message in ((root_id, "Approve or cancel"), (child_id, "is a child")):
        with expect_rejection("INVALID_STATE_TRANSITION", message):
            archive_mission(harness.owner, mission_id)
    approval = harness.approve_mission(root_id)
    snapshots = archive_mission(harness.owner, root_id)
    workspace = harness.workspace
    assert list_archived_ids(harness) == [root_id, child_id]
    assert workspace.get_view(root_id).approval_status == "verified"
    assert audit(workspace) == []
    *events, created, archived = workspace.list_events(root_id)
    assert (created["kind"], archived["kind"]) == (EventKind.SNAPSHOT_CREATED, "group.archived")
    content = read_verified_blob(workspace.blobs, created["payload"]["contentHash"], 10**6)
    snapshot = json.loads(content)
    assert snapshot == snapshots[0]
    assert snapshot["eventIds"] == [event["eventId"] for event in events]
    assert snapshot["policyLog"][-1]["details"]["approval"] == approval
    assert has_valid_signature(snapshot, harness.authority.keys.authority, snapshot["createdAt"])
    get_schema_validator("group-snapshot").validate(snapshot)


async def test_scan_skips_an_archived_mission_and_search_finds_it(harness, monkeypatch):
    mission_id = harness.create_submitted_mission()
    harness.owner.post_message(
        mission_id, "Mind the quota", ids.build_work_item_id(mission_id, "build")
    )
    harness.approve_mission(mission_id)
    try_write_receipt_files(harness.workspace, mission_id)
    min(harness.root.glob(".missiondeck/receipts/*/*.json")).unlink()
    archive_mission(harness.owner, mission_id)
    with monkeypatch.context() as patch:
        patch.delattr(Workspace, "get_view")
        patch.delattr(Workspace, "list_events")
        snapshot = await scan_project(harness)
    assert [(row.title, row.state) for row in snapshot.missions] == [("Ship exports", "archived")]
    assert not snapshot.inbox and not snapshot.problems
    async with Deck([harness.root]) as deck:
        await deck.refresh()
        assert mission_id in {hit.link.target for hit in await deck.search("quota")}


def test_check_still_reports_an_edit_to_an_archived_mission(harness):
    archive_mission(harness.owner, mission_id := create_approved_mission(harness))
    assert check_paths([harness.root]).findings == []
    harness.overwrite_record(replace(harness.get_mission(mission_id), deadline=harness.now()))
    assert "mission.tampered" in {entry.rule for entry in check_paths([harness.root]).findings}
    with expect_rejection("REVISION_CONFLICT") as raised:
        archive_mission(harness.owner, mission_id)
    assert isinstance(raised.value, IntegrityError)


async def test_only_the_owner_can_make_a_scan_skip_a_mission(harness):
    mission = harness.get_mission(harness.create_mission())
    harness.coordinator.send_command(CommandKind.TERMINATE_MISSION, mission.id, {"reason": "No"})
    last_sequence, digest = len(harness.workspace.list_events(mission.id)), "sha256:" + "0" * 64
    reference = {"snapshotId": ids.generate_id("snapshot"), "groupId": mission.group_id}
    reference |= {"throughSequence": last_sequence, "sizeBytes": 1}
    payload = {"snapshots": [reference | {"stateHash": digest, "contentHash": digest}]}
    with expect_rejection("AUTH_FORBIDDEN"):
        harness.coordinator.send_command(CommandKind.ARCHIVE_GROUP, mission.id, payload)
    fields = mission.model_dump(include={"id", "group_id", "sequence", "title", "revision"})
    harness.overwrite_record(
        GroupArchive(
            **fields, last_sequence=last_sequence, goal_hash=digest, ended_at=harness.now()
        )
    )
    assert [row.state for row in (await scan_project(harness)).missions] == ["failed"]


def test_redaction_is_allowed_and_ends_the_archival(harness):
    mission_id = harness.create_mission()
    message_id = harness.owner.post_message(mission_id, "A secret")
    harness.owner.cancel_mission(mission_id, "Not needed")
    archive_mission(harness.owner, mission_id)
    harness.owner.redact_message(mission_id, message_id, "Leaked")
    assert list_archived_ids(harness) == []
    archive_mission(harness.owner, mission_id)
    assert list_archived_ids(harness) == [mission_id]
    assert audit(harness.workspace) == []


def test_selection_by_age_leaves_out_live_failed_and_recent_missions(harness):
    old_id, failed_id = create_approved_mission(harness), harness.create_mission()
    harness.coordinator.send_command(CommandKind.TERMINATE_MISSION, failed_id, {"reason": "No"})
    harness.create_mission()
    harness.clock_offset_seconds = 3 * 3600
    create_approved_mission(harness)
    assert list_archivable_ids(harness.workspace, "2h") == [old_id]
    archive_mission(harness.owner, old_id)
    assert list_archivable_ids(harness.workspace, "2h") == []
    with expect_rejection("SCHEMA_VALIDATION_FAILED"):
        list_archivable_ids(harness.workspace, "30")
