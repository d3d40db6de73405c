"""A key-value store of authenticated JSON values in a cache database.

Each entry includes the fingerprint of the files that it was computed from. If two processes
overwrite each other's entries, the worst outcome is one more read of those files.
"""

import hashlib
import json
import os
import sqlite3
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

lazy from aiosqlite import Connection

from missiondeck.common.sqlite_uri import format_sqlite_uri
from missiondeck.projection.cache.authentication import create_cache_secret, read_cache_secret
from missiondeck.projection.cache.database import (
    CacheDatabase,
    CorruptCacheError,
    is_corruption_error,
)

_SCHEMA = ("CREATE TABLE entries (key BLOB PRIMARY KEY, entry BLOB NOT NULL, mac BLOB NOT NULL)",)
_READ_TIMEOUT_SECONDS = 0.2
_MAC_SIZE = 16
_DECODER = json.JSONDecoder()


class EntryStore:
    def __init__(self, path: Path) -> None:
        self._database = CacheDatabase(path, _SCHEMA)
        self._saved_entries: Mapping[str, object] = {}
        self._secret = read_cache_secret()

    def load_entries(self) -> dict[str, Any]:
        """Return all entries, or none if the file is missing, locked, outdated or corrupt.

        This is synchronous because the first frame needs it before the event loop starts.
        """
        try:
            return dict(_decode_row(*row, self._secret) for row in self._read_rows())
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            if is_corruption_error(error):
                self._database.delete_files(error)
            return {}

    def mark_saved(self, entries: Mapping[str, object]) -> None:
        """Record that the file holds `entries`, so that `save_entries` skips unchanged ones."""
        self._saved_entries = entries

    def is_saved(self, entries: Mapping[str, object]) -> bool:
        return entries == self._saved_entries and self._database.path.exists()

    async def save_entries(self, entries: Mapping[str, object]) -> None:
        """Replace the stored entries with `entries`, writing only the differences."""
        saved_entries = self._saved_entries
        if self.is_saved(entries):
            return
        secret = self._secret = self._secret or read_cache_secret() or create_cache_secret()

        async def write_changes(connection: Connection, is_new: bool) -> None:
            removed_keys = [(os.fsencode(key),) for key in saved_entries if key not in entries]
            await connection.executemany("DELETE FROM entries WHERE key = ?", removed_keys)
            # A generator runs on the connection's thread, which keeps encoding off the event loop.
            changed_rows = (
                _encode_row(key, value, secret)
                for key, value in entries.items()
                if is_new or saved_entries.get(key) != value
            )
            await connection.executemany("REPLACE INTO entries VALUES (?, ?, ?)", changed_rows)

        await self._database.run_transaction(write_changes)
        self._saved_entries = entries

    def _read_rows(self) -> list[tuple[bytes | None, object]]:
        uri = format_sqlite_uri(self._database.path, "mode=rw")
        with closing(sqlite3.connect(uri, uri=True, timeout=_READ_TIMEOUT_SECONDS)) as connection:
            if connection.execute("PRAGMA user_version").fetchone() != (self._database.version,):
                return []
            return connection.execute("SELECT CAST(entry AS BLOB), mac FROM entries").fetchall()


def _encode_row(key: str, value: object, secret: bytes) -> tuple[bytes, bytes, bytes]:
    entry = json.dumps((key, value)).encode()
    return os.fsencode(key), entry, _compute_mac(entry, secret)


def _decode_row(entry: bytes | None, mac: object, secret: bytes | None) -> Any:
    if entry is None or secret is None or _compute_mac(entry, secret) != mac:
        raise CorruptCacheError(f"an entry does not match its authentication code {mac!r}")
    return _DECODER.raw_decode(entry.decode())[0]  # Less overhead per call than `json.loads`.


def _compute_mac(entry: bytes, secret: bytes) -> bytes:
    return hashlib.blake2b(entry, digest_size=_MAC_SIZE, key=secret).digest()
