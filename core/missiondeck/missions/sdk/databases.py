"""Reading the SDK's single state row from SQLite or PostgreSQL, without writing anything."""

import json
import os
import sqlite3
from collections.abc import Hashable
from contextlib import closing
from pathlib import Path
from typing import Any

lazy import psycopg

from missiondeck.common.filesystem import read_stat_fingerprint
from missiondeck.missions.errors import StoreError, StoreUnavailableError
from missiondeck.missions.sdk.address import DATABASE_FILE_LOCK
from missiondeck.missions.sdk.deployment import Deployment
from missiondeck.missions.sdk.schemas import MalformedDataError
lazy from missiondeck.missions.storage.postgres.connections import Connection, connect_to_server

_STATE_TABLE = "missionweaveprotocol_authoritative_state"
# Three quarters of a document duplicate its Events, and SQLite skips them faster than Python.
_TRIMMED_DOCUMENT_SQL = """CASE WHEN json_valid(document) THEN
    CAST(json_remove(document, '$.acceptedCommands', '$.deduplication', '$.messages') AS BLOB)
END"""
_BUSY_TIMEOUT_SECONDS = 5
# The header byte that marks a database in WAL mode.
_WAL_OFFSET, _WAL_MARKER = 18, b"\2"


class SqliteReader:
    """Connects for each query, so that it holds no lock and notices a replaced file."""

    def __init__(self, path: str) -> None:
        self._path, self._wal_path = path, f"{path}-wal"

    def read_version(self) -> Hashable:
        wal = read_stat_fingerprint(self._wal_path)
        # The WAL's ctime is excluded, because opening a connection can change it.
        wal_version = wal and (wal.inode, wal.size, wal.mtime_ns)
        return read_stat_fingerprint(self._path), wal_version, self._select_column("revision")

    def read_deployment(self) -> Deployment:
        return _parse_state_document(self._path, self._select_column(_TRIMMED_DOCUMENT_SQL))

    def close(self) -> None:
        pass

    def _select_column(self, column: str) -> Any:
        try:
            with DATABASE_FILE_LOCK, closing(self._open_connection()) as connection:
                row = connection.execute(f"SELECT {column} FROM {_STATE_TABLE}").fetchone()
        except OSError as error:
            raise StoreError(f"{self._path} cannot be read: {error.strerror}.") from error
        except sqlite3.Error as error:
            if "no such table" in str(error):
                raise _build_missing_table_error(self._path) from error
            if "locked" in str(error):
                raise StoreUnavailableError(
                    f"{self._path} is locked by another program. Try again."
                ) from error
            raise StoreError(f"{self._path}: {error}. Check the file and its disk.") from error
        return row and row[0]

    def _open_connection(self) -> sqlite3.Connection:
        with open(self._path, "rb") as file:
            uses_wal = os.pread(file.fileno(), 1, _WAL_OFFSET) == _WAL_MARKER
        # mode=ro would create the WAL and its index. Without a WAL, no process has the file open.
        mode = "immutable=1" if uses_wal and not os.path.exists(self._wal_path) else "mode=ro"
        uri = f"{Path(self._path).as_uri()}?{mode}"
        return sqlite3.connect(uri, uri=True, timeout=_BUSY_TIMEOUT_SECONDS)


class PostgresReader:
    """Queries in read-only transactions, and reconnects after any failure."""

    def __init__(self, url: str, name: str) -> None:
        self._url, self._name = url, name
        self._connection: Connection | None = None

    def read_version(self) -> Hashable:
        # xmin also changes when a row is rewritten without the SDK.
        return str(self._select_column("revision || ':' || xmin"))

    def read_deployment(self) -> Deployment:
        return _parse_state_document(self._name, self._select_column("document"))

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _select_column(self, column: str) -> Any:
        try:
            self._connection = self._connection or self._open_connection()
            with self._connection.transaction():
                row = self._connection.execute(f"SELECT {column} FROM {_STATE_TABLE}").fetchone()
        except psycopg.Error as error:
            self.close()
            if isinstance(error, psycopg.errors.UndefinedTable):
                raise _build_missing_table_error(self._name) from None
            error_type = (
                StoreUnavailableError if isinstance(error, psycopg.OperationalError) else StoreError
            )
            reason = str(error).partition("\n")[0]
            raise error_type(f"{self._name} cannot be read: {reason}") from None
        return row and row[0]

    def _open_connection(self) -> Connection:
        try:
            options = psycopg.conninfo.conninfo_to_dict(self._url)
        except psycopg.Error, ValueError:
            # The driver's message quotes the invalid part, which may be the password.
            raise StoreError(
                f"The URL of {self._name} is malformed. Check its %, and that each parameter "
                "is one of libpq's, such as sslmode."
            ) from None
        connection = connect_to_server(self._name, options)
        connection.read_only, connection.prepare_threshold = True, None
        return connection


def _parse_state_document(name: str, document: Any) -> Deployment:
    try:
        state = json.loads(document) if isinstance(document, str | bytes) else None
    except ValueError, RecursionError:
        state = None
    try:
        return Deployment.from_state(state)
    except MalformedDataError as error:
        raise StoreError(
            f"{name} holds a damaged state document ({error}). Restore a backup."
        ) from error


def _build_missing_table_error(name: str) -> StoreError:
    return StoreError(f"{name} is not a MissionWeave SDK database: it has no table {_STATE_TABLE}.")
