import importlib.util
import os
import resource
import statistics
import subprocess
import time

import pytest

from missiondeck.acp.folder import read_folder
from missiondeck.acp.history.versions import DocumentVersions
from missiondeck.acp.timeline import Timeline
from missiondeck.acp.validation.state_machine import PHASES
from missiondeck.acp.writer import append_event
from tests.support.acp import build_folder, extend_log, get_reference_command
from tests.support.programs import MISSIONDECK, require_peer_path

ARGUMENTS_BY_COMMAND = {
    "validate": "",
    "next": "--participant billing",
    "wait": "--participant platform",
    "append": "--participant platform --event decision_proposed --summary Again --reply-to 1",
    "init": "--participant a --participant b --objective Ship --completion Agreed "
    "--primary-deliverable-type adr",
}


def format_milliseconds(seconds):
    return f"{seconds * 1000:.1f} ms"


def compute_p95(samples):
    return statistics.quantiles(samples, n=20, method="inclusive")[-1]


def measure_cpu_seconds(command, environment):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, env=environment, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


@pytest.mark.parametrize("name", ARGUMENTS_BY_COMMAND)
def test_command_cpu_time(tmp_path, record, name):
    # Both sides get cached bytecode, as they have once installed.
    environment = os.environ | {"PYTHONPYCACHEPREFIX": str(tmp_path / "bytecode")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    folder = build_folder(tmp_path / "a", "decision_review")
    programs = ([MISSIONDECK, "acp", name], get_reference_command(2, name))
    samples = ([], [])
    for index in range(42):
        target = tmp_path / str(index) if name == "init" else folder
        command = [*programs[index % 2], "--folder", target, *ARGUMENTS_BY_COMMAND[name].split()]
        samples[index % 2].append(measure_cpu_seconds(command, environment))
    missiondeck_time, reference_time = (
        format_milliseconds(statistics.median(program_samples)) for program_samples in samples
    )
    assert read_folder(target).valid
    record(f"`acp {name}`, CPU", missiondeck_time, f"reference {reference_time}", "no slower")


def test_validation_throughput(tmp_path, record, rng, scale):
    source = require_peer_path("ACP_V2_SCRIPTS") / "_acp.py"
    specification = importlib.util.spec_from_file_location("reference", source)
    reference = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(reference)
    folders = [
        build_folder(tmp_path / str(index), rng.choice(PHASES)).path
        for index in range(int(5000 * scale))
    ]
    started_at = time.process_time()
    assert all(read_folder(folder).valid for folder in folders)
    reference_started_at = time.process_time()
    assert not any(reference.validate_folder(folder)[0] for folder in folders)
    missiondeck_time = format_milliseconds(reference_started_at - started_at)
    reference_time = format_milliseconds(time.process_time() - reference_started_at)
    record(
        f"Validate {len(folders):,} v2 folders, one core",
        missiondeck_time,
        f"reference {reference_time}",
        "2× faster",
    )


def test_wait_latency(tmp_path, record, rng):
    delays = []
    for index in range(20):
        folder = build_folder(tmp_path / str(index), "drafting", version=1)
        command = [MISSIONDECK, "acp", "wait", "--folder", folder, "--participant", "billing"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as waiter:
            assert waiter.stdout.readline().startswith(b"waiting")
            time.sleep(rng.uniform(0, 0.05))
            started_at = time.perf_counter()
            append_event(folder, "platform", "proposal_submitted", "Ready.", reply_to=1)
            assert waiter.wait() == 0
            delays.append(time.perf_counter() - started_at)
    result = f"p95 {format_milliseconds(compute_p95(delays))}"
    record(
        "Start of an append to the exit of `acp wait`",
        result,
        "reference polls every 2 s",
        "≤ 100 ms",
    )


def test_timeline_step_latency(tmp_path, record, rng, scale):
    event_count = int(100_000 * scale)
    folder = extend_log(build_folder(tmp_path, "decision_review"), event_count)
    started_at = time.process_time()
    collaboration = read_folder(folder)
    timeline, versions = Timeline(collaboration), DocumentVersions(collaboration)
    record(
        f"Open a log of {event_count:,} events",
        format_milliseconds(time.process_time() - started_at),
    )
    samples = []
    for seq in rng.sample(range(1, event_count + 1), 200):
        started_at = time.perf_counter()
        assert timeline.step(seq).event.seq == seq
        for name in versions.document_names:
            versions.diff_with_previous(name, seq)
        samples.append(time.perf_counter() - started_at)
    record(
        f"One step in {event_count:,} events",
        f"p95 {compute_p95(samples) * 1000:.2f} ms",
        "",
        "≤ 30 ms drawn",
    )
