"""Signed, durable Commands through the library, and opening a Mission, as its history grows."""

import sqlite3
from contextlib import closing
from itertools import islice
from statistics import median
from time import perf_counter

import pytest

from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.service.signer import DocumentSigner, hash_salted_text
from missiondeck.missions.workspace import Workspace
from tests.support.programs import run_cli_json
from tests.support.sdk import run_sdk_scenario

WORK_ITEM_COUNT = 50
SAMPLE_SIZE = 2000


def create_command_stream(harness, mission_id, rng):
    """Return an endless iterator of a Worker's signed Messages, usage and lease renewals."""
    work = [
        harness.create_active_work(mission_id, f"part-{number}")
        for number in range(WORK_ITEM_COUNT)
    ]
    lease_payloads = [
        harness.worker.get_lease_fields(work_id) | {"workItemId": work_id} for work_id in work
    ]
    signer = DocumentSigner(harness.worker.signer.actor, harness.worker.signer.key)
    group_id = ids.get_group_id(mission_id)

    def generate_commands():
        while True:
            kind = rng.choice(
                [CommandKind.POST_MESSAGE, CommandKind.RECORD_USAGE, CommandKind.RENEW_LEASE]
            )
            text = None
            payload = rng.choice(lease_payloads)
            if kind == CommandKind.POST_MESSAGE:
                text, content_hash = hash_salted_text(rng.randbytes(rng.randrange(10, 200)).hex())
                payload = {"messageId": ids.generate_id("message"), "contentHash": content_hash}
            elif kind == CommandKind.RECORD_USAGE:
                payload = payload | {"usageDelta": {"modelTokens": rng.randrange(1, 9000)}}
            yield (
                signer.sign_command(kind, payload, group_id, session_epoch=1, membership_epoch=2),
                text,
            )

    return generate_commands()


def measure_command_rate(authority, commands):
    start_time = perf_counter()
    for command, text in islice(commands, SAMPLE_SIZE):
        authority.execute_command(command, text)
    return SAMPLE_SIZE / (perf_counter() - start_time)


def measure_sqlite_commit_rate(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE bare (body)"
        )
        start_time = perf_counter()
        for _ in range(SAMPLE_SIZE):
            connection.execute("INSERT INTO bare VALUES (?)", ["x" * 900])
        return SAMPLE_SIZE / (perf_counter() - start_time)


def measure_open_seconds(root, mission_id):
    """Time opening the store and reading the Mission, its last 200 Events and Messages."""
    start_time = perf_counter()
    with Workspace(root) as workspace:
        view = workspace.get_view(mission_id)
        assert len(workspace.list_events(mission_id, view.event_count - 200)) == 200
        assert workspace.list_messages(mission_id, limit=200)
    return perf_counter() - start_time


def test_commands_and_opening_as_history_grows(harness, rng, scale, record, tmp_path):
    events, mission_id = int(100_000 * scale), harness.create_mission()
    commands = create_command_stream(harness, mission_id, rng)
    with Workspace(harness.root) as workspace:
        initial_rate = measure_command_rate(workspace.authority, commands)
        while workspace.get_view(mission_id).event_count < events:
            with workspace.authority.begin_batch(ids.get_group_id(mission_id)) as batch:
                for command, text in islice(commands, 1000):
                    batch.execute_command(command, text)
        final_rate = measure_command_rate(workspace.authority, commands)
    record(
        f"Signed, durable Commands, library: new Mission, then at {events:,} Events",
        f"{initial_rate:,.0f}/s, then {final_rate:,.0f}/s",
        f"bare SQLite commits {measure_sqlite_commit_rate(tmp_path / 'bare'):,.0f}/s",
        "≥ 1,000/s, flat",
    )
    first_ms, *repeat_ms = (measure_open_seconds(harness.root, mission_id) * 1000 for _ in range(6))
    record(
        f"Open a Mission of {events:,} Events and {WORK_ITEM_COUNT} WorkItems, library",
        f"{first_ms:.1f} ms, again {median(repeat_ms):.1f} ms",
        target="≤ 20 ms",
    )
    for command in (("review", mission_id), ("status",), ("audit",)):
        start_time = perf_counter()
        run_cli_json(*command, cwd=harness.root)
        record(f"`{command[0]}` at {events:,} Events, CLI", f"{perf_counter() - start_time:.2f} s")


@pytest.mark.parametrize("events", [100, 3000])
def test_command_rate_compared_with_the_sdk(harness, rng, record, tmp_path, events):
    sdk_rate = run_sdk_scenario("chatter", tmp_path, rng.random(), events)["commands_per_second"]
    commands = create_command_stream(harness, harness.create_mission(), rng)
    with Workspace(harness.root) as workspace:
        for command, text in islice(commands, events):
            workspace.authority.execute_command(command, text)
        command_rate = measure_command_rate(workspace.authority, commands)
    record(
        f"Commands after {events:,} Events, library",
        f"{command_rate:,.0f}/s",
        f"SDK {sdk_rate:.2f}/s",
        "≥ 2×",
    )
