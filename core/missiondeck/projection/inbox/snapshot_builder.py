"""Combine the indexers' state with the current time and the user's marks into a snapshot."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from missiondeck.common.filesystem import read_stat_fingerprint
from missiondeck.errors import MissiondeckError
from missiondeck.projection.inbox.marks import InboxMarks
from missiondeck.projection.inbox.rules import (
    FolderRowCache,
    InboxContext,
    build_inbox,
    get_next_change_time,
)
from missiondeck.projection.rows import (
    FolderRow,
    InboxRow,
    MissionRow,
    ReceiptCounts,
    ScanProblem,
    ScanProgress,
    Snapshot,
)

_MARKS_PROBLEM_SUBJECT = "Snoozes"


class IndexState(NamedTuple):
    folders: tuple[FolderRow, ...] = ()
    missions: tuple[MissionRow, ...] = ()
    receipts: ReceiptCounts = ReceiptCounts()
    receipts_version: int = 0
    inbox_rows: tuple[InboxRow, ...] = ()  # From Missions and receipts only.
    problems: tuple[ScanProblem, ...] = ()
    progress: ScanProgress | None = None
    observation_count: int = 0


class SnapshotBuilder:
    """Builds successive snapshots of one scope. `scope_key` selects its last visit time."""

    def __init__(
        self, marks_path: Path, scope_key: str, roots: Sequence[str], stall_seconds: float
    ) -> None:
        self._roots = roots
        self._marks = InboxMarks(marks_path)
        self._marks_fingerprint: object = ()  # Unequal to any fingerprint, and to None.
        self._marks_problems: tuple[ScanProblem, ...] = ()
        self._stall_seconds = stall_seconds
        self._reload_marks()
        self._last_visit = self._marks.visits.get(scope_key)
        self._inbox: tuple[InboxRow, ...] = ()
        self._inbox_inputs: object = None
        self._inbox_built_at = self._inbox_expires_at = 0.0
        self._folder_row_cache = FolderRowCache()
        # The last complete inbox, plus the rows that are absent because their source is offline.
        self._tracked_rows: tuple[InboxRow, ...] | None = None

    def build_snapshot(self, state: IndexState) -> Snapshot:
        """Return the snapshot for `state`. The inbox is rebuilt only if its inputs changed."""
        self._reload_marks()
        now = time.time()
        alerts: tuple[InboxRow, ...] = ()
        is_complete = state.progress is None
        inputs = state.folders, state.missions, state.inbox_rows, is_complete
        is_expired = not self._inbox_built_at <= now < self._inbox_expires_at
        if is_expired or (inputs, self._marks_fingerprint) != self._inbox_inputs:
            context = InboxContext(
                now, self._stall_seconds, self._last_visit, self._marks, self._roots
            )
            inbox = build_inbox(
                state.folders, state.missions, state.inbox_rows, context, self._folder_row_cache
            )
            if is_complete:
                alerts = self._track_rows(inbox, state.missions)
            if inbox != self._inbox:
                self._inbox = inbox
            self._inbox_inputs = inputs, self._marks_fingerprint
            self._inbox_built_at = now
            self._inbox_expires_at = get_next_change_time(state.folders, state.missions, context)
        return Snapshot(
            self._inbox,
            state.folders,
            state.missions,
            state.receipts,
            state.receipts_version,
            state.problems + self._marks_problems,
            state.progress,
            alerts,
            observation_count=state.observation_count,
        )

    def _track_rows(
        self, inbox: tuple[InboxRow, ...], missions: tuple[MissionRow, ...]
    ) -> tuple[InboxRow, ...]:
        """Update the tracked rows from `inbox`, and return the rows to alert on."""
        is_first_scan = self._tracked_rows is None
        previous_rows = self._inbox if self._tracked_rows is None else self._tracked_rows
        offline_ids = {mission.id for mission in missions if mission.offline_since}
        current_keys = {row.key for row in inbox}
        self._tracked_rows = inbox + tuple(
            row
            for row in previous_rows
            if row.key not in current_keys and row.mission_id in offline_ids
        )
        self._delete_marks(_get_hidden_keys(previous_rows) - _get_hidden_keys(self._tracked_rows))
        return () if is_first_scan else _find_alerts(previous_rows, inbox)

    def _delete_marks(self, row_keys: set[str]) -> None:
        """Delete the marks of `row_keys`, so that a resolved problem is shown if it recurs."""
        if row_keys:
            try:
                InboxMarks(self._marks.path).restore_rows(row_keys)
            except (MissiondeckError, OSError) as error:
                self._marks_problems = (ScanProblem(_MARKS_PROBLEM_SUBJECT, str(error)),)

    def _reload_marks(self) -> None:
        fingerprint = read_stat_fingerprint(self._marks.path)
        if fingerprint != self._marks_fingerprint:
            self._marks_fingerprint, self._marks_problems = fingerprint, ()
            try:
                self._marks.load_file()
            except MissiondeckError as error:
                self._marks_problems = (ScanProblem(_MARKS_PROBLEM_SUBJECT, str(error)),)


def _find_alerts(
    previous_rows: tuple[InboxRow, ...], current_rows: tuple[InboxRow, ...]
) -> tuple[InboxRow, ...]:
    """Return the rows whose key and kind are new in the `needs_you` section."""
    previous, current = (
        {(row.key, row.kind): row for row in rows if row.section == "needs_you"}
        for rows in (previous_rows, current_rows)
    )
    # A Mission's row that replaces its folder's row reports the same condition.
    replaced = {(row.subject, row.kind) for key, row in previous.items() if key not in current}
    # A `merge` row follows from the user's own Approval.
    added_rows = (
        row for key, row in current.items() if key not in previous and row.kind != "merge"
    )
    return tuple(row for row in added_rows if (row.subject, row.kind) not in replaced)


def _get_hidden_keys(rows: tuple[InboxRow, ...]) -> set[str]:
    return {row.key for row in rows if row.section == "hidden"}
