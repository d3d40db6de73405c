"""Coordinate the incremental indexers. All methods must be called from one thread."""

import math
import os
import time
from collections.abc import Callable, Collection
from pathlib import Path

from missiondeck.projection.cache.entries import CacheEntries, MissionSummary, ReceiptSummary
from missiondeck.projection.inbox.snapshot_builder import IndexState
from missiondeck.projection.indexers.debounce import (
    SINGLE_SCAN_DELAY_SECONDS,
    WATCH_DELAY_SECONDS,
    ErrorDebouncer,
)
from missiondeck.projection.indexers.directory_tree import DirectoryTree
from missiondeck.projection.indexers.folders import FolderIndexer
from missiondeck.projection.indexers.missions import MissionIndexer
from missiondeck.projection.indexers.receipts import ReceiptIndexer
from missiondeck.projection.indexers.verdicts import VerdictIndexer
from missiondeck.projection.rows import ScanProgress
from missiondeck.projection.scope import Scope

# A larger batch comes from a new watch or a checkout, and must not delay individual changes.
_MAX_URGENT_BATCH_SIZE = 50


class ProjectIndexer:
    """Starts from `cached_entries`, which it reports until a scan replaces them."""

    def __init__(
        self,
        scope: Scope,
        cached_entries: CacheEntries,
        *,
        should_poll: bool = True,
        receipt_cache_directory: Path | None = None,
    ) -> None:
        self.roots = scope.roots
        self.folders = FolderIndexer(
            cached_entries.folders, ErrorDebouncer(SINGLE_SCAN_DELAY_SECONDS)
        )
        self.receipts = ReceiptIndexer(
            self.roots,
            cached_entries.receipts,
            ErrorDebouncer(SINGLE_SCAN_DELAY_SECONDS),
            receipt_cache_directory,
        )
        self.tree = DirectoryTree(
            self.roots, self.folders.update_folder, self.receipts.update_files
        )
        self.missions = MissionIndexer(scope, cached_entries.missions)
        self.verdicts = VerdictIndexer(self.roots, self.missions, self.receipts)
        self._should_poll = should_poll
        self._published_folder_state: object = None
        self._is_first_scan_done = False
        self._is_receipt_index_required = False

    @property
    def is_busy(self) -> bool:
        return self.tree.is_busy or self.receipts.has_unchecked_files or self._must_read_receipts

    @property
    def next_deadline(self) -> float:
        """The monotonic time at which a debounced error must be checked again."""
        return min(self.folders.debouncer.next_deadline, self.receipts.debouncer.next_deadline)

    @property
    def data_directories(self) -> tuple[Collection[str], ...]:
        """The directories that hold deliverables, receipts and Mission stores."""
        return (
            self.folders.folders_by_directory,
            self.receipts.directories,
            self.missions.watch_directories,
        )

    @property
    def _must_read_receipts(self) -> bool:
        return self.receipts.has_unread_sources and (
            self._is_receipt_index_required or not self.receipts.is_summary_current
        )

    def enable_watch_mode(self, on_mission_change: Callable[[], None]) -> None:
        """Switch from single scans to continuous indexing."""
        self.folders.debouncer.delay_seconds = WATCH_DELAY_SECONDS
        self.receipts.debouncer.delay_seconds = WATCH_DELAY_SECONDS
        self.folders.is_recording_history = True
        self._is_receipt_index_required = True
        self.verdicts.close()
        self.verdicts.on_change = on_mission_change
        self.missions.start_threads(on_mission_change)

    def close(self) -> None:
        self.verdicts.close()
        self.missions.close()
        self.receipts.close()
        self.folders.close()

    def start_rescan(self) -> None:
        self.missions.refresh_sources()
        self.receipts.check_proofs()
        self.verdicts.have_files_changed = True
        self.tree.enqueue_roots()

    def scan_all(self, is_cancelled: Callable[[], bool] = lambda: False) -> None:
        """Scan the whole scope, and wait for any debounced errors."""
        self.start_rescan()
        self.process_pending(is_cancelled)
        while (deadline := self.next_deadline) != math.inf and not is_cancelled():
            time.sleep(max(0, deadline - time.monotonic()))
            self.process_pending(is_cancelled)

    def check_files(self) -> None:
        """Update the folders and the fingerprints of receipt files. No Mission source is opened."""
        self.tree.enqueue_roots()
        while self.tree.is_busy:
            self.tree.scan_next_directory()
        while self.receipts.has_unchecked_files:
            self.receipts.check_batch()
        self.folders.remove_unscanned_folders()

    def load_receipt_index(self) -> None:
        """Read all receipts, even if their cached summary is current."""
        self._is_receipt_index_required = True
        if self._is_first_scan_done:
            self.process_pending()

    def notify_changed(self, paths: Collection[str]) -> None:
        folders_by_directory = self.folders.folders_by_directory
        affected_paths: set[str] = set()
        is_large_batch = len(paths) > _MAX_URGENT_BATCH_SIZE
        for path in paths:
            if is_large_batch and path in self.tree.directories:
                self.tree.enqueue_directory(path)
            else:
                self.tree.notify_changed(path)
            affected_paths.update((path, os.path.dirname(path)))
        for directory in affected_paths & folders_by_directory.keys():
            for folder_path in folders_by_directory[directory]:
                self.tree.notify_changed(folder_path)
        self.missions.notify_changed(affected_paths)
        self.receipts.check_proofs(affected_paths)
        self.verdicts.have_files_changed |= bool(paths)

    def process_pending(self, should_stop: Callable[[], bool] = lambda: False) -> None:
        """Process queued work until none is left or `should_stop` returns true."""
        self._collect_missions()
        for path in self.folders.debouncer.list_expired_keys():
            listing = self.tree.directories.get(path)
            self.folders.update_folder(path, exists=bool(listing and listing.is_acp_folder))
        while self.is_busy:
            self._run_step()
            if should_stop():
                break
        self._publish_folder_versions()
        if not self._is_first_scan_done and not self.is_busy and self.missions.is_ready:
            self.folders.remove_unscanned_folders()
            self._is_first_scan_done = True
        if self._is_first_scan_done and not self.receipts.has_unread_sources:
            self.receipts.update_summary()
        if self._should_poll and self._is_first_scan_done and not self._must_read_receipts:
            self.verdicts.request_polls()

    def get_state(self) -> IndexState:
        missions = self.missions.summary._replace(inbox_rows=self.verdicts.get_inbox_rows())
        return self.build_state(missions, self.receipts.summary)

    def build_state(self, missions: MissionSummary, receipts: ReceiptSummary) -> IndexState:
        progress = ScanProgress(
            len(self.tree.directories), len(self.folders.entries), self.receipts.read_file_count
        )
        return IndexState(
            folders=self.folders.rows,
            missions=missions.rows,
            receipts=receipts.counts,
            observation_count=receipts.observation_count,
            receipts_version=self.receipts.version,
            inbox_rows=missions.inbox_rows + receipts.inbox_rows,
            problems=(
                *sorted(self.tree.problems.values()),
                *self.folders.problems,
                *receipts.problems,
                *missions.problems,
            ),
            progress=None if self._is_first_scan_done else progress,
        )

    def get_cache_entries(self) -> CacheEntries:
        return CacheEntries(self.folders.entries, self.missions.summary, self.receipts.summary)

    def _collect_missions(self) -> None:
        if (generated_receipts := self.missions.collect_results()) is not None:
            self.receipts.set_generated_sources(generated_receipts)
            states = filter(None, (reader.state for reader in self.missions.readers.values()))
            self.receipts.set_goals(tuple(goal for state in states for goal in state.goals))
            if self._should_poll and self.verdicts.needs_receipt_index:
                self._is_receipt_index_required = True

    def _publish_folder_versions(self) -> None:
        state = (self.folders.version, list(self.missions.readers))
        if self.missions.readers and state != self._published_folder_state:
            self._published_folder_state = state
            self.missions.set_folder_versions(self.folders.get_folder_versions())

    def _run_step(self) -> None:
        """Advance each stage once. The first scan runs them in order, to show folders early."""
        if self.tree.is_busy:
            self.tree.scan_next_directory()
            if not self.tree.is_busy:
                self.missions.set_workspace_candidates(self.tree.workspace_candidates)
                self._collect_missions()
            if not self._is_first_scan_done:
                return
        if self.receipts.has_unchecked_files:
            self.receipts.check_batch()
            if not self._is_first_scan_done:
                return
        if self._must_read_receipts:
            self.receipts.read_batch()
