import pytest

from missiondeck.missions.audit import audit
from missiondeck.missions.protocol.kinds import CommandKind
from tests.support.missions import RawAgentClient, expect_rejection


@pytest.fixture
def parent_setup(harness):
    """Return a root Mission, a WorkItem to delegate, and a Coordinator for the child."""
    root_id = harness.create_mission(
        budget={"toolCalls": 10}, permissions={"db:orders": ["read", "write"]}
    )
    brief_fields = {"budget": {"toolCalls": 6}, "permissions": {"db:orders": ["read"]}}
    return (
        root_id,
        harness.coordinator.plan_work(root_id, "part", covers=["done-1"], **brief_fields),
        RawAgentClient(harness, "deputy"),
    )


@pytest.fixture
def child_id(harness, parent_setup):
    """Return a submitted child of the WorkItem in `parent_setup`."""
    _, parent_work_id, child_coordinator = parent_setup
    child_id = harness.coordinator.create_child(parent_work_id, child_coordinator)
    harness.create_verified_work(child_id, lead=child_coordinator)
    child_coordinator.submit_mission(child_id)
    return child_id


def test_unapproved_child_blocks_the_submission_of_its_parent(harness, parent_setup, child_id):
    root_id, _, _ = parent_setup
    with expect_rejection("INVALID_STATE_TRANSITION", "part"):
        harness.coordinator.submit_mission(root_id)


def test_coordinator_of_a_child_cannot_approve_it(parent_setup, child_id):
    _, _, child_coordinator = parent_setup
    with expect_rejection("AUTH_FORBIDDEN"):
        child_coordinator.approve_mission(child_id)


def test_approving_a_child_verifies_the_parent_work_item_and_attaches_artifacts(
    harness, parent_setup, child_id
):
    root_id, parent_work_id, _ = parent_setup
    harness.coordinator.approve_mission(child_id)
    names = [ref.name for ref in harness.get_work_item(parent_work_id).artifacts]
    assert names == ["part/build.md", "part/review-record.json"]
    assert harness.workspace.get_view(child_id).approval_status == "verified"
    harness.coordinator.submit_mission(root_id)
    harness.approve_mission(root_id)
    assert audit(harness.workspace) == []


@pytest.mark.parametrize(
    ("brief_fields", "code"),
    [
        ({"budget": {"toolCalls": 7}}, "BUDGET_EXCEEDED"),
        ({"permissions": {"db:orders": ["write"]}}, "AUTH_FORBIDDEN"),
    ],
)
def test_child_cannot_exceed_the_limits_of_its_work_item(harness, parent_setup, brief_fields, code):
    _, parent_work_id, child_coordinator = parent_setup
    with expect_rejection(code):
        harness.coordinator.create_child(parent_work_id, child_coordinator, **brief_fields)


def test_usage_is_charged_atomically_to_all_ancestors(harness, parent_setup):
    root_id, parent_work_id, child_coordinator = parent_setup
    child_id = harness.coordinator.create_child(parent_work_id, child_coordinator)
    work_id = harness.create_active_work(child_id, lead=child_coordinator)
    harness.worker.send_leased_command(
        CommandKind.RECORD_USAGE, work_id, usageDelta={"toolCalls": 4}
    )
    with expect_rejection("BUDGET_EXCEEDED"):
        harness.worker.send_leased_command(
            CommandKind.RECORD_USAGE, work_id, usageDelta={"toolCalls": 3}
        )
    records = [
        harness.get_work_item(work_id),
        harness.get_mission(child_id),
        harness.get_work_item(parent_work_id),
        harness.get_mission(root_id),
    ]
    assert [record.ledger.used for record in records] == [{"toolCalls": 4}] * 4


@pytest.mark.parametrize(
    "termination", ["cancel work", "fail work", "cancel root", "terminate root"]
)
def test_ending_a_parent_cancels_its_descendants(harness, parent_setup, termination):
    root_id, parent_work_id, child_coordinator = parent_setup
    child_id = harness.coordinator.create_child(parent_work_id, child_coordinator)
    grandchild_id = child_coordinator.create_child(
        child_coordinator.plan_work(child_id, "deeper"), harness.worker
    )
    {
        "cancel work": lambda: harness.coordinator.send_work_command(
            CommandKind.CANCEL_WORK, parent_work_id, reason="No"
        ),
        "fail work": lambda: harness.coordinator.send_work_command(
            CommandKind.FAIL_WORK, parent_work_id, reason="No"
        ),
        "cancel root": lambda: harness.owner.cancel_mission(root_id, "No"),
        "terminate root": lambda: harness.coordinator.send_command(
            CommandKind.TERMINATE_MISSION, root_id, {"reason": "No"}
        ),
    }[termination]()
    assert [harness.get_mission(mission_id).state for mission_id in (child_id, grandchild_id)] == [
        "cancelled"
    ] * 2
    assert audit(harness.workspace) == []


def test_cancelling_a_child_reopens_its_work_item(harness, parent_setup):
    _, parent_work_id, child_coordinator = parent_setup
    harness.owner.cancel_mission(
        harness.coordinator.create_child(parent_work_id, child_coordinator), "Wrong approach"
    )
    assert (
        harness.get_work_item(parent_work_id).state,
        harness.get_work_item(parent_work_id).child_id,
    ) == (
        "open",
        None,
    )


@pytest.mark.parametrize(
    ("policy", "states"),
    [
        (None, ("blocked", "active")),
        ("fail_parent_work_item", ("failed", "active")),
        ("fail_parent_mission", ("failed", "failed")),
    ],
)
def test_failed_child_applies_its_failure_policy(harness, parent_setup, policy, states):
    root_id, parent_work_id, child_coordinator = parent_setup
    child_coordinator.send_command(
        CommandKind.TERMINATE_MISSION,
        harness.coordinator.create_child(parent_work_id, child_coordinator, policy=policy),
        {"reason": "Stuck"},
    )
    assert (
        harness.get_work_item(parent_work_id).state,
        harness.get_mission(root_id).state,
    ) == states


def test_child_of_risky_work_requires_the_root_owners_execution_approval(harness, parent_setup):
    root_id, _, child_coordinator = parent_setup
    child_id = harness.coordinator.create_child(
        harness.coordinator.plan_work(root_id, "deploy", risk="high_risk"), child_coordinator
    )
    work_id = harness.create_queued_work(child_id, lead=child_coordinator)
    with expect_rejection("APPROVAL_REQUIRED"):
        harness.worker.start_work(work_id)
    harness.owner.grant_execution(harness.get_mission(child_id), harness.get_work_item(work_id))
    harness.worker.start_work(work_id)
    assert harness.get_work_item(work_id).state == "active"


def test_new_coordinator_owns_the_child_missions(harness, parent_setup):
    root_id, parent_work_id, child_coordinator = parent_setup
    child_id = harness.coordinator.create_child(parent_work_id, child_coordinator)
    successor = RawAgentClient(harness, "successor")
    harness.create_verified_work(child_id, lead=child_coordinator)
    child_coordinator.submit_mission(child_id)
    harness.owner.replace_coordinator(root_id, "successor")
    with expect_rejection("MEMBERSHIP_STALE"):
        harness.coordinator.approve_mission(child_id)
    successor.approve_mission(child_id)
    assert harness.get_work_item(parent_work_id).state == "verified"
