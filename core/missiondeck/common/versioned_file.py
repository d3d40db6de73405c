"""Format versions of stored data: reject a newer format, and migrate an older one.

A format's version is one more than its number of migrations: `migrations[0]` upgrades format 1 to
format 2, in place. Released migrations must never be edited, removed or reordered.

This module is on the start-up path of most commands, so it imports nothing slow.
"""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any
lazy import sqlite3

from missiondeck.common.filesystem import StrPath, UnreadableFileError, read_bytes, write_atomically
from missiondeck.errors import MissiondeckError


class NewerFormatError(MissiondeckError):
    """Stored data was written by a newer missiondeck."""


class DamagedFileError(MissiondeckError):
    """A file is not valid in the format that it declares."""


class MigrationError(MissiondeckError):
    """A migration failed, and the stored data is still in its old format."""


class VersionedFormat[T]:
    """The ordered migrations of one kind of stored data. Each migration modifies a `T`."""

    def __init__(self, migrations: Sequence[Callable[[T], None]] = ()) -> None:
        self.migrations = tuple(migrations)

    @property
    def version(self) -> int:
        """The format that this missiondeck writes."""
        return len(self.migrations) + 1

    def require_supported_version(self, location: StrPath, stored_version: int) -> None:
        """Raise `NewerFormatError` if the data at `location` is newer than `version`."""
        if stored_version > self.version:
            raise NewerFormatError(
                f"{os.fspath(location)} has format {stored_version}, but this missiondeck "
                f"supports formats up to {self.version}. Upgrade missiondeck."
            )

    def apply_migrations(
        self, data: T, location: StrPath, stored_version: int, target_version: int | None = None
    ) -> None:
        """Migrate `data` to `target_version` (default: `version`) in the caller's transaction."""
        self.require_supported_version(location, stored_version)
        for version in range(stored_version, target_version or self.version):
            try:
                self.migrations[version - 1](data)
            except Exception as error:
                raise MigrationError(
                    f"{os.fspath(location)} could not be migrated from format {version} to "
                    f"{version + 1} ({type(error).__name__}: {error}). It still has format "
                    f"{stored_version}. Fix the cause, or use the missiondeck that wrote it."
                ) from error


class JsonFormat(VersionedFormat[dict[str, Any]]):
    """A file that holds one JSON object, with its version under the key `format`.

    Reads migrate in memory, so they need no lock and cannot overwrite a concurrent write. The
    next write backs up the old file and replaces it.
    """

    def __init__(
        self, recovery_hint: str, migrations: Sequence[Callable[[dict[str, Any]], None]] = ()
    ) -> None:
        super().__init__(migrations)
        self._recovery_hint = recovery_hint

    def read(self, path: StrPath) -> dict[str, Any] | None:
        """Return the fields of `path` in the current format, or None if it does not exist."""
        if (content := _read_if_exists(path)) is None:
            return None
        stored_version, fields = self._parse_content(path, content)
        self.apply_migrations(fields, path, stored_version)
        return fields

    def write(
        self,
        path: StrPath,
        fields: Mapping[str, Any],
        *,
        mode: int = 0o666,
        indent: int | None = None,
    ) -> None:
        """Atomically replace `path` with `fields` in the current format."""
        if self.migrations:
            self._back_up_older_file(path)
        text = json.dumps({"format": self.version, **fields}, indent=indent)
        write_atomically(path, (text if indent is None else text + "\n").encode(), mode)

    def build_damage_error(self, path: StrPath, reason: str) -> DamagedFileError:
        return DamagedFileError(f"{os.fspath(path)} is damaged: {reason}. {self._recovery_hint}")

    def _parse_content(self, path: StrPath, content: bytes) -> tuple[int, dict[str, Any]]:
        try:
            fields = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise self.build_damage_error(path, f"it is not JSON ({error})") from error
        if not isinstance(fields, dict):
            raise self.build_damage_error(path, "it is not a JSON object")
        stored_version = fields.pop("format", None)
        if not is_format_version(stored_version):
            raise self.build_damage_error(path, "'format' is not a positive integer")
        return stored_version, fields

    def _back_up_older_file(self, path: StrPath) -> None:
        if (content := _read_if_exists(path)) is None:
            return
        try:
            stored_version, _ = self._parse_content(path, content)
        except DamagedFileError:
            return  # Overwriting is how a damaged file is repaired.
        self.require_supported_version(path, stored_version)
        if stored_version < self.version:
            write_atomically(get_backup_path(path, stored_version), content, 0o600)


class SqliteFormat(VersionedFormat["sqlite3.Connection"]):
    """A SQLite file, with its version in `PRAGMA user_version`.

    `schema` holds the statements that create format 1. A new file then runs every migration, so it
    cannot differ from a migrated one. A migration must not commit, as `executescript` does.
    """

    def __init__(
        self,
        schema: Sequence[str],
        migrations: Sequence[Callable[[sqlite3.Connection], None]] = (),
    ) -> None:
        super().__init__(migrations)
        self._schema = schema

    def prepare(self, connection: sqlite3.Connection, path: StrPath) -> None:
        """Bring the database at `path` to the current format. It is created if it is empty."""
        stored_version = self._read_version(connection, path)
        if stored_version == self.version:
            return
        if stored_version == 0:
            connection.execute("PRAGMA journal_mode = WAL")
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            # Another process may have done the work while this one waited for the write lock.
            stored_version = self._read_version(connection, path)
            if stored_version == 0:
                for statement in self._schema:
                    connection.execute(statement)
            elif stored_version < self.version:
                _back_up_database(path, stored_version)
            self.apply_migrations(connection, path, stored_version or 1)
            connection.execute(f"PRAGMA user_version = {self.version}")

    def _read_version(self, connection: sqlite3.Connection, path: StrPath) -> int:
        stored_version: int = connection.execute("PRAGMA user_version").fetchone()[0]
        if stored_version < 0:
            raise DamagedFileError(
                f"{os.fspath(path)} is damaged: its format is {stored_version}. Restore a backup."
            )
        self.require_supported_version(path, stored_version)
        return stored_version


def is_format_version(value: object) -> bool:
    return type(value) is int and value >= 1


def get_backup_path(path: StrPath, stored_version: int) -> Path:
    return Path(f"{os.fspath(path)}.format-{stored_version}.bak")


def _read_if_exists(path: StrPath) -> bytes | None:
    try:
        return read_bytes(path)
    except UnreadableFileError as error:
        if error.is_missing:
            return None
        raise


def _back_up_database(path: StrPath, stored_version: int) -> None:
    """Copy the committed contents of `path`, whose write lock the caller holds."""
    backup_path = get_backup_path(path, stored_version)
    backup_path.touch(0o600)
    # SQLite cannot back up from the connection that holds the write transaction.
    with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(backup_path)) as backup:
        source.backup(backup)
