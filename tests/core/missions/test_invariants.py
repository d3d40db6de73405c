"""A state machine test: random Commands, valid or not, against a real store."""

from collections import Counter
from contextlib import suppress

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from missiondeck.missions.audit import audit
from missiondeck.missions.domain.records import UNFINISHED_WORK_STATES, UNRESOLVED_WORK_STATES
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.kinds import CommandKind

indexes = st.integers(0, 50)
POLICIES = ["block_parent_work_item", "fail_parent_work_item", "fail_parent_mission"]
INTERRUPTIONS = [
    "checkpoint",
    "block",
    "fail",
    "cancel",
    "expire lease",
    "log in",
    "end membership",
]


class MissionTreeMachine(RuleBasedStateMachine):
    def __init__(self, harness, reached_states):
        super().__init__()
        self.harness, self.reached_states = harness, reached_states
        self.mission_ids = [harness.create_mission(budget={"toolCalls": 40})]
        self.work_ids = [
            harness.coordinator.plan_work(self.mission_ids[0], "first", covers=["done-1"])
        ]
        self.previous_views = {}

    def try_command(self, action, *arguments, **options):
        with suppress(CommandRejectedError):
            self.harness.coordinator.send_command(
                CommandKind.RENEW_COORDINATOR, self.mission_ids[0]
            )
        with suppress(CommandRejectedError):
            return action(*arguments, **options)
        return None

    def select_work_id(self, index):
        return self.work_ids[-1 - index % len(self.work_ids)]

    def select_mission_id(self, index):
        return self.mission_ids[-1 - index % len(self.mission_ids)]

    @rule(
        index=indexes, limit=st.integers(0, 25), risk=st.sampled_from(["none", "none", "external"])
    )
    def plan_work(self, index, limit, risk):
        brief_fields = {"budget": {"toolCalls": limit} if limit else {}, "risk": risk}
        name = f"w{len(self.work_ids)}"
        if work_id := self.try_command(
            self.harness.coordinator.plan_work, self.select_mission_id(index), name, **brief_fields
        ):
            self.work_ids.append(work_id)

    @rule(index=indexes, steps=st.integers(1, 6))
    def advance_work(self, index, steps):
        harness, work_id = self.harness, self.select_work_id(index)
        for _ in range(steps):
            item = harness.get_work_item(work_id)
            if item.state == "queued" and item.needs_approval:
                self.try_command(harness.owner.grant_execution, harness.get_mission(work_id), item)
            action, *arguments = {
                "offered": (harness.worker.send_work_command, CommandKind.ACCEPT_OFFER, work_id),
                "queued": (harness.worker.start_work, work_id),
                "active": (harness.worker.submit_work, work_id),
                "submitted": (harness.coordinator.verify_work, work_id),
                "blocked": (
                    harness.coordinator.send_work_command,
                    CommandKind.UNBLOCK_WORK,
                    work_id,
                ),
            }.get(item.state, (harness.coordinator.offer_work, work_id, harness.worker))
            self.try_command(action, *arguments)

    @rule(index=indexes, amount=st.integers(1, 15))
    def record_usage(self, index, amount):
        usage = {"toolCalls": amount}
        self.try_command(
            self.harness.worker.send_leased_command,
            CommandKind.RECORD_USAGE,
            self.select_work_id(index),
            usageDelta=usage,
        )

    @rule(index=indexes, interruption=st.sampled_from(INTERRUPTIONS))
    def interrupt_work(self, index, interruption):
        harness, work_id = self.harness, self.select_work_id(index)
        self.try_command(
            {
                "checkpoint": lambda: harness.worker.send_leased_command(
                    CommandKind.CHECKPOINT_WORK, work_id, checkpoint="Half"
                ),
                "block": lambda: harness.worker.send_leased_command(
                    CommandKind.BLOCK_WORK, work_id, reason="Stuck"
                ),
                "fail": lambda: harness.coordinator.send_work_command(
                    CommandKind.FAIL_WORK, work_id, reason="Bad"
                ),
                "cancel": lambda: harness.coordinator.send_work_command(
                    CommandKind.CANCEL_WORK, work_id, reason="No"
                ),
                "expire lease": lambda: setattr(
                    harness, "clock_offset_seconds", harness.clock_offset_seconds + 3601
                ),
                "log in": harness.worker.log_in,
                "end membership": lambda: harness.coordinator.send_command(
                    CommandKind.END_MEMBERSHIP, work_id, {"agentId": harness.worker.id}
                ),
            }[interruption]
        )

    @rule(index=indexes, policy=st.sampled_from(POLICIES))
    def create_child(self, index, policy):
        coordinator = self.harness.coordinator
        if child := self.try_command(
            coordinator.create_child, self.select_work_id(index), coordinator, policy=policy
        ):
            self.mission_ids.append(child)
            self.plan_work(0, 0, "none")

    @rule(index=indexes, decision=st.sampled_from(["wait", "approve", "approve", "changes", "end"]))
    def submit_and_decide(self, index, decision):
        harness, mission_id = self.harness, self.select_mission_id(index)
        self.try_command(harness.coordinator.submit_mission, mission_id)
        mission = harness.get_mission(mission_id)
        if decision == "approve" and mission.submission:
            self.try_command(
                harness.coordinator.approve_mission
                if mission.parent_id
                else harness.approve_mission,
                mission_id,
            )
        elif decision == "changes":
            self.try_command(harness.owner.request_changes, mission_id, mission.revision, "Again")
        elif decision == "end" and mission.parent_id:
            self.try_command(
                harness.coordinator.send_command,
                CommandKind.TERMINATE_MISSION,
                mission_id,
                {"reason": "Stuck"},
            )

    @rule(index=indexes, decision=st.sampled_from(["wait", "approve"]))
    def finish_all_work(self, index, decision):
        group_id = ids.get_group_id(self.select_mission_id(index))
        for reverse_index, work_id in enumerate(reversed(self.work_ids)):
            if ids.get_group_id(work_id) == group_id:
                self.advance_work(reverse_index, 6)
        self.submit_and_decide(index, decision)

    @invariant()
    def check_mission_invariants(self):
        for mission_id in self.mission_ids:
            view = self.harness.workspace.get_view(mission_id)
            mission, states = view.mission, {item.state for item in view.work_items}
            self.reached_states.update([mission.state, *states])
            previous_view = self.previous_views.setdefault(mission_id, view)
            assert previous_view.mission.is_live or view == previous_view
            assert mission.revision >= previous_view.mission.revision
            assert mission.is_live or not states & set(UNFINISHED_WORK_STATES)
            if mission.submission:
                assert mission.submission.revision == mission.revision
                assert not states & set(UNRESOLVED_WORK_STATES)
            if mission.parent_id and mission.is_live:
                assert self.harness.get_mission(mission.parent_id).state == "active"
                assert self.harness.get_work_item(mission.parent_work_id).child_id == mission_id
            assert all((item.state == "active") == bool(item.lease) for item in view.work_items)
            self.check_ledger_totals(view)
            self.previous_views[mission_id] = view

    def check_ledger_totals(self, view):
        ledger, key = view.mission.ledger, "toolCalls"
        reservations = [
            item.ledger.remaining
            for item in view.work_items
            if item.state in UNRESOLVED_WORK_STATES
        ]
        assert ledger.used.get(key, 0) == sum(
            item.ledger.used.get(key, 0) for item in view.work_items
        )
        assert ledger.reserved.get(key, 0) == sum(amounts.get(key, 0) for amounts in reservations)
        assert ledger.unreserved[key] >= 0
        for item in view.work_items:
            if item.child_id:
                child_usage = self.harness.get_mission(item.child_id).ledger.used.get(key, 0)
                assert item.ledger.used.get(key, 0) >= child_usage


@pytest.mark.parametrize("store_url", [None])
def test_invariants_hold_and_replay_gives_the_stored_state(harness):
    reached_states = Counter()
    options = settings(max_examples=25, stateful_step_count=30)
    run_state_machine_as_test(lambda: MissionTreeMachine(harness, reached_states), settings=options)
    assert audit(harness.workspace) == []
    assert {"approved", "awaiting_approval", "verified", "blocked", "failed"} <= set(reached_states)
