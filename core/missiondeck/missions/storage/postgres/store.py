"""The shared store: a schema in a PostgreSQL database, Artifacts included."""

import hashlib
import logging
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import count
from typing import Any

import psycopg

from missiondeck.errors import MissiondeckError
from missiondeck.missions.errors import StoreError
from missiondeck.missions.storage import migrations
from missiondeck.missions.storage.interface import UncommittedStore
from missiondeck.missions.storage.postgres.blobs import CHUNKS_TABLE, PostgresBlobStore
from missiondeck.missions.storage.postgres.connections import (
    SCHEMA_NAME,
    Connection,
    ConnectionPool,
)
from missiondeck.missions.storage.queries import Queries
from missiondeck.missions.storage.retry import RETRY_INTERVAL_SECONDS

logger = logging.getLogger(__name__)

_NOTIFICATION_CHANNEL = "missiondeck"
# Inside the transaction, NOTIFY would make every commit on the server queue for one lock. Sent
# in the same message, it follows the commit even if this process dies.
_COMMIT_AND_NOTIFY = f"COMMIT; NOTIFY {_NOTIFICATION_CHANNEL}"


class PostgresStore:
    read_only_reason = None

    def __init__(self, url: str) -> None:
        self._pool = ConnectionPool(url)
        self.location = url
        self.blobs = PostgresBlobStore(self._pool)

    def require_empty(self) -> None:
        with self.begin_read() as queries:
            self._require_usable_database(queries)

    @contextmanager
    def begin_create(
        self, settings: Mapping[str, str], format_version: int | None = None
    ) -> Iterator[UncommittedStore]:
        with self._pool.begin_transaction(_build_begin_write_sql(None)) as connection:
            queries = Queries(_StatementExecutor(connection))
            self._require_usable_database(queries)
            # An administrator may have created the schema for a role that lacks the privilege.
            if not queries.execute_sql(
                "SELECT 1 FROM pg_namespace WHERE nspname = ?", [SCHEMA_NAME]
            ):
                connection.execute(f"CREATE SCHEMA {SCHEMA_NAME}")
            connection.execute(CHUNKS_TABLE)
            migrations.STORE_FORMAT.create_schema(queries, self.location, settings, format_version)
            yield UncommittedStore(queries, partial(self.blobs.put_blob, connection=connection))
            self._pool.commit_transaction(connection)

    @contextmanager
    def begin_read(self) -> Iterator[Queries]:
        begin_statement = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        with self._pool.begin_transaction(begin_statement) as connection:
            yield Queries(_StatementExecutor(connection))

    @contextmanager
    def begin_write(self, root_tag: str | None) -> Iterator[Queries]:
        with self._pool.begin_transaction(_build_begin_write_sql(root_tag)) as connection:
            executor = _StatementExecutor(connection)
            yield Queries(executor)
            if executor.has_written:
                self._pool.commit_transaction(connection, _COMMIT_AND_NOTIFY)

    def purge_deleted_text(self) -> None:
        try:
            with self._pool.open_connection() as connection:
                connection.execute("VACUUM (SKIP_LOCKED) texts")
        except (StoreError, psycopg.Error) as error:
            logger.info("VACUUM failed on %s, and is left to autovacuum: %s", self.location, error)

    def open_change_monitor(self) -> NotificationMonitor:
        return NotificationMonitor(self._pool)

    def close(self) -> None:
        self._pool.close()

    def _require_usable_database(self, queries: Queries) -> None:
        url = self.location
        if queries.execute_sql("SELECT 1 FROM pg_tables WHERE schemaname = ?", [SCHEMA_NAME]):
            raise MissiondeckError(
                f"{url} already holds a workspace. Nothing was changed. To work in it, "
                f"run: missiondeck join {url} --owner-key PUBFILE"
            )
        if queries.execute_sql("SHOW server_encoding", ()) != [("UTF8",)]:
            raise StoreError(
                f"The encoding of {url} is not UTF8. Create it with: createdb --encoding UTF8"
            )


class NotificationMonitor:
    """A `ChangeMonitor` that uses `LISTEN`. Disconnecting and reconnecting count as changes.

    A notification has no payload. Readers catch up by each Group's sequence, which the lock on its
    Mission tree keeps in commit order.
    """

    def __init__(self, pool: ConnectionPool) -> None:
        self._pool = pool
        self._connection = self._start_listening()

    def wait_for_change(self, timeout: float) -> bool:
        if self._connection is None:
            return self._reconnect(time.monotonic() + timeout)
        try:
            return bool(list(self._connection.notifies(timeout=max(timeout, 0), stop_after=1)))
        except psycopg.Error:
            self.close()
            return True

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _reconnect(self, deadline: float) -> bool:
        while (connection := self._start_listening()) is None:
            time.sleep(min(max(deadline - time.monotonic(), 0), RETRY_INTERVAL_SECONDS))
            if time.monotonic() >= deadline:
                return False
        self._connection = connection
        return True

    def _start_listening(self) -> Connection | None:
        try:
            connection = self._pool.open_connection()
            connection.execute(f"LISTEN {_NOTIFICATION_CHANNEL}")
        except StoreError, psycopg.Error:
            return None  # The next read fails in the same way and reports it.
        return connection


class _StatementExecutor:
    """An `ExecuteSql` that adapts placeholders and text to PostgreSQL."""

    def __init__(self, connection: Connection) -> None:
        self._cursor = connection.cursor()
        self.has_written = False

    def __call__(self, sql: str, parameters: Sequence[object]) -> list[Any]:
        self.has_written = self.has_written or not sql.startswith("SELECT")
        self._cursor.execute(
            _number_placeholders(sql), [_escape_nul(value) for value in parameters]
        )
        if self._cursor.rownumber is None:
            return []
        return [tuple(map(_unescape_nul, row)) for row in self._cursor.fetchall()]


def _build_begin_write_sql(root_tag: str | None) -> str:
    """Return the SQL that begins a write transaction and takes its advisory locks.

    A writer of one Mission tree takes the store lock in shared mode. With `root_tag` None it is
    exclusive. READ COMMITTED lets the transaction see the previous lock holder's commit.
    """
    store_lock_key = _compute_lock_key("")
    locks = (
        f"pg_advisory_xact_lock({store_lock_key})"
        if root_tag is None
        else f"pg_advisory_xact_lock_shared({store_lock_key}); "
        f"SELECT pg_advisory_xact_lock({_compute_lock_key(f'tree {root_tag!a}')})"
    )
    return f"BEGIN ISOLATION LEVEL READ COMMITTED; SELECT {locks}"


def _compute_lock_key(name: str) -> int:
    hasher = hashlib.blake2b(name.encode(), digest_size=7, person=b"missiondeck")
    return int.from_bytes(hasher.digest())


@lru_cache(maxsize=256)
def _number_placeholders(sql: str) -> str:
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql)


# PostgreSQL's text type cannot hold NUL, so U+0001 is an escape: followed by "0" it means NUL, and
# followed by "1" it means itself.
def _escape_nul(value: object) -> object:
    if isinstance(value, str):
        return value.replace("\x01", "\x011").replace("\x00", "\x010")
    return value


def _unescape_nul(value: object) -> object:
    if isinstance(value, str) and "\x01" in value:
        return value.replace("\x010", "\x00").replace("\x011", "\x01")
    return value
