"""The two databases in the data directory that record what was verified.

The *checkpoint* belongs to one workspace path. It has the hash of each Group's verified Events and
the records that they produce. The *owner log* belongs to an Organization, so moving or importing a
workspace does not lose it. It has the position of each Command that the owner signed.
"""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple, Protocol
lazy import logging

from missiondeck.common.app_dirs import get_data_directory
from missiondeck.common.versioned_file import DamagedFileError, SqliteFormat
from missiondeck.crypto.hashing import compute_digest
from missiondeck.missions.domain.records import AgentRecord, Record
from missiondeck.missions.protocol import ids
from missiondeck.missions.service.integrity.rows import GroupHead, list_record_rows
from missiondeck.missions.service.integrity.snapshots import (
    SNAPSHOT_INTERVAL,
    SNAPSHOT_SCHEMA,
    GroupSnapshot,
    delete_snapshots,
    write_snapshot,
)
from missiondeck.missions.storage import migrations
from missiondeck.missions.storage.queries import Queries

_BUSY_TIMEOUT_SECONDS = 10
_CHECKPOINT_FORMAT = SqliteFormat(
    [
        "CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
        """CREATE TABLE heads (
            scope TEXT NOT NULL, group_id TEXT NOT NULL, sequence INTEGER NOT NULL,
            digest BLOB NOT NULL, PRIMARY KEY (scope, group_id)) WITHOUT ROWID""",
        # The store's columns, so that `Queries` reads and writes it.
        """CREATE TABLE records (
            group_id TEXT NOT NULL, kind TEXT NOT NULL, id TEXT NOT NULL, sequence INTEGER NOT NULL,
            label TEXT NOT NULL, body TEXT NOT NULL, PRIMARY KEY (group_id, kind, id))""",
        "CREATE INDEX records_by_label ON records (kind, label, group_id)",
        "CREATE TABLE agent_versions (agent_id TEXT NOT NULL, body TEXT NOT NULL)",
        *SNAPSHOT_SCHEMA,
    ]
)
_OWNER_LOG_FORMAT = SqliteFormat(
    [
        """CREATE TABLE commands (
            scope TEXT NOT NULL, hash TEXT NOT NULL, group_id TEXT NOT NULL,
            sequence INTEGER NOT NULL, kind TEXT NOT NULL, issued_at TEXT NOT NULL,
            PRIMARY KEY (scope, hash)) WITHOUT ROWID""",
        """CREATE TABLE acknowledgements (
            workspace TEXT NOT NULL, fault_key TEXT NOT NULL,
            PRIMARY KEY (workspace, fault_key))""",
    ]
)


class OwnerCommand(NamedTuple):
    """A Command that the owner signed, and the position of its first Event in `scope`."""

    scope: str
    hash: str
    group_id: str
    sequence: int
    kind: str
    issued_at: str


class ScopeUpdate(Protocol):
    """What was verified in one scope since `base_heads`."""

    scope: str
    base_heads: Mapping[str, GroupHead]
    heads: dict[str, GroupHead]
    new_agent_versions: list[AgentRecord]
    new_snapshots: list[GroupSnapshot]

    @property
    def changed_records(self) -> Iterable[Record]: ...


class CheckpointQueries(Queries):
    """A `RecordReader` over the verified records."""

    def read_heads(self, scope: str) -> dict[str, GroupHead]:
        rows = self.execute_sql(
            "SELECT group_id, sequence, digest FROM heads WHERE scope = ?", [scope]
        )
        return {group_id: GroupHead(sequence, digest) for group_id, sequence, digest in rows}

    def get_last_sequence(self, group_id: str) -> int:
        rows = self.execute_sql(
            "SELECT sequence FROM heads WHERE scope = ? AND group_id = ?",
            (ids.get_root_tag(group_id), group_id),
        )
        return int(rows[0][0]) if rows else 0

    def list_scopes(self) -> set[str]:
        return {scope for (scope,) in self.execute_sql("SELECT DISTINCT scope FROM heads", ())}

    def list_agent_versions(self, agent_id: str) -> list[AgentRecord]:
        rows = self.execute_sql(
            "SELECT body FROM agent_versions WHERE agent_id = ? ORDER BY rowid", [agent_id]
        )
        return [AgentRecord.model_validate_json(body) for (body,) in rows]

    def apply_update(self, update: ScopeUpdate) -> None:
        """Store `update`, unless another process has advanced its scope in the meantime."""
        if self.read_heads(update.scope) != update.base_heads:
            return
        for group_id, head in update.heads.items() - update.base_heads.items():
            self.execute_sql(
                "INSERT OR REPLACE INTO heads VALUES (?, ?, ?, ?)", (update.scope, group_id, *head)
            )
            base_sequence = update.base_heads.get(group_id, GroupHead()).sequence
            if group_id and 0 < base_sequence < head.sequence - head.sequence % SNAPSHOT_INTERVAL:
                write_snapshot(self, GroupSnapshot(group_id, base_sequence))
        for snapshot in update.new_snapshots:
            write_snapshot(self, snapshot)
        for record in update.changed_records:
            self.put_record(record)
        for agent in update.new_agent_versions:
            self.execute_sql(
                "INSERT INTO agent_versions VALUES (?, ?)", (agent.id, agent.to_stored_json())
            )

    def delete_scope(self, scope: str) -> None:
        self.execute_sql("DELETE FROM heads WHERE scope = ?", [scope])
        for group_id in {row[0] for row in list_record_rows(self, scope)}:
            self.execute_sql("DELETE FROM records WHERE group_id = ?", [group_id])
            delete_snapshots(self, group_id)
        if not scope:
            self.execute_sql("DELETE FROM agent_versions", ())


class LocalDatabase:
    """A pool of connections to `path`. Thread-safe.

    If `path` is None or cannot be written, each connection has a private copy in memory.
    """

    def __init__(self, path: Path | None, file_format: SqliteFormat, synchronous: str) -> None:
        self.path = path
        self._format = file_format
        self._synchronous = synchronous
        self._idle_connections: list[sqlite3.Connection] = []

    @contextmanager
    def begin_read(self) -> Iterator[CheckpointQueries]:
        """Start a transaction. Its snapshot is taken by the first query."""
        with self._begin_transaction("BEGIN") as queries:
            yield queries

    @contextmanager
    def begin_write(self) -> Iterator[CheckpointQueries]:
        with self._begin_transaction("BEGIN IMMEDIATE") as queries:
            yield queries

    def close(self) -> None:
        while self._idle_connections:
            self._idle_connections.pop().close()

    @contextmanager
    def _begin_transaction(self, statement: str) -> Iterator[CheckpointQueries]:
        try:
            connection = self._idle_connections.pop()
        except IndexError:
            connection = self._open_connection()

        # Errors are translated per statement, because the caller's block also queries the store.
        def execute_sql(sql: str, parameters: Iterable[object]) -> list[tuple[object, ...]]:
            try:
                return connection.execute(sql, tuple(parameters)).fetchall()
            except sqlite3.Error as error:
                raise self._build_error(error) from error

        try:
            execute_sql(statement, ())
            yield CheckpointQueries(execute_sql)
            execute_sql("COMMIT", ())
        finally:
            connection.rollback()
            self._idle_connections.append(connection)

    def _open_connection(self) -> sqlite3.Connection:
        try:
            if self.path and _create_writable_file(self.path):
                return self._prepare_connection(_connect(self.path))
            connection = _connect(":memory:")
            if self.path and self.path.exists():
                # Without its write-ahead log, a read-only database opens only as immutable.
                mode = "mode=ro" if Path(f"{self.path}-wal").exists() else "immutable=1"
                with closing(sqlite3.connect(f"{self.path.as_uri()}?{mode}", uri=True)) as source:
                    source.backup(connection)
            return self._prepare_connection(connection)
        except sqlite3.Error as error:
            raise self._build_error(error) from error

    def _prepare_connection(self, connection: sqlite3.Connection) -> sqlite3.Connection:
        try:
            connection.execute(f"PRAGMA synchronous = {self._synchronous}")
            self._format.prepare(connection, self.path or ":memory:")
        except BaseException:
            connection.close()
            raise
        return connection

    def _build_error(self, error: sqlite3.Error) -> DamagedFileError:
        return DamagedFileError(
            f"{self.path}: {error}. Check the free space and try again. If the file is damaged, "
            "restore it or delete it; a rollback to before its deletion is then undetectable."
        )


class OwnerLog:
    """The owner's Commands in one Organization, and the faults acknowledged in one workspace."""

    def __init__(self, path: Path | None, root: Path) -> None:
        self.path = path
        self._database = LocalDatabase(path, _OWNER_LOG_FORMAT, "FULL")
        self._workspace_key = _hash_subject(root)

    def list_commands(self, scope: str) -> list[OwnerCommand]:
        with self._database.begin_read() as queries:
            rows = queries.execute_sql(
                "SELECT * FROM commands WHERE scope = ? ORDER BY issued_at", [scope]
            )
        return [OwnerCommand(*row) for row in rows]

    def list_scopes(self) -> set[str]:
        with self._database.begin_read() as queries:
            return {row[0] for row in queries.execute_sql("SELECT scope FROM commands", ())}

    def add_commands(self, commands: Iterable[OwnerCommand]) -> None:
        with self._database.begin_write() as queries:
            for command in commands:
                queries.execute_sql(
                    "INSERT OR IGNORE INTO commands VALUES (?, ?, ?, ?, ?, ?)", command
                )

    def list_acknowledged_keys(self) -> set[str]:
        with self._database.begin_read() as queries:
            rows = queries.execute_sql(
                "SELECT fault_key FROM acknowledgements WHERE workspace = ?", [self._workspace_key]
            )
        return {fault_key for (fault_key,) in rows}

    def add_acknowledgements(self, fault_keys: Iterable[str]) -> None:
        with self._database.begin_write() as queries:
            for fault_key in fault_keys:
                queries.execute_sql(
                    "INSERT OR IGNORE INTO acknowledgements VALUES (?, ?)",
                    (self._workspace_key, fault_key),
                )

    def close(self) -> None:
        self._database.close()


def open_checkpoint(path: Path | None) -> LocalDatabase:
    # A commit is not flushed: one that a power failure loses is replayed from the store.
    return LocalDatabase(path, _CHECKPOINT_FORMAT, "NORMAL")


def get_checkpoint_path(root: Path) -> Path:
    # A store migration may rewrite rows, so each store format has its own checkpoint.
    name = f"workspace-{_hash_subject(root)}-{migrations.STORE_FORMAT.version}.sqlite"
    return get_data_directory() / "checkpoints" / name


def get_owner_log_path(organization_id: str) -> Path:
    return get_data_directory() / "checkpoints" / f"owner-{_hash_subject(organization_id)}.sqlite"


def delete_checkpoint(root: Path) -> None:
    """Forget the workspace that was at `root`. Call it only after the owner has authenticated."""
    for suffix in ("", "-wal", "-shm"):
        Path(f"{get_checkpoint_path(root)}{suffix}").unlink(missing_ok=True)


def _hash_subject(subject: Path | str) -> str:
    return compute_digest(os.fsencode(subject))[-32:]


def _connect(path: Path | str) -> sqlite3.Connection:
    return sqlite3.connect(
        path, timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
    )


def _create_writable_file(path: Path) -> bool:
    """Create an empty database at `path` if there is none. Return whether it can be written."""
    try:
        if not path.exists():
            _create_empty_database(path)
    except (OSError, sqlite3.Error) as error:
        logging.getLogger(__name__).info("Cannot create %s: %s", path, error)
        return False
    return os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)


def _create_empty_database(path: Path) -> None:
    # Linked into position in WAL mode, because concurrent switches to WAL ignore the busy timeout.
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    staged_path = path.with_suffix(f".{os.urandom(4).hex()}.tmp")
    try:
        staged_path.touch(0o600)
        with closing(_connect(staged_path)) as connection:
            connection.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL")
        os.link(staged_path, path)
    except FileExistsError:
        pass
    finally:
        staged_path.unlink(missing_ok=True)
