"""Store and archive migrations, using migrations that these tests define."""

import json
import signal
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from missiondeck.missions.audit import audit
from missiondeck.missions.backup import export_workspace, import_workspace
from missiondeck.missions.errors import StoreError
from missiondeck.missions.setup import require_no_workspace
from missiondeck.missions.storage import migrations
from missiondeck.missions.storage.migrations import StoreFormat, StoreMigration
from missiondeck.missions.storage.schema import INITIAL_DATA_TABLES, TableSpec
from missiondeck.missions.storage.store_directory import StoreDirectory
from missiondeck.missions.workspace import Workspace, open_store

KILLED_MIGRATION_SCRIPT = """
import os, signal
from missiondeck.missions.storage import migrations
from missiondeck.missions.storage.store_directory import StoreDirectory
from missiondeck.missions.workspace import Workspace

def migrate(queries):
    queries.execute_sql("CREATE TABLE tags (name TEXT PRIMARY KEY)", ())
    queries.execute_sql("DELETE FROM events", ())
    os.kill(os.getpid(), signal.SIGKILL)

migrations.STORE_FORMAT = migrations.StoreFormat([migrations.StoreMigration(migrate)])
Workspace.find().get_mission_versions()
"""


def create_tags_table(queries):
    queries.execute_sql("CREATE TABLE tags (name TEXT PRIMARY KEY)", ())
    queries.execute_sql("INSERT INTO tags VALUES ('default')", ())


def add_count_column(queries):
    queries.execute_sql("ALTER TABLE tags ADD COLUMN event_count BIGINT", ())
    queries.execute_sql("UPDATE tags SET event_count = (SELECT count(*) FROM events)", ())


def delete_events_and_fail(queries):
    queries.execute_sql("DELETE FROM events", ())
    queries.execute_sql("SELECT * FROM no_such_table", ())


ADD_TABLE = StoreMigration(
    create_tags_table, (*INITIAL_DATA_TABLES, TableSpec("tags", ("name",), (str,)))
)
ADD_COLUMN = StoreMigration(
    add_count_column, (*INITIAL_DATA_TABLES, TableSpec("tags", ("name",), (str, int)))
)
FAILING = StoreMigration(delete_events_and_fail)


@pytest.fixture(autouse=True)
def set_migrations(monkeypatch):
    def set_migrations(*steps):
        monkeypatch.setattr(migrations, "STORE_FORMAT", StoreFormat(steps))

    set_migrations()
    return set_migrations


@pytest.fixture
def root(harness):
    """The root of a closed format 1 workspace with an approved Mission."""
    harness.approve_mission(harness.create_submitted_mission())
    harness.workspace.close()
    return harness.root


def query_raw(root, store_url, sql):
    """Run `sql` without checking or migrating the store's format."""
    with (
        closing(open_store(StoreDirectory(root / ".missiondeck"), store_url)) as store,
        store.begin_read() as queries,
    ):
        return queries.execute_sql(sql, ())


def read_format(root, store_url):
    return int(query_raw(root, store_url, "SELECT value FROM settings WHERE name = 'format'")[0][0])


def run_audit(root):
    with Workspace(root) as workspace:
        assert workspace.get_mission_versions()
        return audit(workspace)


def list_backups(root):
    return sorted(Path(root, ".missiondeck/backups").glob("*.zip"))


def test_first_use_runs_migrations_in_order(root, store_url, set_migrations):
    [(event_count,)] = query_raw(root, store_url, "SELECT count(*) FROM events")
    set_migrations(ADD_TABLE, ADD_COLUMN)
    assert run_audit(root) == []
    assert read_format(root, store_url) == 3
    assert query_raw(root, store_url, "SELECT * FROM tags") == [("default", event_count)]


def test_backup_is_private_and_restores_with_the_old_version(root, set_migrations, tmp_path):
    set_migrations(ADD_TABLE)
    run_audit(root)
    [backup_path] = list_backups(root)
    assert (backup_path.name, backup_path.stat().st_mode & 0o777) == ("format-1.zip", 0o600)
    set_migrations()
    import_workspace(tmp_path / "restored", backup_path)
    assert run_audit(tmp_path / "restored") == []


def test_concurrent_clients_migrate_once(root, store_url, set_migrations):
    set_migrations(ADD_TABLE)  # A second run would fail on CREATE TABLE.
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run_audit, [root] * 4)) == [[]] * 4
    assert read_format(root, store_url) == 2


def test_direct_store_access_migrates_first(root, set_migrations):
    set_migrations(ADD_TABLE)
    with Workspace(root) as workspace, workspace.store.begin_read() as queries:
        assert queries.execute_sql("SELECT name FROM tags", ()) == [("default",)]


@pytest.mark.fault
def test_failed_migration_rolls_back_every_step(root, store_url, set_migrations):
    set_migrations(ADD_TABLE, FAILING)
    with pytest.raises(StoreError, match=r"(?s)from format 2 to 3.*still has format 1"):
        run_audit(root)
    assert read_format(root, store_url) == 1
    set_migrations(ADD_TABLE)
    assert run_audit(root) == []


@pytest.mark.fault
def test_killed_migration_leaves_the_old_format(root, store_url, set_migrations):
    process = subprocess.run([sys.executable, "-c", KILLED_MIGRATION_SCRIPT], cwd=root)
    assert process.returncode == -signal.SIGKILL
    assert read_format(root, store_url) == 1
    assert [path.name for path in list_backups(root)] == ["format-1.zip"]
    set_migrations(ADD_TABLE)
    assert run_audit(root) == []


@pytest.mark.fault
def test_no_migration_runs_without_a_backup(root, store_url, set_migrations):
    (root / ".missiondeck/backups").write_text("not a directory")
    set_migrations(ADD_TABLE)
    with pytest.raises(StoreError, match="cannot be created for its backup"):
        run_audit(root)
    assert read_format(root, store_url) == 1


@pytest.mark.fault
@pytest.mark.parametrize(
    ("version", "message"),
    [("2", "has format 2, .* up to 1. Upgrade"), ("0", "is damaged"), ("two", "is damaged")],
)
def test_newer_or_invalid_format_is_rejected(harness, store_url, version, message):
    harness.execute_sql("UPDATE settings SET value = ? WHERE name = 'format'", version)
    with pytest.raises(StoreError, match=message) as raised:
        run_audit(harness.root)
    assert (store_url or "authority.sqlite") in str(raised.value)


@pytest.mark.parametrize("store_url", [None], ids=["from sqlite"])
class TestImport:
    @pytest.fixture(params=["sqlite", "postgres"])
    def target_url(self, request):
        return (
            request.getfixturevalue("postgres").get_url() if request.param == "postgres" else None
        )

    @pytest.fixture
    def archive_path(self, root, set_migrations, tmp_path):
        """An archive in format 2."""
        set_migrations(ADD_TABLE)
        with Workspace(root) as workspace:
            export_workspace(workspace, tmp_path / "export.zip")
        with zipfile.ZipFile(tmp_path / "export.zip") as archive:
            assert json.loads(archive.read("manifest.json"))["format"] == 2
        return tmp_path / "export.zip"

    def test_older_archive_is_migrated(self, archive_path, target_url, set_migrations, tmp_path):
        original_bytes, target = archive_path.read_bytes(), tmp_path / "target"
        set_migrations(ADD_TABLE, ADD_COLUMN)
        summary = import_workspace(target, archive_path, store=target_url)
        assert read_format(target, target_url) == 3
        tags = query_raw(target, target_url, "SELECT * FROM tags")
        assert tags == [("default", summary.event_count)]
        assert run_audit(target) == []
        assert archive_path.read_bytes() == original_bytes

    @pytest.mark.fault
    def test_failure_creates_nothing(self, archive_path, target_url, set_migrations, tmp_path):
        set_migrations(ADD_TABLE, FAILING)
        with pytest.raises(StoreError, match=r"export\.zip could not be migrated"):
            import_workspace(tmp_path / "target", archive_path, store=target_url)
        assert list((tmp_path / "target").iterdir()) == []
        require_no_workspace(tmp_path / "target", target_url)
