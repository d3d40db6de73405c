"""The owner's extension of deadlines and budgets."""

import pytest

from missiondeck.common import timestamps
from missiondeck.missions.audit import audit
from missiondeck.missions.domain.attention import list_attention_items
from missiondeck.missions.extension import extend_limits, parse_extension
from missiondeck.missions.protocol.kinds import CommandKind
from tests.support.missions import RawAgentClient, expect_rejection


def extend_target(harness, target_id, **amounts):
    is_work_item = ":work:" in target_id
    target = harness.get_work_item(target_id) if is_work_item else harness.get_mission(target_id)
    return extend_limits(harness.owner, parse_extension(target, harness.now(), **amounts))


def charge_tokens(harness, work_id, token_count):
    usage = {"modelTokens": token_count}
    return harness.worker.send_leased_command(CommandKind.RECORD_USAGE, work_id, usageDelta=usage)


def list_attention_kinds(harness, mission_id):
    view = harness.workspace.get_view(mission_id)
    return [item.kind for item in list_attention_items(view, harness.now())]


def test_raised_mission_budget_can_be_spent(harness):
    mission_id = harness.create_mission(budget="1k")
    work_id = harness.create_active_work(mission_id)
    charge_tokens(harness, work_id, 1000)
    assert list_attention_kinds(harness, mission_id) == ["budget"]
    [summary] = extend_target(harness, mission_id, budget=["2k"])
    assert summary.endswith("extended the Mission to 3,000 modelTokens")
    assert list_attention_kinds(harness, mission_id) == []
    charge_tokens(harness, work_id, 2000)
    with expect_rejection("BUDGET_EXCEEDED"):
        charge_tokens(harness, work_id, 1)
    assert audit(harness.workspace) == []


def test_work_item_raise_uses_the_unreserved_budget_first_and_unblocks(harness):
    mission_id = harness.create_mission(budget="3k")
    work_id = harness.create_active_work(mission_id, budget="2k", risk="reversible")
    charge_tokens(harness, work_id, 2000)
    harness.worker.send_leased_command(CommandKind.BLOCK_WORK, work_id, reason="Out of tokens")
    contract = harness.get_work_item(work_id).contract
    extend_target(harness, work_id, budget=["5k"])
    item, ledger = harness.get_work_item(work_id), harness.get_mission(mission_id).ledger
    assert (item.state, item.contract) == ("queued", contract)
    assert item.ledger.limits == ledger.limits == {"modelTokens": 7000}
    assert ledger.unreserved == {"modelTokens": 0}
    harness.owner.cancel_work_item(work_id, "Not needed")
    assert harness.get_mission(mission_id).ledger.unreserved == {"modelTokens": 5000}


@pytest.mark.parametrize("parent_budget", [{}, "1k"])
@pytest.mark.parametrize("target", ["parent work", "child", "child work"])
def test_extension_reaches_every_level_of_a_tree(harness, parent_budget, target):
    root_id = harness.create_mission(budget="1k", deadline="1h")
    deputy = RawAgentClient(harness, "d")
    parent_work_id = harness.coordinator.plan_work(root_id, "part", budget=parent_budget)
    child_id = harness.coordinator.create_child(parent_work_id, deputy)
    work_id = harness.create_active_work(child_id, lead=deputy)
    charge_tokens(harness, work_id, 1000)
    deadline = timestamps.add_seconds(harness.get_mission(root_id).deadline, 7200)
    target_id = {"parent work": parent_work_id, "child": child_id, "child work": work_id}[target]
    extend_target(harness, target_id, budget=["4k"], deadline="2h")
    charge_tokens(harness, work_id, 4000)
    for mission in map(harness.get_mission, (root_id, child_id)):
        assert (mission.deadline, mission.ledger.limits["modelTokens"]) == (deadline, 5000)
    assert {harness.get_work_item(key).deadline for key in (parent_work_id, work_id)} == {deadline}
    assert audit(harness.workspace) == []


def test_missed_deadline_is_extended_from_now_with_the_inherited_ones(harness):
    mission_id = harness.create_mission(deadline="2h")
    inherited_id = harness.coordinator.plan_work(mission_id, "inherited")
    own_id = harness.coordinator.plan_work(mission_id, "own", deadline="1h")
    harness.clock_offset_seconds = 10 * 3600
    assert list_attention_kinds(harness, mission_id) == ["overdue", "overdue"]
    extend_target(harness, mission_id, deadline="1h")
    assert harness.get_work_item(inherited_id).deadline > harness.now()
    assert list_attention_kinds(harness, mission_id) == ["overdue"]
    extend_target(harness, own_id, deadline="none")
    assert harness.get_mission(mission_id).deadline == timestamps.NEVER
    assert list_attention_kinds(harness, mission_id) == []


def test_execution_approval_survives_an_extension(harness):
    mission_id = harness.create_mission(budget="1k")
    work_id = harness.create_queued_work(mission_id, budget="1k", risk="external")
    harness.owner.grant_execution(harness.get_mission(mission_id), harness.get_work_item(work_id))
    extend_target(harness, work_id, budget=["1k"])
    harness.worker.start_work(work_id)
    assert harness.get_work_item(work_id).state == "active"


def test_invalid_extensions_are_rejected(harness):
    mission_id = harness.create_mission(budget="1k", deadline="1h")
    with expect_rejection("AUTH_FORBIDDEN"):
        payload = {"budgetIncrease": {"modelTokens": 1}}
        harness.coordinator.send_command(CommandKind.EXTEND_LIMITS, mission_id, payload)
    for amounts, code, message in [
        ({}, "SCHEMA_VALIDATION_FAILED", "nothing to extend"),
        ({"budget": ["0k"]}, "SCHEMA_VALIDATION_FAILED", "is 0"),
        ({"deadline": "2030-01-31"}, "SCHEMA_VALIDATION_FAILED", "with its zone"),
        ({"deadline": "2001-01-01T00:00Z"}, "INVALID_COMMAND", "is not later"),
        ({"budget": ["$5"]}, "INVALID_COMMAND", "no limit of financialMicrounits"),
    ]:
        with expect_rejection(code, message):
            extend_target(harness, mission_id, **amounts)
    with expect_rejection("INVALID_COMMAND", "no deadline"):
        extend_target(harness, harness.create_mission(), deadline="2h")
    with expect_rejection("INVALID_STATE_TRANSITION"):
        extend_target(harness, harness.create_submitted_mission(budget="1k"), budget=["1k"])


def test_usage_events_carry_the_totals_of_each_level(harness):
    root_id, deputy = harness.create_mission(budget="9k"), RawAgentClient(harness, "deputy")
    parent_work_id = harness.coordinator.plan_work(root_id, "part", budget="5k")
    child_id = harness.coordinator.create_child(parent_work_id, deputy)
    work_id = harness.create_active_work(child_id, lead=deputy, budget="1k")
    charge_tokens(harness, work_id, 100)
    payloads = [event["payload"] for event in charge_tokens(harness, work_id, 200)]
    assert [(payload["cumulativeUsage"], payload["remainingBudget"]) for payload in payloads] == [
        ({"modelTokens": 300}, {"modelTokens": 700}),
        ({"modelTokens": 300}, {"modelTokens": 4700}),
    ]
