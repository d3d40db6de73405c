"""Moving a store into the git directory survives a kill at every step, and concurrent use."""

import errno
import os
import shutil
import signal
import sqlite3
import sys
from contextlib import closing
from io import BytesIO
from itertools import count
from pathlib import Path

import pytest

from missiondeck.missions.audit import audit
from missiondeck.missions.storage.blobs import DirectoryBlobStore, read_verified_blob
from missiondeck.missions.workspace import Workspace
from tests.support.git import create_repository, run_git
from tests.support.programs import FORK_CONTEXT

pytestmark = pytest.mark.fault

# The audit events of the calls that change the file system.
WRITE_EVENTS = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.chmod", "sqlite3.connect"}


@pytest.fixture
def store_url():
    return None


@pytest.fixture(params=["rename", "copy"])
def move_method(request, monkeypatch):
    """With "copy", the git directory behaves as if it were on another file system."""

    def reject_rename(source, target):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    if request.param == "copy":
        monkeypatch.setattr(Path, "rename", reject_rename)
    return request.param


def run_in_process(function, *arguments):
    process = FORK_CONTEXT.Process(target=function, args=arguments)
    process.start()
    process.join()
    return process.exitcode


def open_until_killed(root, step):
    steps = count()

    def kill_at_step(event, arguments):
        is_write = event in WRITE_EVENTS or (event == "open" and arguments[2] & os.O_CREAT)
        if is_write and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(kill_at_step)
    Workspace(root).close()


def commit_and_die(root):
    """Leave a commit that is only in the WAL."""
    with Workspace(root).store.begin_write(None) as queries:
        queries.put_note("test", "last", "commit")
    os.kill(os.getpid(), signal.SIGKILL)


def read_contents(workspace):
    with workspace.store.begin_read() as queries:
        tables = [
            queries.execute_sql(f"SELECT * FROM {table} ORDER BY 1, 2", ())
            for table in ("settings", "events", "commands", "records", "texts", "notes")
        ]
    blobs = workspace.blobs
    return tables, [read_verified_blob(blobs, name) for name in blobs.list_hashes()]


def test_move_survives_a_kill_at_every_step(harness, tmp_path, move_method):
    harness.create_submitted_mission()
    harness.workspace.close()
    root, template = harness.root, tmp_path / "template"
    (root / ".missiondeck/approvals").mkdir(exist_ok=True)
    (root / ".missiondeck/approvals/copy.json").write_text("{}")
    run_in_process(commit_and_die, root)
    assert (root / ".missiondeck/authority.sqlite-wal").stat().st_size
    create_repository(shutil.copytree(root, template))
    with Workspace(root) as workspace:
        expected_contents = read_contents(workspace)
    for step in count():
        shutil.rmtree(root)
        shutil.copytree(template, root, ignore=shutil.ignore_patterns("*.sample"))
        exit_code = run_in_process(open_until_killed, root, step)
        run_in_process(open_until_killed, root, step % 5)  # The recovery is killed too.
        with Workspace.find(root) as workspace:
            assert workspace.store_directory == root / ".git/missiondeck/workspace", step
            assert read_contents(workspace) == expected_contents, step
            assert workspace.list_findings() == []
        assert (root / ".missiondeck/approvals/copy.json").read_text() == "{}"
        assert not list(root.glob(".missiondeck/authority.*")), step
        if exit_code == 0:
            break
        assert exit_code == -signal.SIGKILL
    assert step > 10


def write_until_stopped(root, name, started, stopped, write_count):
    with Workspace(root) as workspace:
        while not stopped.is_set() or write_count.value < 5:
            content_hash, _ = workspace.blobs.put_blob(BytesIO(os.urandom(8)))
            with workspace.store.begin_write(None) as queries:
                queries.put_note(name, str(write_count.value), content_hash)
            write_count.value += 1
            started.set()
            if name == "reconnecting":
                workspace.close()


def test_concurrent_writers_lose_nothing(harness, move_method):
    harness.workspace.close()
    stopped, writers = FORK_CONTEXT.Event(), {}
    for name in ("connected", "reconnecting"):
        started, write_count = FORK_CONTEXT.Event(), FORK_CONTEXT.Value("i", 0)
        process = FORK_CONTEXT.Process(
            target=write_until_stopped, args=(harness.root, name, started, stopped, write_count)
        )
        process.start()
        assert started.wait(30)
        writers[name] = process, write_count
    try:
        create_repository(harness.root)
        openers = [FORK_CONTEXT.Process(target=Workspace, args=[harness.root]) for _ in range(3)]
        for opener in openers:
            opener.start()
        for opener in openers:
            opener.join()
        # A copy waits until no other connection is open.
        assert (harness.root / ".missiondeck/authority.sqlite").exists() == (move_method == "copy")
    finally:
        stopped.set()
    for process in (*openers, *(process for process, _ in writers.values())):
        process.join()
        assert process.exitcode == 0
    Workspace(harness.root).close()
    run_git(harness.root, "clean", "-ffdx")
    with Workspace(harness.root) as workspace, workspace.store.begin_read() as queries:
        for name, (_, write_count) in writers.items():
            hashes = queries.list_notes(name).values()
            assert len(hashes) == write_count.value
            assert set(hashes) <= set(workspace.blobs.list_hashes())
        assert queries.execute_sql("PRAGMA integrity_check", ()) == [("ok",)]


def test_open_workspace_and_monitor_follow_the_move(harness):
    with closing(harness.workspace.open_change_monitor()) as monitor:
        create_repository(harness.root)
        assert run_in_process(Workspace, harness.root) == 0
        run_git(harness.root, "clean", "-ffdx")
        harness.create_submitted_mission()
        assert monitor.wait_for_change(10)
    assert harness.workspace.watch_directory == str(harness.root / ".git/missiondeck/workspace")
    assert audit(harness.workspace) == []


def test_process_of_the_earlier_release_loses_nothing(harness):
    harness.workspace.close()
    directory = harness.workspace.directory
    with closing(sqlite3.connect(directory / "authority.sqlite", autocommit=True)) as connection:
        connection.execute("INSERT INTO notes VALUES ('old', 'before', '1')")
        create_repository(harness.root)
        Workspace(harness.root).close()
        content_hash, _ = DirectoryBlobStore(directory / "artifacts").put_blob(BytesIO(b"late"))
        connection.execute("INSERT INTO notes VALUES ('old', 'after', '2')")
    with Workspace(harness.root) as workspace, workspace.store.begin_read() as queries:
        assert queries.list_notes("old") == {"before": 1, "after": 2}
        assert read_verified_blob(workspace.blobs, content_hash) == b"late"
