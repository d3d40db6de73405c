"""Connections to a SQLite store, and the translation of their errors."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from missiondeck.common.sqlite_uri import format_sqlite_uri
from missiondeck.missions.errors import StoreError
from missiondeck.missions.storage import store_directory
from missiondeck.missions.storage.file_locks import LockTimeoutError, format_lock_holders
from missiondeck.missions.storage.queries import Queries

# The bytes of the `-shm` file that SQLite locks: https://sqlite.org/walformat.html#wal_locks
_WRITE_LOCK_BYTES = range(120, 121)
_ALL_LOCK_BYTES = range(120, 128)

_ACCESS_HINT = (
    "Nothing was changed. Check that the file exists, and that you may write its directory."
)
_DAMAGE_HINT = "Keep a copy, and restore a backup in an empty directory: missiondeck import FILE"
_HINTS_BY_ERROR_CODE = {
    sqlite3.SQLITE_CANTOPEN: _ACCESS_HINT,
    sqlite3.SQLITE_READONLY: _ACCESS_HINT,
    sqlite3.SQLITE_CORRUPT: _DAMAGE_HINT,
    sqlite3.SQLITE_NOTADB: _DAMAGE_HINT,
    sqlite3.SQLITE_ERROR: _DAMAGE_HINT,  # The SQL is constant, so a table must be missing.
    sqlite3.SQLITE_FULL: "Nothing was changed. Free some space, and try again.",
    sqlite3.SQLITE_IOERR: "Check the disk and its free space, and try again.",
}


def open_connection(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(
        format_sqlite_uri(path, "mode=rw"),
        uri=True,
        timeout=store_directory.LOCK_TIMEOUT_SECONDS,
        isolation_level=None,
        check_same_thread=False,
    )
    try:
        # `fullfsync` affects only macOS. The read opens the WAL now, while `path` cannot move.
        connection.executescript(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON; "
            "PRAGMA schema_version"
        )
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def create_queries(connection: sqlite3.Connection) -> Queries:
    return Queries(lambda sql, parameters: connection.execute(sql, parameters).fetchall())


def format_transaction_holders(path: Path) -> str:
    """Name the processes that have a transaction open on the database at `path`."""
    return format_lock_holders(Path(f"{path}-shm"), _ALL_LOCK_BYTES)


def translate_error(path: Path, error: sqlite3.Error) -> StoreError:
    primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if primary_code == sqlite3.SQLITE_BUSY:
        holders = format_lock_holders(Path(f"{path}-shm"), _WRITE_LOCK_BYTES)
        return LockTimeoutError(path, store_directory.LOCK_TIMEOUT_SECONDS, holders)
    hint = _HINTS_BY_ERROR_CODE.get(primary_code, "Nothing was changed.")
    return StoreError(f"{path}: {error}. {hint}")


@contextmanager
def translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise translate_error(path, error) from error
