"""Benchmarks of 100,000 receipts. The floor is to read, `json.loads` and SHA-256 each one."""

import asyncio
import hashlib
import json
import resource
import statistics
import subprocess
import time

import pytest

from missiondeck.receipts.folder import scan
from missiondeck.receipts.index import ReceiptIndex
from tests.support.console import start_console
from tests.support.programs import MISSIONDECK
from tests.support.receipts import build_chain, build_receipt, encode_jsonl, write_receipts

FULL_SIZE = 100_000


def measure_cpu_seconds(function, repeats=3):
    """Return the minimum CPU time of `function` over `repeats` runs, including child processes."""

    def read_cpu_time():
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    durations = []
    for _ in range(repeats):
        start = read_cpu_time()
        function()
        durations.append(read_cpu_time() - start)
    return min(durations)


def parse_and_hash(paths):
    for path in paths:
        with open(path, "rb") as file:
            for content in file if path.endswith(".jsonl") else [file.read()]:
                json.loads(content)
                hashlib.sha256(content).digest()


def build_random_chain(rng, scale):
    return build_chain(int(FULL_SIZE * scale), prefix=f"{rng.getrandbits(32):08x}-")


@pytest.mark.parametrize("layout", ["one chain", "small files"])
def test_scan_cpu_time(layout, tmp_path, rng, scale, record):
    chain, directory = build_random_chain(rng, scale), tmp_path / "receipts"
    if layout == "one chain":
        paths = [write_receipts(directory / "log.jsonl", *chain)]
    else:
        paths = [
            write_receipts(directory / f"{rng.randrange(100)}/{number}.json", receipt)
            for number, receipt in enumerate(chain)
        ]
    count, paths = len(chain), list(map(str, paths))
    del chain

    def run_scan():
        assert scan(directory).counts()["trusted"] == count

    def run_check_command():
        with open(tmp_path / "report.json", "wb") as report:
            arguments = [MISSIONDECK, "receipts", "check", directory, "--json"]
            subprocess.run(arguments, stdout=report, check=True)

    floor_seconds = measure_cpu_seconds(lambda: parse_and_hash(paths))
    for name, function in (("library", run_scan), ("receipts check --json", run_check_command)):
        seconds = measure_cpu_seconds(function, repeats=2)
        result = f"{seconds:.2f} s, {seconds / floor_seconds:.1f}× the floor"
        target = "≤ 6×" if count == FULL_SIZE else ""
        record(f"{count:,} receipts as {layout}, {name}", result, f"{floor_seconds:.2f} s", target)
    assert json.loads((tmp_path / "report.json").read_bytes())["counts"]["trusted"] == count


def test_append_cpu_time(tmp_path, rng, scale, record):
    chain = build_random_chain(rng, scale)
    log, last, count = write_receipts(tmp_path / "log.jsonl", *chain), chain[-1], len(chain)
    del chain
    index = ReceiptIndex()
    index.update([log])
    durations = []
    for number in range(20):
        last = build_receipt(f"late-{number}", last)
        with log.open("ab") as file:
            file.write(encode_jsonl([last]))
        start = time.process_time()
        assert index.update([log]) == {last["receipt_id"]}
        assert index.problems() == []
        durations.append(time.process_time() - start)
    hash_seconds = measure_cpu_seconds(lambda: hashlib.sha256(log.read_bytes()))
    record(
        f"One receipt appended to a log of {count:,}, indexed",
        f"{statistics.median(durations) * 1000:.0f} ms",
        f"reading and hashing the log: {hash_seconds * 1000:.0f} ms",
    )


async def test_append_to_screen_latency(tmp_path, rng, scale, record):
    chain = build_random_chain(rng, scale)
    log, last, count = write_receipts(tmp_path / "log.jsonl", *chain), chain[-1], len(chain)
    del chain
    async with start_console(tmp_path) as ui:
        await ui.press_keys("4")
        await ui.wait_for_text(last["receipt_id"])
        rows, latencies = ui.view.rows, []
        for number in range(20):
            last = build_receipt(
                f"late-{number}", last, emitted_at=f"2030-01-01T00:00:{number:02}Z"
            )
            await asyncio.sleep(0.3)  # Longer than the debounce interval.
            start = time.perf_counter()
            with log.open("ab") as file:
                file.write(encode_jsonl([last]))
            while len(rows.items) < count + number + 2:
                await asyncio.sleep(0.002)
            latencies.append(time.perf_counter() - start)
            await ui.wait_for_text(last["receipt_id"])
    result = (
        f"median {statistics.median(latencies) * 1000:.0f} ms, worst {max(latencies) * 1000:.0f} ms"
    )
    record(f"One receipt appended to a log of {count:,}, on screen", result, "", "≤ 100 ms")
