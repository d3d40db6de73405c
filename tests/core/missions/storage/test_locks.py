"""A stalled writer or an open reader does not block a SQLite store for ever."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from missiondeck.errors import IncompleteError
from missiondeck.missions.storage import sqlite, store_directory
from missiondeck.missions.storage.file_locks import LockTimeoutError
from missiondeck.missions.workspace import Workspace

pytestmark = [
    pytest.mark.fault,
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists the holders of locks"),
]

HOLD_DIRECTORY_LOCK = "import fcntl, os; fcntl.flock(os.open('.', os.O_RDONLY), fcntl.LOCK_EX)"
CONNECT = "import sqlite3; store = sqlite3.connect('authority.sqlite', autocommit=True)"
HOLD_WRITE_TRANSACTION = f"{CONNECT}; store.execute('BEGIN IMMEDIATE')"
HOLD_READ_TRANSACTION = f"{CONNECT}; store.execute('BEGIN'); store.execute('SELECT * FROM texts')"
SECRET = "correct-horse-battery-staple"


@pytest.fixture
def store_url():
    return None


@contextmanager
def run_holder(harness, statement):
    with subprocess.Popen(
        [sys.executable, "-c", f"{statement}; print(flush=True); import sys; sys.stdin.read()"],
        cwd=harness.workspace.store_directory,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as process:
        assert process.stdout.readline()
        yield process


def is_secret_on_disk(harness):
    # Another process, because closing a descriptor would release this one's SQLite locks.
    arguments = ["grep", "-rq", SECRET, harness.workspace.store_directory]
    return subprocess.run(arguments).returncode == 0


@pytest.mark.parametrize("statement", [HOLD_DIRECTORY_LOCK, HOLD_WRITE_TRANSACTION])
def test_stalled_writer_is_named(harness, monkeypatch, statement):
    mission_id = harness.create_mission()
    harness.workspace.close()
    monkeypatch.setattr(store_directory, "LOCK_TIMEOUT_SECONDS", 0.3)
    with run_holder(harness, statement) as holder:
        with pytest.raises(LockTimeoutError, match=rf"by process {holder.pid} \(python.* -c imp"):
            harness.coordinator.post_message(mission_id, "blocked")
        with Workspace(harness.root) as reader:
            assert reader.list_messages(mission_id) == []
    monkeypatch.setattr(store_directory, "LOCK_TIMEOUT_SECONDS", 30)
    harness.coordinator.post_message(mission_id, "unblocked")
    assert len(harness.workspace.list_messages(mission_id)) == 1


def test_redaction_with_an_open_reader_is_reported_and_completed_later(harness, monkeypatch):
    mission_id = harness.create_mission()
    message_id = harness.coordinator.post_message(mission_id, SECRET)
    monkeypatch.setattr(sqlite, "PURGE_TIMEOUT_SECONDS", 0.1)
    with run_holder(harness, HOLD_READ_TRANSACTION) as holder:
        with pytest.raises(IncompleteError, match=f"still on disk.*process {holder.pid} "):
            harness.owner.redact_message(mission_id, message_id, "leak")
        assert is_secret_on_disk(harness)
        assert [finding.rule for finding in harness.workspace.list_findings()] == ["pending-purge"]
    with Workspace(harness.root) as workspace:
        assert workspace.list_findings() == []
    assert not is_secret_on_disk(harness)


def test_waiting_redaction_does_not_block_writers(harness, monkeypatch):
    mission_id = harness.create_mission()
    message_id = harness.coordinator.post_message(mission_id, SECRET)
    monkeypatch.setattr(sqlite, "PURGE_TIMEOUT_SECONDS", 100)
    with ThreadPoolExecutor(1) as pool, run_holder(harness, HOLD_READ_TRANSACTION):
        redaction = pool.submit(harness.owner.redact_message, mission_id, message_id, "leak")
        for _ in range(20):
            harness.coordinator.post_message(mission_id, "not blocked")
        assert not redaction.done()
    redaction.result()
    assert not is_secret_on_disk(harness)
