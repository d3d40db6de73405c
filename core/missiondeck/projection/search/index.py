"""The SQLite FTS5 search index. It is updated only when a search runs."""

import asyncio
import json
import logging
import os
import re
import sqlite3
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from aiosqlite import Connection, connect

from missiondeck.errors import MissiondeckError
from missiondeck.projection.cache.database import CacheDatabase
from missiondeck.projection.rows import RowLink, SearchHit

logger = logging.getLogger(__name__)

# The passages of one source have consecutive rowids, from `first` to `last`.
_SCHEMA = (
    "CREATE TABLE sources (key BLOB PRIMARY KEY, version INT, first INT, last INT)",
    "CREATE VIRTUAL TABLE passages USING fts5"
    "(text, hit UNINDEXED, tokenize = 'unicode61 remove_diacritics 2')",
)
_SEARCH_SQL = (
    "SELECT hit, highlight(passages, 0, ?, '') FROM passages"
    " WHERE passages MATCH ? ORDER BY rank LIMIT ?"
)
# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul do not separate all words with spaces. Each
# character is indexed as a token, and a word is matched as a phrase.
_UNSPACED_SCRIPT_PATTERN = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
    "\uf900-\ufaff\uff66-\uff9f\U00020000-\U000323af]+"
)
_TOKEN_SEPARATOR = "\x1f"
_MATCH_MARKER = "\x02"
_RESERVED_CHARACTER_PATTERN = re.compile(f"[\x00{_TOKEN_SEPARATOR}{_MATCH_MARKER}\ud800-\udfff]")
# A Mission or folder ranks above the passages inside it.
_TOP_LEVEL_KINDS = ("mission", "folder")
_BATCH_SECONDS = 0.02
_CHARACTERS_BEFORE_MATCH = 30
_CHARACTERS_FROM_MATCH = 160


class SearchSource(NamedTuple):
    """A unit of indexing. It is reindexed when `version` changes, or always if that is None."""

    version: int | None
    read_passages: Callable[[], Iterable[SearchHit]]  # Each `excerpt` is the passage's full text.
    is_persistent: bool = True  # False for redactable text, which must not be copied to disk.


class SearchIndex:
    """`run_on_indexer` runs a function on the only thread that may collect and read sources."""

    def __init__(
        self,
        path: Path,
        collect_sources: Callable[[], Mapping[str, SearchSource]],
        run_on_indexer: Callable[[Callable[[], Any]], Awaitable[Any]],
    ) -> None:
        self._database = CacheDatabase(path, _SCHEMA)
        self._memory_connection: Connection | None = None
        self._collect_sources = collect_sources
        self._run_on_indexer = run_on_indexer
        self._lock = asyncio.Lock()
        self._tasks: set[asyncio.Task[list[SearchHit]]] = set()

    async def find_hits(self, text: str, limit: int) -> list[SearchHit]:
        """Return up to `limit` passages that match every word of `text` as a prefix, best first."""
        words = [_separate_tokens(word).replace('"', '""') for word in text.split()]
        query = " ".join(f'"{word}"*' for word in words if any(map(str.isalnum, word)))
        if not query:
            return []
        # The next keystroke cancels this call, which must not roll back the indexing it started.
        async with self._lock:
            if self._tasks:
                await asyncio.wait(self._tasks)
            task = asyncio.create_task(self._run_query(query, limit))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            return await asyncio.shield(task)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if self._memory_connection:
            await self._memory_connection.close()

    async def _run_query(self, query: str, limit: int) -> list[SearchHit]:
        sources = await self._run_on_indexer(self._collect_sources)

        async def query_index(connection: Connection, *, is_persistent: bool) -> list[Any]:
            selected_sources = {
                key: source
                for key, source in sources.items()
                if source.is_persistent == is_persistent
            }
            await self._update_index(connection, selected_sources)
            parameters = (_MATCH_MARKER, query, limit)
            return list(await connection.execute_fetchall(_SEARCH_SQL, parameters))

        try:
            disk_rows = await self._database.run_transaction(
                lambda connection, _: query_index(connection, is_persistent=True)
            )
        except (sqlite3.Error, OSError) as error:
            raise MissiondeckError(
                f"Cannot write the search index {self._database.path}: {error}. "
                "Check the directory's permissions and free space."
            ) from error
        if self._memory_connection is None:
            self._memory_connection = await connect(":memory:")
            await self._memory_connection.executescript(";".join(_SCHEMA))
        memory_rows = await query_index(self._memory_connection, is_persistent=False)
        # Ranks from two indexes are not comparable, so their results are interleaved.
        row_pairs = zip_longest(disk_rows, memory_rows)
        hits = [_build_hit(*row) for pair in row_pairs for row in pair if row]
        return sorted(hits, key=lambda hit: hit.kind not in _TOP_LEVEL_KINDS)[:limit]

    async def _update_index(
        self, connection: Connection, sources: Mapping[str, SearchSource]
    ) -> None:
        indexed_rows = await connection.execute_fetchall(
            "SELECT key, version, first, last FROM sources"
        )
        stale_rows, pending_sources, last_rowid = await self._run_on_indexer(
            partial(_plan_update, indexed_rows, sources)
        )
        await connection.executemany(
            "DELETE FROM passages WHERE rowid BETWEEN :first AND :last", stale_rows
        )
        await connection.executemany("DELETE FROM sources WHERE key = :key", stale_rows)
        while pending_sources:
            passage_rows, source_rows = await self._run_on_indexer(
                partial(_read_batch, pending_sources, last_rowid)
            )
            await connection.executemany(
                "INSERT INTO passages (rowid, text, hit) VALUES (?, ?, ?)", passage_rows
            )
            await connection.executemany("INSERT INTO sources VALUES (?, ?, ?, ?)", source_rows)
            last_rowid += len(passage_rows)


def _plan_update(
    indexed_rows: Iterable[Any], sources: Mapping[str, SearchSource]
) -> tuple[list[dict[str, object]], dict[str, SearchSource], int]:
    """Return the source rows to delete, the sources to index, and the highest passage rowid."""
    stale_rows, pending_sources, last_rowid = [], dict(sources), 0
    for key, version, first, last in indexed_rows:
        source = sources.get(name := os.fsdecode(key))
        last_rowid = max(last_rowid, last)
        if source and version is not None and source.version == version:
            del pending_sources[name]
        else:
            stale_rows.append({"key": key, "first": first, "last": last})
    return stale_rows, pending_sources, last_rowid


def _read_batch(
    pending_sources: dict[str, SearchSource], last_rowid: int
) -> tuple[list[Any], list[Any]]:
    """Pop and read `pending_sources` for `_BATCH_SECONDS`. Return their passage and source rows.

    The time limit keeps the indexer thread available for file changes.
    """
    passage_rows: list[tuple[int, str, str]] = []
    source_rows = []
    deadline = time.monotonic() + _BATCH_SECONDS
    while pending_sources:
        key, (version, read_passages, _) = pending_sources.popitem()
        first_rowid = last_rowid + len(passage_rows) + 1
        try:
            for rowid, hit in enumerate(read_passages(), first_rowid):
                hit_json = json.dumps(hit._replace(excerpt=""))
                passage_rows.append((rowid, _separate_tokens(hit.excerpt), hit_json))
        except MissiondeckError as error:
            logger.info("Cannot index %s completely: %s", key, error)
            version = None  # Keep the passages that were read, and retry on the next search.
        source_rows.append((os.fsencode(key), version, first_rowid, last_rowid + len(passage_rows)))
        if time.monotonic() > deadline:
            break
    return passage_rows, source_rows


def _separate_tokens(text: str) -> str:
    return _UNSPACED_SCRIPT_PATTERN.sub(
        lambda match: _TOKEN_SEPARATOR.join(("", *match[0], "")),
        _RESERVED_CHARACTER_PATTERN.sub(" ", text),
    )


def _build_hit(hit_json: str, highlighted_text: str) -> SearchHit:
    kind, title, _, link, file, position = json.loads(hit_json)
    before, _, after = highlighted_text.replace(_TOKEN_SEPARATOR, "").partition(_MATCH_MARKER)
    prefix = before.rpartition("\n")[2]
    if len(prefix) > _CHARACTERS_BEFORE_MATCH:
        prefix = f"…{prefix[-_CHARACTERS_BEFORE_MATCH:]}"
    suffix = after[:_CHARACTERS_FROM_MATCH].replace(_MATCH_MARKER, "").partition("\n")[0]
    if kind == "document":
        position = before.count("\n") + 1
    return SearchHit(kind, title, (prefix + suffix).strip(), RowLink(*link), file, position)
