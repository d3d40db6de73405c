"""The terms that the owner signs: write approval, git, checks, and the default budget."""

import pytest

from missiondeck.missions.briefs import MissionBrief, WorkBrief
from missiondeck.missions.domain.review_record_v2 import FORMAT_V2
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.protocol.terms import GitTerms
from missiondeck.review.poll import review
from missiondeck.review.record.export import export_record
from tests.support.missions import expect_rejection

PERMISSIONS = {"db:orders": ["read", "list", "write", "read.write", "truncate"]}
GIT_TERMS = GitTerms(base="a" * 40, target="main", branch=None)


def grant_execution(harness, work_id):
    harness.owner.grant_execution(harness.get_mission(work_id), harness.get_work_item(work_id))


@pytest.mark.parametrize("operation", ["write", "read.write", "truncate"])
def test_write_permission_needs_approval_despite_the_declared_risk(harness, operation):
    mission_id = harness.create_mission(permissions=PERMISSIONS)
    work_id = harness.create_queued_work(mission_id, permissions={"db:orders": ["read", operation]})
    with expect_rejection("APPROVAL_REQUIRED"):
        harness.worker.start_work(work_id)
    grant_execution(harness, work_id)
    harness.worker.start_work(work_id)
    assert harness.get_work_item(work_id).state == "active"


def test_read_permission_needs_no_approval(harness):
    mission_id = harness.create_mission(permissions=PERMISSIONS)
    work_id = harness.create_active_work(mission_id, permissions={"db:orders": ["read", "list"]})
    assert not harness.get_work_item(work_id).needs_approval


def test_owner_can_leave_write_approval_to_the_declared_risk(harness):
    mission_id = harness.create_mission(permissions=PERMISSIONS, write_approval="not_required")
    safe_id = harness.coordinator.plan_work(mission_id, "safe", permissions=PERMISSIONS)
    risky_id = harness.coordinator.plan_work(mission_id, "risky", risk="external")
    assert not harness.get_work_item(safe_id).needs_approval
    assert harness.get_work_item(risky_id).needs_approval


def test_child_mission_cannot_bypass_write_approval(harness):
    mission_id = harness.create_mission(permissions=PERMISSIONS)
    part_id = harness.coordinator.plan_work(mission_id, "part", permissions=PERMISSIONS)
    with expect_rejection("SCHEMA_VALIDATION_FAILED", "inherits `write_approval`"):
        harness.coordinator.create_child(part_id, harness.worker, write_approval="not_required")
    child_id = harness.coordinator.create_child(
        part_id, harness.coordinator, permissions=PERMISSIONS
    )
    work_id = harness.create_queued_work(child_id, permissions={"db:orders": ["write"]})
    with expect_rejection("APPROVAL_REQUIRED"):
        harness.worker.start_work(work_id)


def test_child_mission_inherits_git_and_checks(harness):
    checks = ["pytest -q", {"command": "mypy", "timeout_seconds": 5}]
    mission_id = harness.create_mission(git=GIT_TERMS, checks=checks)
    part_id = harness.coordinator.plan_work(mission_id, "part")
    child = harness.get_mission(harness.coordinator.create_child(part_id, harness.worker))
    assert child.git.to_wire() == {"base": "a" * 40, "target": "main", "branch": None}
    assert [(check.command, check.timeout_seconds) for check in child.checks] == [
        ("pytest -q", 600),
        ("mypy", 5),
    ]


def test_event_omits_terms_that_are_not_set(harness):
    mission_id = harness.create_mission(write_approval="not_required")
    payload = harness.workspace.list_events(mission_id, limit=1)[0]["payload"]
    assert payload.keys().isdisjoint({"writesNeedApproval", "git", "checks"})


@pytest.mark.parametrize(
    "fields",
    [
        {"checks": [" "]},
        {"checks": "pytest"},
        {"checks": [{"command": "pytest", "timeout_seconds": 0}]},
        {"git": {"base": "main", "target": None, "branch": None}},
        {"git": {"base": None, "target": "--force", "branch": None}},
        {"write_approval": "never"},
    ],
)
def test_invalid_terms_are_rejected(fields):
    with expect_rejection("SCHEMA_VALIDATION_FAILED", next(iter(fields))):
        MissionBrief.parse_fields({"objective": "A", "done": ["B"], "coordinator": "c"} | fields)


def test_review_record_signs_the_terms(harness):
    mission_id = harness.create_mission(permissions=PERMISSIONS, git=GIT_TERMS, checks=["pytest"])
    work_id = harness.create_queued_work(
        mission_id, checks=["No row is lost"], risk="destructive", permissions=PERMISSIONS
    )
    grant_execution(harness, work_id)
    harness.worker.start_work(work_id)
    harness.worker.submit_work(work_id)
    harness.coordinator.verify_work(work_id)
    harness.coordinator.submit_mission(mission_id)
    record = review(harness.workspace, mission_id).record
    terms = record.work[0].terms
    assert (record.format, record.git, record.writes_need_approval) == (FORMAT_V2, GIT_TERMS, True)
    assert record.permissions[0].operations == PERMISSIONS["db:orders"]
    assert (terms.risk, terms.is_execution_approved) == ("destructive", True)
    assert [criterion.description for criterion in terms.criteria] == ["No row is lost"]
    harness.approve_mission(mission_id)
    exported = export_record(harness.workspace, mission_id, "markdown")
    for text in ("No row is lost", "destructive", "execution approved", "a" * 40, "lead, reviewed"):
        assert text in exported


def test_risky_work_without_a_budget_uses_the_budget_of_the_mission(harness):
    mission_id = harness.create_mission(budget={"externalActions": 5})
    work_id = harness.create_queued_work(mission_id, risk="external")
    grant_execution(harness, work_id)
    harness.worker.start_work(work_id)
    assert harness.get_work_item(work_id).ledger.limits == {}
    usage = {"usageDelta": {"externalActions": 3}}
    harness.worker.send_leased_command(CommandKind.RECORD_USAGE, work_id, **usage)
    with expect_rejection("BUDGET_EXCEEDED", "2 left"):
        harness.worker.send_leased_command(CommandKind.RECORD_USAGE, work_id, **usage)


def test_work_without_risk_or_budget_has_no_external_actions(harness):
    contract = WorkBrief(goal="Do").build_contract(harness.get_mission(harness.create_mission()))
    assert contract["budget"] == {"externalSideEffectLimit": 0}


@pytest.mark.parametrize(
    "send_text",
    [
        lambda harness, mission_id, text: harness.worker.post_message(mission_id, text),
        lambda harness, mission_id, text: harness.owner.post_message(mission_id, text),
        lambda harness, mission_id, text: harness.owner.cancel_mission(mission_id, text),
        lambda harness, mission_id, text: harness.coordinator.plan_work(mission_id, "b", goal=text),
    ],
    ids=["agent message", "owner message", "owner command", "agent command"],
)
def test_authority_rejects_a_capability_token_from_any_sender(harness, send_text):
    mission_id = harness.create_mission()
    harness.create_queued_work(mission_id)
    event_count = harness.workspace.get_view(mission_id).event_count
    with expect_rejection("AUTH_FORBIDDEN", "capability token"):
        send_text(harness, mission_id, f"Use mdcap1.{'eyJ-_' * 40}")
    assert harness.workspace.get_view(mission_id).event_count == event_count
