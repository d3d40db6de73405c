"""Questions to the owner: only the owner's signature closes one."""

import json

import pytest

from missiondeck.bridge.follow import sync
from missiondeck.bridge.questions import load_open_questions, select_question
from missiondeck.errors import MissiondeckError
from missiondeck.missions.audit import audit
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.receipts.emit import emit
from missiondeck.receipts.index import ReceiptIndex
from missiondeck.receipts.saving import save
from missiondeck.review import signoff
from missiondeck.review.poll import review
from tests.support.agents import AgentTeam, expand_mission_id, list_needs
from tests.support.missions import RawAgentClient, expect_rejection
from tests.support.receipts import build_receipt, build_status, write_receipts

QUESTION_CAUSE = "needs human: Renew the token"


def get_receipts_check(harness, mission_id, **options):
    checks = review(harness.workspace, mission_id, **options).checks
    return next(check for check in checks if check.name == "receipts")


def list_causes(harness, mission_id):
    return [cause.text for cause in get_receipts_check(harness, mission_id).causes]


def build_question(harness, mission_id, receipt_id="ask-1", **fields):
    goal_hash = harness.get_mission(mission_id).goal_hash
    return build_receipt(receipt_id, payload=build_status("needs_human"), goal=goal_hash, **fields)


def answer_only_question(harness, mission_id):
    [question] = load_open_questions(harness.workspace, mission_id)
    harness.owner.answer_question(question, "Renewed")
    return question


def test_only_the_owners_answer_closes_a_question(harness):
    mission_id, log = harness.create_submitted_mission(), harness.root / "log.jsonl"
    receipt = build_question(harness, mission_id)
    write_receipts(log, receipt, build_receipt("reply", receipt, goal=receipt["goal_hash"]))
    assert list_causes(harness, mission_id) == [QUESTION_CAUSE]
    log.unlink()
    assert list_causes(harness, mission_id) == [QUESTION_CAUSE]
    [question] = harness.workspace.get_view(mission_id).questions
    payload = {"questionDigest": question.id, "contentHash": question.content_hash}
    with expect_rejection("AUTH_FORBIDDEN"):
        harness.coordinator.send_command(CommandKind.ANSWER_QUESTION, mission_id, payload)
    with expect_rejection("SCHEMA_VALIDATION_FAILED"):
        harness.owner.answer_question(question, " ")

    harness.owner.answer_question(question, "Renewed")
    (harness.root / "moved.json").write_text(json.dumps(receipt, indent=2, sort_keys=True))
    assert review(harness.workspace, mission_id).go
    with expect_rejection("INVALID_STATE_TRANSITION"):
        harness.owner.answer_question(question, "Again")
    assert audit(harness.workspace) == []


def test_an_answer_does_not_cover_an_edited_question(harness):
    mission_id = harness.create_submitted_mission()
    receipt = build_question(harness, mission_id)
    write_receipts(harness.root / "ask.json", receipt)
    answer_only_question(harness, mission_id)
    receipt["payload"]["needs_human"]["action"] = "Drop the table"
    write_receipts(harness.root / "ask.json", receipt)
    assert list_causes(harness, mission_id) == ["needs human: Drop the table"]


def test_a_later_bare_status_does_not_close_a_question(harness):
    mission_id = harness.create_submitted_mission()
    goal_hash = harness.get_mission(mission_id).goal_hash
    statuses = (build_status(state, goal_hash=goal_hash) for state in ("needs_human", "done"))
    write_receipts(harness.root / "status.jsonl", *statuses)
    assert list_causes(harness, mission_id) == [QUESTION_CAUSE]
    answer_only_question(harness, mission_id)
    assert list_causes(harness, mission_id) == []


def test_a_saved_question_survives_deletion_before_any_review(harness):
    mission_id, log = harness.create_submitted_mission(), harness.root / "log.jsonl"
    goal_hash = harness.get_mission(mission_id).goal_hash
    status = build_status("needs_human")
    save(str(log), emit(ReceiptIndex(), status, producer="dev", goal_hash=goal_hash))
    log.unlink()
    assert list_causes(harness, mission_id) == [QUESTION_CAUSE]
    assert list_causes(harness, mission_id) == [QUESTION_CAUSE]


def test_sync_stores_a_question_and_a_read_only_poll_does_not(harness):
    mission_id = harness.create_submitted_mission()
    path = write_receipts(harness.root / "ask.json", build_question(harness, mission_id))
    check = get_receipts_check(harness, mission_id, is_read_only=True)
    assert harness.workspace.get_view(mission_id).questions == ()
    assert [len(sync(harness.workspace)), len(sync(harness.workspace))] == [1, 0]
    path.unlink()
    assert not check.go
    assert get_receipts_check(harness, mission_id).id == check.id


def test_a_waived_question_stays_waived_after_approval(harness):
    mission_id = harness.create_submitted_mission()
    write_receipts(harness.root / "ask.json", build_question(harness, mission_id))
    waivers = {get_receipts_check(harness, mission_id).id: "Not relevant"}
    current = review(harness.workspace, mission_id)
    signoff.approve(harness.owner, mission_id, current.revision, current.hashes, waivers)
    assert signoff.get_signed_waivers(review(harness.workspace, mission_id)) == waivers


def test_cancelling_a_child_does_not_close_its_question(harness):
    root_id = harness.create_mission()
    work_id = harness.coordinator.plan_work(root_id, "part", covers=["done-1"])
    child_id = harness.coordinator.create_child(work_id, RawAgentClient(harness, "deputy"))
    write_receipts(harness.root / "ask.json", build_question(harness, child_id))
    harness.coordinator.send_work_command(CommandKind.CANCEL_WORK, work_id, reason="Unneeded")
    assert list_causes(harness, root_id) == [QUESTION_CAUSE]
    assert answer_only_question(harness, root_id).group_id == ids.get_group_id(child_id)
    assert list_causes(harness, root_id) == []


def test_a_member_cannot_record_a_question_for_another(harness):
    mission_id = harness.create_submitted_mission()
    payload = dict.fromkeys(("contentHash", "origin"), "sha256:" + "0" * 64) | {"asker": "dev"}
    with expect_rejection("AUTH_FORBIDDEN"):
        harness.coordinator.send_command(CommandKind.RECORD_QUESTION, mission_id, payload)


def test_one_of_several_questions_must_be_selected(harness):
    mission_id = harness.create_submitted_mission()
    receipts = (build_question(harness, mission_id, name) for name in ("ask-1", "ask-2"))
    write_receipts(harness.root / "log.jsonl", *receipts)
    first, second = questions = load_open_questions(harness.workspace, mission_id)
    assert select_question(questions, "ask-2") == second
    assert select_question(questions, first.short_id) == first
    for reference in (None, "", "ask-3"):
        with pytest.raises(MissiondeckError, match=f"--question with one of: {first.short_id}"):
            select_question(questions, reference)


async def test_the_asker_receives_the_answer_as_a_need(harness):
    async with AgentTeam(harness) as team:
        await team.complete_work()
        status = build_status("needs_human")
        await team.worker.receipts_emit(payload=status, mission=team.mission)
        [question] = harness.workspace.get_view(expand_mission_id(team.mission)).questions
        harness.owner.answer_question(question, "Renewed")
        [need] = await list_needs(team.worker)
        assert (need.kind, need.text) == ("answer", "Question: Renew the token\nAnswer: Renewed")
        assert "answer" not in [need.kind for need in await list_needs(team.coordinator)]
        await team.worker.ack(need.id)
        assert await list_needs(team.worker) == []


CONTINUING = build_status("continuing", not_done=[{"item": "Add tests", "next_command": "make"}])
SEARCHING = build_status("needs_brave_search", needs_brave_search={"queries": ["csv limits"]})


@pytest.mark.parametrize(
    ("payload", "expected_cause", "is_cleared_by_citing"),
    [
        (CONTINUING, "unfinished: step is continuing: Add tests", True),
        (SEARCHING, "unfinished: step is needs_brave_search: csv limits", True),
        (build_status("failed"), "failed: disk is full", True),
        (build_status("done", proof=["out/gone.txt"]), "unproven: step is done, but", False),
        (build_status("done", verified=[]), "illegal status: step: ", False),
        ({"schema": "acme.gate.v1", "verdict": "BLOCKED"}, "verdict: step reports BLOCKED", False),
    ],
)
def test_statuses_and_verdicts_are_no_gos(harness, payload, expected_cause, is_cleared_by_citing):
    mission_id = harness.create_submitted_mission()
    goal_hash = harness.get_mission(mission_id).goal_hash
    step = build_receipt("step", payload=payload, goal=goal_hash)
    write_receipts(harness.root / "step.json", step)
    [cause] = list_causes(harness, mission_id)
    assert cause.startswith(expected_cause)
    write_receipts(harness.root / "next.json", build_receipt("next", step, goal=goal_hash))
    assert review(harness.workspace, mission_id).go == is_cleared_by_citing


def test_a_non_members_receipts_are_observations(harness):
    mission_id = harness.create_submitted_mission()
    RawAgentClient(harness, "outsider")
    fields = {
        "goal": harness.get_mission(mission_id).goal_hash,
        "producer": "outsider",
        "emitted_at": harness.workspace.now(),
    }
    write_receipts(
        harness.root / "outsider.jsonl",
        build_question(harness, mission_id, producer="outsider", emitted_at=fields["emitted_at"]),
        build_receipt("orphan", "absent", **fields),
        build_receipt("gate", payload={"schema": "acme.gate.v1", "verdict": "FAIL"}, **fields),
    )
    check = get_receipts_check(harness, mission_id)
    assert (check.go, len(check.observations)) == (True, 3)
    assert harness.workspace.get_view(mission_id).questions == ()


def test_registering_a_producers_name_does_not_discard_its_failure(harness):
    mission_id = harness.create_submitted_mission()
    goal_hash = harness.get_mission(mission_id).goal_hash
    failure = build_receipt("step", payload=build_status("failed"), goal=goal_hash, producer="ci")
    write_receipts(harness.root / "ci.json", failure)
    RawAgentClient(harness, "ci")
    assert list_causes(harness, mission_id) == ["failed: disk is full"]


def test_a_non_member_can_neither_answer_nor_shadow_a_failure(harness):
    mission_id = harness.create_submitted_mission()
    RawAgentClient(harness, "outsider")
    goal_hash = harness.get_mission(mission_id).goal_hash
    failure = build_receipt("step", payload=build_status("failed"), goal=goal_hash, producer="dev")
    write_receipts(harness.root / "member.json", failure)
    for receipt in (
        build_receipt(
            "reply",
            failure,
            goal=goal_hash,
            producer="outsider",
            emitted_at=harness.workspace.now(),
        ),
        build_receipt("step", goal=None, producer="outsider", emitted_at=harness.workspace.now()),
    ):
        write_receipts(harness.root / "a.json", receipt)
        assert list_causes(harness, mission_id) == ["failed: disk is full"]


async def test_a_non_member_cannot_list_or_cite_a_groups_receipts(harness):
    async with AgentTeam(harness) as team:
        await team.complete_work()
        payload = build_status("failed")
        emitted = await team.worker.receipts_emit(payload=payload, mission=team.mission)
        outsider = await team.login("outsider")
        own = await outsider.receipts_emit(payload={"schema": "acme.note.v1"})
        listed = await outsider.receipts_list()
        assert ([entry.id for entry in listed.receipts], listed.problems) == ([own.receipt], [])
        assert (await team.worker.receipts_list()).problems == ["disk is full"]
        with expect_rejection("MEMBERSHIP_REQUIRED"):
            await outsider.receipts_emit(payload=payload, parents=[emitted.receipt])
        with expect_rejection("MEMBERSHIP_REQUIRED"):
            await outsider.receipts_emit(payload=payload, mission=team.mission)
        with expect_rejection("AUTH_FORBIDDEN"):
            await outsider.receipts_emit(payload=payload, receipt=f"closure-99@{team.mission}")
