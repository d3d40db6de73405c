"""Format versions of JSON and SQLite files, using migrations that these tests define."""

import json
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from missiondeck.common.versioned_file import (
    DamagedFileError,
    JsonFormat,
    MigrationError,
    NewerFormatError,
    SqliteFormat,
    get_backup_path,
)

SCHEMA = ["CREATE TABLE items (name TEXT)", "INSERT INTO items VALUES ('first')"]
KILLED_MIGRATION_SCRIPT = """
import os, signal, sqlite3, sys
from missiondeck.common.versioned_file import SqliteFormat

def migrate(connection):
    connection.execute("DROP TABLE items")
    os.kill(os.getpid(), signal.SIGKILL)

SqliteFormat([], [migrate]).prepare(sqlite3.connect(sys.argv[1]), sys.argv[1])
"""


def rename_key(fields):
    fields["count"] = fields.pop("n")


def double_count(fields):
    fields["count"] *= 2


def add_column(connection):
    connection.execute("ALTER TABLE items ADD COLUMN size INTEGER DEFAULT 7")


def raise_error(data):
    raise ValueError("test failure")


def prepare_database(path, *migrations):
    with closing(sqlite3.connect(path)) as connection:
        SqliteFormat(SCHEMA, migrations).prepare(connection, path)


def read_database(path):
    with closing(sqlite3.connect(path)) as connection:
        [(version,)] = connection.execute("PRAGMA user_version")
        return version, connection.execute("SELECT * FROM items").fetchall()


@pytest.fixture
def json_path(tmp_path):
    JsonFormat("").write(tmp_path / "data.json", {"n": 2})
    return tmp_path / "data.json"


@pytest.fixture
def database_path(tmp_path):
    prepare_database(tmp_path / "data.sqlite")
    return tmp_path / "data.sqlite"


def test_json_read_migrates_in_memory_only(json_path):
    assert JsonFormat("", [rename_key, double_count]).read(json_path) == {"count": 4}
    assert json.loads(json_path.read_text()) == {"format": 1, "n": 2}


def test_json_write_backs_up_the_older_file(json_path):
    original_bytes = json_path.read_bytes()
    JsonFormat("", [rename_key]).write(json_path, {"count": 3})
    assert json.loads(json_path.read_text()) == {"format": 2, "count": 3}
    assert get_backup_path(json_path, 1).read_bytes() == original_bytes


def test_failed_json_migration_names_the_step(json_path):
    with pytest.raises(MigrationError, match=r"data\.json .* from format 2 to 3"):
        JsonFormat("", [rename_key, raise_error]).read(json_path)


def test_newer_json_file_is_rejected(json_path):
    json_path.write_text('{"format": 5}')
    with pytest.raises(NewerFormatError, match=r"data\.json has format 5, .* up to 1"):
        JsonFormat("").read(json_path)


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"format": true}', '{"format": 0}'])
def test_damaged_json_file_is_rejected(json_path, text):
    json_path.write_text(text)
    with pytest.raises(DamagedFileError, match=r"data\.json is damaged: .* Delete it\."):
        JsonFormat("Delete it.").read(json_path)


def test_database_is_backed_up_and_migrated(database_path):
    prepare_database(database_path, add_column)
    assert read_database(database_path) == (2, [("first", 7)])
    assert read_database(get_backup_path(database_path, 1)) == (1, [("first",)])


def test_newer_database_is_rejected(tmp_path):
    prepare_database(tmp_path / "new.sqlite", add_column)
    with pytest.raises(NewerFormatError, match=r"new\.sqlite has format 2, .* up to 1"):
        prepare_database(tmp_path / "new.sqlite")


@pytest.mark.fault
def test_failed_database_migration_rolls_back_every_step(database_path):
    with pytest.raises(MigrationError, match="still has format 1"):
        prepare_database(database_path, add_column, raise_error)
    assert read_database(database_path) == (1, [("first",)])


@pytest.mark.fault
def test_killed_database_migration_leaves_the_old_format(database_path):
    process = subprocess.run([sys.executable, "-c", KILLED_MIGRATION_SCRIPT, database_path])
    assert process.returncode == -signal.SIGKILL
    assert read_database(database_path) == (1, [("first",)])
