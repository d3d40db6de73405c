"""Runs the installed console under steady writes for MISSIONDECK_SOAK_MINUTES.

The project size is constant, except for the Mission's Events, so memory use should be constant.
"""

import os
import re
import shutil
import statistics
import time
from itertools import count
from pathlib import Path

import pytest

from tests.support.acp import build_folder
from tests.support.console import PtyProcess
from tests.support.programs import MISSIONDECK
from tests.support.receipts import build_chain, write_receipts

MINUTES = float(os.environ.get("MISSIONDECK_SOAK_MINUTES", "0"))
FOLDER_COUNT = 20
ROUND_SECONDS = 0.1
ROUNDS_PER_VIEW = 30
PERIOD_COUNT = 10


def iter_write_rounds(harness, rng):
    """In each round, log an ACP event, rewrite a chain of receipts and post a Message."""
    mission_id = harness.create_mission()
    harness.create_verified_work(mission_id)
    folders = [
        build_folder(harness.root / f".acp/{number}", "drafting") for number in range(FOLDER_COUNT)
    ]
    for number in count():
        yield number
        index = rng.randrange(FOLDER_COUNT)
        if (folder := folders[index]).phase == "completed":
            shutil.rmtree(folder)
            folders[index] = build_folder(folder.path, "drafting", objective=f"Objective {number}")
        else:
            folder.advance_step()
        write_receipts(
            harness.root / f"receipts/{index}.jsonl", *build_chain(10, prefix=f"r{number}-")
        )
        harness.coordinator.post_message(mission_id, f"Round {number}")


def read_rss_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) / 1024


@pytest.mark.skipif(not MINUTES, reason="MISSIONDECK_SOAK_MINUTES is not set")
def test_memory_stays_flat(harness, rng, record):
    rounds = iter_write_rounds(harness, rng)
    next(rounds)
    samples_by_period = [[] for _ in range(PERIOD_COUNT)]
    with PtyProcess(MISSIONDECK, harness.root) as terminal:
        terminal.wait_for_output("Ship")
        start_time = time.monotonic()
        while (progress := (time.monotonic() - start_time) / (MINUTES * 60)) < 1:
            deadline = time.monotonic() + ROUND_SECONDS
            view_index, round_in_view = divmod(number := next(rounds), ROUNDS_PER_VIEW)
            if not round_in_view:
                terminal.send_keys("1234"[view_index % 4])
            terminal.output = b""
            while (remaining_seconds := deadline - time.monotonic()) > 0:
                terminal.read_output(remaining_seconds)
            assert terminal.process.poll() is None, terminal.output.decode(errors="replace")
            samples_by_period[int(progress * PERIOD_COUNT)].append(
                read_rss_megabytes(terminal.process)
            )
        terminal.send_keys("1")
        build_folder(harness.root / ".acp/last", "blocked", objective="Awake")
        terminal.wait_for_output("Awake")
    medians = " ".join(f"{statistics.median(samples):.1f}" for samples in samples_by_period)
    description = f"Console RSS by tenths of {MINUTES:g} minutes, {number:,} rounds of writes"
    record(description, f"{medians} MB", target="flat")
