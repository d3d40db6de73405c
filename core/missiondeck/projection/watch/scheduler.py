"""Schedule indexing: immediately for changed paths, and periodically for missed events."""

import logging
import os
import time
from collections import deque
from collections.abc import Callable, Iterable
from itertools import chain
from typing import NamedTuple

from missiondeck.common.filesystem import read_stat_fingerprint
from missiondeck.projection.indexers.project import ProjectIndexer
from missiondeck.projection.rows import ScanProblem
from missiondeck.projection.watch.watcher import DirectoryWatcher, is_watchable

logger = logging.getLogger(__name__)


class RescanInterval(NamedTuple):
    """The delay between rescans: a multiple of the last rescan's CPU time, within bounds."""

    cost_multiplier: float
    min_seconds: float
    max_seconds: float

    def compute_seconds(self, cpu_seconds: float) -> float:
        return min(max(self.min_seconds, self.cost_multiplier * cpu_seconds), self.max_seconds)


_WATCHED_RESCAN_INTERVAL = RescanInterval(1000, 30, 600)
_UNWATCHED_RESCAN_INTERVAL = RescanInterval(20, 1, 20)
_POLL_INTERVAL_SECONDS = 1.0
_SHORT_SLICE_SECONDS = 0.01
_LONG_SLICE_SECONDS = 0.1


class IndexScheduler:
    """Drives `indexer`. It calls `notify_work`, from any thread, when `run_slice` has work."""

    def __init__(self, indexer: ProjectIndexer, notify_work: Callable[[], None]) -> None:
        self._indexer = indexer
        self._notify_work = notify_work
        self._changed_path_batches: deque[list[str]] = deque()
        self._watcher = DirectoryWatcher(self.enqueue_paths)
        self._watch_inputs: object = None
        self._include_optional_watches = True
        self._unwatchable_paths: list[str] = []
        self._root_inodes = self._read_root_inodes()
        self._next_poll_at = 0.0
        self._rescan_cpu_seconds: float | None = None  # None unless a rescan is in progress.
        self._last_rescan_cpu_seconds = 0.0
        self._last_rescan_at = 0.0
        self._is_rescan_requested = True
        indexer.enable_watch_mode(notify_work)

    @property
    def problems(self) -> tuple[ScanProblem, ...]:
        if self._include_optional_watches or not (error := self._watcher.error):
            return ()
        cause = error.partition(" about [")[0]  # watchfiles appends the list of paths.
        hint = "Changes show late. Open a smaller directory, or raise the fs.inotify limits."
        return (ScanProblem("Watching", f"{cause} {hint}"),)

    def enqueue_paths(self, paths: Iterable[str]) -> None:
        """Queue `paths` as possibly changed. Thread-safe."""
        self._changed_path_batches.append(list(paths))
        self._notify_work()

    def request_rescan(self) -> None:
        self._is_rescan_requested = True
        self._notify_work()

    def run_slice(self) -> float:
        """Index for one time slice, and return the seconds until the next slice is due."""
        indexer, batches = self._indexer, self._changed_path_batches
        start_time, start_cpu_time = time.monotonic(), time.thread_time()
        if start_time >= self._next_poll_at:
            self._poll_unwatched_state()
            self._next_poll_at = start_time + _POLL_INTERVAL_SECONDS
        if self._rescan_cpu_seconds is None and self._is_rescan_due(start_time):
            self._rescan_cpu_seconds, self._is_rescan_requested = 0, False
            indexer.start_rescan()
        had_changes = bool(batches)
        while batches:
            indexer.notify_changed(batches.popleft())

        def is_slice_over() -> bool:
            # Changed paths are indexed first. A short slice publishes them during a long scan.
            is_short = (had_changes or bool(batches)) and not indexer.tree.has_urgent_paths
            slice_seconds = _SHORT_SLICE_SECONDS if is_short else _LONG_SLICE_SECONDS
            return time.monotonic() - start_time > slice_seconds

        indexer.process_pending(is_slice_over)
        if self._rescan_cpu_seconds is not None:
            self._rescan_cpu_seconds += time.thread_time() - start_cpu_time
        if not indexer.tree.is_busy:
            self._update_watches()
        if indexer.is_busy:
            return 0
        if self._rescan_cpu_seconds is not None:
            logger.debug("Rescanned %s in %.3f CPU s", indexer.roots, self._rescan_cpu_seconds)
            self._last_rescan_cpu_seconds = self._rescan_cpu_seconds
            self._rescan_cpu_seconds, self._last_rescan_at = None, time.monotonic()
        return min(self._next_poll_at, indexer.next_deadline) - time.monotonic()

    def close(self) -> None:
        self._watcher.close()

    def _poll_unwatched_state(self) -> None:
        """Detect changes that cause no event, such as a root that was recreated."""
        indexer = self._indexer
        root_inodes = self._read_root_inodes()
        if root_inodes != self._root_inodes:
            self._root_inodes = root_inodes
            self._watcher.close()
            self._watch_inputs, self._is_rescan_requested = None, True
        unreadable_roots = [root for root in indexer.roots if root in indexer.tree.problems]
        self._watcher.merge_idle_watches()
        indexer.missions.discover_sources()
        indexer.notify_changed([*unreadable_roots, *self._unwatchable_paths])

    def _read_root_inodes(self) -> list[int | None]:
        return [_read_directory_inode(root) for root in self._indexer.roots]

    def _update_watches(self) -> None:
        indexer, watcher = self._indexer, self._watcher
        if watcher.error and self._include_optional_watches:
            logger.info("Retrying with only the required watches: %s", watcher.error)
            self._include_optional_watches, self._watch_inputs = False, None
            watcher.close()
        data_directories = indexer.data_directories
        inputs = (indexer.tree.version, data_directories)
        if inputs != self._watch_inputs or watcher.has_lost_directories:
            self._watch_inputs = inputs
            required_paths = [*indexer.folders.entries, *chain.from_iterable(data_directories)]
            self._unwatchable_paths = [path for path in required_paths if not is_watchable(path)]
            watcher.set_directories(
                indexer.tree.select_watch_directories(
                    required_paths, include_optional=self._include_optional_watches
                )
            )

    def _is_rescan_due(self, now: float) -> bool:
        interval = _UNWATCHED_RESCAN_INTERVAL if self._watcher.error else _WATCHED_RESCAN_INTERVAL
        due_at = self._last_rescan_at + interval.compute_seconds(self._last_rescan_cpu_seconds)
        return self._is_rescan_requested or now >= due_at


def _read_directory_inode(path: str) -> int | None:
    fingerprint = read_stat_fingerprint(path)
    return fingerprint.inode if fingerprint and os.path.isdir(path) else None
