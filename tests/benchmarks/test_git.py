"""Reviewing a change of the real repository that `MISSIONDECK_BENCHMARK_REPOSITORY` names."""

import os
import shutil
import subprocess
import time

import pytest

from tests.benchmarks.test_review import FILE_COUNT, open_review
from tests.support.console import PtyProcess
from tests.support.git import GitProject
from tests.support.git_missions import GitWorkspace
from tests.support.programs import MISSIONDECK

REPEAT_COUNT = 5
# Only the rows of a computed diff contain this.
DIFF_TEXT = "unchanged line"


@pytest.fixture
def project(tmp_path, home, rng):
    """A clone whose branch `feature` changes about `FILE_COUNT` files, at a random point."""
    if not (source := os.environ.get("MISSIONDECK_BENCHMARK_REPOSITORY")):
        pytest.skip("MISSIONDECK_BENCHMARK_REPOSITORY is not set")
    subprocess.run(["git", "clone", "--quiet", source, tmp_path / "project"], check=True)
    clone = GitProject(tmp_path / "project")
    tip, *earlier = clone.run("rev-list", "--first-parent", "-2000", "HEAD").split()[
        rng.randrange(500) :
    ]
    base = next(
        commit
        for commit in earlier
        if len(clone.run("diff", "--name-only", commit, tip).splitlines()) >= FILE_COUNT
    )
    clone.run("branch", "feature", tip)
    clone.run("checkout", "--quiet", "-B", "main", base)
    return GitWorkspace(clone.root, files=None)


def measure_shell_command(command, cwd):
    durations = []
    for _ in range(REPEAT_COUNT):
        start_time = time.perf_counter()
        subprocess.run(command, shell=True, cwd=cwd, check=True, stdout=subprocess.DEVNULL)
        durations.append(time.perf_counter() - start_time)
    return min(durations)


def measure_start(*command, text, keys="", ready_text=""):
    """Return the seconds from the start of `command` until `text` is on screen."""
    start_time = time.perf_counter()
    with PtyProcess(*command) as terminal:
        if keys:
            terminal.wait_for_output(ready_text)
            terminal.send_keys(keys)
        terminal.wait_for_output(text)
        return time.perf_counter() - start_time


def test_adopted_branch(project, record):
    start_time = time.perf_counter()
    mission = project.adopt_branch()
    adopt_seconds = time.perf_counter() - start_time
    changes = project.get_changes(mission)
    size = f"{len(changes)} files of {len(project.run('ls-files').splitlines()):,}"
    peer_commands = {"`git diff`": "git diff main feature"}
    if shutil.which("delta"):
        peer_commands["delta"] = "git diff main feature | delta"
    peers = ", ".join(
        f"{name} {measure_shell_command(command, project.root):.2f} s"
        for name, command in peer_commands.items()
    )
    record(f"`adopt --branch`, {size}", f"{adopt_seconds:.2f} s", peers, "≤ 1 s")
    diff_seconds = measure_shell_command(f"{MISSIONDECK} review {mission} --diff", project.root)
    record(f"`review --diff`, {size}", f"{diff_seconds:.2f} s", peers, "≤ 0.45 s")

    with PtyProcess(MISSIONDECK, project.root) as terminal:
        latency = open_review(terminal, DIFF_TEXT)
    record(f"Inbox to a diff, {size}", f"{latency:.0f} ms", "", "≤ 200 ms")
    start_seconds = min(
        measure_start(MISSIONDECK, project.root, ready_text="APPROVE", keys="\r", text=DIFF_TEXT)
        for _ in range(REPEAT_COUNT)
    )
    peer = ""
    if shutil.which("lazygit"):
        project.run("merge", "--squash", "feature")
        # Opening the terminal makes it the controlling one, which lazygit needs.
        command = ("sh", "-c", ': <"$(tty)"; exec lazygit -p "$0"', project.root)
        peer = f"lazygit {measure_start(*command, text='@@'):.2f} s"
    record(f"Start to a diff, {size}", f"{start_seconds:.2f} s", peer, "≤ 0.5 s")
