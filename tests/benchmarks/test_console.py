"""Latency and resource use of the installed console, measured on a pseudo-terminal."""

import json
import os
import statistics
import sys
import threading
import time
from contextlib import contextmanager
from functools import partial
from itertools import cycle, islice
from pathlib import Path

from missiondeck.missions.protocol import ids
from tests.benchmarks.test_authority import create_command_stream
from tests.support.acp import build_folder
from tests.support.console import PtyProcess
from tests.support.programs import MISSIONDECK, run_cli

BASELINE_APP_SOURCE = """
from textual.app import App
from textual.widgets import Static
class Bare(App):
    def compose(self):
        yield Static("first frame")
Bare().run()
"""


def build_project(root, count, rng):
    phases = ["drafting", "reviewing", "decision_review", "completed"]
    folders = [
        build_folder(root / f"f{n:04}", rng.choice(phases), objective=f"Objective {n:04}")
        for n in range(count)
    ]
    run_cli("status", root)
    return folders


def measure_latency(terminal, text, trigger):
    """Return the milliseconds from calling `trigger` until `text` is in the output."""
    drain_deadline = time.monotonic() + 0.5  # Under steady writes the output may never pause.
    while terminal.read_output(0.03) and time.monotonic() < drain_deadline:
        pass
    start, start_time = len(terminal.output), time.perf_counter()
    trigger()
    terminal.wait_for_output(text, start)
    return (time.perf_counter() - start_time) * 1000


def measure_rename_latency(terminal, folder, name):
    return measure_latency(terminal, name, lambda: folder.update_protocol(objective=name))


@contextmanager
def run_background_writes(folders):
    def write_documents():
        for folder in cycle(folders):
            if stop_event.wait(0.02):
                return
            folder.append_text("decisions.md", "\nOne more thought.\n")

    stop_event, writer = threading.Event(), threading.Thread(target=write_documents)
    writer.start()
    try:
        yield
    finally:
        stop_event.set()
        writer.join()


def measure_typing_latencies(terminal, text):
    steps = [(key, text[: n + 1]) for n, key in enumerate(text)]
    steps += [("\x7f", text[:n]) for n in range(len(text) - 1, 0, -1)]
    return [
        measure_latency(terminal, f"{expected_text}\x1b", partial(terminal.send_keys, key))
        for key, expected_text in steps
    ]


def compute_p95(latencies):
    return statistics.quantiles(latencies, n=20)[-1]


def measure_first_frame(text, *command):
    start_time = time.perf_counter()
    with PtyProcess(*command) as terminal:
        terminal.wait_for_output(text)
        return (time.perf_counter() - start_time) * 1000


def test_first_frame(tmp_path, rng, scale, record):
    count = int(1000 * scale)
    build_project(tmp_path, count, rng)
    runs = [
        (
            measure_first_frame("Objective", MISSIONDECK, tmp_path),
            measure_first_frame("first frame", sys.executable, "-c", BASELINE_APP_SOURCE),
        )
        for _ in range(9)
    ]
    console_ms, baseline_ms = map(min, zip(*runs, strict=True))
    description = f"First frame with rows, warm, {count:,} folders"
    record(
        description,
        f"{console_ms:.0f} ms, {console_ms / baseline_ms:.2f}×",
        f"bare Textual {baseline_ms:.0f} ms",
        "≤ 1.5×",
    )


def test_write_to_screen_and_idle(tmp_path, rng, scale, record):
    count = int(1000 * scale)
    folders = build_project(tmp_path, count, rng)
    watched = build_folder(tmp_path / "watched", "blocked")
    with PtyProcess(MISSIONDECK, tmp_path) as terminal:
        terminal.wait_for_output("Gates")
        time.sleep(4)
        latencies = [measure_rename_latency(terminal, watched, f"Renamed{n}.") for n in range(40)]
        record(
            f"Write to screen, {count:,} folders",
            f"p95 {compute_p95(latencies):.0f} ms",
            "",
            "≤ 100 ms",
        )

        with run_background_writes(rng.sample(folders, 20)):
            latencies = [
                measure_rename_latency(terminal, watched, f"Steady{n}.") for n in range(40)
            ]
        description = f"Write to screen, {count:,} folders, beside 50 other writes a second"
        record(description, f"p95 {compute_p95(latencies):.0f} ms", "", "≤ 100 ms")

        while terminal.read_output(3):
            pass
        stat_path = Path(f"/proc/{terminal.process.pid}/stat")
        if stat_path.exists():
            before, output_length = stat_path.read_text().split(), len(terminal.output)
            time.sleep(20)
            terminal.read_output(0)
            after = stat_path.read_text().split()
            ticks = sum(
                int(after[field_index]) - int(before[field_index]) for field_index in (13, 14)
            )
            cpu = ticks / os.sysconf("SC_CLK_TCK") / 20
            memory = int(after[23]) * os.sysconf("SC_PAGE_SIZE") / 1e6
            byte_count = len(terminal.output) - output_length
            result = f"{cpu:.2%} CPU, {memory:.0f} MB, {byte_count} bytes drawn"
            record(f"Idle, {count:,} folders", result, "", "≤ 0.7%, ≤ 100 MB")


def test_key_latency_in_a_long_log(tmp_path, rng, scale, record):
    count = int(100_000 * scale)
    folder = build_folder(tmp_path / "long", "drafting")
    first_event = json.loads(folder.read_file("events.jsonl").splitlines()[0])
    draft = first_event | {"event": "deliverable_drafted", "reply_to": 1}
    draft |= {"role": "primary", "doc": folder.ref}
    events = (draft | {"seq": n, "summary": f"Draft {n}."} for n in range(2, count + 1))
    folder.append_text("events.jsonl", "".join(json.dumps(event) + "\n" for event in events))
    with PtyProcess(MISSIONDECK, tmp_path) as terminal:
        terminal.wait_for_output("Gates")
        terminal.send_keys("\r")
        terminal.wait_for_output(f"of {count:,}")
        time.sleep(4)
        latencies = [
            measure_latency(
                terminal, f"seq {count - step_count:,} of", lambda: terminal.send_keys("h")
            )
            for step_count in range(1, 61)
        ]
        filter_latencies = [measure_latency(terminal, "▏", lambda: terminal.send_keys("/"))]
        filter_latencies += measure_typing_latencies(
            terminal, f"drafted draft {rng.randrange(count)}"
        )
    record(
        f"Key to frame, a step among {count:,} rows",
        f"p95 {compute_p95(latencies):.0f} ms",
        "",
        "≤ 30 ms",
    )
    result = f"p95 {compute_p95(filter_latencies):.0f} ms, worst {max(filter_latencies):.0f} ms"
    record(f"Key to frame, filtering {count:,} rows", result, "", "≤ 30 ms")


def test_key_latency_in_a_long_mission(harness, rng, scale, record):
    mission_id = harness.create_mission()
    commands = create_command_stream(harness, mission_id, rng)
    while (count := harness.workspace.get_view(mission_id).event_count) < 100_000 * scale:
        with harness.authority.begin_batch(ids.get_group_id(mission_id)) as batch:
            for command, text in islice(commands, 1000):
                batch.execute_command(command, text)
    run_cli("status", harness.root)
    with PtyProcess(MISSIONDECK, harness.root) as terminal:
        terminal.wait_for_output("part-1")
        terminal.send_keys("\r")
        terminal.wait_for_output("Conversations")
        time.sleep(4)
        list_ms = measure_latency(
            terminal, f"seq {count - 1:,} of", lambda: terminal.send_keys("h")
        )
        replay_ms = list_ms + measure_latency(
            terminal, "The Mission then", lambda: terminal.send_keys("h")
        )
        latencies = [
            measure_latency(
                terminal, f"seq {count - step_count:,} of", lambda: terminal.send_keys("h")
            )
            for step_count in range(3, 63)
        ]
    result = f"listed in {list_ms:,.0f} ms, replayed in {replay_ms:,.0f} ms"
    record(f"First step back among a Mission's {count:,} Events", result)
    record(
        f"Key to frame, among {count:,} Events",
        f"p95 {compute_p95(latencies):.0f} ms",
        "",
        "≤ 30 ms",
    )


def test_opening_a_long_document(tmp_path, rng, scale, record):
    folder = build_folder(tmp_path / "long", "drafting")
    text = "Opening words.\n"
    while len(text) < 200_000 * scale:
        paragraph = " ".join(rng.choices(["export", "**queue**", "`retry`", "[a](b)", "the"], k=40))
        text += f"\n## Section\n\n{paragraph}\n\n"
        text += f"- {paragraph[:60]}\n- item\n\n```python\nx = f(1)\n```\n"
    folder.write_file("proposal.md", text)
    with PtyProcess(MISSIONDECK, tmp_path) as terminal:
        terminal.wait_for_output("Gates")
        terminal.send_keys("\r")
        terminal.wait_for_output("Overview")
        open_ms = measure_latency(terminal, "Opening words.", lambda: terminal.send_keys("."))
        terminal.send_keys("s")
        help_ms = measure_latency(terminal, "Keys", lambda: terminal.send_keys("?"))
    record("Key to frame, opening help while a long document loads", f"{help_ms:.0f} ms")
    record(f"Open a {len(text) // 1000} KB document", f"{open_ms:.0f} ms", "", "≤ 1,000 ms")
