"""Maintain one row per ACP folder, reading a folder only when its files have changed."""

import os
import time
from collections import defaultdict
from collections.abc import Mapping

from missiondeck.common.findings import Finding
from missiondeck.projection.cache.entries import FolderEntry
from missiondeck.projection.cache.fingerprints import fingerprint_files
from missiondeck.projection.indexers.debounce import ErrorDebouncer
from missiondeck.projection.rows import FolderRow, ScanProblem

# A warm `status` reads no folder, so it never loads these.
lazy from missiondeck.acp.collaboration import Collaboration
lazy from missiondeck.acp.folder import read_folder
lazy from missiondeck.acp.history.activity import read_last_edit_time
lazy from missiondeck.acp.history.notices import find_document_notices
lazy from missiondeck.acp.history.store import DocumentHistory, DocumentHistoryError

_MAX_TEXT_LENGTH = 500
_MAX_NOTICES = 10


class FolderIndexer:
    def __init__(self, entries: Mapping[str, FolderEntry], debouncer: ErrorDebouncer) -> None:
        self.entries = dict(entries)
        self.debouncer = debouncer
        self.version = 0  # Increases whenever `entries` changes.
        self.is_recording_history = False
        self.problems: tuple[ScanProblem, ...] = ()
        self._history: DocumentHistory | None = None
        self._unscanned_paths = set(entries)
        self._rows: tuple[FolderRow, ...] | None = None
        self._folders_by_directory: dict[str, list[str]] | None = None

    @property
    def rows(self) -> tuple[FolderRow, ...]:
        if self._rows is None:
            self._rows = tuple(self.entries[path].row for path in sorted(self.entries))
        return self._rows

    @property
    def folders_by_directory(self) -> Mapping[str, list[str]]:
        """The folders with a deliverable in each directory, which may be outside the roots."""
        if self._folders_by_directory is None:
            folders = defaultdict(list)
            for path, entry in self.entries.items():
                for directory in {name.rpartition("/")[0] for name in entry.files if "/" in name}:
                    folders[os.path.join(path, directory)].append(path)
            self._folders_by_directory = dict(folders)
        return self._folders_by_directory

    def get_folder_versions(self) -> dict[str, object]:
        """Map each folder's path to a value that changes with the folder or its next round."""
        next_rounds = {row.previous_round: row for row in self.rows if row.previous_round}
        return {path: (entry, next_rounds.get(path)) for path, entry in self.entries.items()}

    def update_folder(self, path: str, exists: bool) -> None:
        self._unscanned_paths.discard(path)
        entry = self.entries.get(path)
        now_ns = time.time_ns()
        if not exists:
            self.debouncer.clear_deadline(path)
            self._set_entry(path, None)
        elif (
            entry
            and (entry.is_in_history or not self.is_recording_history)
            and fingerprint_files(entry.watched_paths, now_ns).has_digest(entry.digest)
        ):
            self.debouncer.clear_deadline(path)
        else:
            self._index_folder(path, entry.row if entry else None, now_ns)

    def remove_unscanned_folders(self) -> None:
        """Remove the cached folders that the first full scan did not find."""
        for path in list(self._unscanned_paths):
            self.update_folder(path, exists=False)

    def close(self) -> None:
        if self._history:
            self._history.close()

    def _index_folder(self, path: str, previous_row: FolderRow | None, read_start_ns: int) -> None:
        collaboration = read_folder(path)
        file_paths = [file for file in collaboration.watched_paths if file != path]
        digest, modified_at = fingerprint_files([path, *file_paths], read_start_ns)
        error_rules = {
            finding.rule for finding in collaboration.findings if finding.severity == "error"
        }
        has_new_error = not error_rules.issubset(previous_row.error_rules if previous_row else ())
        # A folder is temporarily invalid while it is being copied or deleted.
        is_recent = digest is None or time.time() - modified_at < self.debouncer.delay_seconds
        if self.debouncer.should_defer(path, has_new_error=has_new_error and is_recent):
            return
        row = _build_folder_row(collaboration, modified_at, self._update_history(collaboration))
        if row == previous_row:
            row = previous_row  # Consumers detect changes by identity.
        files = tuple(file.removeprefix(f"{path}/") for file in file_paths)
        self._set_entry(path, FolderEntry(row, digest, files, self.is_recording_history))

    def _update_history(self, collaboration: Collaboration) -> list[Finding]:
        """Record the documents of `collaboration` if recording is on, and return its notices."""
        self._history = self._history or DocumentHistory()
        self.problems = ()
        try:
            if self.is_recording_history:
                self._history.record_versions(collaboration)
            return find_document_notices(collaboration, self._history)
        except DocumentHistoryError as error:
            self.problems = (ScanProblem("Document history", str(error)),)
            return find_document_notices(collaboration)

    def _set_entry(self, path: str, entry: FolderEntry | None) -> None:
        previous = self.entries.pop(path, None)
        if entry:
            self.entries[path] = entry
        if previous is None and entry is None:
            return
        self.version += 1
        if not (previous and entry and previous.row is entry.row):
            self._rows = None
        if not (previous and entry and previous.files == entry.files):
            self._folders_by_directory = None


def _summarize_finding(finding: Finding, folder_path: str) -> str:
    location = finding.location.removeprefix(folder_path + os.sep)
    return f"{location}: {finding.message}"[:_MAX_TEXT_LENGTH]


def _build_folder_row(
    collaboration: Collaboration, modified_at: float, notices: list[Finding]
) -> FolderRow:
    path, events, since = collaboration.path, collaboration.events, collaboration.waiting_since
    errors = [finding for finding in collaboration.findings if finding.severity == "error"]
    return FolderRow(
        path=path,
        title=collaboration.objective[:_MAX_TEXT_LENGTH],
        version=collaboration.version,
        phase=collaboration.phase,
        waiting_for=collaboration.waiting_for,
        participants=collaboration.participants,
        seq=len(events),
        since=since.timestamp() if since else modified_at,
        last_event_summary=events[-1].summary[:_MAX_TEXT_LENGTH] if events else "",
        outcome=collaboration.outcome,
        blocking_count=sum(item.open_reason is not None for item in collaboration.readiness.items),
        error_rules=tuple(dict.fromkeys(finding.rule for finding in errors)),
        warning_count=len(collaboration.findings) - len(errors),
        first_error=_summarize_finding(errors[0], path) if errors else "",
        modified_at=modified_at,
        notices=tuple(_summarize_finding(notice, path) for notice in notices[:_MAX_NOTICES]),
        previous_round=collaboration.previous_round,
        awaits_agents=collaboration.is_awaiting_agents,
        omitted_notice_count=len(notices[_MAX_NOTICES:]),
        edited_at=read_last_edit_time(collaboration) if collaboration.waiting_for else 0,
    )
