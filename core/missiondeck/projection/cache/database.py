"""A SQLite cache file that is deleted and recreated when it is corrupt or outdated."""

import logging
import os
import sqlite3
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

lazy import aiosqlite

import missiondeck

logger = logging.getLogger(__name__)

_BUSY_TIMEOUT_SECONDS = 30
_MAX_USER_VERSION = 2**31 - 1
# These codes are caused by the system or by another process, not by the file's contents.
_ENVIRONMENT_ERROR_CODES = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_CANTOPEN,
)

# The second argument is true if the database has just been created.
type TransactionBody[T] = Callable[[aiosqlite.Connection, bool], Awaitable[T]]


class CorruptCacheError(sqlite3.DatabaseError):
    """The file is a valid database, but its version or a checksum is wrong."""


def is_corruption_error(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF not in _ENVIRONMENT_ERROR_CODES


@cache
def get_cache_version() -> int:
    """Return a positive number that changes when any module of the library does.

    A cache holds validation results, which are valid only for the code that computed them.
    """
    return get_latest_source_mtime(missiondeck.__path__[0]) % _MAX_USER_VERSION + 1


def get_latest_source_mtime(directory: str) -> int:
    """Return the latest `st_mtime_ns` of the Python files in `directory` and its subpackages."""
    mtimes = [0]
    for entry in os.scandir(directory):
        if entry.name.endswith(".py"):
            mtimes.append(entry.stat().st_mtime_ns)
        elif entry.name != "__pycache__" and entry.is_dir():
            mtimes.append(get_latest_source_mtime(entry.path))
    return max(mtimes)


class CacheDatabase:
    def __init__(self, path: Path, schema: Sequence[str]) -> None:
        self.path = path
        self.version = get_cache_version()
        self._schema = schema

    async def run_transaction[T](self, body: TransactionBody[T]) -> T:
        """Run `body` in a transaction. If the file is corrupt, recreate it and retry once.

        No connection outlives its transaction, so the file may be deleted at any time.
        """
        try:
            return await self._attempt_transaction(body)
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            if not is_corruption_error(error):
                raise
            self.delete_files(error)
        return await self._attempt_transaction(body)

    def delete_files(self, cause: Exception) -> None:
        logger.info("Deleting the cache %s: %s", self.path, cause)
        for path in (f"{self.path}-journal", self.path):
            with suppress(OSError):
                os.unlink(path)

    async def _attempt_transaction[T](self, body: TransactionBody[T]) -> T:
        self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        async with aiosqlite.connect(
            self.path, isolation_level=None, timeout=_BUSY_TIMEOUT_SECONDS
        ) as connection:
            await connection.executescript("PRAGMA synchronous = OFF; BEGIN IMMEDIATE")
            ((stored_version,),) = await connection.execute_fetchall("PRAGMA user_version")
            is_new = stored_version == 0
            if is_new:
                for statement in (*self._schema, f"PRAGMA user_version = {self.version}"):
                    await connection.execute(statement)
            elif stored_version != self.version:
                raise CorruptCacheError(
                    f"{self.path} has version {stored_version}; expected {self.version}"
                )
            result = await body(connection, is_new)
            await connection.commit()
            return result
