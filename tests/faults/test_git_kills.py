"""`kill -9` at random points from a worktree to a merge. MISSIONDECK_KILLS sets how many."""

import os
import random
import sys
import time
from contextlib import suppress
from io import BytesIO, TextIOWrapper
from pathlib import Path

import pytest

from missiondeck.bridge.git.worktrees import find_worktree
from missiondeck.missions.audit import audit
from missiondeck.missions.interfaces import resolve_mission_id
from missiondeck.missions.workspace import Workspace
from missiondeck.review.poll import review
from missiondeck_console.cli.main import main
from tests.support.git import GitProject
from tests.support.git_missions import GitWorkspace
from tests.support.missions import PASSPHRASE
from tests.support.programs import FORK_CONTEXT

pytestmark = pytest.mark.fault

KILL_COUNT = int(os.environ.get("MISSIONDECK_KILLS", "10"))
OWNER_STATUS = " M auth.py\n?? notes.txt"


def run_main(directory, arguments):
    os.chdir(directory)
    sys.argv[1:] = map(str, arguments)
    sys.stdin = TextIOWrapper(BytesIO(PASSPHRASE.encode()))
    main()


def list_processes_using(directory):
    """Return the other processes whose arguments or environment name `directory`."""
    pids = []
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            content = (path / "cmdline").read_bytes() + (path / "environ").read_bytes()
            if bytes(directory) in content:
                pids.append(int(path.name))
    return pids


class KilledProject:
    def __init__(self, tmp_path):
        self.project, self.tmp_path = GitWorkspace(tmp_path / "project"), tmp_path
        self.project.write_files({"auth.py": "the owner's edit\n", "notes.txt": "untracked\n"})
        self.rng, self.kill_count, self.mission_id = random.Random(1), 0, None

    def open_workspace(self):
        """A connection must not cross a fork, so none is kept."""
        return Workspace(self.project.root)

    def get_view(self):
        with self.open_workspace() as workspace:
            return workspace.get_view(self.mission_id)

    def run_until(self, is_done, *arguments):
        """Run a command and kill it, later each time, until it has taken effect."""
        delay_seconds = 0.0
        while not is_done():
            process = FORK_CONTEXT.Process(target=run_main, args=(self.project.root, arguments))
            process.start()
            process.join(delay_seconds := delay_seconds * 1.1 + self.rng.uniform(0.01, 0.08))
            process.kill()
            process.join()
            if process.exitcode < 0:
                self.kill_count += 1
            else:
                assert (process.exitcode, bool(is_done())) == (0, True), arguments
            self.assert_consistent()

    def assert_consistent(self):
        deadline = time.monotonic() + 30
        while pids := list_processes_using(self.tmp_path):
            assert time.monotonic() < deadline, pids
            time.sleep(0.01)
        assert self.project.run("--no-optional-locks", "status", "--porcelain") == OWNER_STATUS
        git_directory = self.project.root / ".git"
        assert [*git_directory.glob("*.lock"), *git_directory.glob("refs/**/*.lock")] == []

    def land_change(self, number):
        project, base = self.project, self.project.run("rev-parse", "HEAD")
        mission = project.create_mission("--check", f"sleep 0.1 # {self.tmp_path}")
        brief = ("--goal", "Edit", "--covers", "done-1", "--to", "lead")
        project.run_as_agent("plan", mission, "edit", *brief)
        project.run_as_agent("accept", work := f"{mission}/edit")
        with self.open_workspace() as workspace:
            self.mission_id = resolve_mission_id(workspace, mission)

        def has_work_state(state):
            return lambda: self.get_view().work_items[0].state == state

        def has_mission_state(state):
            return lambda: self.get_view().mission.state == state

        self.run_until(has_work_state("active"), "agent", "start", work, "--worktree", "--as=lead")
        [run] = [need["run"] for need in project.run_as_agent("next")["needs"] if "run" in need]
        with self.open_workspace() as workspace:
            worktree = GitProject(find_worktree(workspace, self.get_view().work_items[0].id).path)
        files = {f"src/{index}.py": f"{number}\n" for index in range(200)}
        worktree.write_files(files)
        submit = ("agent", "submit", run, "--evidence=Done", "--as=lead")
        self.run_until(has_work_state("submitted"), *submit)
        project.run_as_agent("verify", work, "--evidence", "Read it")
        submit_mission = ("agent", "submit-mission", mission, "--as=lead")
        self.run_until(has_mission_state("awaiting_approval"), *submit_mission)

        with self.open_workspace() as workspace:
            poll = review(workspace, self.mission_id)
        assert poll.go
        signed = ("--revision", poll.revision, "--digest", poll.digest, "--passphrase-stdin")
        self.run_until(has_mission_state("approved"), "approve", mission, *signed)
        tag = ("tag", mission, "--passphrase-stdin")
        self.run_until(lambda: project.run("tag", "--list", f"missiondeck/{mission}"), *tag)
        self.run_until(lambda: project.run("rev-parse", "HEAD") != base, "merge", mission)
        self.run_until(lambda: not worktree.root.exists(), "sync")
        assert {name: (project.root / name).read_text() for name in files} == files
        assert project.verify_clone(base) == ["exact"]


@pytest.mark.skipif(not os.path.isdir("/proc"), reason="listing processes needs /proc")
def test_change_lands_whole_whenever_a_step_is_killed(tmp_path, home):
    killed, number = KilledProject(tmp_path), 0
    while killed.kill_count < KILL_COUNT:
        killed.land_change(number := number + 1)
    killed.project.run("fsck", "--strict")
    with killed.open_workspace() as workspace:
        assert audit(workspace) == []
    print(f"{killed.kill_count} kills in {number} Missions")
