"""What `run` accepts, shows and signs, and the life of its supervisor."""

import os
import shutil
import stat
from contextlib import closing

import pytest

from missiondeck.missions.storage.workspace_directory import find_workspace
from tests.support.missions import PASSPHRASE
from tests.support.programs import run_cli
from tests.support.runs import RunProject, wait_until, write_step

PROJECT_FILE = """\
checks = ["grep -q installed deps.log", {command = "test -f flag.py", timeout_seconds = 30}]
setup = "echo installed >> deps.log"
"""


def test_the_project_file_is_shown_and_signed_and_later_edits_do_not_count(project):
    project.commit_files({"missiondeck.toml": "\ufeff" + PROJECT_FILE.replace("\n", "\r\n")})
    edited_file = 'checks = ["true"]\nsetup = "touch edited"\n'
    turns = [
        [{"shell": "cp deps.log seen.txt"}, write_step("missiondeck.toml", edited_file)],
        [write_step("flag.py", "flag\n")],
    ]
    arguments = ("run", "Add a flag", "--agent-command", project.write_agent(turns), "--wait")
    result = run_cli(*arguments, "--passphrase-stdin", cwd=project.root, stdin=PASSPHRASE)
    [run] = project.runs.list_runs()
    project.run_id, project.mission = run.id, run.mission_id.rpartition(":")[2]
    assert "set-up   echo installed >> deps.log\n" in result.stderr
    assert "check    test -f flag.py\n" in result.stderr
    assert "no cost reported" in result.stdout and "$0" not in result.stdout
    review = project.review(project.mission)
    assert review["terms"]["setup"] == "echo installed >> deps.log"
    assert [check["timeoutSeconds"] for check in review["terms"]["checks"]] == [600, 30]
    assert project.get_changes(project.mission).keys() == {
        "flag.py",
        "missiondeck.toml",
        "seen.txt",
    }
    assert not any("check" in name for name in project.get_no_gos(project.mission))


def test_a_failed_set_up_is_a_fault_before_any_turn(project):
    run = project.start_run([], "--setup", "echo no registry; exit 7", expected_exit_code=1)
    assert run.fault.kind == "setup" and "exit code 7: no registry" in run.fault.cause
    assert project.list_prompts() == []


@pytest.mark.parametrize(
    ("project_file", "arguments", "expected_text"),
    [
        ('agent_command = "sh"', ["Go"], "Its keys are agent, checks, setup"),
        ('agent = "rm -rf ."', ["Go"], "rm -rf ."),
        ("checks = [", ["Go"], "missiondeck.toml: is not valid TOML"),
        ("", [" "], "is empty"),
        ("", ["x" * 10_001], "10000"),
        ("", ["Go", "--workers", "17"], "at most 16"),
        ("", ["Go", "--base", "absent"], "absent"),
        ("", ["Go", "--agent", "codex", "--agent-command", "sh"], "not both"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_invalid_request_creates_nothing(project, project_file, arguments, expected_text):
    project.write_files({"missiondeck.toml": project_file})
    result = project.run_as_owner("run", *arguments, expected_exit_code=2)
    assert expected_text in result["error"]["message"]
    assert find_workspace(project.root) is None


def test_without_bubblewrap_a_run_says_so_and_allow_all_is_refused(project, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/bwrap").symlink_to(shutil.which("false"))
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    refusal = project.run_as_owner("run", "Go", "--allow-all", expected_exit_code=2)
    assert "needs a sandbox" in refusal["error"]["message"]
    project.start_run([[write_step("a.py", "1\n")]], "--setup", "true", "--check", "test -f a.py")
    [listed] = project.run_json("runs", "list")["runs"]
    assert (listed["state"], listed["sandboxed"]) == ("submitted", False)


def test_outside_git_the_error_says_what_to_do(tmp_path):
    result = run_cli("run", "Go", cwd=tmp_path)
    assert result.returncode == 2 and "git init" in result.stderr


def test_a_repository_without_a_commit_works_from_a_subdirectory(tmp_path):
    with closing(RunProject(tmp_path / "new", files=None)) as project:
        project.directory = project.root / "docs"
        project.directory.mkdir()
        assert project.start_run([[write_step("main.py", "1\n")]]).state == "submitted"
        assert find_workspace(project.directory).root == project.root
        assert project.get_changes(project.mission) == {"main.py": "added"}


def test_the_supervisor_is_private_and_exits_when_idle(project):
    project.start_run([[write_step("a.py", "1\n")]])
    socket_path = project.runs.socket_path
    assert stat.S_IMODE(socket_path.stat().st_mode) == 0o600
    probe = (
        f"ls {socket_path} {project.runs.records_path}; ls -l /proc/self/fd | grep -c supervisor"
    )
    project.start_run([[{"shell": f"({probe}) > seen.txt 2>&1"}]])
    seen = run_cli("review", project.mission, "--diff", cwd=project.root).stdout
    assert seen.count("No such file") == 2 and "+0" in seen
    wait_until(lambda: not project.runs.is_supervisor_running())
    assert [run.state for run in project.runs.list_runs()] == ["submitted"] * 2
