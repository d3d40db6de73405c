"""Projection benchmarks: cold and warm commands, update latency and idle cost."""

import asyncio
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from missiondeck.projection.deck import Deck
from tests.support.acp import build_folder
from tests.support.decks import record_snapshots, take_snapshot
from tests.support.missions import WorkspaceFixture
from tests.support.programs import MISSIONDECK, require_peer_path, run_cli_json
from tests.support.receipts import build_receipt, encode_json

PHASES = ["drafting", "reviewing", "revising", "decision_review", "readiness_check", "completed"]
IDLE_SECONDS = 35  # Long enough to include a rescan.

REFERENCE_LOOP = """
import pathlib, sys, time
sys.path.insert(0, sys.argv[1])
from _acp import validate_folder
folders = sorted(pathlib.Path(sys.argv[2]).iterdir())
start_time = time.perf_counter()
for folder in folders:
    assert not validate_folder(folder)[0]
print(time.perf_counter() - start_time)
"""


def build_folders(root, count, rng):
    for number, phase in enumerate(PHASES):
        build_folder(root / f"{number:05}", phase, objective=f"Objective {rng.random()}")
    for number in range(len(PHASES), int(count)):
        shutil.copytree(root / f"{rng.randrange(len(PHASES)):05}", root / f"{number:05}")
    return int(count)


def time_command(*arguments):
    start_time = time.perf_counter()
    subprocess.run([MISSIONDECK, *map(str, arguments)], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start_time


def format_p95(samples):
    return f"p95 {statistics.quantiles(samples, n=20)[-1] * 1000:.0f} ms"


@contextmanager
def start_watch_process(root):
    """Yield a `watch` process and its folder count, after its first scan."""
    command = [MISSIONDECK, "watch", "--json", root]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            lines = map(json.loads, process.stdout)
            yield process, list(iter(lambda: next(lines)["type"], None)).count("collaboration")
        finally:
            process.terminate()


def measure_idle_cost(process):
    proc = Path(f"/proc/{process.pid}")
    if not proc.exists():
        pytest.skip("needs /proc")

    def read_cpu_seconds():
        return sum(int(task.read_text().split()[0]) for task in proc.glob("task/*/schedstat")) / 1e9

    time.sleep(4)
    before = read_cpu_seconds()
    time.sleep(IDLE_SECONDS)
    megabytes = int((proc / "statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20
    return f"{(read_cpu_seconds() - before) / IDLE_SECONDS:.2%} CPU, {megabytes:.0f} MB"


def test_check_and_status(tmp_path, rng, scale, record):
    reference_command = [
        sys.executable,
        "-B",
        "-c",
        REFERENCE_LOOP,
        require_peer_path("ACP_V2_SCRIPTS"),
        tmp_path,
    ]
    count = build_folders(tmp_path, 5000 * scale, rng)
    assert run_cli_json("check", tmp_path)["checked"]["collaborations"] == count
    assert all(row["valid"] for row in run_cli_json("status", tmp_path)["collaborations"])
    rounds = [
        (
            float(subprocess.check_output(reference_command)),
            time_command("check", tmp_path),
            time_command("status", tmp_path, "--json"),
        )
        for _ in range(3)
    ]
    reference, check, status = map(min, zip(*rounds, strict=True))
    for workload, seconds, target in (
        ("`check`, cold", check, "2×"),
        ("`status`, warm", status, "5×"),
    ):
        result = f"{seconds * 1000:.0f} ms, {reference / seconds:.1f}× faster"
        record(
            f"{workload}, {count:,} folders",
            result,
            f"reference loop {reference * 1000:.0f} ms",
            target,
        )


async def test_first_snapshot_and_latency(tmp_path, rng, scale, record):
    count = build_folders(tmp_path, 1000 * scale, rng)
    await take_snapshot(tmp_path)
    start_time = time.perf_counter()
    assert len(Deck([tmp_path]).get_cached_snapshot().folders) == count
    record(f"Cached rows, {count:,} folders", f"{(time.perf_counter() - start_time) * 1000:.0f} ms")

    async def write_steadily():
        while True:
            with open(tmp_path / f"{rng.randrange(count):05}/proposal.md", "a") as file:
                file.write("More.\n")
            await asyncio.sleep(0.005)

    async def measure_latencies(prefix):
        samples = []
        for number in range(4):
            folder = build_folder(tmp_path / f"{prefix}{number}", "drafting")
            while folder.phase != "completed":
                await asyncio.sleep(rng.uniform(0.02, 0.1))
                folder.advance_step()
                start_time, expected = time.perf_counter(), (str(folder), folder.seq)
                await recorder.wait_until(
                    lambda snapshot, expected=expected: any(
                        (row.path, row.seq) == expected for row in snapshot.folders
                    )
                )
                samples.append(time.perf_counter() - start_time)
        return samples

    async with record_snapshots(tmp_path) as recorder:
        record(
            f"Write to snapshot, {count:,} folders",
            format_p95(await measure_latencies("a")),
            "",
            "≤ 100 ms",
        )
        writer = asyncio.create_task(write_steadily())
        record(
            "The same, under 200 writes a second",
            format_p95(await measure_latencies("b")),
            "",
            "≤ 100 ms",
        )
        writer.cancel()
        assert "invalid" not in recorder.alert_kinds


async def test_one_new_receipt(tmp_path, rng, scale, record):
    count, samples = int(100_000 * scale), []
    for number in range(count):
        (tmp_path / f"{number}.json").write_bytes(encode_json(build_receipt(f"r{number}")))
    async with record_snapshots(tmp_path) as recorder:
        await asyncio.sleep(2)
        for number in range(count, count + 40):
            await asyncio.sleep(rng.uniform(0.02, 0.1))
            child = build_receipt(f"r{number}", f"r{rng.randrange(count)}")
            (tmp_path / f"{number}.json").write_bytes(encode_json(child))
            start_time = time.perf_counter()
            await recorder.wait_until(
                lambda snapshot, number=number: snapshot.receipts.trusted == number + 1
            )
            samples.append(time.perf_counter() - start_time)
    record(f"One new receipt to snapshot, among {count:,}", format_p95(samples), "", "≤ 100 ms")


def test_idle(tmp_path, rng, scale, record):
    count = build_folders(tmp_path, 1000 * scale, rng)
    harness = WorkspaceFixture(tmp_path)
    for _ in range(int(50 * scale)):
        harness.create_active_work(harness.create_mission())
    harness.workspace.close()
    with start_watch_process(tmp_path) as (process, folder_count):
        assert folder_count == count
        record(
            f"`watch`, idle, {count:,} folders and a workspace",
            measure_idle_cost(process),
            "",
            "≤ 0.7%, ≤ 100 MB",
        )


def test_a_large_repository(tmp_path, rng, scale, record):
    count = int(200_000 * scale)
    for package in range(count // 10):
        top = "node_modules" if package % 4 == 0 else "src"
        directory = tmp_path / top / str(package % 40) / str(package % 1000) / str(package)
        directory.mkdir(parents=True)
        for number in range(10):
            (directory / f"{number}.{'json' if rng.random() < 0.03 else 'ts'}").write_text("{}")
    for number, phase in enumerate(PHASES[:5]):
        build_folder(tmp_path / ".acp" / str(number), phase)
    start_time = time.perf_counter()
    with start_watch_process(tmp_path) as (process, folder_count):
        assert folder_count == 5
        workload = f"five folders among {count:,} files"
        record(
            f"First whole scan, {workload}",
            f"{time.perf_counter() - start_time:.2f} s",
            "",
            "≤ 2 s",
        )
        record(f"`watch`, idle, {workload}", measure_idle_cost(process), "", "≤ 0.7%")
