"""Large generated projects.

Each is built once in MISSIONDECK_BENCHMARK_DIRECTORY, if that is set, and reused by later runs.
"""

import asyncio
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

from missiondeck.bridge.mission_receipts import try_write_receipt_files
from missiondeck.missions.protocol import ids
from tests.benchmarks.test_authority import create_command_stream
from tests.support.agents import AgentTeam
from tests.support.missions import WorkspaceFixture
from tests.support.receipts import build_chain, write_receipts


def get_project(directory, monkeypatch, build_project, size, rng):
    """Return the root of the project that `build_project` generates, and select its data."""
    name = f"{build_project.__name__.removeprefix('build_')}-{size}"
    path = Path(os.environ.get("MISSIONDECK_BENCHMARK_DIRECTORY", directory)) / name
    monkeypatch.setenv("MISSIONDECK_HOME", str(path / "home"))
    if not (path / "complete").exists():
        shutil.rmtree(path, ignore_errors=True)
        harness = WorkspaceFixture(path / "project")
        with harness.workspace:
            build_project(harness, size, rng)
        (path / "complete").touch()
    return path / "project"


def build_offered_work(harness, work_item_count, rng):
    """One Mission whose WorkItems are all offered to the Agent `builder`."""

    async def offer_work():
        async with AgentTeam(harness) as team:
            for number in range(work_item_count):
                await team.offer_work(f"part-{number}", goal=f"Do {rng.random()}")

    with ThreadPoolExecutor(1) as executor:  # The caller may be running an event loop.
        executor.submit(asyncio.run, offer_work()).result()


def build_verified_work(harness, work_item_count, rng):
    """One submitted Mission whose WorkItems are all verified, each with one Artifact."""
    mission_id = harness.create_mission()
    for number in range(work_item_count):
        harness.create_verified_work(mission_id, f"part-{number}", goal=f"Do {rng.random()}")
    harness.coordinator.submit_mission(mission_id)
    try_write_receipt_files(harness.workspace, mission_id)  # As the agent operation does.


def build_active_missions(harness, mission_count, rng):
    for _ in range(mission_count):
        harness.create_verified_work(harness.create_mission(objective=f"Ship {rng.random()}"))


def build_submitted_missions(harness, mission_count, rng):
    """Missions of which a fifth are submitted."""
    build_active_missions(harness, mission_count - mission_count // 5, rng)
    for _ in range(mission_count // 5):
        harness.create_submitted_mission(objective=f"Ship {rng.random()}")


def build_long_history(harness, event_count, rng):
    mission_id = harness.create_mission()
    commands = create_command_stream(harness, mission_id, rng)
    for _ in range(event_count // 1000):
        with harness.authority.begin_batch(ids.get_group_id(mission_id)) as batch:
            for command, text in islice(commands, 1000):
                batch.execute_command(command, text)


def build_receipt_files(harness, receipt_count, rng):
    for number in range(receipt_count // 100):
        chain = build_chain(100, prefix=f"{rng.randrange(2**32):x}-")
        write_receipts(harness.root / f"receipts/{number}.jsonl", *chain)
