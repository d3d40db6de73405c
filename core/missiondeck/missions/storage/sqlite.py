"""The default store: one SQLite file, with Artifacts in a directory beside it."""

import fcntl
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from pathlib import Path

from missiondeck.errors import IncompleteError
from missiondeck.missions.errors import StoreError
from missiondeck.missions.storage import migrations, store_directory
from missiondeck.missions.storage.blobs import MovableBlobStore
from missiondeck.missions.storage.file_locks import lock_file
from missiondeck.missions.storage.interface import UncommittedStore
from missiondeck.missions.storage.network_mounts import find_network_file_system
from missiondeck.missions.storage.queries import Queries
from missiondeck.missions.storage.sqlite_connections import (
    create_queries,
    format_transaction_holders,
    open_connection,
    translate_error,
    translate_errors,
)
from missiondeck.missions.storage.store_directory import DATABASE_NAME, StoreDirectory

PURGE_TIMEOUT_SECONDS = 3.0

_POLL_INTERVAL_SECONDS = 0.04
# Exists while deleted text may remain in the database file or its WAL.
PURGE_MARKER_NAME = "purge-pending"


class SqliteStore:
    """A `Store` in `directory`. Each transaction borrows a connection from a pool."""

    read_only_reason = None

    def __init__(self, directory: StoreDirectory) -> None:
        self._directory = directory
        self.blobs = MovableBlobStore(directory)
        self._idle_connections: list[sqlite3.Connection] = []

    @property
    def path(self) -> Path:
        return self._directory.path / DATABASE_NAME

    @property
    def location(self) -> str:
        return str(self.path)

    def require_empty(self) -> None:
        if self.path.exists():
            raise StoreError(f"{self.path} already holds a workspace. Nothing was changed.")

    @contextmanager
    def begin_create(
        self, settings: Mapping[str, str], format_version: int | None = None
    ) -> Iterator[UncommittedStore]:
        self.require_empty()
        # Mode 0600, because the file contains the key that signs Events.
        os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
        with self._borrow_connection() as connection:
            connection.execute("PRAGMA journal_mode = WAL")
        with self.begin_write(None) as queries:
            migrations.STORE_FORMAT.create_schema(queries, self.location, settings, format_version)
            yield UncommittedStore(queries, self.blobs.put_blob)

    def begin_read(self) -> AbstractContextManager[Queries]:
        return self._begin_transaction("BEGIN")

    @contextmanager
    def begin_write(self, root_tag: str | None) -> Iterator[Queries]:
        with ExitStack() as stack:
            self._acquire_write_lock(stack)
            yield stack.enter_context(self._begin_transaction("BEGIN IMMEDIATE"))

    def purge_deleted_text(self) -> None:
        deadline = time.monotonic() + PURGE_TIMEOUT_SECONDS
        with self._borrow_connection() as connection:
            while not _truncate_wal(connection):
                if time.monotonic() >= deadline:
                    raise self._defer_purge()
                time.sleep(_POLL_INTERVAL_SECONDS)

    def open_change_monitor(self) -> PollingMonitor:
        connection, path = self._open_connection(), self.path

        def read_data_version() -> object:
            with translate_errors(path), closing(connection.execute("PRAGMA data_version")) as rows:
                return rows.fetchone()

        return PollingMonitor(read_data_version, connection.close)

    def close(self) -> None:
        while self._idle_connections:
            self._idle_connections.pop().close()

    def _acquire_write_lock(self, stack: ExitStack) -> None:
        # SQLite's busy handler sleeps and retries, which starves some writers. With a file lock,
        # they queue in the kernel instead.
        path, timeout = self._directory.path, store_directory.LOCK_TIMEOUT_SECONDS
        try:
            stack.enter_context(lock_file(path, fcntl.LOCK_EX, timeout))
        except OSError as error:
            if self._directory.path == path:
                raise StoreError(
                    f"{path} cannot be opened: {error.strerror}. Nothing was changed. "
                    "Check that it exists, and its permissions."
                ) from error
            self._acquire_write_lock(stack)

    def _defer_purge(self) -> IncompleteError:
        with suppress(OSError):
            self.path.with_name(PURGE_MARKER_NAME).touch(0o600)
        return IncompleteError(
            f"The Message is redacted, but its text is still on disk in {self.path}, which is in "
            f"use by {format_transaction_holders(self.path)}. End that transaction, then erase "
            "the text by running: missiondeck check"
        )

    def _open_connection(self) -> sqlite3.Connection:
        with self._directory.prevent_move() as directory:
            path = directory / DATABASE_NAME
            with translate_errors(path):
                connection = open_connection(path)
                if has_pending_purge(directory) and _truncate_wal(connection):
                    (directory / PURGE_MARKER_NAME).unlink(missing_ok=True)
        return connection

    @contextmanager
    def _begin_transaction(self, begin_statement: str) -> Iterator[Queries]:
        with self._borrow_connection() as connection, connection:
            connection.execute(begin_statement)
            yield create_queries(connection)

    @contextmanager
    def _borrow_connection(self) -> Iterator[sqlite3.Connection]:
        try:
            connection = self._idle_connections.pop()
        except IndexError:
            connection = self._open_connection()
        try:
            yield connection
        except sqlite3.Error as error:
            raise translate_error(self.path, error) from error
        finally:
            self._idle_connections.append(connection)


class PollingMonitor:
    """A `ChangeMonitor` that polls `read_version`, which must take only microseconds."""

    def __init__(
        self, read_version: Callable[[], object], on_close: Callable[[], None] | None = None
    ) -> None:
        self._read_version = read_version
        self._on_close = on_close
        self._last_version = read_version()

    def wait_for_change(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        while (version := self._read_version()) == self._last_version:
            if (remaining := deadline - time.monotonic()) <= 0:
                return False
            time.sleep(min(remaining, _POLL_INTERVAL_SECONDS))
        self._last_version = version
        return True

    def close(self) -> None:
        if self._on_close:
            self._on_close()


def find_read_only_reason(directory: Path) -> str | None:
    """Return why a SQLite store in `directory`, which may not exist yet, must not be written."""
    path = directory / DATABASE_NAME
    if file_system_type := find_network_file_system(directory):
        return (
            f"{path} is on a network file system ({file_system_type}), where SQLite's write-ahead "
            "log can corrupt it. Use a local disk, or PostgreSQL with --store URL."
        )
    if any(entry.exists() and not os.access(entry, os.W_OK) for entry in (directory, path)):
        return f"{path} is read-only. Check that you may write its directory, and the file."
    return None


def has_pending_purge(directory: Path) -> bool:
    return os.path.exists(directory / PURGE_MARKER_NAME)


def _truncate_wal(connection: sqlite3.Connection) -> bool:
    """Checkpoint and empty the WAL. Never wait: a waiting checkpoint blocks every writer."""
    [(timeout,)] = connection.execute("PRAGMA busy_timeout")
    connection.execute("PRAGMA busy_timeout = 0")
    try:
        [(is_blocked, _, _)] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    finally:
        connection.execute(f"PRAGMA busy_timeout = {timeout}")
    return not is_blocked
