"""A saved scan is reused only while it equals a new one."""

import asyncio
import os
import shutil
import sqlite3
import sys
import time
from contextlib import closing

import pytest

from missiondeck.common import timestamps
from missiondeck.crypto.pin_directory import get_pin_directory
from missiondeck.missions.workspace import Workspace
from missiondeck.projection.deck import Deck
from missiondeck.projection.indexers import source_reader, submission_poller
from tests.support.programs import run_cli
from tests.support.receipts import build_receipt, build_status, write_receipts


async def read_snapshot(root, **options):
    await asyncio.sleep(0.03)  # A newer file has no stable fingerprint.
    async with Deck([root], **options) as deck:
        return await asyncio.to_thread(deck.read_snapshot)


def describe_snapshot(snapshot):
    rows = [(row.kind, row.reason, row.verdict, row.size) for row in snapshot.inbox]
    missions = [row._replace(offline_since=None) for row in snapshot.missions]
    return rows, missions, snapshot.receipts, snapshot.problems


def forbid_reads(monkeypatch):
    monkeypatch.setattr(source_reader.SourceReader, "request_read", None)


@pytest.fixture
async def mission_id(harness):
    harness.approve_mission(harness.create_submitted_mission())
    (harness.root / "docs").mkdir()
    (harness.root / "docs/a.md").write_bytes(b"A\n")
    mission_id = harness.create_submitted_mission({"docs/a.md": b"A\n"})
    await read_snapshot(harness.root)
    return mission_id


async def test_unchanged_workspace_is_not_opened(harness, mission_id, monkeypatch):
    async with Deck([harness.root]) as deck:
        expected = await deck.refresh()
    (harness.root / "unrelated.txt").write_text("Unrelated")
    monkeypatch.setattr(Workspace, "__init__", None)
    snapshot = await read_snapshot(harness.root)
    assert snapshot._replace(receipts_version=expected.receipts_version) == expected
    assert [row.verdict for row in snapshot.attention_rows] == ["go"]
    assert snapshot.missions[0].approval == "verified"


def send_command(harness, mission_id):
    harness.coordinator.plan_work(mission_id, "more")


def edit_record(harness, mission_id):
    with closing(sqlite3.connect(harness.workspace.store.location)) as connection, connection:
        connection.execute(
            "UPDATE records SET body = replace(body, 'Ship exports', 'Ship exporTs')"
        )


def edit_record_and_checkpoint_the_log(harness, mission_id):
    edit_record(harness, mission_id)
    harness.workspace.store.purge_deleted_text()


def edit_blob(harness, mission_id):
    harness.overwrite_blob(harness.get_mission(mission_id).submission.record_hash, b"{}")


def edit_submitted_file(harness, mission_id):
    path = harness.root / "docs/a.md"
    status = path.stat()
    path.write_bytes(b"B\n")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def replace_directory_with_link(harness, mission_id):
    (harness.root / "docs").symlink_to((harness.root / "docs").rename(harness.root / "moved"))


def write_failed_receipt(harness, mission_id):
    goal_hash = harness.get_mission(mission_id).goal_hash
    receipt = build_receipt("r1", payload=build_status("failed"), goal_hash=goal_hash)
    write_receipts(harness.root / "receipts/r.jsonl", receipt)


def delete_pins(harness, mission_id):
    shutil.rmtree(get_pin_directory())


def delete_store(harness, mission_id):
    shutil.rmtree(harness.workspace.store_directory)


@pytest.mark.parametrize(
    "change_project",
    [
        send_command,
        edit_record,
        edit_record_and_checkpoint_the_log,
        edit_blob,
        edit_submitted_file,
        replace_directory_with_link,
        write_failed_receipt,
        delete_pins,
        delete_store,
    ],
)
async def test_change_is_never_hidden(harness, mission_id, change_project):
    before = describe_snapshot(await read_snapshot(harness.root))
    change_project(harness, mission_id)
    snapshots = [describe_snapshot(await read_snapshot(harness.root)) for _ in range(2)]
    async with Deck([harness.root]) as deck:
        assert snapshots == [describe_snapshot(await deck.refresh())] * 2
    assert snapshots[0] != before


async def test_expired_lease_is_reported(harness, monkeypatch):
    harness.worker.start_work(harness.create_queued_work(harness.create_mission()), leaseSeconds=60)
    assert not (await read_snapshot(harness.root)).attention_rows
    later = time.time() + 61
    monkeypatch.setattr(time, "time_ns", lambda: int(later * 1e9))
    monkeypatch.setattr(
        timestamps, "get_current_timestamp", lambda: timestamps.format_unix_seconds(later + 1)
    )
    assert [row.kind for row in (await read_snapshot(harness.root)).attention_rows] == ["lapsed"]


async def test_missing_verdict_is_polled_and_saved(harness, monkeypatch):
    harness.create_submitted_mission()
    assert (await read_snapshot(harness.root, should_poll=False)).inbox[0].verdict is None
    forbid_reads(monkeypatch)
    assert (await read_snapshot(harness.root)).inbox[0].verdict == "go"
    monkeypatch.setattr(submission_poller, "review", None)
    assert (await read_snapshot(harness.root)).inbox[0].verdict == "go"


async def test_search_after_a_reused_scan(harness, monkeypatch):
    mission_id = harness.create_mission()
    harness.worker.post_message(
        mission_id, "About dispatch", workItemId=harness.create_active_work(mission_id)
    )
    await read_snapshot(harness.root)
    for _ in range(2):  # The first search builds the index.
        async with Deck([harness.root]) as deck:
            await asyncio.to_thread(deck.read_snapshot)
            assert {hit.kind for hit in await deck.search("dispatch")} == {"message", "receipt"}
        forbid_reads(monkeypatch)


def test_warm_status_loads_no_slow_library(harness):
    harness.create_submitted_mission()
    harness.workspace.close()
    for _ in range(3):  # Closing the store and creating the cache also change files.
        time.sleep(0.03)
        result = run_cli("status", cwd=harness.root, under=[sys.executable, "-X", "importtime"])
    assert "GO" in result.stdout
    modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "sqlite3" in modules
    assert modules.isdisjoint({"asyncio", "click", "pydantic"})
