"""Concurrency, queue and rate limits."""

import pytest

from missiondeck.agents.results import serialize_error
from missiondeck.common.settings import LimitSettings
from missiondeck.missions.audit import audit
from missiondeck.missions.briefs import WorkBrief
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.service import registry
from tests.support.missions import expect_rejection
from tests.support.settings import write_settings


def propose_work(harness, mission_id):
    contract = WorkBrief(goal="More").build_contract(harness.get_mission(mission_id))
    payload = {"proposalId": ids.generate_id("proposal"), "contract": contract}
    harness.worker.send_command(CommandKind.PROPOSE_WORK, mission_id, payload)


@pytest.mark.parametrize("release", ["checkpoint", "expiry"])
def test_max_concurrency_counts_live_runs_in_all_groups(harness, release):
    key = harness.worker.signer.key.public_key
    first_id = harness.create_active_work(harness.create_mission())
    registry.register_agent(harness.authority, "dev", key, max_concurrency=1)
    second_id = harness.create_queued_work(harness.create_mission())
    with expect_rejection("BACKPRESSURE", "maxConcurrency is 1") as raised:
        harness.worker.start_work(second_id)
    assert serialize_error(raised.value)["retryable"]
    if release == "checkpoint":
        harness.worker.send_leased_command(CommandKind.CHECKPOINT_WORK, first_id, checkpoint="Half")
    else:
        harness.clock_offset_seconds = 3601
    harness.worker.start_work(second_id)
    assert audit(harness.workspace) == []


def test_message_rate_applies_to_each_agent_and_group(harness):
    write_settings("[limits]\nmessages_per_minute = 3\n")
    mission_id, other_id = harness.create_mission(), harness.create_mission()
    harness.create_queued_work(mission_id)
    for _ in range(3):
        harness.coordinator.post_message(mission_id, "Hello", mentions=[harness.worker.id])
        harness.owner.post_message(mission_id, "Noted")
    with expect_rejection("RATE_LIMITED", "messages_per_minute, 3") as raised:
        harness.coordinator.post_message(mission_id, "Once more")
    assert 0 < serialize_error(raised.value)["retryAfterMs"] <= 60_000
    harness.worker.post_message(mission_id, "Another Agent")
    harness.coordinator.post_message(other_id, "Another Group")
    harness.owner.post_message(mission_id, "The owner has no limit")
    harness.clock_offset_seconds = 61
    harness.coordinator.post_message(mission_id, "A minute later")


def test_queue_and_proposal_limits(harness):
    write_settings(
        "[limits]\nqueued_work_items = 1\nopen_proposals = 2\nproposals_per_minute = 1\n"
    )
    mission_id = harness.create_mission()
    first_id = harness.create_queued_work(mission_id, "first")
    with expect_rejection("BACKPRESSURE", "queued_work_items is 1"):
        harness.create_queued_work(mission_id, "second")
    harness.worker.start_work(first_id)
    harness.create_queued_work(mission_id, "third")
    propose_work(harness, mission_id)
    with expect_rejection("RATE_LIMITED"):
        propose_work(harness, mission_id)
    harness.clock_offset_seconds = 61
    propose_work(harness, mission_id)
    with expect_rejection("BACKPRESSURE", "open_proposals is 2"):
        propose_work(harness, mission_id)


def test_invalid_settings_do_not_stop_agents(harness):
    write_settings("[limits]\nmessages_per_minute = 0\n")
    harness.coordinator.post_message(harness.create_mission(), "Hello")
    assert harness.authority.admission.limits == LimitSettings()
