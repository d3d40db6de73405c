"""The time from an agent's output to the terminal, while 16 agents stream."""

import os
import time
from contextlib import closing

from tests.benchmarks.test_console import compute_p95, measure_latency
from tests.support.console import PtyProcess
from tests.support.programs import MISSIONDECK
from tests.support.runs import RunProject, wait_until

AGENT_COUNT = 16
SAMPLE_COUNT = 60
CHUNKS_PER_SECOND = 20


def test_streaming_agents(tmp_path, record):
    stream = [{"say": "a few more words "}, {"sleep": 1 / CHUNKS_PER_SECOND}] * CHUNKS_PER_SECOND
    background_turn = [*stream, {"say": "\n"}, {"shell": "true"}, {"cost": 1}] * 600
    # Each marker is sent once its trigger file exists, which the agent polls for.
    measured_turn = [
        step
        for number in range(SAMPLE_COUNT)
        for step in ({"wait_for": f"go-{number}"}, {"say": f"marker-{number}.\n"})
    ]
    with closing(RunProject(tmp_path / "project")) as project:
        for turn in [background_turn] * (AGENT_COUNT - 1) + [[*measured_turn, {"sleep": 600}]]:
            project.start_command(project.write_agent([turn]))
        wait_until(lambda: all(run.state == "running" for run in project.runs.list_runs()))
        worktree = project.get_run().worktree
        with PtyProcess(MISSIONDECK, project.root, size=(140, 40)) as terminal:
            terminal.wait_for_output("is working")
            terminal.send_keys("5")
            terminal.wait_for_output(f"{AGENT_COUNT} active")
            time.sleep(1)
            latencies = [
                measure_latency(
                    terminal,
                    f"marker-{number}.",
                    lambda: os.mkdir(f"{worktree}/go-{number}"),  # noqa: B023
                )
                for number in range(SAMPLE_COUNT)
            ]
    workload = f"Agent output to the screen, {AGENT_COUNT} agents streaming, p95"
    record(workload, f"{compute_p95(latencies):.0f} ms", "", "100 ms")
