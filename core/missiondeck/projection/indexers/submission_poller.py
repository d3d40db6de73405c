"""Run the go/no-go poll on the submitted Missions of one source, and keep the results current."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from functools import cache
from typing import NamedTuple

from missiondeck.bridge.mission_receipts import scan_project_receipts
from missiondeck.common.filesystem import read_stat_fingerprint
from missiondeck.errors import MissiondeckError
from missiondeck.git.refs import read_ref_fingerprint
from missiondeck.missions.interfaces import MissionSource
from missiondeck.missions.storage.blobs import DirectoryBlobStore
from missiondeck.projection.indexers.source_reader import format_read_error
from missiondeck.projection.rows import ChangeSize, PollResult
from missiondeck.receipts.index import ReceiptIndex
from missiondeck.review.change_size import measure_change
from missiondeck.review.checks.project import read_project_version
from missiondeck.review.poll import Review, review
from missiondeck.text import format_count

logger = logging.getLogger(__name__)

_CLOSE_TIMEOUT_SECONDS = 1
_MIN_IDLE_SECONDS = 2
_MIN_RESULT_LIFETIME_SECONDS = 10
_MAX_PAUSE_SECONDS = 2
# Each delay is a multiple of the CPU time of the work that it separates.
_IDLE_COST_MULTIPLIER = 500
_PAUSE_COST_MULTIPLIER = 5


class PollInputs(NamedTuple):
    source: MissionSource
    # By root Mission id, a value that changes with the Mission's tree or its ACP folders.
    submissions: Mapping[str, object]
    # None unless the Deck's index is the one that a review of this workspace would build.
    receipt_index: ReceiptIndex | None
    receipts_version: int
    receipt_problems: object


class _PollEntry(NamedTuple):
    result: PollResult
    review: Review | None
    version: object
    polled_at: float
    cpu_seconds: float


class SubmissionPoller:
    """Publishes `results`, which is replaced atomically and so can be read from any thread.

    A Mission is polled again when a known input changes, and periodically for all other inputs.
    With `on_change`, polls run on a thread, which calls it after each change of `results`.
    """

    def __init__(self, inputs: PollInputs, on_change: Callable[[], None] | None) -> None:
        self.inputs = inputs
        self.results: Mapping[str, PollResult] = {}
        self._on_change = on_change
        self._entries: dict[str, _PollEntry] = {}
        self._results_condition = threading.Condition()
        self._wake_event = threading.Event()
        self._close_event = threading.Event()
        self._thread: threading.Thread | None = None

    @property
    def reviews(self) -> dict[str, Review]:
        return {key: entry.review for key, entry in self._entries.items() if entry.review}

    def request_poll(self, inputs: PollInputs) -> None:
        """Wake the thread or, without `on_change`, poll every submission now."""
        self.inputs = inputs
        if self._on_change is None:
            self._entries = {}
            self._poll_submissions(inputs)
        elif self._thread is None:
            self._thread = threading.Thread(target=self._run_loop, daemon=True)
            self._thread.start()
        else:
            self._wake_event.set()

    def wait_for_results(self, timeout_seconds: float) -> None:
        """Wait until every submission has a result, or for at most `timeout_seconds`."""
        with self._results_condition:
            self._results_condition.wait_for(
                lambda: self.results.keys() >= self.inputs.submissions.keys(), timeout_seconds
            )

    def close(self) -> None:
        self._close_event.set()
        self._wake_event.set()
        if self._thread:
            self._thread.join(_CLOSE_TIMEOUT_SECONDS)

    def _run_loop(self) -> None:
        while not self._close_event.is_set():
            self._wake_event.clear()
            start_cpu_time = time.thread_time()
            poll_seconds = self._poll_submissions(self.inputs)
            cpu_seconds = time.thread_time() - start_cpu_time
            # The pause bounds the CPU use while agents write files continuously.
            self._close_event.wait(min(cpu_seconds * _PAUSE_COST_MULTIPLIER, _MAX_PAUSE_SECONDS))
            idle_seconds = (cpu_seconds - poll_seconds) * _IDLE_COST_MULTIPLIER
            self._wake_event.wait(max(_MIN_IDLE_SECONDS, idle_seconds))

    def _poll_submissions(self, inputs: PollInputs) -> float:
        """Poll the submissions whose results are stale. Return the CPU seconds of those polls."""

        @cache
        def get_receipt_index() -> ReceiptIndex | None:
            source = inputs.source
            if inputs.receipt_index is not None or source.workspace is None:
                return inputs.receipt_index
            prefixes = tuple(inputs.submissions)
            tree_ids = [key for key in source.get_mission_versions() if key.startswith(prefixes)]
            return scan_project_receipts(source.workspace, tree_ids)

        entries = {key: entry for key, entry in self._entries.items() if key in inputs.submissions}
        self._entries = entries
        total_seconds = sum(entry.cpu_seconds for entry in entries.values())
        lifetime = max(_MIN_RESULT_LIFETIME_SECONDS, total_seconds * _IDLE_COST_MULTIPLIER)
        poll_seconds = 0.0
        for mission_id in sorted(inputs.submissions, key=entries.__contains__):  # New ones first.
            if self._close_event.is_set():
                return poll_seconds
            entry = entries.get(mission_id)
            version = _read_version(inputs, mission_id, entry and entry.review)
            if entry and entry.version == version and time.monotonic() < entry.polled_at + lifetime:
                continue
            entries[mission_id] = entry = _poll_mission(
                inputs, mission_id, version, entry, get_receipt_index
            )
            poll_seconds += entry.cpu_seconds
            if self._on_change:
                self._publish_results()
        self._publish_results()
        return poll_seconds

    def _publish_results(self) -> None:
        results = {mission_id: entry.result for mission_id, entry in self._entries.items()}
        if results != self.results:
            with self._results_condition:
                self.results = results
                self._results_condition.notify_all()
            if self._on_change:
                self._on_change()


def _poll_mission(
    inputs: PollInputs,
    mission_id: str,
    version: object,
    last_entry: _PollEntry | None,
    get_receipt_index: Callable[[], ReceiptIndex | None],
) -> _PollEntry:
    """`version` was read before this poll, so a change during the poll causes another."""
    start_cpu_time, poll = time.thread_time(), None
    try:
        poll = review(inputs.source, mission_id, get_receipt_index(), is_read_only=True)
        result = _summarize_review(poll)._replace(size=_get_size(poll, last_entry))
    except Exception as error:
        result = PollResult(None, "no_go", f"the poll failed: {format_read_error(error)}")
    return _PollEntry(result, poll, version, time.monotonic(), time.thread_time() - start_cpu_time)


def _get_size(poll: Review, last_entry: _PollEntry | None) -> ChangeSize | None:
    if last_entry and last_entry.review and last_entry.review.hashes == poll.hashes:
        return last_entry.result.size
    try:
        return ChangeSize(*measure_change(poll))
    except MissiondeckError:  # The verdict has the cause.
        return None


def _summarize_review(poll: Review) -> PollResult:
    if failed_checks := [check for check in poll.checks if not check.go]:
        check, *other_checks = sorted(failed_checks, key=lambda check: check.waivable)
        summary = f"{check.name}: {check.detail}"
        if other_checks:
            summary += f" (and {format_count(len(other_checks), 'other no-go')})"
        return PollResult(poll.revision, "no_go", summary)
    details = ["not fully verifiable"] if poll.limitations else []
    if self_reported_count := poll.record.count_self_reported_criteria():
        details.append(f"{self_reported_count:,} self-reported")
    return PollResult(poll.revision, "go", " · ".join(details))


def _read_version(inputs: PollInputs, mission_id: str, last_poll: Review | None) -> object:
    """Return a value that changes with the inputs of `last_poll`. No file is read."""
    version = inputs.submissions[mission_id], inputs.receipt_problems
    if last_poll is None:
        return version
    source, blobs = inputs.source, inputs.source.blobs
    # A poll may have seen a receipt error that was too brief to change `receipt_problems`.
    has_receipt_error = any(check.name == "receipts" and not check.go for check in last_poll.checks)
    branch = (git_terms := last_poll.view.mission.git) and git_terms.branch
    try:
        return (
            version,
            branch and source.workspace and read_ref_fingerprint(source.workspace.root, branch),
            inputs.receipts_version if has_receipt_error else None,
            last_poll.view.mission.deadline < source.now(),
            read_project_version(source, last_poll.record),
            [read_stat_fingerprint(blobs.path(artifact.hash)) for artifact in last_poll.artifacts]
            if isinstance(blobs, DirectoryBlobStore)
            else None,
        )
    except Exception:
        logger.info("Cannot read the version of %s", mission_id, exc_info=True)
        return object()  # Unequal to any version, so that the poll runs and reports the error.
