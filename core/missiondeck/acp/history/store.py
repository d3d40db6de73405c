"""A SQLite store of observed document versions, keyed by content hash, outside the folders."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from missiondeck.acp.collaboration import Collaboration
from missiondeck.acp.history.observations import (
    VersionObservation,
    is_from_same_log,
    observe_documents,
)
from missiondeck.common import app_dirs
from missiondeck.common.filesystem import MEGABYTE
from missiondeck.common.versioned_file import SqliteFormat
from missiondeck.errors import MissiondeckError

DEFAULT_MAX_BYTES = 256 * MEGABYTE

# Table and column names are part of the stored format. A `sightings` row is a
# `VersionObservation`, with its fields in the same order.
_FORMAT = SqliteFormat(
    [
        "CREATE TABLE IF NOT EXISTS contents (digest TEXT PRIMARY KEY, content BLOB NOT NULL)",
        """CREATE TABLE IF NOT EXISTS sightings (
    id INTEGER PRIMARY KEY, folder BLOB NOT NULL, name BLOB NOT NULL, digest TEXT NOT NULL,
    changed_ns INTEGER NOT NULL, first INTEGER NOT NULL, last INTEGER NOT NULL,
    seen_at INTEGER NOT NULL, anchor TEXT NOT NULL, UNIQUE (folder, name, digest, changed_ns)
)""",
        "CREATE INDEX IF NOT EXISTS sightings_by_digest ON sightings (digest)",
    ]
)
_BUSY_TIMEOUT_SECONDS = 10


class DocumentHistoryError(MissiondeckError):
    code = "HISTORY_UNAVAILABLE"


class DocumentHistory:
    """The version store. Connects on first use; safe to share between threads and processes."""

    def __init__(self, max_bytes: int = DEFAULT_MAX_BYTES) -> None:
        self.path = app_dirs.get_data_directory() / "acp-history.sqlite3"
        self._max_bytes = max_bytes
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
                self._connection = None

    def record_versions(self, *collaborations: Collaboration) -> None:
        """Store the new document versions of `collaborations`. Call it soon after each read."""
        with self._open_transaction() as connection:
            for collaboration in collaborations:
                previous_by_name = {
                    item.name: item for item in _select_observations(connection, collaboration)
                }
                changed_observations = [
                    item
                    for item in observe_documents(collaboration, previous_by_name)
                    if item != previous_by_name.get(item.name)
                ]
                for observation in changed_observations:
                    _insert_observation(connection, collaboration, observation)
            if connection.in_transaction:
                self._evict_oldest(connection)

    def list_observations(self, collaboration: Collaboration) -> list[VersionObservation]:
        """Return the stored observations of `collaboration`, oldest first."""
        if not self.path.exists():
            return []
        with self._open_transaction() as connection:
            return _select_observations(connection, collaboration)

    def read_content(self, digest: str) -> bytes | None:
        with self._open_transaction() as connection:
            query = "SELECT content FROM contents WHERE digest = ?"
            row = connection.execute(query, (digest,)).fetchone()
        return bytes(row[0]) if row else None

    def _evict_oldest(self, connection: sqlite3.Connection) -> None:
        """Delete the oldest 10% of the observations until the database fits `max_bytes`."""
        while _get_used_bytes(connection) > self._max_bytes:
            deleted_count = connection.execute(
                "DELETE FROM sightings WHERE id IN (SELECT id FROM sightings ORDER BY id"
                " LIMIT (SELECT count(*) / 10 + 1 FROM sightings))"
            ).rowcount
            connection.execute(
                "DELETE FROM contents WHERE digest NOT IN (SELECT digest FROM sightings)"
            )
            if not deleted_count:
                return

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                self._connection = self._connection or self._open_connection()
                with self._connection:
                    yield self._connection
            except (sqlite3.Error, OSError) as error:
                raise DocumentHistoryError(
                    f"{self.path}: document history is unavailable ({error}). "
                    "If the file is damaged, move or delete it to start a new history."
                ) from error

    def _open_connection(self) -> sqlite3.Connection:
        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if not self.path.exists():
            self.path.touch(0o600)  # It holds copies of projects' documents.
        connection = sqlite3.connect(
            self.path,
            timeout=_BUSY_TIMEOUT_SECONDS,
            isolation_level="IMMEDIATE",
            check_same_thread=False,
        )
        try:
            _FORMAT.prepare(connection, self.path)
            connection.execute("PRAGMA synchronous = NORMAL")
        except MissiondeckError as error:
            connection.close()
            # Callers continue without history on this error type.
            raise DocumentHistoryError(str(error)) from error
        except BaseException:
            connection.close()
            raise
        return connection


def _select_observations(
    connection: sqlite3.Connection, collaboration: Collaboration
) -> list[VersionObservation]:
    rows = connection.execute(
        "SELECT name, digest, changed_ns, first, last, seen_at, anchor FROM sightings"
        " WHERE folder = ? ORDER BY id",
        (os.fsencode(collaboration.path),),
    )
    observations = (VersionObservation(os.fsdecode(name), *columns) for name, *columns in rows)
    return [
        observation for observation in observations if is_from_same_log(observation, collaboration)
    ]


def _insert_observation(
    connection: sqlite3.Connection, collaboration: Collaboration, observation: VersionObservation
) -> None:
    content = collaboration.documents[observation.name]
    connection.execute(
        "INSERT OR IGNORE INTO contents VALUES (?, ?)", (observation.digest, content)
    )
    connection.execute(
        "INSERT OR REPLACE INTO sightings VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)",
        (
            os.fsencode(collaboration.path),
            os.fsencode(observation.name),
            observation.digest,
            observation.ctime_ns,
            observation.first_seq,
            observation.last_seq,
            observation.observed_seq,
            observation.last_event_hash,
        ),
    )


def _get_used_bytes(connection: sqlite3.Connection) -> int:
    [size] = connection.execute(
        "SELECT (page_count - freelist_count) * page_size"
        " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    ).fetchone()
    return int(size)
