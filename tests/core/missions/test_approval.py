import os
from concurrent.futures import ThreadPoolExecutor
from copy import replace

import pytest

from missiondeck.crypto.keys import PrivateKey
from missiondeck.crypto.signer import sign_document
from missiondeck.missions.audit import audit
from missiondeck.missions.briefs import MissionBrief
from missiondeck.missions.domain.approvals import build_final_approval
from missiondeck.missions.domain.review_record import parse_review_record
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.owner import Owner
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.kinds import CommandKind, EventKind
from missiondeck.missions.storage.blobs import read_verified_blob
from missiondeck.missions.workspace import Workspace
from tests.support.missions import expect_rejection

OTHER_HASH = "sha256:" + "1" * 64


@pytest.fixture
def mission(harness):
    return harness.get_mission(harness.create_submitted_mission())


def test_owner_approves_the_submitted_revision_and_artifacts(harness, mission):
    approval = harness.approve_mission(mission.id)
    view = harness.workspace.get_view(mission.id)
    assert (view.mission.state, view.approval_status) == ("approved", "verified")
    assert view.fingerprint == harness.workspace.pin.key.fingerprint
    assert approval["artifactHashes"] == list(mission.submission.hashes)
    assert audit(harness.workspace) == []


def test_review_record_is_a_signed_artifact(harness, mission):
    record_hash = mission.submission.record_hash
    record = parse_review_record(read_verified_blob(harness.workspace.blobs, record_hash))
    assert record_hash in mission.submission.hashes
    assert (record.objective, record.revision) == ("Ship exports", mission.revision)
    summaries = record.list_evidence(record.criteria[0])
    assert [summary.self_reported for summary in summaries] == [True, False]


def test_approval_of_a_stale_revision_is_rejected(harness, mission):
    harness.create_verified_work(mission.id, "extra")
    harness.coordinator.submit_mission(mission.id)
    with expect_rejection("REVISION_CONFLICT", "Review it again"):
        harness.owner.sign_approval(mission, mission.revision, mission.submission.hashes)


@pytest.mark.parametrize(
    "change", [lambda hashes: hashes[1:], lambda hashes: (*hashes, OTHER_HASH)]
)
def test_approval_with_a_missing_or_extra_hash_is_rejected(harness, mission, change):
    with expect_rejection("REVISION_CONFLICT", "not the submitted Artifacts"):
        harness.owner.sign_approval(mission, mission.revision, change(mission.submission.hashes))


@pytest.mark.parametrize("index", [0, 1])
@pytest.mark.parametrize("content", [b"altered", None])
def test_approval_of_an_altered_or_deleted_blob_is_rejected(harness, mission, index, content):
    harness.overwrite_blob(mission.submission.hashes[index], content)
    with expect_rejection("REVISION_CONFLICT", "has been altered" if content else "is missing"):
        harness.approve_mission(mission.id)
    assert harness.get_mission(mission.id).state == "awaiting_approval"


def test_approval_with_another_key_is_rejected(harness, mission):
    other_owner = Owner(harness.workspace, PrivateKey(os.urandom(32)))
    with expect_rejection("AUTH_INVALID_SIGNATURE"):
        other_owner.sign_approval(mission, mission.revision, mission.submission.hashes)


def test_agent_cannot_approve_a_root_mission(harness, mission):
    with expect_rejection("SCHEMA_VALIDATION_FAILED", "only a human"):
        harness.coordinator.approve_mission(mission.id)


def test_agent_cannot_approve_a_root_mission_by_editing_its_owner(harness, mission):
    harness.overwrite_record(
        replace(
            mission, owner=harness.coordinator.signer.actor, parent_id="urn:missiondeck:mission:0"
        )
    )
    signed_at, signer = harness.now(), harness.coordinator.signer
    unsigned = build_final_approval(
        mission, signer.actor, mission.revision, mission.submission.hashes, signed_at
    )
    approval = signer.sign_document(unsigned | {"kind": "child_mission"}, signed_at)
    with expect_rejection("REVISION_CONFLICT", "does not match its Events"):
        harness.coordinator.send_command(
            CommandKind.APPROVE_MISSION, mission.id, {"approval": approval}
        )


def test_exactly_one_concurrent_approval_succeeds(harness, mission):
    def try_to_approve(_):
        try:
            return harness.owner.sign_approval(mission, mission.revision, mission.submission.hashes)
        except CommandRejectedError as error:
            return error.code

    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(try_to_approve, range(4)))
    assert outcomes.count("INVALID_STATE_TRANSITION") == 3
    assert len(harness.workspace.list_events(mission.id, kinds=[EventKind.MISSION_APPROVED])) == 1


@pytest.mark.parametrize("signed", [False, True])
def test_approval_written_directly_to_the_store_is_reported_as_forged(harness, mission, signed):
    signed_at, owner = harness.now(), mission.owner
    unsigned = build_final_approval(
        mission, owner, mission.revision, mission.submission.hashes, signed_at
    )
    key = PrivateKey(os.urandom(32))
    harness.overwrite_record(
        replace(
            mission,
            state="approved",
            approval=sign_document(unsigned, key, signed_at) if signed else None,
        )
    )
    harness.execute_sql(
        "UPDATE settings SET value = ? WHERE name = 'owner_key'", key.public_key.base64url
    )
    with Workspace(harness.root) as reopened:
        view = reopened.get_view(mission.id)
        assert (view.approval_status, view.mission.state) == ("forged", "awaiting_approval")
        assert "audit.approval" in {finding.rule for finding in audit(reopened)}


def test_forged_approval_does_not_block_a_valid_approval(harness, mission):
    harness.overwrite_record(replace(mission, state="approved"))
    harness.approve_mission(mission.id)
    assert harness.workspace.get_view(mission.id).approval_status == "verified"


@pytest.mark.parametrize("edit", [{"title": "Drop the database"}, {"revision": 99}])
def test_edit_of_an_approved_mission_is_not_shown(harness, mission, edit):
    harness.approve_mission(mission.id)
    signed_view = harness.workspace.get_view(mission.id)
    harness.overwrite_record(replace(harness.get_mission(mission.id), **edit))
    assert harness.workspace.get_view(mission.id) == signed_view


def test_records_edited_after_submission_cannot_be_approved(harness, mission):
    harness.overwrite_record(
        replace(harness.get_work_item(ids.build_work_item_id(mission.id, "build")), evidence=())
    )
    with expect_rejection("REVISION_CONFLICT", "WorkItem build does not match its Events"):
        harness.approve_mission(mission.id)


@pytest.mark.parametrize("store_url", [None], ids=["sqlite"])  # A shared store needs a pin.
def test_approval_is_unverified_without_a_pinned_key(harness, mission, monkeypatch, tmp_path):
    harness.approve_mission(mission.id)
    monkeypatch.setenv("MISSIONDECK_HOME", str(tmp_path / "unpinned"))
    with Workspace(harness.root) as unpinned:
        assert unpinned.get_view(mission.id).approval_status == "unverified"


def test_messages_and_renewals_keep_a_submission(harness, mission):
    harness.worker.post_message(mission.id, "One more thing")
    harness.coordinator.send_command(CommandKind.RENEW_COORDINATOR, mission.id)
    assert harness.get_mission(mission.id).submission == mission.submission


def test_new_work_withdraws_a_submission(harness, mission):
    harness.coordinator.plan_work(mission.id, "more")
    updated_mission = harness.get_mission(mission.id)
    assert (updated_mission.state, updated_mission.submission) == ("active", None)
    assert updated_mission.revision > mission.revision


def test_change_request_reopens_the_mission_at_a_new_revision(harness, mission):
    with expect_rejection("REVISION_CONFLICT"):
        harness.owner.request_changes(mission.id, mission.revision - 1, "Too slow")
    harness.owner.request_changes(mission.id, mission.revision, "Too slow" * 500)
    updated_mission = harness.get_mission(mission.id)
    assert (updated_mission.state, updated_mission.revision) == ("active", mission.revision + 1)
    assert updated_mission.change_request.submission == mission.submission


def test_unfinished_work_blocks_the_submission(harness):
    mission_id = harness.create_mission()
    harness.create_verified_work(mission_id)
    harness.create_active_work(mission_id, "pending")
    with expect_rejection("INVALID_STATE_TRANSITION", "pending"):
        harness.coordinator.submit_mission(mission_id)


def test_artifact_of_cancelled_work_cannot_be_submitted(harness):
    mission_id = harness.create_mission()
    harness.create_verified_work(mission_id)
    work_id = harness.create_active_work(mission_id, "unused")
    artifact = harness.worker.publish_artifact(work_id, "unused.md", b"unused")
    harness.coordinator.send_work_command(CommandKind.CANCEL_WORK, work_id, reason="Not needed")
    with expect_rejection("REVISION_CONFLICT", "not an Artifact of verified work"):
        harness.coordinator.submit_mission(mission_id, artifactHashes=[artifact["contentHash"]])


def test_removed_artifact_of_superseded_work_cannot_be_submitted(harness):
    mission_id = harness.create_mission()
    first_id = harness.create_verified_work(mission_id, "first")
    harness.create_verified_work(mission_id, "second", supersedes=first_id, remove=["first.md"])
    [removed] = harness.get_work_item(first_id).artifacts
    with expect_rejection("REVISION_CONFLICT", "not an Artifact of verified work"):
        harness.coordinator.submit_mission(mission_id, artifactHashes=[removed.hash])


def test_approved_mission_is_immutable(harness, mission):
    harness.approve_mission(mission.id)
    for send_command in (
        lambda: harness.coordinator.plan_work(mission.id, "late"),
        lambda: harness.coordinator.send_command(
            CommandKind.TERMINATE_MISSION, mission.id, {"reason": "No"}
        ),
        lambda: harness.owner.cancel_mission(mission.id, "No"),
        lambda: harness.worker.post_message(mission.id, "Hello"),
    ):
        with expect_rejection("INVALID_STATE_TRANSITION", "follow-up"):
            send_command()


def test_follow_up_requires_an_approved_mission(harness, mission):
    brief = MissionBrief(objective="More", done=["Done"], coordinator="lead")
    with expect_rejection("INVALID_STATE_TRANSITION"):
        harness.owner.create_mission(brief, follow_up_of=mission.id)
    harness.approve_mission(mission.id)
    follow_up_id = harness.owner.create_mission(brief, follow_up_of=mission.id)
    assert harness.get_mission(follow_up_id).follow_up_of == mission.id
