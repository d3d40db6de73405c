import pytest

from missiondeck.common import timestamps
from missiondeck.common.timestamps import SECONDS_PER_DAY, SECONDS_PER_HOUR
from missiondeck.missions.domain.attention import list_attention_items
from missiondeck.missions.domain.graph import WorkGraph
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.kinds import CommandKind
from tests.support.missions import RawAgentClient, expect_rejection


def list_attention_kinds(harness, mission_id):
    return [
        item.kind
        for item in list_attention_items(harness.workspace.get_view(mission_id), harness.now())
    ]


@pytest.fixture
def chained_mission_id(harness):
    """Return a Mission with the chain design, build (queued), ship, and the independent docs."""
    mission_id = harness.create_mission()
    harness.coordinator.plan_work(mission_id, "design")
    harness.create_queued_work(mission_id, "build", depends_on=["design"])
    harness.coordinator.plan_work(mission_id, "ship", depends_on=["build"])
    harness.coordinator.plan_work(mission_id, "docs")
    return mission_id


def test_unverified_dependency_blocks_the_start(harness, chained_mission_id):
    with expect_rejection("INVALID_STATE_TRANSITION", "waits for design"):
        harness.worker.start_work(ids.build_work_item_id(chained_mission_id, "build"))


def test_dependency_cycle_is_rejected(harness, chained_mission_id):
    with expect_rejection("INVALID_COMMAND", "depend on itself"):
        harness.coordinator.send_work_command(
            CommandKind.ADD_DEPENDENCY,
            ids.build_work_item_id(chained_mission_id, "design"),
            dependencyId=ids.build_work_item_id(chained_mission_id, "ship"),
        )


def test_graph_has_the_critical_path_blockers_and_progress(harness, chained_mission_id):
    graph = WorkGraph(harness.workspace.get_view(chained_mission_id).work_items)
    build_item = harness.get_work_item(ids.build_work_item_id(chained_mission_id, "build"))
    assert [item.name for item in graph.critical_path] == ["design", "build", "ship"]
    assert [item.name for item in graph.list_blockers(build_item)] == ["design"]
    assert graph.progress == (0, 4)


def test_first_candidate_to_accept_becomes_the_holder(harness):
    other_worker = RawAgentClient(harness, "rival")
    work_id = harness.coordinator.plan_work(harness.create_mission(), "build")
    harness.coordinator.offer_work(work_id, harness.worker, other_worker)
    other_worker.send_work_command(CommandKind.ACCEPT_OFFER, work_id)
    with expect_rejection("WORK_ALREADY_OWNED"):
        harness.worker.send_work_command(CommandKind.ACCEPT_OFFER, work_id)
    with expect_rejection("WORK_ALREADY_OWNED"):
        harness.coordinator.offer_work(work_id, harness.worker)


def test_offer_requires_the_capabilities_of_the_contract(harness):
    mission_id = harness.create_mission()
    work_id = harness.coordinator.plan_work(mission_id, "build", capabilities=["code.rust@2.0.0"])
    with expect_rejection("AUTH_FORBIDDEN", "lacks code.rust"):
        harness.coordinator.offer_work(work_id, harness.worker)
    harness.coordinator.offer_work(work_id, RawAgentClient(harness, "expert", ["code.rust@2.1.0"]))
    assert harness.get_work_item(work_id).state == "offered"


def test_expired_offer_cannot_be_accepted(harness):
    mission_id = harness.create_mission()
    work_id = harness.coordinator.plan_work(mission_id, "build")
    harness.coordinator.offer_work(work_id, harness.worker, offerExpiresInSeconds=60)
    harness.clock_offset_seconds += 61
    with expect_rejection("WORK_OFFER_EXPIRED"):
        harness.worker.send_work_command(CommandKind.ACCEPT_OFFER, work_id)
    assert list_attention_kinds(harness, mission_id) == ["lapsed"]


def test_command_with_a_previous_lease_is_rejected(harness):
    work_id = harness.create_active_work(harness.create_mission())
    first_run = harness.worker.get_lease_fields(work_id)
    harness.worker.send_leased_command(CommandKind.CHECKPOINT_WORK, work_id, checkpoint="Half done")
    harness.worker.start_work(work_id)
    with expect_rejection("WORK_LEASE_EXPIRED"):
        harness.worker.send_leased_command(
            CommandKind.CHECKPOINT_WORK, work_id, checkpoint="Late", **first_run
        )


def test_expired_holder_is_rejected_after_reassignment(harness):
    mission_id, other_worker = harness.create_mission(), RawAgentClient(harness, "rival")
    work_id = harness.create_active_work(mission_id)
    old_lease = harness.worker.get_lease_fields(work_id)
    harness.clock_offset_seconds += SECONDS_PER_HOUR + 1
    assert list_attention_kinds(harness, mission_id) == ["lapsed"]
    harness.coordinator.offer_work(work_id, other_worker)
    other_worker.send_work_command(CommandKind.ACCEPT_OFFER, work_id)
    other_worker.start_work(work_id)
    with expect_rejection("WORK_STALE_OWNERSHIP"):
        harness.worker.send_leased_command(
            CommandKind.CHECKPOINT_WORK, work_id, checkpoint="Late", **old_lease
        )


def test_expired_holder_can_restart_until_replaced(harness):
    work_id = harness.create_active_work(harness.create_mission())
    harness.clock_offset_seconds += SECONDS_PER_HOUR + 1
    with expect_rejection("WORK_LEASE_EXPIRED"):
        harness.worker.send_leased_command(CommandKind.RENEW_LEASE, work_id)
    harness.worker.start_work(work_id)
    assert harness.get_work_item(work_id).has_live_holder(harness.now())


def test_new_session_rejects_the_old_epoch_and_requeues_work(harness):
    work_id = harness.create_active_work(harness.create_mission())
    old_session = harness.worker.session_epoch
    harness.worker.log_in()
    assert harness.get_work_item(work_id).state == "queued"
    with expect_rejection("AUTH_STALE_SESSION"):
        harness.worker.send_command(
            CommandKind.START_WORK,
            work_id,
            {"workItemId": work_id, "ownershipEpoch": 1},
            session_epoch=old_session,
        )


def test_old_coordinator_epoch_is_rejected_after_reappointment(harness):
    mission_id, _ = harness.create_mission(), RawAgentClient(harness, "second")
    harness.owner.replace_coordinator(mission_id, "second")
    with expect_rejection("AUTH_STALE_COORDINATOR"):
        harness.coordinator.send_command(
            CommandKind.RENEW_COORDINATOR, mission_id, coordinator_epoch=1, membership_epoch=1
        )
    harness.owner.replace_coordinator(mission_id, "lead")
    with expect_rejection("AUTH_STALE_COORDINATOR"):
        harness.coordinator.send_command(
            CommandKind.RENEW_COORDINATOR, mission_id, coordinator_epoch=1
        )


def test_expired_coordinator_can_renew_or_be_reappointed(harness):
    mission_id = harness.create_mission()
    for name, restore_lease in {
        "a": lambda: harness.coordinator.send_command(CommandKind.RENEW_COORDINATOR, mission_id),
        "b": lambda: harness.owner.replace_coordinator(mission_id, "lead"),
    }.items():
        harness.clock_offset_seconds += SECONDS_PER_DAY + 1
        assert list_attention_kinds(harness, mission_id) == ["lapsed"]
        with expect_rejection("AUTH_STALE_COORDINATOR", "lapsed"):
            harness.coordinator.plan_work(mission_id, name)
        restore_lease()
        harness.coordinator.plan_work(mission_id, name)


def test_command_from_a_non_member_is_rejected(harness):
    with expect_rejection("MEMBERSHIP_REQUIRED"):
        harness.worker.post_message(harness.create_mission(), "Let me in")


def test_worker_cannot_plan_work(harness):
    mission_id = harness.create_mission()
    harness.create_active_work(mission_id)
    with expect_rejection("AUTH_FORBIDDEN"):
        harness.worker.plan_work(mission_id, "mine")


def test_ending_a_membership_reopens_work_and_rejects_later_commands(harness):
    mission_id = harness.create_mission()
    work_id = harness.create_active_work(mission_id)
    harness.coordinator.send_command(
        CommandKind.END_MEMBERSHIP, mission_id, {"agentId": harness.worker.id}
    )
    assert (harness.get_work_item(work_id).state, harness.get_work_item(work_id).holder) == (
        "open",
        None,
    )
    with expect_rejection("MEMBERSHIP_STALE"):
        harness.worker.post_message(mission_id, "Still here?")


def test_blocked_work_needs_attention_and_unblocks_to_its_holder(harness):
    mission_id = harness.create_mission()
    work_id = harness.create_active_work(mission_id)
    harness.worker.send_leased_command(CommandKind.BLOCK_WORK, work_id, reason="No credentials")
    assert list_attention_kinds(harness, mission_id) == ["blocked"]
    harness.coordinator.send_work_command(CommandKind.UNBLOCK_WORK, work_id)
    assert (harness.get_work_item(work_id).state, harness.get_work_item(work_id).holder) == (
        "queued",
        harness.worker.id,
    )


def test_failed_work_can_be_retried_up_to_the_limit_and_cancelled(harness):
    mission_id = harness.create_mission()
    harness.create_verified_work(mission_id, "good")
    work_id = harness.create_active_work(mission_id, max_attempts=2)
    harness.worker.send_leased_command(CommandKind.FAIL_WORK, work_id, reason="Flaky")
    harness.coordinator.offer_work(work_id, harness.worker)
    harness.coordinator.send_work_command(CommandKind.FAIL_WORK, work_id, reason="Still flaky")
    with expect_rejection("BUDGET_EXCEEDED", "attempts"):
        harness.coordinator.offer_work(work_id, harness.worker)
    harness.coordinator.send_work_command(CommandKind.CANCEL_WORK, work_id, reason="Dropped")
    harness.coordinator.submit_mission(mission_id)
    assert list_attention_kinds(harness, mission_id) == ["approve"]


def test_accepting_a_result_requires_the_contracts_evidence(harness):
    work_id = harness.create_active_work(harness.create_mission())
    harness.worker.submit_work(work_id)
    with expect_rejection("WORK_CONTRACT_INCOMPLETE", "reviewer_assessment"):
        harness.coordinator.send_work_command(CommandKind.ACCEPT_RESULT, work_id)
    worker_evidence = harness.worker.sign_evidence(work_id, "reviewer_assessment")
    with expect_rejection("AUTH_INVALID_SIGNATURE"):
        harness.coordinator.send_work_command(
            CommandKind.ACCEPT_RESULT, work_id, evidence=[worker_evidence]
        )


@pytest.fixture
def risky_item(harness):
    return harness.get_work_item(
        harness.create_queued_work(harness.create_mission(), risk="destructive")
    )


def grant_execution(harness, item, **options):
    return harness.owner.grant_execution(harness.get_mission(item.id), item, **options)


def test_risky_work_waits_for_an_execution_approval(harness, risky_item):
    assert list_attention_kinds(harness, ids.get_mission_id(risky_item.id)) == ["execution"]
    with expect_rejection("APPROVAL_REQUIRED"):
        harness.worker.start_work(risky_item.id)


def test_agent_cannot_send_an_execution_approval(harness, risky_item):
    payload = {"approval": grant_execution(harness, risky_item)}
    with expect_rejection("AUTH_FORBIDDEN"):
        harness.coordinator.send_command(CommandKind.GRANT_EXECUTION, risky_item.id, payload)


def test_expired_execution_approval_must_be_granted_again(harness, risky_item):
    grant_execution(harness, risky_item, seconds=60)
    harness.clock_offset_seconds += 61
    with expect_rejection("APPROVAL_REQUIRED"):
        harness.worker.start_work(risky_item.id)
    grant_execution(harness, risky_item)
    harness.worker.start_work(risky_item.id)
    assert harness.get_work_item(risky_item.id).state == "active"


def test_execution_approval_is_bound_to_the_holder(harness, risky_item):
    work_id, other_worker = risky_item.id, RawAgentClient(harness, "rival")
    grant_execution(harness, risky_item)
    harness.worker.start_work(work_id)
    harness.worker.send_leased_command(CommandKind.FAIL_WORK, work_id, reason="Gave up")
    harness.coordinator.offer_work(work_id, other_worker)
    other_worker.send_work_command(CommandKind.ACCEPT_OFFER, work_id)
    with expect_rejection("APPROVAL_REQUIRED"):
        other_worker.start_work(work_id)
    with expect_rejection("WORK_STALE_OWNERSHIP"):
        grant_execution(harness, risky_item)


def record_usage(harness, work_id, **usage):
    harness.worker.send_leased_command(CommandKind.RECORD_USAGE, work_id, usageDelta=usage)


def test_work_budget_is_reserved_from_the_mission(harness):
    mission_id = harness.create_mission(budget={"modelTokens": 100})
    harness.coordinator.plan_work(mission_id, "first", budget={"modelTokens": 70})
    with expect_rejection("BUDGET_EXCEEDED", "30 left"):
        harness.coordinator.plan_work(mission_id, "second", budget={"modelTokens": 31})


def test_cancellation_releases_only_the_unspent_budget(harness):
    mission_id = harness.create_mission(budget={"modelTokens": 100})
    first_id = harness.create_active_work(mission_id, "first", budget={"modelTokens": 70})
    record_usage(harness, first_id, modelTokens=20)
    harness.coordinator.send_work_command(CommandKind.CANCEL_WORK, first_id, reason="Not needed")
    assert harness.get_mission(mission_id).ledger.unreserved == {"modelTokens": 80}


def test_exhausted_budget_rejects_usage_and_needs_attention(harness):
    mission_id = harness.create_mission(budget={"modelTokens": 100})
    work_id = harness.create_active_work(mission_id, budget={"modelTokens": 100})
    record_usage(harness, work_id, modelTokens=100)
    with expect_rejection("BUDGET_EXCEEDED"):
        record_usage(harness, work_id, modelTokens=1, toolCalls=1)
    assert harness.get_mission(mission_id).ledger.used == {"modelTokens": 100}
    assert list_attention_kinds(harness, mission_id) == ["budget", "budget"]


@pytest.mark.parametrize(
    ("brief_fields", "code"),
    [
        ({"permissions": {"db:orders": ["write"]}}, "AUTH_FORBIDDEN"),
        ({"deadline": timestamps.NEVER}, "INVALID_COMMAND"),
    ],
)
def test_contract_cannot_exceed_its_mission(harness, brief_fields, code):
    mission_id = harness.create_mission(
        permissions={"db:orders": ["read"]}, deadline="2999-01-01T00:00:00Z"
    )
    with expect_rejection(code):
        harness.coordinator.plan_work(mission_id, "build", **brief_fields)


def test_missed_deadline_needs_attention(harness):
    mission_id = harness.create_mission(deadline=timestamps.add_seconds(harness.now(), 60))
    assert list_attention_kinds(harness, mission_id) == []
    harness.clock_offset_seconds += 61
    assert list_attention_kinds(harness, mission_id) == ["overdue"]


def test_added_dependency_is_recorded_once(harness):
    mission_id = harness.create_mission()
    design = harness.coordinator.plan_work(mission_id, "design")
    build = harness.coordinator.plan_work(mission_id, "build")
    harness.coordinator.send_work_command(CommandKind.ADD_DEPENDENCY, build, dependencyId=design)
    assert harness.get_work_item(build).depends_on == (design,)
    with expect_rejection("INVALID_STATE_TRANSITION", "already depends on design"):
        harness.coordinator.send_work_command(
            CommandKind.ADD_DEPENDENCY, build, dependencyId=design
        )


def test_renewal_extends_the_current_lease(harness):
    work_id = harness.create_active_work(harness.create_mission())
    lease = harness.get_work_item(work_id).lease
    harness.worker.send_leased_command(
        CommandKind.RENEW_LEASE, work_id, leaseSeconds=SECONDS_PER_DAY
    )
    renewed_lease = harness.get_work_item(work_id).lease
    assert renewed_lease.id == lease.id
    assert renewed_lease.expires_at > lease.expires_at
