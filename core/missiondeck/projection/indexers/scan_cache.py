"""Reuses the previous single scan while nothing that it read has changed.

A reused scan opens no store, so it does not load the Missions code either. It is authenticated with
a secret that is as well protected as the checkpoint and the pins are.
"""

import fcntl
import hashlib
import math
import os
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from missiondeck.errors import MissiondeckError
from missiondeck.projection.cache.entries import MissionSummary
from missiondeck.projection.cache.entry_store import EntryStore
from missiondeck.projection.cache.fingerprints import fingerprint_files
from missiondeck.projection.cache.saved_scan import SavedScan, SavedVerdict, fingerprint_inputs
from missiondeck.projection.inbox.snapshot_builder import IndexState
from missiondeck.projection.indexers.project import ProjectIndexer
from missiondeck.projection.indexers.verdicts import apply_poll_result
from missiondeck.projection.indexers.workspaces import WorkspaceFinder
from missiondeck.projection.rows import MissionRow, PollResult
lazy from missiondeck.missions.workspace import Workspace
lazy from missiondeck.projection.indexers.scan_inputs import (
    list_review_inputs,
    list_workspace_inputs,
)
lazy from missiondeck.projection.indexers.submission_poller import PollInputs, SubmissionPoller

_ENTRY_KEY = "scan"
# A failed verification is repeated on every scan.
_UNSAVED_ROW_KINDS = ("tampered", "forged", "offline")


class ScanCache:
    """Not thread-safe: `indexer` must be idle during each call."""

    def __init__(self, path: Path, indexer: ProjectIndexer, *, should_poll: bool) -> None:
        # Set if `scan_project` reused it, in which case `indexer` has no Missions or receipts.
        self.reused_scan: SavedScan | None = None
        self._store = EntryStore(path)
        self._indexer = indexer
        self._should_poll = should_poll
        self._unsaved_scan: SavedScan | None = None
        self._workspaces: dict[str, Workspace] = {}

    @property
    def has_unsaved_scan(self) -> bool:
        return self._unsaved_scan is not None

    def scan_project(self) -> IndexState | None:
        """Return the state if the saved scan is current. Otherwise scan, and return None."""
        start_ns, entry = time.time_ns(), self._store.load_entries().get(_ENTRY_KEY)
        if entry and self._is_current(scan := SavedScan.from_json(entry), start_ns):
            self.reused_scan = scan
            return self._build_state(scan, start_ns)
        self._indexer.scan_all()
        with suppress(MissiondeckError, OSError):  # A writer is active, or the store failed.
            self._unsaved_scan = self._capture_scan(start_ns)
        return None

    async def save_scan(self) -> None:
        if self._unsaved_scan:
            await self._store.save_entries({_ENTRY_KEY: self._unsaved_scan})

    def open_workspace(self, root: str) -> Workspace:
        """Return the workspace at `root`, which stays open until `close`."""
        if root not in self._workspaces:
            self._workspaces[root] = Workspace(Path(root))
        return self._workspaces[root]

    def close(self) -> None:
        while self._workspaces:
            self._workspaces.popitem()[1].close()

    def _is_current(self, scan: SavedScan, start_ns: int) -> bool:
        if not scan.started_at <= start_ns / 1e9 < scan.expires_at:
            return False
        if fingerprint_inputs(scan.paths, scan.database_paths, start_ns) != scan.digest:
            return False
        self._indexer.check_files()
        is_debouncing = self._indexer.next_deadline != math.inf
        return (
            not is_debouncing
            and self._fingerprint_project(scan.missions, ()) == scan.project_digest
        )

    def _fingerprint_project(
        self, missions: Iterable[MissionRow], generated_names: Iterable[str]
    ) -> str | None:
        indexer, finder = self._indexer, WorkspaceFinder(self._indexer.roots)
        finder.set_candidates(indexer.tree.workspace_candidates)
        digests = dict(indexer.receipts.source_digests)
        for name in generated_names:
            del digests[name]
        for path in (path for mission in missions for path in mission.folders):
            digests[path] = entry.digest if (entry := indexer.folders.entries.get(path)) else None
        if None in digests.values():
            return None
        locations = sorted(map(ascii, finder.find_locations()))
        inputs = (
            locations,
            list(finder.iter_missing_workspaces()),
            sum(filter(None, digests.values())),
        )
        return hashlib.sha256(os.fsencode("\0".join([ascii(inputs), *sorted(digests)]))).hexdigest()

    def _capture_scan(self, start_ns: int) -> SavedScan | None:
        indexer, started_at = self._indexer, start_ns / 1e9
        summary, receipts = indexer.missions.summary, indexer.receipts
        if summary.problems or any(row.kind in _UNSAVED_ROW_KINDS for row in summary.inbox_rows):
            return None
        paths = [path for path, _ in receipts.summary.proofs]
        database_paths, expiry_times = [], []
        generated_names: list[str] = []
        with ExitStack() as stack:
            for reader in indexer.missions.readers.values():
                workspace = reader.source.workspace if reader.source else None
                inputs = workspace and list_workspace_inputs(workspace, reader.views, started_at)
                if not (workspace and inputs and reader.state):
                    return None
                # A commit is in the write-ahead log before it is visible, so exclude writers.
                descriptor = os.open(workspace.store_directory, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
                if reader.has_unread_commits():
                    return None
                paths += inputs.paths
                database_paths += inputs.database_paths
                expiry_times.append(inputs.expires_at)
                generated_names += reader.state.receipts
            digest = fingerprint_inputs(paths, database_paths, start_ns) if expiry_times else None
        project_digest = digest and self._fingerprint_project(summary.rows, generated_names)
        if not (digest and project_digest):
            return None
        verdicts: dict[str, SavedVerdict] = {}
        for poller in indexer.verdicts.pollers:
            verdicts |= self._capture_verdicts(poller, start_ns)
        return SavedScan(
            started_at=started_at,
            expires_at=min(expiry_times),
            paths=paths,
            database_paths=database_paths,
            digest=digest,
            project_digest=project_digest,
            missions=summary.rows,
            inbox_rows=summary.inbox_rows,
            receipts=receipts.summary,
            generated_receipt_digests={
                name: receipts.source_digests[name] for name in generated_names
            },
            verdicts=verdicts,
        )

    def _capture_verdicts(self, poller: SubmissionPoller, start_ns: int) -> dict[str, SavedVerdict]:
        verdicts = {}
        workspace = poller.inputs.source.workspace
        # Otherwise a poll reads receipts that the scan does not cover.
        if workspace and self._indexer.verdicts.has_index_of(workspace.name):
            for mission_id, poll in poller.reviews.items():
                paths = list_review_inputs(workspace, poll)
                if paths and (digest := fingerprint_files(paths, start_ns).digest) is not None:
                    verdicts[mission_id] = SavedVerdict(poller.results[mission_id], paths, digest)
        return verdicts

    def _build_state(self, scan: SavedScan, start_ns: int) -> IndexState:
        results = self._get_poll_results(scan, start_ns) if self._should_poll else {}
        inbox_rows = (
            apply_poll_result(row, results.get(row.subject)) if row.kind == "approve" else row
            for row in scan.inbox_rows
        )
        missions = MissionSummary(scan.missions, tuple(inbox_rows))
        return self._indexer.build_state(missions, scan.receipts)._replace(progress=None)

    def _get_poll_results(self, scan: SavedScan, start_ns: int) -> Mapping[str, PollResult]:
        """Return the saved verdicts that are current, and poll every other submission."""
        verdicts = {
            mission_id: verdict
            for mission_id, verdict in scan.verdicts.items()
            if fingerprint_files(verdict.paths, start_ns).has_digest(verdict.digest)
        }
        results = {mission_id: verdict.result for mission_id, verdict in verdicts.items()}
        stale_ids = {row.subject for row in scan.inbox_rows if row.kind == "approve"} - set(results)
        for root in {row.source for row in scan.missions if row.id in stale_ids}:
            submissions = {
                row.id: None for row in scan.missions if row.id in stale_ids and row.source == root
            }
            inputs = PollInputs(self.open_workspace(root), submissions, None, 0, ())
            (poller := SubmissionPoller(inputs, None)).request_poll(inputs)
            results |= poller.results
            verdicts |= self._capture_verdicts(poller, start_ns)
        if verdicts != scan.verdicts:
            self._unsaved_scan = scan._replace(verdicts=verdicts)
        return results
