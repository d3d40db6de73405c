"""Read one Mission source incrementally, on demand or on a background thread."""

import logging
import threading
import time
from collections.abc import Callable, Hashable, Mapping
from contextlib import ExitStack, closing
from typing import NamedTuple

from missiondeck.bridge.mission_goals import get_root_mission_id
from missiondeck.bridge.mission_receipts import MissionReceiptGenerator
from missiondeck.errors import MissiondeckError
from missiondeck.missions.domain.view import MissionView
from missiondeck.missions.errors import StoreUnavailableError
from missiondeck.missions.interfaces import MissionSource
from missiondeck.missions.service.integrity.monitor import IntegrityMonitor
from missiondeck.missions.storage.interface import ChangeMonitor
from missiondeck.projection.cache.entries import MissionSummary
from missiondeck.projection.indexers.archives import ArchivedMissions, summarize_archives
from missiondeck.projection.indexers.debounce import WATCH_DELAY_SECONDS, ErrorDebouncer
from missiondeck.projection.indexers.impacts import add_impacts
from missiondeck.projection.indexers.key_rows import iter_key_rows
from missiondeck.projection.indexers.landings import LandingTracker
from missiondeck.projection.indexers.liveness import LivenessReader
from missiondeck.projection.indexers.mission_rows import (
    DriftedFolder,
    build_mission_row,
    iter_drifted_folders,
    iter_fault_rows,
    iter_inbox_rows,
    remove_explained_rows,
)
from missiondeck.projection.indexers.questions import read_goals_and_questions
from missiondeck.projection.indexers.run_rows import RunRowReader
from missiondeck.projection.rows import InboxRow, MissionRow, ScanProblem
from missiondeck.receipts.goals import MissionGoal

logger = logging.getLogger(__name__)

_ACTIVE_POLL_SECONDS = 0.04
_IDLE_POLL_SECONDS = 1
_RUN_POLL_SECONDS = 0.1  # The records of runs are outside the watched directories.
_RETRY_SECONDS = 2
_CLOSE_TIMEOUT_SECONDS = 1
_EXPIRY_CHECK_SECONDS = 5  # Leases and deadlines expire without an Event.
_UNWATCHED_FOLDER_SECONDS = 30  # How often to read a bridged folder that is outside the roots.
_MAX_FINDINGS = 20  # A wrong registry causes one per Event. `check` lists them all.
OMITTED_FINDINGS = "invalid Events; `missiondeck check` lists them all"


class SourceState(NamedTuple):
    summary: MissionSummary
    receipts: Mapping[str, bytes]  # The generated receipts, as JSONL by source name.
    goals: tuple[MissionGoal, ...] = ()
    # For each Mission with an `approve` row, a value that changes with its tree and its folders.
    submissions: Mapping[str, object] = frozendict()


class _MissionEntry(NamedTuple):
    version: Hashable
    folder_versions: list[object]
    view: MissionView
    row: MissionRow
    drifted_folders: list[DriftedFolder]
    receipts_jsonl: bytes
    problems: list[ScanProblem]


class SourceReader:
    """Publishes `state`, which is replaced atomically and so can be read from any thread.

    Every exception becomes a problem in `state`, so that one bad Mission hides no other and the
    thread keeps running.
    """

    def __init__(
        self,
        name: str,
        open_source: Callable[[], MissionSource],
        cached_rows: tuple[MissionRow, ...],
        *,
        should_read_archives: bool = False,
    ) -> None:
        self._should_read_archives = should_read_archives
        self.archives = ArchivedMissions()
        self.name = name
        self.source: MissionSource | None = None
        self.state: SourceState | None = None
        self.open_attempt_event = threading.Event()
        self.watch_directory: str | None = None
        self._open_source = open_source
        self._last_rows = cached_rows
        self._entries: dict[str, _MissionEntry] = {}
        self._folder_versions: Mapping[str, object] = {}
        self._offline_since: float | None = None
        self._resources = ExitStack()
        self._monitor: ChangeMonitor | None = None
        self._receipt_generator: MissionReceiptGenerator | None = None
        self._integrity_monitor: IntegrityMonitor | None = None
        self._liveness_reader: LivenessReader | None = None
        self._landing_tracker: LandingTracker | None = None
        self._run_reader: RunRowReader | None = None
        self._created_at = time.time()
        self._tampered_since: float | None = None
        self._drift_debouncer = ErrorDebouncer(WATCH_DELAY_SECONDS)
        self._last_request_at = 0.0
        self._is_closed = False
        self._wake_event = threading.Event()
        self._thread: threading.Thread | None = None

    @property
    def views(self) -> list[MissionView]:
        return [entry.view for entry in list(self._entries.values())]

    def start_thread(self, on_change: Callable[[], None]) -> None:
        """Read in the background, and call `on_change` after each change of `state`."""
        self._thread = threading.Thread(target=self._run_loop, args=(on_change,), daemon=True)
        self._thread.start()

    def request_read(self) -> None:
        """Wake the thread or, if there is none, read every Mission now."""
        if self._thread:
            self._last_request_at = time.monotonic()
            self._wake_event.set()
        else:
            self._entries = {}
            self._reset_integrity_monitor(self.source)
            self._update_state()

    def has_unread_commits(self) -> bool:
        """Return whether the source may have changed since it was opened. Not with a thread."""
        return self._monitor is None or self._monitor.wait_for_change(0)

    def set_folder_versions(self, versions: Mapping[str, object]) -> None:
        self._folder_versions = versions
        if any(
            self._list_folder_versions(entry.row) != entry.folder_versions
            for entry in list(self._entries.values())
        ):
            self._wake_event.set()

    def close(self) -> None:
        self._is_closed = True
        self._wake_event.set()
        if self._thread:
            # A thread that is blocked on the network disconnects when it resumes.
            self._thread.join(_CLOSE_TIMEOUT_SECONDS)
        else:
            self._close_source()

    def _run_loop(self, on_change: Callable[[], None]) -> None:
        while not self._is_closed:
            self._wake_event.clear()
            previous_state = self.state
            self._update_state()
            if self.state is not previous_state:
                on_change()
            self._wait_until_due()
        self._close_source()

    def _wait_until_due(self) -> None:
        if self.source is None or self._monitor is None:
            self._wake_event.wait(_RETRY_SECONDS)
            return
        deadline = min(
            time.monotonic() + _EXPIRY_CHECK_SECONDS, self._drift_debouncer.next_deadline
        )
        try:
            while not self._poll_for_change(self.source, self._monitor):
                if time.monotonic() > deadline:
                    return
        except Exception:
            logger.info("The change monitor of %s failed", self.name, exc_info=True)
            self._close_source()

    def _poll_for_change(self, source: MissionSource, monitor: ChangeMonitor) -> bool:
        """Wait up to one poll interval, and return whether there is a reason to read."""
        if self._run_reader and self._run_reader.poll_for_change():
            return True
        if source.has_change_notifications:
            return monitor.wait_for_change(_ACTIVE_POLL_SECONDS) or self._wake_event.is_set()
        # A commit becomes visible shortly after its file events, so keep polling fast after one.
        is_idle = time.monotonic() - self._last_request_at > _IDLE_POLL_SECONDS
        timeout = _IDLE_POLL_SECONDS if self.watch_directory and is_idle else _ACTIVE_POLL_SECONDS
        if self._run_reader and self._run_reader.has_active_run:
            timeout = min(timeout, _RUN_POLL_SECONDS)
        return monitor.wait_for_change(0) or self._wake_event.wait(timeout)

    def _update_state(self) -> None:
        try:
            state = self._read_missions(self.source or self._connect_source())
            self._last_rows, self._offline_since = state.summary.rows, None
        except Exception as error:
            self._close_source()
            self.open_attempt_event.set()
            state = self._build_offline_state(error)
        if not self._should_defer(state) and state != self.state:
            self.state = state

    def _should_defer(self, state: SourceState) -> bool:
        """Return whether to withhold new drift in `state`, which a sync may be about to resolve."""
        if self._thread is None or self.state is None:
            return False
        has_new_drift = not _get_drift_keys(state) <= _get_drift_keys(self.state)
        return self._drift_debouncer.should_defer(self.name, has_new_error=has_new_drift)

    def _connect_source(self) -> MissionSource:
        source = self._resources.enter_context(closing(self._open_source()))
        # Open the monitor before the first read, so that no commit falls between the two.
        self._monitor = self._resources.enter_context(closing(source.open_change_monitor()))
        workspace = source.workspace
        self._receipt_generator = MissionReceiptGenerator(workspace) if workspace else None
        self._landing_tracker = LandingTracker(workspace) if workspace else None
        self._liveness_reader = LivenessReader(workspace) if workspace else None
        self._run_reader = RunRowReader(workspace) if workspace else None
        self._reset_integrity_monitor(source)
        self.watch_directory = source.watch_directory
        self.source = source
        self.open_attempt_event.set()
        return source

    def _reset_integrity_monitor(self, source: MissionSource | None) -> None:
        """Make the next read verify every Mission. Later reads are throttled."""
        workspace = source.workspace if source else None
        self._integrity_monitor = IntegrityMonitor(workspace.verifier) if workspace else None

    def _close_source(self) -> None:
        self.source, self._monitor, self._entries = None, None, {}
        self._resources.close()

    def _read_missions(self, source: MissionSource) -> SourceState:
        entries: dict[str, _MissionEntry] = {}
        inbox_rows: list[InboxRow] = []
        problems: list[ScanProblem] = []
        pin = source.workspace.read_current_pin() if source.workspace else None
        owner_key = pin.key.base64url if pin else None
        versions = source.get_mission_versions()
        if source.workspace and not self._should_read_archives:
            self.archives = summarize_archives(source.workspace, versions, owner_key)
            versions = {key: versions[key] for key in versions if key not in self.archives.rows}
        for mission_id, version in versions.items():
            try:
                entry = self._get_entry(source, mission_id, version, owner_key)
                inbox_rows += list(iter_inbox_rows(source, entry.view, entry.drifted_folders))
                entries[mission_id] = entry
                problems += entry.problems
            except StoreUnavailableError:
                raise
            except Exception as error:
                problems.append(
                    ScanProblem(mission_id, f"cannot be read: {format_read_error(error)}")
                )
        self._entries = entries
        problems += _list_finding_problems(source)
        sorted_entries = sorted(
            entries.values(), key=lambda entry: (entry.view.mission.created_at, entry.row.id)
        )
        rows = tuple(entry.row for entry in sorted_entries)
        views = [entry.view for entry in sorted_entries]
        if self._liveness_reader:
            rows = tuple(self._liveness_reader.add_liveness(rows, views))
        if self._landing_tracker:
            inbox_rows += self._landing_tracker.list_merge_rows(views)
        if source.workspace:
            inbox_rows += iter_key_rows(source.workspace, owner_key, self._created_at)
        receipts = {
            f"<{entry.row.id}>": entry.receipts_jsonl
            for entry in sorted_entries
            if entry.receipts_jsonl
        }
        goals, question_rows = read_goals_and_questions(source, views)
        fault_rows = self._build_fault_rows(versions, rows)
        rows, goals = (*self.archives.rows.values(), *rows), (*self.archives.goals, *goals)
        tampered_ids = {row.subject for row in fault_rows}
        # A forged Approval is also a fault, and one cause gets one row.
        forged_ids = {row.subject for row in inbox_rows if row.kind == "forged"}
        fault_rows = [row for row in fault_rows if row.subject not in forged_ids]
        inbox_rows = [
            row
            for row in inbox_rows
            if row.kind not in ("approve", "merge") or row.subject not in tampered_ids
        ]
        inbox_rows = remove_explained_rows([*fault_rows, *inbox_rows, *question_rows])
        views_by_id = {view.mission.id: view for view in views}
        if self._run_reader:
            inbox_rows = self._run_reader.add_run_rows(inbox_rows, views_by_id)
        summary = MissionSummary(rows, tuple(add_impacts(inbox_rows, views_by_id)), tuple(problems))
        return SourceState(summary, receipts, goals, _get_submission_versions(entries, inbox_rows))

    def _build_fault_rows(
        self, versions: Mapping[str, Hashable], rows: tuple[MissionRow, ...]
    ) -> list[InboxRow]:
        if not (
            self._integrity_monitor
            and (faults := self._integrity_monitor.list_faults(versions, self.archives.rows))
        ):
            self._tampered_since = None
            return []
        # An edit leaves no timestamp, so the time of its detection is used.
        since = self._tampered_since = self._tampered_since or time.time()
        return list(iter_fault_rows(self.name, faults, {row.id for row in rows}, since))

    def _get_entry(
        self, source: MissionSource, mission_id: str, version: Hashable, owner_key: str | None
    ) -> _MissionEntry:
        entry = self._entries.get(mission_id)
        if (
            entry
            and entry.version == version
            and entry.row.owner_key == owner_key
            and entry.folder_versions == self._list_folder_versions(entry.row)
            # An execution approval can expire without a change of version.
            and not any(
                item.state == "queued" and item.needs_approval for item in entry.view.work_items
            )
        ):
            return entry
        view = source.get_view(mission_id)
        row = build_mission_row(source, view, owner_key)
        folder_versions = self._list_folder_versions(row)
        receipts_jsonl, problems = self._generate_receipts(row)
        drifted_folders = list(iter_drifted_folders(source, view))
        return _MissionEntry(
            version, folder_versions, view, row, drifted_folders, receipts_jsonl, problems
        )

    def _generate_receipts(self, row: MissionRow) -> tuple[bytes, list[ScanProblem]]:
        """Return the Mission's receipts as JSONL, in memory only, and any problem."""
        if self._receipt_generator is None:
            return b"", []
        try:
            return self._receipt_generator.generate_jsonl(row.id), []
        except StoreUnavailableError:
            raise
        except (MissiondeckError, OSError) as error:
            return b"", [ScanProblem(row.title, f"its receipts are incomplete: {error}")]

    def _list_folder_versions(self, row: MissionRow) -> list[object]:
        # A folder outside the roots has no version, so the current time period is used.
        period = time.monotonic() // _UNWATCHED_FOLDER_SECONDS
        return [self._folder_versions.get(path, period) for path in row.folders]

    def _build_offline_state(self, error: Exception) -> SourceState:
        """Return the last known rows, marked as offline, with a report of `error`."""
        since = self._offline_since = self._offline_since or time.time()
        rows = tuple(row._replace(offline_since=since) for row in self._last_rows)
        if isinstance(error, StoreUnavailableError):
            title, key = "Missions cannot be reached", f"offline:{self.name}"
            row = InboxRow(key, "offline", title, self.name, str(error), since, None)
            summary = MissionSummary(rows, inbox_rows=(row,))
        else:
            summary = MissionSummary(
                rows, problems=(ScanProblem(self.name, format_read_error(error)),)
            )
        return (self.state or SourceState(summary, {}))._replace(summary=summary, submissions={})


def _list_finding_problems(source: MissionSource) -> list[ScanProblem]:
    findings = source.list_findings()
    problems = [ScanProblem(entry.location, entry.message) for entry in findings[:_MAX_FINDINGS]]
    if omitted_count := len(findings) - len(problems):
        problems.append(ScanProblem(source.name, f"has {omitted_count:,} more {OMITTED_FINDINGS}"))
    return problems


def _get_submission_versions(
    entries: Mapping[str, _MissionEntry], inbox_rows: list[InboxRow]
) -> dict[str, object]:
    versions: dict[str, list[object]] = {
        row.subject: [] for row in inbox_rows if row.kind == "approve"
    }
    for mission_id, entry in entries.items():
        # A workspace's child id extends its root's. An SDK's Missions share one version.
        tree_versions = versions.get(mission_id, versions.get(get_root_mission_id(mission_id)))
        if tree_versions is not None:
            tree_versions.append((entry.version, entry.folder_versions))
    return dict(versions)


def _get_drift_keys(state: SourceState) -> set[str]:
    return {row.key for row in state.summary.inbox_rows if row.kind == "drifted"}


def format_read_error(error: Exception) -> str:
    """Return the message of an expected `error`. Log any other, and report it as a bug."""
    if isinstance(error, MissiondeckError | OSError):
        return str(error)
    logger.info("Unexpected error while reading Missions", exc_info=error)
    return f"internal error in missiondeck: {error!r}. Please report it."
