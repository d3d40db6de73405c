"""`Deck`: the read model that the console and the CLI use.

The console's first frame waits for this module, so whatever `Deck.get_cached_snapshot` does not
need is imported lazily.
"""

import hashlib
import logging
import os
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from typing import Self
lazy import asyncio

from missiondeck.common import app_dirs
from missiondeck.common.filesystem import StrPath
from missiondeck.common.settings import Settings
from missiondeck.errors import MissiondeckError
from missiondeck.missions.sdk.address import SourceOptions
from missiondeck.projection.cache.entries import decode_entries, encode_entries
from missiondeck.projection.cache.entry_store import EntryStore
from missiondeck.projection.inbox.marks import InboxMarks, get_marks_path
from missiondeck.projection.inbox.snapshot_builder import IndexState, SnapshotBuilder
from missiondeck.projection.indexers.project import ProjectIndexer
from missiondeck.projection.rows import CacheProblem, InboxRow, ScanProblem, SearchHit, Snapshot
from missiondeck.projection.scope import Scope
lazy from missiondeck.common.event_loop import PipeWakeupEventLoop
lazy from missiondeck.crypto.keys import PrivateKey
lazy from missiondeck.missions.interfaces import MissionSource
lazy from missiondeck.missions.workspace import Workspace
lazy from missiondeck.projection.indexers.scan_cache import ScanCache
lazy from missiondeck.projection.search.index import SearchIndex
lazy from missiondeck.projection.search.passages import collect_search_sources
lazy from missiondeck.projection.watch.scheduler import IndexScheduler
lazy from missiondeck.receipts.index import ReceiptIndex

logger = logging.getLogger(__name__)

_SAVE_DELAY_SECONDS = 2.0
_LISTINGS_KEY = "all"


class Deck:
    """Snapshots of the Missions, ACP folders and receipts under `paths` (default: this directory).

    A Deck never modifies the project. Iterating `snapshots` counts as a visit unless `is_visit` is
    false; a row that appears after the last visit ended has `is_new` set. Unless
    `should_poll` is false, each `approve` row gets the verdict of its Mission's go/no-go poll.
    """

    def __init__(
        self,
        paths: Iterable[StrPath] = (),
        settings: Settings | None = None,
        *,
        is_visit: bool = True,
        should_poll: bool = True,
        options: SourceOptions | None = None,
    ) -> None:
        self.scope = Scope.from_paths(paths, options)
        self.roots = self.scope.roots
        self._is_visit = is_visit
        self._should_poll = should_poll
        self._scan_cache: ScanCache | None = None
        self._resources = ExitStack()
        self._scope_key = hashlib.sha256(os.fsencode("\0".join(self.scope.names))).hexdigest()[:24]
        self._cache_directory = app_dirs.get_cache_directory() / "projections"
        self._row_store = EntryStore(self._cache_directory / f"{self._scope_key}.db")
        # Listings have their own file, so that the first frame does not read them.
        self._listing_store = EntryStore(self._cache_directory / f"{self._scope_key}.listings.db")
        self._cache_problems: tuple[ScanProblem, ...] = ()
        self._external_problems: tuple[ScanProblem, ...] = ()
        stored_entries = self._row_store.load_entries()
        entries = decode_entries(stored_entries)
        self._row_store.mark_saved(encode_entries(entries) if stored_entries else {})
        self._indexer = ProjectIndexer(
            self.scope,
            entries,
            should_poll=should_poll,
            receipt_cache_directory=self._cache_directory / f"{self._scope_key}.receipts",
        )
        self._cached_state = self._indexer.get_state()
        self._marks_path = get_marks_path()
        stall_seconds = (settings or Settings()).stall_seconds
        self._snapshot_builder = SnapshotBuilder(
            self._marks_path, self._scope_key, self.roots, stall_seconds
        )
        self._executor = ThreadPoolExecutor(1, "indexer")
        self._scheduler: IndexScheduler | None = None
        self._search_index: SearchIndex | None = None
        self._save_task: asyncio.Task[None] | None = None

    @cached_property
    def _close_event(self) -> asyncio.Event:
        return asyncio.Event()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def receipt_index(self) -> ReceiptIndex:
        """The live, thread-safe receipt index. It is populated while `snapshots` runs."""
        return self._indexer.receipts.index

    def get_cached_snapshot(self) -> Snapshot:
        """Return the result of the previous run, without reading the project."""
        return self._snapshot_builder.build_snapshot(self._cached_state)

    def get_source(self, name: str) -> MissionSource:
        """Return the open source for a `MissionRow.source`. The Deck owns it and closes it."""
        return self._indexer.missions.get_source(name)

    async def refresh(self) -> Snapshot:
        """Scan the whole scope once and return the result."""
        self._scan_cache = None
        await self._run_on_indexer(self._restore_listings)
        await self._run_on_indexer(partial(self._indexer.scan_all, self._close_event.is_set))
        await self._save_cache(include_listings=True)
        return await self._run_on_indexer(self._build_snapshot)

    def read_snapshot(self) -> Snapshot:
        """Like `refresh`, but open no workspace if none has changed since the last process did.

        Call it once, on a new Deck, from a thread without an event loop. Until a `refresh`,
        `get_source` is then unavailable.
        """
        path = self._cache_directory / f"{self._scope_key}.scan.db"
        cache = self._scan_cache = ScanCache(path, self._indexer, should_poll=self._should_poll)
        self._resources.callback(cache.close)
        self._restore_listings()
        state = cache.scan_project()
        # Importing asyncio takes a third of the time of a scan that finds no change.
        if (
            cache.has_unsaved_scan
            or (self._indexer.tree.listings.is_dirty and not cache.reused_scan)
            or not self._row_store.is_saved(encode_entries(self._indexer.get_cache_entries()))
        ):
            asyncio.run(self._save_cache(include_listings=True), loop_factory=PipeWakeupEventLoop)
        return self._build_snapshot(state)

    async def snapshots(self) -> AsyncIterator[Snapshot]:
        """Watch the scope and yield a snapshot after each change. Supports one consumer."""
        loop, work_event = asyncio.get_running_loop(), asyncio.Event()

        def notify_work() -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(work_event.set)

        scheduler = await self._run_on_indexer(partial(self._start_scheduler, notify_work))
        previous_snapshot = None
        while not self._close_event.is_set():
            work_event.clear()
            idle_seconds, snapshot = await self._run_on_indexer(
                lambda: (scheduler.run_slice(), self._build_snapshot())
            )
            if snapshot != previous_snapshot:
                previous_snapshot = snapshot._replace(alerts=())
                self._save_task = self._save_task or asyncio.create_task(self._save_after_delay())
                yield snapshot
            await _wait_for_event(work_event, idle_seconds)

    def request_rescan(self, *paths: StrPath) -> None:
        """Rescan `paths` without waiting for a file system event. The default is all roots."""
        if self._scheduler and paths:
            self._scheduler.enqueue_paths(map(os.path.realpath, paths))
        elif self._scheduler:
            self._scheduler.request_rescan()

    def report_problems(self, problems: Iterable[tuple[str, str]]) -> None:
        """Add `(subject, message)` pairs to later snapshots, replacing the last call's pairs."""
        self._external_problems = tuple(map(ScanProblem._make, problems))
        self._request_snapshot()

    async def search(self, text: str, limit: int = 50) -> list[SearchHit]:
        """Return up to `limit` scanned passages that contain every word of `text`, best first."""
        self._search_index = self._search_index or SearchIndex(
            self._cache_directory / f"{self._scope_key}.search.db",
            lambda: collect_search_sources(self._indexer, self._scan_cache),
            self._run_on_indexer,
        )
        return await self._search_index.find_hits(text, limit)

    def get_row_workspace(self, row: InboxRow) -> Workspace:
        """Return the workspace that `row` concerns. This may block."""
        if row.project and (workspace := self.get_source(row.project).workspace):
            return workspace
        raise MissiondeckError(f"No open workspace has the Mission {row.title}. See the inbox.")

    def snooze_row(self, row: InboxRow, seconds: float, key: PrivateKey | None = None) -> None:
        """Hide `row` for `seconds`, or until its version changes. See `row.hide_policy`."""
        InboxMarks(self._marks_path).hide_row(row, time.time() + seconds, key)
        self._request_snapshot()

    def dismiss_row(self, row: InboxRow, key: PrivateKey | None = None) -> None:
        """Hide `row` until its version changes. See `row.hide_policy`."""
        InboxMarks(self._marks_path).hide_row(row, None, key)
        self._request_snapshot()

    def restore_row(self, row: InboxRow) -> None:
        InboxMarks(self._marks_path).restore_rows([row.key])
        self._request_snapshot()

    def close_sources(self) -> None:
        """The blocking part of `close`. It is enough if only `read_snapshot` was called."""
        self._indexer.close()
        self._resources.close()

    async def close(self) -> None:
        if self._close_event.is_set():
            return
        self._close_event.set()
        if self._search_index:
            await self._search_index.close()
        await self._run_on_indexer(self._stop_scheduler)
        await self._run_on_indexer(self.close_sources)
        if self._save_task:
            await self._save_task
        if self._scheduler:
            await self._save_cache(include_listings=True)
        self._executor.shutdown(wait=False)

    async def _run_on_indexer[T](self, function: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._executor.submit(function))

    def _start_scheduler(self, notify_work: Callable[[], None]) -> IndexScheduler:
        self._stop_scheduler()
        self._scan_cache = None
        self._restore_listings()
        self._scheduler = IndexScheduler(self._indexer, notify_work)
        return self._scheduler

    def _stop_scheduler(self) -> None:
        if not self._scheduler:
            return
        self._scheduler.close()
        if self._is_visit:
            try:
                InboxMarks(self._marks_path).record_visit(self._scope_key)
            except (MissiondeckError, OSError) as error:
                # The only consequence is that more rows are marked as new.
                logger.info("Cannot record the visit in %s: %s", self._marks_path, error)

    def _restore_listings(self) -> None:
        tree = self._indexer.tree
        if not tree.directories:
            tree.listings.load_records(self._listing_store.load_entries().get(_LISTINGS_KEY, ()))

    def _build_snapshot(self, state: IndexState | None = None) -> Snapshot:
        state = state or self._indexer.get_state()
        problems = state.problems + self._external_problems + self._cache_problems
        if self._scheduler:
            problems += self._scheduler.problems
        return self._snapshot_builder.build_snapshot(state._replace(problems=problems))

    def _request_snapshot(self) -> None:
        if self._scheduler:
            self._scheduler.enqueue_paths(())

    async def _save_after_delay(self) -> None:
        await _wait_for_event(self._close_event, _SAVE_DELAY_SECONDS)
        await self._save_cache()
        self._save_task = None

    async def _save_cache(self, *, include_listings: bool = False) -> None:
        tree = self._indexer.tree
        try:
            if include_listings and tree.listings.is_dirty:
                records = await self._run_on_indexer(
                    partial(tree.listings.dump_records, tree.directories)
                )
                await self._listing_store.save_entries({_LISTINGS_KEY: records})
            entries = await self._run_on_indexer(
                lambda: encode_entries(self._indexer.get_cache_entries())
            )
            await self._row_store.save_entries(entries)
            if self._scan_cache:
                await self._scan_cache.save_scan()
            self._cache_problems = ()
        except (sqlite3.Error, OSError) as error:
            message = f"cannot be written, so the next start will be slower: {error}"
            self._cache_problems = (CacheProblem(str(self._cache_directory), message),)


async def _wait_for_event(event: asyncio.Event, timeout_seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_seconds):
            await event.wait()
