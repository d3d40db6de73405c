"""Evidence is reviewed only if its author did none of the work."""

from copy import replace

import pytest

from missiondeck.missions.domain.evidence import grade_evidence
from missiondeck.missions.domain.review_record import build_review_record
from missiondeck.missions.domain.review_record_v1 import FORMAT_V1
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.protocol.references import EvidenceSummary
from missiondeck.missions.service.worker_history import read_unrecorded_workers
from missiondeck.review.poll import review
from tests.support.missions import RawAgentClient, expect_rejection


def start_attempt(harness, work_id, worker):
    harness.coordinator.offer_work(work_id, worker)
    worker.send_work_command(CommandKind.ACCEPT_OFFER, work_id)
    worker.start_work(work_id)


def complete_work(harness, work_id, worker, files=None):
    start_attempt(harness, work_id, worker)
    worker.submit_work(work_id, files)
    hashes = [ref.hash for ref in harness.get_work_item(work_id).artifacts]
    evidence = harness.coordinator.sign_evidence(
        work_id, "reviewer_assessment", artifact_hashes=hashes
    )
    harness.coordinator.send_work_command(CommandKind.ACCEPT_RESULT, work_id, evidence=[evidence])


def work_directly(harness, work_id, worker):
    complete_work(harness, work_id, worker)


def work_in_a_failed_attempt(harness, work_id, worker):
    start_attempt(harness, work_id, worker)
    worker.send_leased_command(CommandKind.FAIL_WORK, work_id, reason="Half done")
    complete_work(harness, work_id, harness.worker)


def work_in_a_superseded_version(harness, work_id, worker):
    complete_work(harness, work_id, worker, {"a.py": b"1"})
    for version in ("2", "3"):
        work_id = harness.coordinator.plan_work(
            ids.get_mission_id(work_id), f"v{version}", supersedes=work_id, covers=["done-1"]
        )
        complete_work(harness, work_id, harness.worker, {"a.py": version.encode()})


def work_in_an_approved_child(harness, work_id, worker):
    lead = harness.coordinator
    child_id = lead.create_child(work_id, lead)
    work_in_a_failed_attempt(harness, lead.plan_work(child_id, "inner"), worker)
    lead.submit_mission(child_id)
    lead.approve_mission(child_id)


def work_in_a_cancelled_child(harness, work_id, worker):
    lead = harness.coordinator
    child_id = lead.create_child(work_id, lead)
    start_attempt(harness, lead.plan_work(child_id, "inner"), worker)
    lead.send_command(CommandKind.CANCEL_MISSION, child_id, {"reason": "Too slow"})
    complete_work(harness, work_id, harness.worker)


all_involvements = pytest.mark.parametrize(
    "do_work",
    [
        work_directly,
        work_in_a_failed_attempt,
        work_in_a_superseded_version,
        work_in_an_approved_child,
        work_in_a_cancelled_child,
    ],
)


def submit_mission(harness, do_work, worker):
    mission_id = harness.create_mission()
    do_work(harness, harness.coordinator.plan_work(mission_id, "build", covers=["done-1"]), worker)
    harness.coordinator.submit_mission(mission_id)
    return review(harness.workspace, mission_id)


@all_involvements
@pytest.mark.parametrize(
    ("role", "expected_level", "expected_count"),
    [("coordinator", "self_reported", 1), ("worker", "reviewed", 0)],
)
def test_level_depends_on_who_did_the_work(harness, do_work, role, expected_level, expected_count):
    result = submit_mission(harness, do_work, getattr(harness, role))
    item = result.view.work_items[-1]
    assert result.record.document["work"][-1]["evidence"][-1]["level"] == expected_level
    assert result.view.list_evidence(item)[-1].level == expected_level
    assert harness.workspace.grade_evidence(item)[-1].level == expected_level
    assert result.record.count_self_reported_criteria() == expected_count
    assert result.view.count_self_reported_criteria() == expected_count


@all_involvements
def test_level_of_a_format_1_mission_is_derived_from_its_events(harness, do_work):
    view = submit_mission(harness, do_work, harness.coordinator).view
    items = [
        replace(
            item,
            holder_ids=(),
            child_worker_ids=(),
            evidence=tuple(replace(entry, self_reported=False) for entry in item.evidence),
        )
        for item in view.work_items
    ]
    with harness.workspace.store.begin_read() as queries:
        workers = read_unrecorded_workers(queries, items)
    old_view = replace(view, work_items=tuple(items), unrecorded_workers=workers)
    record = build_review_record(view.mission, items, view.mission.submission.hashes, FORMAT_V1)
    assert old_view.count_self_reported_criteria() == 1
    assert replace(record, workers=old_view.workers).count_self_reported_criteria() == 1


@pytest.mark.parametrize(
    ("author_id", "expected_level"),
    [
        (ids.CHECK_RUNNER_ID, "executed"),
        (ids.ACP_COORDINATOR_ID, "self_reported"),
        (ids.build_agent_id("missiondeck.supervisor"), "self_reported"),
        (ids.build_agent_id("missiondeck-checks"), "reviewed"),
    ],
)
def test_only_the_check_runner_produces_executed_evidence(author_id, expected_level):
    evidence = EvidenceSummary(
        type="deterministic_test", criterion_ids=("a",), method="Ran", result="passed", by=author_id
    )
    assert grade_evidence(evidence, worker_ids=()).level == expected_level


@pytest.mark.parametrize("agent_id", [ids.CHECK_RUNNER_ID, ids.ACP_WORKER_ID])
def test_ordinary_key_cannot_register_as_a_system_agent(harness, agent_id):
    with expect_rejection("AUTH_FORBIDDEN", "reserved"):
        RawAgentClient(harness, ids.shorten_id(agent_id))
