"""Rework keeps the files of the previous result unless they are replaced or removed."""

import pytest

from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.review.poll import review
from tests.support.missions import RawAgentClient, expect_rejection

FILES = {"a.py": b"a1", "b.py": b"b1", "c.py": b"c1"}


@pytest.fixture
def mission_id(harness):
    return harness.create_mission()


@pytest.fixture
def first_id(harness, mission_id):
    return harness.create_verified_work(mission_id, "first", files=FILES)


def submit_and_read_files(harness, mission_id):
    """Submit and approve the Mission. Return its sorted contents and its removed names."""
    harness.coordinator.submit_mission(mission_id)
    result = review(harness.workspace, mission_id)
    assert result.go
    harness.approve_mission(mission_id)
    blobs, record = harness.workspace.blobs, result.record
    contents = sorted(blobs.path(ref.hash).read_bytes() for ref in record.artifacts)
    return [text for text in contents if len(text) == 2], [
        ref.name for ref in record.removed_artifacts
    ]


def start_new_attempt(harness, work_id, worker):
    harness.coordinator.send_work_command(CommandKind.FAIL_WORK, work_id, reason="Not yet")
    harness.coordinator.offer_work(work_id, worker)
    worker.send_work_command(CommandKind.ACCEPT_OFFER, work_id)
    worker.start_work(work_id)


def delegate_to_child(harness, work_id, files):
    lead = harness.coordinator
    child_id = lead.create_child(work_id, lead)
    harness.create_verified_work(child_id, "inner", files=files)
    lead.submit_mission(child_id)
    lead.approve_mission(child_id)


def test_superseding_work_carries_files_over_with_their_provenance(harness, mission_id, first_id):
    second_id = harness.create_verified_work(
        mission_id, "second", files={"a.py": b"a2"}, supersedes=first_id
    )
    origins = {ref.name: ref.work_id for ref in harness.get_work_item(second_id).artifacts}
    assert origins == {"a.py": second_id, "b.py": first_id, "c.py": first_id}
    assert submit_and_read_files(harness, mission_id) == ([b"a2", b"b1", b"c1"], [])


def test_removal_persists_until_the_file_is_submitted_again(harness, mission_id, first_id):
    second_id = harness.create_verified_work(
        mission_id, "second", files={"a.py": b"a2"}, remove=["b.py", "c.py"], supersedes=first_id
    )
    harness.create_verified_work(mission_id, "third", files={"c.py": b"c3"}, supersedes=second_id)
    assert submit_and_read_files(harness, mission_id) == ([b"a2", b"c3"], ["b.py"])


def test_new_attempt_carries_files_over_from_the_rejected_result(harness, mission_id):
    work_id = harness.create_active_work(mission_id, covers=["done-1"])
    harness.worker.submit_work(work_id, FILES)
    start_new_attempt(harness, work_id, harness.worker)
    start_new_attempt(harness, work_id, other := RawAgentClient(harness, "other"))
    other.submit_work(work_id, {"a.py": b"a2"}, remove=["c.py"])
    harness.coordinator.verify_work(work_id)
    producers = {ref.name: ref.producer for ref in harness.get_work_item(work_id).artifacts}
    assert producers == {"a.py": other.id, "b.py": harness.worker.id}
    assert submit_and_read_files(harness, mission_id) == ([b"a2", b"b1"], ["c.py"])


def test_two_successors_of_one_work_item_restore_no_old_version(harness, mission_id, first_id):
    harness.create_verified_work(mission_id, "left", files={"a.py": b"a2"}, supersedes=first_id)
    harness.create_verified_work(mission_id, "right", files={"b.py": b"b2"}, supersedes=first_id)
    assert submit_and_read_files(harness, mission_id) == ([b"a2", b"b2", b"c1"], [])


def test_files_are_carried_over_a_cancelled_version(harness, mission_id, first_id):
    second_id = harness.coordinator.plan_work(mission_id, "second", supersedes=first_id)
    harness.coordinator.send_work_command(CommandKind.CANCEL_WORK, second_id, reason="Wrong plan")
    harness.create_verified_work(mission_id, "third", files={"a.py": b"a3"}, supersedes=second_id)
    assert submit_and_read_files(harness, mission_id) == ([b"a3", b"b1", b"c1"], [])


def test_files_are_carried_into_and_out_of_a_child_result(harness, mission_id, first_id):
    second_id = harness.coordinator.plan_work(mission_id, "second", supersedes=first_id)
    delegate_to_child(harness, second_id, {"a.py": b"a2", "src/d.py": b"d2", "e.py": b"e2"})
    harness.create_verified_work(
        mission_id, "third", files={"src/d.py": b"d3"}, remove=["e.py"], supersedes=second_id
    )
    assert submit_and_read_files(harness, mission_id) == (
        [b"a2", b"b1", b"c1", b"d3"],
        ["second/e.py"],
    )


@pytest.mark.parametrize(
    ("path", "expected_message"),
    [("z.py", "Cannot remove z.py.*a.py, b.py, c.py"), ("a.py", "both submitted and removed")],
)
def test_invalid_removal_is_rejected(harness, mission_id, first_id, path, expected_message):
    work_id = harness.create_active_work(mission_id, "second", supersedes=first_id)
    with expect_rejection("INVALID_COMMAND", expected_message):
        harness.worker.submit_work(work_id, {"a.py": b"a2"}, remove=[path])


def test_file_omitted_from_the_submission_is_listed_as_removed(harness, mission_id, first_id):
    kept, *omitted = harness.get_work_item(first_id).artifacts
    harness.coordinator.submit_mission(mission_id, artifactHashes=[kept.hash])
    assert list(review(harness.workspace, mission_id).record.removed_artifacts) == omitted
