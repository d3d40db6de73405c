"""`kill -9` of the supervisor at random points of a run. MISSIONDECK_KILLS sets how many."""

import os
import random
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest

from missiondeck.missions.audit import audit
from missiondeck.missions.workspace import Workspace
from missiondeck.runs.connection import SupervisorError
from missiondeck.runs.control import answer_permission, stop_all_runs, wake_supervisor
from tests.console.runs.test_team import plan_step, review_step
from tests.faults.test_git_kills import list_processes_using
from tests.support.runs import RunProject, wait_until, write_step

pytestmark = [
    pytest.mark.fault,
    pytest.mark.skipif(not os.path.isdir("/proc"), reason="listing processes needs /proc"),
]

KILL_COUNT = int(os.environ.get("MISSIONDECK_KILLS", "1"))
TOKENS_PER_TURN = 10

# A killed turn is not replayed, so every turn is the same, and can be repeated.
_MAX_TURN_COUNT = 200
_USAGE_STEP = {"usage": [TOKENS_PER_TURN, 0]}
_LOG_PROMPT_STEP = write_step("prompts/{time}.txt", "{prompt}")
_SOLO_TURN = [
    _LOG_PROMPT_STEP,
    {"ask": "grep -rq ANSWER prompts || echo QUESTION: Which?"},
    {"say": "{output}"},
    _USAGE_STEP,
]
# A step that does not apply is rejected, and changes nothing.
_COORDINATOR_TURN = [
    *(plan_step("left"), plan_step("right"), plan_step("{{COMMENT[0-9]}}")),
    *(review_step(), _USAGE_STEP),
]


class KilledSupervisor:
    def __init__(self, project, tmp_path):
        self.project, self.tmp_path = project, tmp_path
        self.rng, self.kill_count = random.Random(1), 0

    def list_team(self):
        runs = self.project.runs.list_runs()
        return [run for run in runs if run.mission_id.endswith(self.project.mission)]

    def kill_until(self, is_done):
        """Start the supervisor and kill it, later each time, until `is_done` returns true."""
        max_change_count = 3
        while not is_done():
            wake_supervisor(self.project.runs)
            self.wait_for_changes(self.rng.randint(1, max_change_count), is_done)
            time.sleep(self.rng.uniform(0, 0.15))
            self.project.kill_supervisor()
            self.kill_count, max_change_count = self.kill_count + 1, max_change_count + 3
            wait_until(lambda: not list_processes_using(self.tmp_path), 30)
            assert self.project.run("--no-optional-locks", "status", "--porcelain") == ""

    def wait_for_changes(self, change_count, is_done):
        """Wait for changes to the runs' records, which measure progress at any CPU load."""
        wait_until(self.project.runs.read_supervisor_pid)
        snapshots = [self.list_team()]

        def count_changes():
            if (team := self.list_team()) != snapshots[-1]:
                snapshots.append(team)
                assert [run.fault for run in team if run.fault] == []
            for request in (request for run in team for request in run.permission_requests):
                if request.id not in answered_ids:
                    answered_ids.add(request.id)
                    with suppress(SupervisorError):  # It may be the last supervisor's.
                        answer_permission(self.project.runs, request.id, "allow_once")
            return len(snapshots) - 1

        answered_ids = set()
        wait_until(lambda: count_changes() >= change_count or is_done())

    def kill_until_state(self, state, after=0):
        def has_state():
            run = self.project.get_run()
            return run.state == state and run.state_changed_at > after

        self.kill_until(has_state)

    def land_change(self, is_team):
        project, base = self.project, self.project.run("rev-parse", "HEAD")
        options = ["--check", "sleep 0.1; test -d prompts"]
        if is_team:
            worker = project.write_agent([[_LOG_PROMPT_STEP, _USAGE_STEP]] * _MAX_TURN_COUNT)
            options += ("--workers", "2", "--worker-command", worker)
        turn = _COORDINATOR_TURN if is_team else _SOLO_TURN
        project.start_command(project.write_agent([turn] * _MAX_TURN_COUNT), *options)
        if not is_team:
            self.kill_until(lambda: project.get_run().state in ("asking", "submitted"))
            project.run_as_owner("mission", "answer", project.mission, "ANSWER")
        self.kill_until_state("submitted")
        requested_at, path = time.time(), min(project.get_changes(project.mission))
        project.request_changes("--comment", f"{path}:1=COMMENT1")
        self.kill_until_state("submitted", after=requested_at)

        assert project.get_no_gos(project.mission) == {}
        team = self.list_team()
        token_count = project.read_view().mission.ledger.used["modelTokens"]
        prompt_count = sum(len(project.list_prompts(run.id)) for run in team)
        assert token_count == sum(run.usage.token_count for run in team)
        assert token_count <= prompt_count * TOKENS_PER_TURN
        project.approve(project.mission)
        self.kill_until_state("finished")
        project.run_json("merge", project.mission)
        prompts = "".join(path.read_text() for path in project.root.glob("prompts/*"))
        expected_texts = ("Do left", "Do right") if is_team else ("ANSWER",)
        assert all(text in prompts for text in ("COMMENT1", *expected_texts))
        assert project.verify_clone(base) == ["exact"]
        project.run("rm", "-rq", "prompts")
        project.run("commit", "-qm", "Delete the prompts")


@pytest.mark.parametrize("is_team", [False, True], ids=["solo", "team"])
def test_a_run_is_merged_whole_whenever_its_supervisor_is_killed(tmp_path, home, is_team):
    with closing(RunProject(tmp_path / "project")) as project:
        killed, mission_count = KilledSupervisor(project, tmp_path), 0
        while killed.kill_count < KILL_COUNT:
            killed.land_change(is_team)
            mission_count += 1
        stop_all_runs(project.runs)
    for parent in (tempfile.gettempdir(), "/tmp"):
        assert list(Path(parent).glob(f"{project.runs.temporary_prefix}*")) == []
    assert len(project.run("worktree", "list").splitlines()) == 1
    project.run("fsck", "--strict")
    with Workspace(project.root) as workspace:
        assert audit(workspace) == []
    print(f"{killed.kill_count} kills in {mission_count} Missions")
