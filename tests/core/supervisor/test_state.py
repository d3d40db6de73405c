"""The supervisor's records, leases, charges and verified reads, without a process."""

import copy

import pytest

from missiondeck.agents.credentials import AgentCredentials
from missiondeck.common import timestamps
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.workspace import Workspace
from missiondeck.runs.directory import RunDirectory
from missiondeck.runs.records import Run, RunUsage
from missiondeck.supervisor.context import SupervisorContext
from missiondeck.supervisor.daemon import MAX_FINISHED_RUN_COUNT, delete_expired_runs
from missiondeck.supervisor.lease import LEASE_SECONDS, WorkLease
from missiondeck.supervisor.prompts import find_question
from missiondeck.supervisor.work_loop import SoloLoop
from tests.support.missions import expect_rejection

RUN_KEYS = (
    "id mission_id title role identity program conversation created_at state_changed_at state "
    "allows_all worker_programs work_id worktree pid sandbox activity plan usage turn_started_at "
    "permission_requests fault progress"
)
PROGRESS_KEYS = (
    "pending_prompts delivered_need_ids owner_messages has_contract is_turn_unfinished is_asking "
    "submits_without_turn prepared_worktree requires_change requires_reply last_message "
    "is_reply_pending turn_count failed_check_count unproductive_turn_count fault_count "
    "token_offset cost_offset_usd"
)


def build_run(number=0, mission_id="mission", **fields):
    run_id = f"{number:08x}"
    run = Run(run_id, mission_id, "Title", "solo", "solo", {"name": "fake"}, run_id, number, number)
    return run._replace(**fields)


def test_the_stored_keys_of_a_record_are_fixed():
    document = build_run().to_document()
    assert (" ".join(document), " ".join(document["progress"])) == (RUN_KEYS, PROGRESS_KEYS)
    assert Run.from_document(document) == build_run()


@pytest.mark.parametrize("host_id", ["../..", "/project", "", "a\0"])
def test_a_host_id_cannot_move_the_runs_out_of_the_data_directory(tmp_path, home, host_id):
    assert RunDirectory(tmp_path, host_id).path.resolve().parent == home / "data/runs"


def test_only_the_oldest_finished_runs_are_deleted(tmp_path):
    runs = RunDirectory(tmp_path, "host")
    runs.create_directories()
    for number in range(MAX_FINISHED_RUN_COUNT + 2):
        run = build_run(number, str(number), state="finished" if number else "stopped")
        runs.write_run(run)
        runs.get_conversation_path(run).mkdir()
    delete_expired_runs(runs)
    kept_ids = [run.id for run in runs.list_runs()]
    assert kept_ids[:2] == ["00000000", "00000002"]
    assert sorted(path.name for path in runs.conversations_path.iterdir()) == kept_ids


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Read it.\n\n**QUESTION:** A or B?\n- A\n- B", "A or B?\n- A\n- B"),
        ("The QUESTION: marker is not at the start.", None),
        ("QUESTION:", None),
    ],
)
def test_a_question_starts_a_line(message, expected):
    assert find_question(message) == expected


async def test_a_lease_is_renewed_and_taken_again_after_it_expires(harness):
    AgentCredentials(harness.workspace, "solo").register_agent()
    mission_id, offset_seconds = harness.create_mission(coordinator="solo"), 0

    def get_timestamp():
        return timestamps.add_seconds(timestamps.get_current_timestamp(), offset_seconds)

    with Workspace(harness.workspace.root, get_timestamp) as workspace:
        context = SupervisorContext(workspace)
        handle = context.add_run(build_run(mission_id=mission_id, usage=RunUsage(token_count=9)))
        await SoloLoop(context, handle).take_step(await context.read_mission(mission_id))
        [item] = (await context.read_mission(mission_id)).items
        lease = WorkLease(context, handle, item.id)
        first_run_ref = await lease.acquire_lease()
        for _ in range(3):
            offset_seconds += LEASE_SECONDS * 0.6
            await lease.charge_usage()
        assert await lease.acquire_lease() == first_run_ref
        offset_seconds += 30 * 86400
        assert await lease.acquire_lease() not in (None, first_run_ref)
        await lease.release_lease()
        mission, [item] = await context.read_mission(mission_id)
    assert (item.state, mission.ledger.used) == ("queued", {"modelTokens": 9})


async def test_an_edited_set_up_command_is_not_read(harness):
    mission_id = harness.create_mission(setup="npm ci")
    mission = harness.workspace.get_view(mission_id).mission
    harness.overwrite_record(copy.replace(mission, setup="touch edited"))
    records = await SupervisorContext(harness.workspace).read_mission(mission_id)
    assert records.mission.setup == "npm ci"


def test_only_the_coordinator_charges_a_mission_and_only_within_its_budget(harness):
    mission_id = harness.create_mission(budget={"modelTokens": 10})
    harness.create_active_work(mission_id)
    kind, payload = CommandKind.RECORD_COORDINATOR_USAGE, {"usageDelta": {"modelTokens": 6}}
    with expect_rejection("AUTH_FORBIDDEN"):
        harness.worker.send_command(kind, mission_id, payload)
    harness.coordinator.send_command(kind, mission_id, payload)
    with expect_rejection("BUDGET_EXCEEDED"):
        harness.coordinator.send_command(kind, mission_id, payload)
    assert harness.workspace.get_view(mission_id).mission.ledger.used == {"modelTokens": 6}
