"""Each fault ends in a resumed run, or in a recorded cause and next step, with the work kept."""

import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from missiondeck.agents.credentials import AgentCredentials
from missiondeck.agents.session import AgentSession
from missiondeck.common.app_dirs import get_data_directory
from missiondeck.missions.setup import get_default_key_file
from missiondeck.missions.workspace import Workspace
from missiondeck.runs.connection import SupervisorError
from missiondeck.runs.control import answer_permission
from missiondeck.supervisor.turns import RETRY_DELAYS_SECONDS
from tests.support.confinement import mount_small_tmpfs
from tests.support.missions import PASSPHRASE, write_fast_owner_key
from tests.support.programs import run_cli, run_cli_json
from tests.support.runs import list_process_ids, wait_until, write_step
from tests.support.settings import write_settings

pytestmark = pytest.mark.fault

FIRST_HALF, SECOND_HALF = write_step("first.py", "1\n"), write_step("second.py", "2\n")
BOTH_HALVES = {"first.py": "added", "second.py": "added"}


def start_detached_child():
    """Return a step that leaves a process in a session of its own, and that process's marker."""
    marker = f"600.{int.from_bytes(os.urandom(4))}"
    return {"shell": f"setsid sleep {marker} >/dev/null 2>&1 &"}, f"sleep\0{marker}"


@pytest.mark.parametrize("fault", ["crash", "hang", "flood", "invalid_json", "rate_limit"])
def test_a_transient_fault_is_retried_in_the_same_conversation(project, fault):
    if fault in ("hang", "invalid_json"):
        write_settings("stall_minutes = 0.05")
    run = project.start_run([[FIRST_HALF, {"fault": fault}], [SECOND_HALF]])
    assert run.state == "submitted"
    assert project.get_changes(project.mission) == BOTH_HALVES


def test_a_nested_repository_goes_back_to_the_agent(project):
    create_step = {"shell": "git init -q vendor && echo x > vendor/lib.py"}
    assert (
        project.start_run([[create_step], [{"shell": "rm -rf vendor/.git"}]]).state == "submitted"
    )
    assert "vendor is a nested git repository" in project.list_prompts()[1]
    assert project.get_changes(project.mission) == {"vendor/lib.py": "added"}


def test_retries_are_bounded_and_the_owner_resumes(project):
    crashes = [[FIRST_HALF, {"fault": "crash"}]] * (len(RETRY_DELAYS_SECONDS) + 1)
    run = project.start_run([*crashes, [SECOND_HALF]], expected_exit_code=1)
    assert run.fault.kind == "crashed" and "out of memory" in run.fault.cause
    assert f"runs resume {run.id}" in run.fault.next_step
    assert [item.state for item in project.read_view().work_items] == ["queued"]
    assert project.resume_run().state == "submitted"
    assert project.get_changes(project.mission) == BOTH_HALVES


def test_an_agent_that_is_not_logged_in_is_not_retried(project):
    run = project.start_run([], logged_in=False, expected_exit_code=1)
    assert run.fault.kind == "not_logged_in" and run.progress.fault_count == 0


def test_a_missing_agent_gets_its_install_line_and_runs_once_it_is_on_the_path(
    project, monkeypatch
):
    result = project.start_command("coding-agent-of-this-test", expected_exit_code=1)
    assert "coding-agent-of-this-test" in result["warning"]["message"]
    assert project.get_run().fault.kind == "not_installed"
    (directory := project.root.parent / "bin").mkdir()
    program, script = map(Path, project.write_agent([[FIRST_HALF]]).split())
    shutil.copy(program, directory)
    shutil.copy(script, directory)
    launcher = directory / "coding-agent-of-this-test"
    launcher.write_text(f"#!/bin/sh\nexec {directory / program.name} {directory / script.name}\n")
    launcher.chmod(0o755)
    monkeypatch.setenv("PATH", f"{directory}:{os.environ['PATH']}")
    assert project.resume_run().state == "submitted"


def test_an_agent_that_changes_nothing_is_told_once_and_then_quoted(project):
    turns = [[{"say": "Hello."}], [{"say": "The flag exists already."}], [FIRST_HALF]]
    run = project.start_run(turns, expected_exit_code=1)
    assert run.fault.kind == "no_changes" and "The flag exists already." in run.fault.cause
    assert project.resume_run("--message", "Add another").state == "submitted"
    assert "Add another" in project.list_prompts()[2]


def test_an_ignored_change_request_is_a_fault_and_resuming_submits_the_earlier_result(project):
    project.start_run([[FIRST_HALF]])
    project.request_changes("--message", "Do more")
    assert "submitted again" in project.wait_for_state("failed").fault.next_step
    assert project.resume_run().state == "submitted"
    assert project.get_changes(project.mission) == {"first.py": "added"}
    assert "Do more" in [item.contract.goal for item in project.read_view().work_items]


@pytest.mark.parametrize(
    "signal_number", [signal.SIGKILL, signal.SIGTERM], ids=["kill", "shutdown"]
)
def test_a_run_resumes_after_its_supervisor_ends_and_is_charged_once(project, signal_number):
    child_step, marker = start_detached_child()
    turns = [
        [FIRST_HALF, {"usage": [100, 0]}, {"cost": 1}],
        [child_step, {"cost": 1.5}, {"ask": "true"}],
        [SECOND_HALF, {"usage": [10, 0]}],
    ]
    [request] = project.start_run(turns, "--check", "test -f second.py").permission_requests
    assert list_process_ids(marker)
    os.kill(project.runs.read_supervisor_pid(), signal_number)
    wait_until(lambda: not project.runs.is_supervisor_running() and not list_process_ids(marker))
    [listed] = project.run_json("runs", "list")["runs"]
    assert (listed["state"], listed["pid"], listed["requests"]) == ("interrupted", None, [])
    assert "runs resume" in listed["fault"]["nextStep"]
    with pytest.raises(SupervisorError, match="ended with its supervisor"):
        answer_permission(project.runs, request.id, "allow_once")
    assert project.resume_run().state == "submitted"
    last_prompt = project.list_prompts()[-1]
    assert "interrupted" in last_prompt and "Add a flag" not in last_prompt
    assert project.get_changes(project.mission) == BOTH_HALVES
    used = project.read_view().mission.ledger.used
    assert (used["modelTokens"], used["financialMicrounits"]) == (110, 1_500_000)


def test_a_kill_during_a_check_repeats_the_check_and_no_turn(project):
    project.start_command(project.write_agent([[FIRST_HALF]]), "--check", "sleep 2")
    wait_until(lambda: project.get_run().activity == "sleep 2")
    project.kill_supervisor()
    assert project.resume_run().state == "submitted"
    assert len(project.list_prompts()) == 1 and project.get_no_gos(project.mission) == {}


def test_a_check_without_bubblewrap_ends_with_its_supervisor(project):
    write_settings('sandbox_command = ["env"]')
    child_step, marker = start_detached_child()
    check = f"{child_step['shell']} sleep 600"
    project.start_command(project.write_agent([[FIRST_HALF]]), "--check", check)
    wait_until(lambda: list_process_ids(marker))
    project.kill_supervisor()
    wait_until(lambda: not list_process_ids(marker), 30)


def test_an_interrupted_first_login_is_repeated(project, monkeypatch):
    project.run_as_owner("init")
    project.run_json("agent", "register", "lead")

    def interrupt_login(*_):
        raise InterruptedError

    monkeypatch.setattr(AgentCredentials, "write_session_epoch", interrupt_login)
    with Workspace.find(project.root) as workspace:
        for _ in range(2):
            with pytest.raises(InterruptedError):
                AgentSession.resume(AgentCredentials(workspace, "lead"))
    assert project.run_as_agent("next")["needs"] == []


def test_stopping_ends_the_process_tree_and_keeps_the_work(project):
    child_step, marker = start_detached_child()
    project.start_run([[FIRST_HALF, child_step, {"ask": "true"}], [SECOND_HALF]])
    assert list_process_ids(marker)
    assert project.run_json("runs", "stop", "--all") == {"stopped": [project.run_id]}
    assert not project.runs.is_supervisor_running() and not list_process_ids(marker)
    assert project.get_run().state == "stopped"
    assert project.resume_run().state == "submitted"
    assert project.get_changes(project.mission) == BOTH_HALVES


def test_stopping_an_interrupted_run_starts_no_agent(project):
    project.start_run([[{"ask": "true"}]])
    project.kill_supervisor()
    project.run_json("runs", "stop", project.run_id)
    assert project.get_run().state == "stopped" and not project.runs.is_supervisor_running()


def test_only_one_of_two_answers_counts(project):
    turns = [[FIRST_HALF, {"ask": "echo 2 > second.py"}]]
    [request] = project.start_run(turns).permission_requests

    def try_answer(answer):
        try:
            answer_permission(project.runs, request.id, answer)
        except SupervisorError as error:
            assert "already answered" in str(error)
            return None
        return answer

    with ThreadPoolExecutor() as executor:
        [winner] = filter(None, executor.map(try_answer, ["deny", "allow_once"]))
    project.wait_for_state("submitted")
    assert ("second.py" in project.get_changes(project.mission)) == (winner == "allow_once")


def test_runs_beyond_the_limit_wait_for_a_slot(project):
    write_settings("max_concurrent_runs = 1")
    first_run = project.start_run([[FIRST_HALF, {"ask": "true"}]])
    project.start_command(project.write_agent([[SECOND_HALF]]))
    wait_until(lambda: "max_concurrent_runs" in project.get_run().activity)
    assert project.get_run().pid is None
    project.run_json("runs", "deny", first_run.id)
    project.wait_for_state("submitted")


def test_a_damaged_record_is_reported_and_hides_no_other_run(project):
    project.start_run([[FIRST_HALF]])
    (project.runs.records_path / "00000000.json").write_text('{"format": 1, "id": 7}')
    states = {run["id"]: run["state"] for run in project.run_json("runs", "list")["runs"]}
    assert states == {project.run_id: "submitted", "00000000": "failed"}
    assert project.resume_run("--message", "Thanks").state == "submitted"


def test_a_full_disk_is_recorded_and_the_run_resumes(project, tmp_path, home):
    with mount_small_tmpfs(tmp_path / "disk") as disk:
        # The data directory is on the small disk, with the worktree and the run's record.
        prefix = [*disk.command_prefix, "env", "-C", project.root, f"MISSIONDECK_HOME={disk.path}"]
        write_fast_owner_key(disk.host_path / get_default_key_file().relative_to(home))
        data_path = disk.host_path / get_data_directory().relative_to(home)

        def read_record():
            [path] = data_path.glob("runs/*/records/*.json")
            return json.loads(path.read_text())

        turns = [[FIRST_HALF, {"wait_for": str(project.root / "go")}], [SECOND_HALF]]
        arguments = ("run", "Add a flag", "--agent-command", project.write_agent(turns))
        result = run_cli_json(*arguments, "--passphrase-stdin", stdin=PASSPHRASE, under=prefix)
        try:
            wait_until(lambda: list(data_path.glob("worktrees/**/first.py")))
            disk.fill_space()
            (project.root / "go").touch()
            fault = wait_until(lambda: read_record()["fault"])
            assert fault["kind"] == "disk_full"
            disk.free_space()
            resume_arguments = ("runs", "resume", result["run"], "--wait", "-m", "Go on")
            [run] = run_cli_json(*resume_arguments, under=prefix)["runs"]
            assert run["state"] == "submitted"
            review = run_cli_json("review", result["mission"], under=prefix)
            assert [change["path"] for change in review["git"]["changes"]] == list(BOTH_HALVES)
        finally:
            run_cli("runs", "stop", "--all", under=prefix)
