"""Stores are private, and stay readable when they are read-only or on a network file system."""

import errno
import fcntl
import os
import shutil
import sys
import tempfile
from contextlib import closing

import pytest

from missiondeck.common import filesystem
from missiondeck.missions.audit import audit
from missiondeck.missions.backup import export_workspace, import_workspace
from missiondeck.missions.errors import StoreError
from missiondeck.missions.setup import init_workspace
from missiondeck.missions.storage import migrations, network_mounts, project_paths
from missiondeck.missions.storage.migrations import StoreFormat, StoreMigration
from missiondeck.missions.workspace import Workspace
from tests.support.git import create_repository, run_git
from tests.support.missions import PASSPHRASE, WorkspaceFixture
from tests.support.programs import run_cli

# File permissions apply to root only without CAP_DAC_OVERRIDE.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []


@pytest.fixture
def store_url():
    return None


@pytest.fixture
def mount_network(monkeypatch):
    def mount_network(path):
        mount_point = str(path).replace(" ", r"\040")
        table = f"/dev/sda1 / ext4 rw 0 0\nserver:/export {mount_point} nfs4 rw 0 0\n"
        monkeypatch.setattr(network_mounts, "_read_mount_table", lambda _: table)
        monkeypatch.setattr(sys, "platform", "linux")

    return mount_network


def list_shared_paths(directory):
    return [path for path in (directory, *directory.rglob("*")) if path.stat().st_mode & 0o077]


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_new_and_existing_stores_are_private(tmp_path):
    previous_umask = os.umask(0)
    try:
        harness = WorkspaceFixture(create_repository(tmp_path / "project"))
        harness.create_submitted_mission()
        export_workspace(harness.workspace, tmp_path / "export.zip")
    finally:
        os.umask(previous_umask)
    directory = harness.workspace.store_directory
    assert list_shared_paths(directory) == list_shared_paths(tmp_path / "export.zip") == []
    harness.workspace.close()
    for path in (directory, *directory.rglob("*")):
        path.chmod(path.stat().st_mode | 0o055)
    Workspace(harness.root).close()
    assert list_shared_paths(directory) == []


@pytest.mark.parametrize("omitted_files", [(), ("*-shm",), ("*-shm", "*-wal")])
def test_read_only_snapshot_is_audited_and_exported(harness, tmp_path, omitted_files):
    mission_id = harness.create_submitted_mission()
    if "*-wal" in omitted_files:
        harness.workspace.close()
    root = tmp_path / "snapshot"
    shutil.copytree(harness.root, root, ignore=shutil.ignore_patterns(*omitted_files))
    run_git(root, "init", "--template=")  # The move into the git directory is pending too.
    files = read_files(root)
    for path in (root, *root.rglob("*")):
        path.chmod(path.stat().st_mode & ~0o222)
    for arguments in (["audit"], ["export", tmp_path / "export.zip"], ["review", mission_id]):
        result = run_cli(*arguments, cwd=root, under=UNPRIVILEGED)
        assert (result.returncode, result.stderr) == (0, "")
    assert read_files(root) == files
    import_workspace(tmp_path / "restored", tmp_path / "export.zip")
    with Workspace(tmp_path / "restored") as restored:
        assert restored.list_events(mission_id) == harness.workspace.list_events(mission_id)


def test_read_only_store_is_migrated_in_a_temporary_copy(
    harness, mount_network, monkeypatch, tmp_path
):
    harness.create_submitted_mission()
    harness.workspace.close()
    files = read_files(harness.root)
    step = StoreMigration(lambda queries: queries.put_note("migration", "done", True))
    steps = [*map(StoreMigration, migrations.STORE_FORMAT.migrations), step]
    monkeypatch.setattr(migrations, "STORE_FORMAT", StoreFormat(steps))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    mount_network(harness.root)
    with Workspace(harness.root) as workspace:
        assert audit(workspace) == []
        with workspace.store.begin_read() as queries:
            assert queries.list_notes("migration") == {"done": True}
    assert read_files(harness.root) == files
    assert not list(tmp_path.glob("missiondeck-*"))


def test_read_only_store_sees_later_commits(harness, mount_network):
    mount_network(harness.root)
    with Workspace(harness.root) as workspace, closing(workspace.open_change_monitor()) as monitor:
        assert not workspace.get_mission_versions() and not monitor.wait_for_change(0)
        mission_id = harness.create_mission()
        assert monitor.wait_for_change(10)
        assert list(workspace.get_mission_versions()) == [mission_id]


def test_network_file_system_rejects_writes(harness, mount_network, tmp_path):
    mount_network(harness.root)
    with Workspace(harness.root) as workspace, pytest.raises(StoreError, match=r"nfs4.*--store"):
        workspace.store.begin_write(None)
    mount_network(tmp_path / "home share")
    with pytest.raises(StoreError, match="network file system"):
        init_workspace(tmp_path / "home share/new", PASSPHRASE)
    init_workspace(tmp_path / "home shared", PASSPHRASE).close()


def test_macos_mount_table_is_parsed():
    table = (
        "/dev/disk3s1s1 on / (apfs, sealed, local, read-only, journaled)\n"
        "//rin@nas/work on /Volumes/My Work (2) (smbfs, nodev, nosuid, mounted by rin)\n"
    )
    mounts = network_mounts.parse_mount_table(table, "darwin")
    assert mounts == {"/": "apfs", "/Volumes/My Work (2)": "smbfs"}


@pytest.mark.parametrize(
    ("error_number", "expected_calls"), [(None, ["full"]), (errno.ENOTSUP, ["full", "fsync"])]
)
def test_macos_flushes_the_drive_cache(monkeypatch, error_number, expected_calls):
    def call_fcntl(descriptor, operation):
        calls.append(operation)
        if error_number:
            raise OSError(error_number, "")

    calls = []
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setattr(fcntl, "F_FULLFSYNC", "full", raising=False)
        patch.setattr(fcntl, "fcntl", call_fcntl)
        patch.setattr(os, "fsync", lambda _: calls.append("fsync"))
        filesystem.sync_file(1)
    assert calls == expected_calls


def test_sqlite_flushes_the_drive_cache(harness):
    with harness.workspace.store.begin_read() as queries:
        assert queries.execute_sql("PRAGMA fullfsync", ()) == [(1,)]


def test_guarded_directory_is_recognised_under_another_spelling(harness, monkeypatch):
    (harness.root / "alias").symlink_to(harness.workspace.store_directory)
    # An unresolved symlink behaves like a bind mount, or a name in another case.
    monkeypatch.setattr(os.path, "realpath", lambda path, **_: os.fspath(path))
    path = harness.root / "alias/authority.sqlite"
    assert project_paths.is_inside_directory(path, harness.workspace.store_directory)
    with pytest.raises(project_paths.CommandRejectedError, match="own data"):
        project_paths.resolve_project_path(harness.root, path)
