"""A git project in which `missiondeck run` starts fake agents, through the real command line."""

import os
import signal
import time
from pathlib import Path

from missiondeck.missions.setup import get_default_key_file
from missiondeck.missions.workspace import Workspace
from missiondeck.runs.control import stop_all_runs
from missiondeck.runs.directory import RunDirectory
from tests.support.fake_agent import write_fake_agent
from tests.support.git import GitProject
from tests.support.git_missions import INITIAL_FILES, GitWorkspace, shorten
from tests.support.missions import write_fast_owner_key


def write_step(path, text):
    return {"write": path, "text": text}


def wait_until(predicate, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"Timed out after {timeout_seconds} s."
        time.sleep(0.02)
    return result


def list_process_ids(marker):
    """Return the ids of the live processes whose arguments contain `marker`."""
    process_ids = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if marker.encode() in path.read_bytes():
                process_ids.append(int(path.parent.name))
        except OSError:
            continue
    return process_ids


class RunProject(GitWorkspace):
    """It has no workspace until the first `start_run`."""

    def __init__(self, root, files=INITIAL_FILES):
        GitProject.__init__(self, root)
        if files:
            self.commit_files(files)
        self.directory = self.root
        if not get_default_key_file().exists():
            write_fast_owner_key(get_default_key_file())
        self.mission = self.run_id = self._runs = None

    @property
    def runs(self):
        if self._runs is None:
            with Workspace.find(self.directory) as workspace:
                self._runs = RunDirectory.from_workspace(workspace)
        return self._runs

    def write_agent(self, turns, **options):
        return write_fake_agent(self.root.parent / "agents", turns, **options)

    def start_run(self, turns, *arguments, expected_exit_code=0, **agent_options):
        """Run an agent with `turns` until it needs the owner, and return the leading `Run`."""
        command = self.write_agent(turns, **agent_options)
        self.start_command(command, "--wait", *arguments, expected_exit_code=expected_exit_code)
        return self.get_run()

    def start_command(self, command, *arguments, **options):
        result = self.run_as_owner(
            "run", "Add a flag", "--agent-command", command, *arguments, **options
        )
        self.mission, self.run_id = shorten(result["mission"]), result["run"]
        return result

    def resume_run(self, *arguments, expected_exit_code=0):
        options = {"expected_exit_code": expected_exit_code}
        self.run_json("runs", "resume", self.run_id, "--wait", *arguments, **options)
        return self.get_run()

    def get_run(self):
        return self.runs.get_run(self.run_id)

    def wait_for_state(self, state, after=0):
        """Return the leading run once it has entered `state` later than the time `after`."""

        def find_run():
            run = self.get_run()
            assert run.state != "failed" or state == "failed" or run.state_changed_at <= after, (
                run.fault
            )
            return run if run.state == state and run.state_changed_at > after else None

        return wait_until(find_run)

    def list_prompts(self, run_id=None):
        entries = self.run_json("runs", "logs", run_id or self.run_id)["entries"]
        return [entry["text"] for entry in entries if entry["kind"] == "prompt"]

    def read_view(self):
        with Workspace.find(self.directory) as workspace:
            return workspace.get_view(f"urn:missiondeck:mission:{self.mission}")

    def request_changes(self, *arguments):
        revision = self.review(self.mission)["revision"]
        self.run_as_owner("request-changes", self.mission, "--revision", revision, *arguments)

    def list_inbox_rows(self):
        return self.run_json("status")["inbox"]

    def kill_supervisor(self):
        os.kill(self.runs.read_supervisor_pid(), signal.SIGKILL)
        wait_until(lambda: not self.runs.is_supervisor_running())

    def close(self):
        if self.run_id:
            stop_all_runs(self.runs)
