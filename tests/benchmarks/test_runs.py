"""The supervisor: the time to an agent's first prompt, and 16 agents at once."""

import json
import os
import re
import shlex
import statistics
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest

from missiondeck.common.transcripts import TranscriptReader
from missiondeck.runs.control import stop_all_runs
from tests.support.runs import RunProject, wait_until

AGENT_COUNT = 16
CHUNK_COUNT = 200
CHUNK_INTERVAL_SECONDS = 0.05
FILE_COUNT = 2000
IDLE_SECONDS = 20
REPEAT_COUNT = 3


@pytest.fixture
def project(tmp_path, home, rng):
    files = {
        f"{number % 40}/{number}.py": rng.randbytes(1000).hex() for number in range(FILE_COUNT)
    }
    with closing(RunProject(tmp_path / "shop", files)) as project:
        project.run_as_owner("init")
        yield project


def measure_floor(project, command, path):
    """Return the seconds of `git worktree add`, plus those until the agent has answered."""
    start_time = time.perf_counter()
    project.run("worktree", "add", "--quiet", "--detach", path)
    environment = {"MISSIONDECK_AGENT_STATE": str(path)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(shlex.split(command), env=environment, text=True, **pipes) as agent:
        print(
            json.dumps({"id": 0, "method": "initialize", "params": {}}),
            file=agent.stdin,
            flush=True,
        )
        assert "protocolVersion" in agent.stdout.readline()
        return time.perf_counter() - start_time


def measure_first_prompt(project, command):
    start_time = time.time()
    project.start_command(command)
    reader = TranscriptReader(project.runs.get_conversation_path(project.get_run()))
    entries = wait_until(lambda: [entry for entry in reader.read_new() if entry.kind == "prompt"])
    return entries[0].time - start_time


def read_cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def test_run_to_the_first_prompt(project, tmp_path, record):
    command = project.write_agent([[{"sleep": 600}]])
    floors, cold_durations, warm_durations = [], [], []
    for number in range(REPEAT_COUNT):
        floors.append(measure_floor(project, command, tmp_path / f"floor-{number}"))
        cold_durations.append(measure_first_prompt(project, command))
        warm_durations.append(measure_first_prompt(project, command))
        stop_all_runs(project.runs)
    record(
        f"`run` to the agent's first prompt, {FILE_COUNT:,} files",
        f"{min(cold_durations):.2f} s; {min(warm_durations):.2f} s with a running supervisor",
        f"`git worktree add` and the agent's start: {min(floors):.2f} s",
        "floor + 0.7 s",
    )


def test_sixteen_streaming_agents(project, record):
    chunks = [{"say": "<{time}> "}, {"sleep": CHUNK_INTERVAL_SECONDS}] * CHUNK_COUNT
    command = project.write_agent(
        [[{"wait_for": str(project.root / "go")}, *chunks, {"sleep": 600}]]
    )
    for _ in range(AGENT_COUNT):
        project.start_command(command)
    wait_until(lambda: all(run.state == "running" for run in project.runs.list_runs()))
    paths = map(project.runs.get_conversation_path, project.runs.list_runs())
    readers, latencies = list(map(TranscriptReader, paths)), []
    (project.root / "go").touch()

    def read_chunks():
        for entry in (entry for reader in readers for entry in reader.read_new()):
            latencies.extend(
                time.time() - float(sent) for sent in re.findall(r"<([\d.]+)>", entry.text)
            )
        return len(latencies) == AGENT_COUNT * CHUNK_COUNT

    wait_until(read_chunks)
    pid = project.runs.read_supervisor_pid()
    cpu_seconds = read_cpu_seconds(pid)
    time.sleep(IDLE_SECONDS)
    cpu_share = (read_cpu_seconds(pid) - cpu_seconds) / IDLE_SECONDS
    memory_kilobytes = int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
    record(
        f"{AGENT_COUNT} agents streaming: a chunk to a reader of its transcript; the supervisor",
        f"p95 {statistics.quantiles(latencies, n=20)[-1] * 1000:.0f} ms; "
        f"{memory_kilobytes // 1024} MB, {cpu_share:.2%} CPU idle",
        target="p95 100 ms; 120 MB, 0.2% CPU idle",
    )
