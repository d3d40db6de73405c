"""The shared store, on a server that syncs each commit to its disk."""

import statistics
import time
from contextlib import closing
from functools import partial

import psycopg
import pytest

from missiondeck.missions.audit import audit
from missiondeck.missions.protocol import ids
from tests.support import writers
from tests.support.console import PtyProcess
from tests.support.missions import WorkspaceFixture
from tests.support.postgres import PostgresServer
from tests.support.programs import MISSIONDECK

ROUND_COUNT = 300


@pytest.fixture
def server():
    with closing(PostgresServer(durable=True)) as server:
        yield server


@pytest.fixture
def harness(tmp_path, server):
    harness = WorkspaceFixture(tmp_path / "project", store=server.get_url())
    yield harness
    harness.workspace.close()


def measure_rates(*operations):
    """Return each operation's median calls per second. Interleaving spreads load evenly."""
    samples = [[] for _ in operations]
    for _ in range(ROUND_COUNT):
        for operation, times in zip(operations, samples, strict=True):
            started_at = time.perf_counter()
            operation()
            times.append(time.perf_counter() - started_at)
    return [1 / statistics.median(times) for times in samples]


def create_long_mission(harness, events):
    """Create a Mission and duplicate one Message's rows. Only the row count matters."""
    harness.coordinator.post_message(mission_id := harness.create_mission(), "A Message to repeat")
    group_id = ids.get_group_id(mission_id)
    last_sequence = harness.workspace.get_view(mission_id).event_count
    series = f"generate_series({last_sequence + 1}, {events}) n"
    for table, columns, condition in [
        (
            "events",
            "group_id, n, kind, body",
            f"group_id = '{group_id}' AND sequence = {last_sequence}",
        ),
        ("records", "group_id, kind, id || n, n, label, body", f"sequence = {last_sequence}"),
        ("commands", "actor_id, action_id || n, hash, body, places", "true"),
        ("texts", "hash || n, body", "true"),
    ]:
        last = f"(SELECT * FROM {table} WHERE {condition} LIMIT 1) last"
        harness.execute_sql(f"INSERT INTO {table} SELECT {columns} FROM {last}, {series}")
    return mission_id


def test_sixteen_agents_lose_nothing(harness, server, scale, record):
    messages = int(500 * scale)
    agents = writers.start_concurrent_writers(harness.root, 16, messages)
    started_at = time.perf_counter()
    assert {agent.stdout.readline() for agent in agents.values()} == {"done\n"}
    rate = 16 * messages / (time.perf_counter() - started_at)
    for mission_id, agent in agents.items():
        with agent:
            assert agent.wait() == 0
        texts = [
            entry.text for entry in harness.workspace.list_messages(mission_id, limit=messages + 1)
        ]
        assert texts == [str(number) for number in range(messages)]
    assert audit(harness.workspace) == []
    work = f"PostgreSQL, 16 processes, {16 * messages:,} Commands"
    record(work, f"{rate:,.0f}/s, none lost", "", "none lost")


def test_throughput_as_the_log_grows(harness, server, tmp_path, scale, record):
    server.execute_sql("CREATE DATABASE long")
    long_harness = WorkspaceFixture(tmp_path / "long", store=server.get_url(database="long"))
    events = int(100_000 * scale)
    short_id = create_long_mission(harness, 1000)
    long_id = create_long_mission(long_harness, events)
    with psycopg.connect(server.get_url(), autocommit=True) as connection, long_harness.workspace:
        connection.execute("CREATE TABLE floor (body TEXT)")
        short_rate, long_rate, floor = measure_rates(
            partial(harness.coordinator.post_message, short_id, "One more"),
            partial(long_harness.coordinator.post_message, long_id, "One more"),
            partial(connection.execute, "INSERT INTO floor VALUES (%s)", ["x" * 900]),
        )
        assert long_harness.workspace.get_view(long_id).event_count == events + ROUND_COUNT
    record(
        f"PostgreSQL, one process, {events:,} Events",
        f"{long_rate:,.0f} Commands/s, {long_rate / short_rate:.2f}× the rate at 1,000",
        f"{floor:,.0f} bare commits/s",
        "flat",
    )


def test_commit_to_another_screen(harness, rng, scale, record):
    for _ in range(int(160 * scale)):
        harness.create_mission()
    samples = []
    with PtyProcess(MISSIONDECK, harness.root, size=(140, 250)) as terminal:
        terminal.wait_for_output("Ship exports")
        for number in range(40):
            while terminal.read_output(rng.uniform(0.1, 0.2)):
                pass
            harness.create_mission(objective=f"Arrived{number}.")
            started_at = time.perf_counter()
            terminal.wait_for_output(f"Arrived{number}.", len(terminal.output))
            samples.append(time.perf_counter() - started_at)
    p95 = statistics.quantiles(samples, n=20)[-1] * 1000
    work = f"PostgreSQL, commit to another process's screen, {int(160 * scale)} Missions"
    record(work, f"p95 {p95:.0f} ms", "", "≤ 100 ms")
