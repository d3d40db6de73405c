"""Latency of the review screen and of `review --diff`, on modules of the standard library."""

import sysconfig
import time
from functools import partial
from pathlib import Path

from tests.benchmarks.test_console import compute_p95, measure_latency
from tests.console.missions.test_review_diff import create_second_round
from tests.support.console import PtyProcess
from tests.support.programs import MISSIONDECK, run_cli

FILE_COUNT = 273


def edit_random_lines(content, rng):
    lines = content.split(b"\n")
    for index in rng.sample(range(len(lines)), 3):
        lines[index] += b" # edited"
    return b"\n".join([b"# FirstLine", *lines])


def measure_command(*arguments, cwd):
    start_time = time.perf_counter()
    assert run_cli(*arguments, cwd=cwd).returncode == 0
    return time.perf_counter() - start_time


def open_review(terminal, text):
    """Return the milliseconds from the inbox until `text` is on screen."""
    terminal.wait_for_output("hashes match")
    time.sleep(1)
    return measure_latency(terminal, text, partial(terminal.send_keys, "\r"))


def test_many_changed_files(harness, rng, record):
    root = Path(sysconfig.get_path("stdlib"))
    paths = [
        path for path in sorted(root.glob("[!s]*/*.py")) if 3000 < path.stat().st_size < 60_000
    ]
    old_files = {str(path.relative_to(root)): path.read_bytes() for path in paths[:FILE_COUNT]}
    new_files = {name: edit_random_lines(content, rng) for name, content in old_files.items()}
    mission_id = create_second_round(harness, old_files, new_files)
    with PtyProcess(MISSIONDECK, harness.root) as terminal:
        latency = open_review(terminal, "FirstLine")
    record(f"Inbox to a diff of {len(new_files)} files", f"{latency:.0f} ms", "", "≤ 200 ms")
    diff_seconds, poll_seconds = (
        min(measure_command("review", mission_id, *options, cwd=harness.root) for _ in range(5))
        for options in (["--diff"], [])
    )
    record(
        f"`review --diff` of {len(new_files)} files",
        f"{diff_seconds:.2f} s",
        f"`review` alone {poll_seconds:.2f} s",
        "≤ 0.45 s",
    )


def test_keys_in_a_large_diff(harness, record):
    line = b"".join(b"let q%d=(m,n)=>m*n;" % n for n in range(45_000))
    old_files = {"a.py": b"".join(b"x%d = f(%d)\n" % (n, n) for n in range(50_000))}
    new_files = {"a.py": old_files["a.py"].replace(b"0)\n", b"1)\n"), "b.js": line}
    create_second_round(harness, old_files, new_files)
    with PtyProcess(MISSIONDECK, harness.root) as terminal:
        open_review(terminal, "x0")
        for description, first_keys, keys in (
            ("50,000 lines", "]", ["j", "}", "\x1b[6~", "k"]),
            ("a 1 MB line", "]", ["j", "\x1b[6~", "k", "j"]),
        ):
            measure_latency(terminal, "▶", partial(terminal.send_keys, first_keys))
            latencies = [
                measure_latency(terminal, "\x1b[", partial(terminal.send_keys, key))
                for key in keys * 15
            ]
            result = f"p95 {compute_p95(latencies):.0f} ms"
            record(f"A key in a diff of {description}", result, "", "≤ 50 ms")
