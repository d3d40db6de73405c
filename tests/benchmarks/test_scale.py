"""CPU time of commands, agent steps and the console on large projects."""

import os
import re
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import mean

import pytest

from missiondeck.agents.agent import Agent
from missiondeck.crypto.keys import PrivateKey
from missiondeck.missions.history import History
from missiondeck.missions.workspace import Workspace
from tests.benchmarks import projects
from tests.support.console import PtyProcess
from tests.support.programs import MISSIONDECK, run_cli


@pytest.fixture
def open_project(tmp_path, monkeypatch, rng):
    return lambda build_project, size: projects.get_project(
        tmp_path, monkeypatch, build_project, int(size), rng
    )


def get_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_process(run_process, run_count=3):
    """Return the lowest CPU seconds and the lowest elapsed seconds of `run_count` runs."""
    samples = []
    for _ in range(run_count):
        start_cpu_time, start_time = get_child_cpu_seconds(), time.perf_counter()
        result = run_process()
        assert result.returncode == 0, result.stderr or result.stdout
        samples.append((get_child_cpu_seconds() - start_cpu_time, time.perf_counter() - start_time))
    return tuple(map(min, zip(*samples, strict=True)))


def format_command_time(root, *arguments, run_count=3):
    cpu_seconds, seconds = measure_process(lambda: run_cli(*arguments, cwd=root), run_count)
    return f"{cpu_seconds:.3f} s CPU, {seconds:.3f} s elapsed"


def get_only_mission_id(root):
    with Workspace(root) as workspace:
        [mission_id] = workspace.get_mission_versions()
    return mission_id


def read_cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure_console_start(root):
    """Return the console's CPU seconds and peak megabytes, once it has been idle for a second."""
    with PtyProcess(MISSIONDECK, root) as terminal:
        previous_seconds = -1
        while (cpu_seconds := read_cpu_seconds(terminal.process)) > previous_seconds + 0.03:
            previous_seconds, deadline = cpu_seconds, time.monotonic() + 1
            while (remaining_seconds := deadline - time.monotonic()) > 0:
                terminal.read_output(remaining_seconds)
        status = Path(f"/proc/{terminal.process.pid}/status").read_text()
    return cpu_seconds, int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


async def test_agent_step(open_project, scale, record, tmp_path, monkeypatch):
    work_item_count = int(5000 * scale)
    source_root = open_project(projects.build_offered_work, work_item_count)
    # A copy, because the steps change it.
    root = shutil.copytree(source_root.parent, tmp_path / "copy") / "project"
    monkeypatch.setenv("MISSIONDECK_HOME", str(root.with_name("home")))
    (root / "result.txt").write_text("done\n")
    seconds_by_step = {}

    async def measure_step(name, call):
        start_cpu_time = time.process_time()
        result = await call
        seconds_by_step.setdefault(name, []).append(time.process_time() - start_cpu_time)
        return result

    async with Agent.login("planner", root) as planner, Agent.login("builder", root) as builder:
        for _ in range(51):
            work = (await measure_step("Worker's next", builder.next())).needs[0].work
            await measure_step("accept", builder.accept(work))
            run = (await measure_step("start", builder.start(work))).run
            await measure_step("submit", builder.submit(run, evidence="Ran", files=["result.txt"]))
            agenda = await measure_step("Coordinator's next", planner.next())
            assert [need.work for need in agenda.needs] == [work]
            await measure_step("verify", planner.verify(work, evidence="Read it"))
    means = {name: mean(samples[1:]) * 1e3 for name, samples in seconds_by_step.items()}
    record(
        f"One agent step, {work_item_count:,} WorkItems",
        f"{mean(means.values()):.1f} ms CPU",
        ", ".join(f"{name} {milliseconds:.1f}" for name, milliseconds in means.items()),
        "≤ 5 ms",
    )


@pytest.mark.parametrize(
    ("command", "target"), [("status", "≤ 0.5 s"), ("review", "≤ 1.5 s"), ("search", "≤ 0.5 s")]
)
def test_commands_with_many_work_items(open_project, scale, record, command, target):
    root = open_project(projects.build_verified_work, 5000 * scale)
    arguments = {"status": [], "review": [get_only_mission_id(root)], "search": ["part-42"]}
    result = format_command_time(root, command, *arguments[command])
    record(f"Warm `{command}`, {5000 * scale:,.0f} verified WorkItems", result, "", target)


def test_console_with_many_work_items(open_project, scale, record):
    root = open_project(projects.build_verified_work, 5000 * scale)
    run_cli("status", cwd=root)
    cpu_seconds, megabytes = measure_console_start(root)
    result = f"{cpu_seconds:.2f} s CPU, {megabytes:.0f} MB"
    record(f"The console until idle, {5000 * scale:,.0f} WorkItems", result, "", "≤ 1 s, ≤ 150 MB")


@pytest.mark.parametrize(
    ("build_project", "description"),
    [
        (projects.build_active_missions, "none submitted"),
        (projects.build_submitted_missions, "a fifth submitted"),
    ],
    ids=["active", "submitted"],
)
def test_status_with_many_missions(open_project, scale, record, build_project, description):
    result = format_command_time(open_project(build_project, 1000 * scale), "status")
    record(f"Warm `status`, {1000 * scale:,.0f} Missions, {description}", result, "", "≤ 0.25 s")


def test_commands_in_a_small_workspace(open_project, record):
    root = open_project(projects.build_offered_work, 5)
    run_cli("agent", "login", "builder", cwd=root)
    code = "import nacl.signing, sqlite3, pydantic; pydantic.create_model('M', x=int)(x=1)"
    floor_seconds, _ = measure_process(lambda: subprocess.run([sys.executable, "-c", code]), 7)
    floor = f"one pydantic model {floor_seconds:.3f} s CPU"
    for command, target in (
        ("status", "≤ 0.08 s"),
        ("mission list", "≤ 1.2×"),
        ("agent next --as builder", "≤ 1.2×"),
    ):
        result = format_command_time(root, *command.split(), run_count=7)
        record(f"`{command}`, small workspace", result, floor, target)


def test_audit(open_project, scale, record):
    event_count = int(100_000 * scale)
    root = open_project(projects.build_long_history, event_count)
    key, content = PrivateKey(os.urandom(32)), os.urandom(700)
    signature, start_cpu_time = key.sign_bytes(content), time.process_time()
    assert all(key.public_key.is_valid_signature(content, signature) for _ in range(2000))
    # Each Event and its Command have a signature.
    floor_seconds = (time.process_time() - start_cpu_time) / 2000 * 2 * event_count
    core_count = os.process_cpu_count()
    record(
        f"`audit`, {event_count:,} Events",
        format_command_time(root, "audit", run_count=1),
        f"signatures {floor_seconds:.1f} s CPU, {floor_seconds / core_count:.1f} s on all cores",
        "≤ 1.5×",
    )


def test_first_step_back(open_project, scale, record):
    root = open_project(projects.build_long_history, 100_000 * scale)
    mission_id = get_only_mission_id(root)
    with Workspace(root) as workspace:
        view = workspace.get_view(mission_id)
        start_cpu_time = time.process_time()
        earlier_view = History(workspace, mission_id).get_view_at(view, view.event_count - 1)
        cpu_seconds = time.process_time() - start_cpu_time
    assert earlier_view.event_count == view.event_count - 1
    description = f"First step back, {100_000 * scale:,.0f} Events"
    record(description, f"{cpu_seconds:.3f} s CPU", "", "≤ 0.2 s")


def test_warm_start_with_many_receipts(open_project, scale, record):
    root = open_project(projects.build_receipt_files, 100_000 * scale)
    description = f"{100_000 * scale:,.0f} receipts"
    record(f"Warm `status`, {description}", format_command_time(root, "status"))
    (root / "receipts/0.jsonl").touch()
    result = format_command_time(root, "status", run_count=1)
    record(f"`status` after one file changed, {description}", result, "", "only it is read")
    cpu_seconds, megabytes = measure_console_start(root)
    record(f"The console until idle, {description}", f"{cpu_seconds:.2f} s CPU, {megabytes:.0f} MB")
