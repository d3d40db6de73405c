"""Reading a SQLite store that cannot be written.

SQLite creates files beside a WAL database even to read it, and an older format has to be migrated.
Both are done in a private temporary copy, which is replaced when the original changes.
"""

import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from missiondeck.common.filesystem import StatFingerprint, read_stat_fingerprint
from missiondeck.missions.errors import StoreError
from missiondeck.missions.storage import migrations
from missiondeck.missions.storage.blobs import MovableBlobStore
from missiondeck.missions.storage.interface import UncommittedStore
from missiondeck.missions.storage.queries import Queries
from missiondeck.missions.storage.sqlite import PollingMonitor
from missiondeck.missions.storage.sqlite_connections import (
    create_queries,
    open_connection,
    translate_errors,
)
from missiondeck.missions.storage.store_directory import DATABASE_NAME, StoreDirectory

_MAX_COPY_ATTEMPTS = 20

type _Fingerprints = tuple[StatFingerprint | None, StatFingerprint | None]


class ReadOnlySqliteStore:
    """A `Store` that rejects every write with `read_only_reason`."""

    def __init__(self, directory: StoreDirectory, read_only_reason: str) -> None:
        self._directory = directory
        self.read_only_reason = read_only_reason
        self.blobs = MovableBlobStore(directory)
        self._lock = threading.Lock()
        self._snapshot: _Snapshot | None = None

    @property
    def location(self) -> str:
        return str(self._path)

    def require_empty(self) -> None:
        self._reject_write()

    def begin_create(
        self, settings: Mapping[str, str], format_version: int | None = None
    ) -> AbstractContextManager[UncommittedStore]:
        self._reject_write()

    @contextmanager
    def begin_read(self) -> Iterator[Queries]:
        path = self._path
        with self._lock:
            if self._snapshot is None or self._snapshot.fingerprints != _read_fingerprints(path):
                self._snapshot = _Snapshot(path)
            snapshot = self._snapshot
        with translate_errors(path), closing(open_connection(snapshot.path)) as connection:
            connection.executescript("PRAGMA query_only = ON; BEGIN")
            yield create_queries(connection)

    def begin_write(self, root_tag: str | None) -> AbstractContextManager[Queries]:
        self._reject_write()

    def purge_deleted_text(self) -> None:
        self._reject_write()

    def open_change_monitor(self) -> PollingMonitor:
        return PollingMonitor(lambda: _read_fingerprints(self._path))

    def close(self) -> None:
        self._snapshot = None

    @property
    def _path(self) -> Path:
        return self._directory.path / DATABASE_NAME

    def _reject_write(self) -> NoReturn:
        raise StoreError(f"Nothing was changed. {self.read_only_reason}")


class _Snapshot:
    """A migrated copy of a database. It is deleted when its last reader drops the reference."""

    def __init__(self, source: Path) -> None:
        try:
            directory = tempfile.mkdtemp(prefix="missiondeck-")
            weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
            self.path = Path(directory, DATABASE_NAME)
            self.fingerprints = _copy_database(source, self.path)
        except OSError as error:
            raise StoreError(
                f"{source} is read-only, and cannot be copied for reading: {error}. "
                "Check its permissions, and the free space in TMPDIR."
            ) from error
        store_format = migrations.STORE_FORMAT
        with translate_errors(source), closing(open_connection(self.path)) as connection:
            connection.executescript(
                "PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY; BEGIN"
            )
            queries = create_queries(connection)
            stored_version = store_format.read_settings(queries, str(source)).format_version
            store_format.migrate_tables(queries, str(source), stored_version)
            connection.commit()


def _copy_database(source: Path, target: Path) -> _Fingerprints:
    """Copy the database and its WAL consistently, although another host or user may write them."""
    source_wal, target_wal = Path(f"{source}-wal"), Path(f"{target}-wal")
    for _ in range(_MAX_COPY_ATTEMPTS):
        database_fingerprint = read_stat_fingerprint(source)
        shutil.copyfile(source, target)
        fingerprints = database_fingerprint, read_stat_fingerprint(source_wal)
        target_wal.unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            shutil.copyfile(source_wal, target_wal)
        if fingerprints == _read_fingerprints(source):
            return fingerprints
    raise StoreError(
        f"{source} is read-only here, and changed during {_MAX_COPY_ATTEMPTS} attempts to read it. "
        "Try again, or run this where it is written."
    )


def _read_fingerprints(path: Path) -> _Fingerprints:
    return read_stat_fingerprint(path), read_stat_fingerprint(f"{path}-wal")
