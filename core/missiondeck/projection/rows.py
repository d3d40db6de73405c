"""The immutable rows that the console and `status` display.

Times are Unix seconds and paths are absolute. Text comes from agents unsanitized, so it must pass
through `missiondeck.text` before it is displayed.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

InboxSection = Literal["needs_you", "running", "done", "hidden"]
HidePolicy = Literal["anyone", "owner", "nobody"]
Verdict = Literal["go", "no_go"]


class RowLink(NamedTuple):
    """A row's navigation target: a Mission id, folder path, receipt id, file path or run id."""

    kind: Literal["mission", "folder", "receipt", "file", "run"]
    target: str


class Cost(NamedTuple):
    """The usage that agents have reported for a Mission."""

    amount: float
    currency: str
    token_count: int


class ChangeSize(NamedTuple):
    file_count: int
    # None if the change is too large to count quickly.
    added_line_count: int | None
    removed_line_count: int | None


class PollResult(NamedTuple):
    revision: int | None  # None if the poll failed.
    verdict: Verdict
    summary: str
    size: ChangeSize | None = None


class InboxRow(NamedTuple):
    """One root cause that needs the user's attention, or one running or completed task."""

    key: str
    kind: str  # One of `inbox.priority.WEIGHTS_BY_KIND`.
    title: str
    subject: str
    reason: str
    since: float
    link: RowLink | None  # None for collapsed completed folders and for an offline source.
    version: str = ""  # A change of version ends a snooze or a dismissal.
    section: InboxSection = "needs_you"
    is_new: bool = False  # Whether `since` is later than the end of the last visit.
    goal_hash: str | None = None  # Set only for a receipt's row.
    verdict: Verdict | None = None  # Set only for an `approve` row, once it has been polled.
    hide_policy: HidePolicy = "anyone"
    owner_key: str | None = None  # The key that must sign a mark, if `hide_policy` is `owner`.
    work_id: str | None = None  # Set if the row concerns one WorkItem.
    urgency: str = "normal"
    dependant_count: int = 0  # The number of WorkItems that cannot start until it is resolved.
    risk: str = "none"
    cost: Cost | None = None
    size: ChangeSize | None = None  # Set only for an `approve` row, once it has been polled.
    project: str | None = None  # The source of its Mission, or else the root that contains it.
    brief_reason: str = ""  # If set, `reason` without the words that `kind` implies.

    @property
    def mission_id(self) -> str | None:
        """The Mission that the row links, directly or through one of its runs."""
        if self.link and self.link.kind == "run":
            return self.subject
        return self.link.target if self.link and self.link.kind == "mission" else None


class FolderRow(NamedTuple):
    """An ACP folder."""

    path: str
    title: str
    version: int | None
    phase: str | None
    waiting_for: tuple[str, ...]
    participants: tuple[str, ...]
    seq: int
    since: float  # The start of the current wait, or `modified_at` if no event is readable.
    last_event_summary: str
    outcome: str | None
    blocking_count: int  # The number of open readiness items.
    error_rules: tuple[str, ...]  # The ids of the violated rules.
    warning_count: int
    first_error: str  # The first error, with its file and line.
    modified_at: float  # The time of the last write to any of its files.
    notices: tuple[str, ...] = ()
    previous_round: str | None = None
    awaits_agents: bool = False  # Whether it is a new round that no agent has joined.
    omitted_notice_count: int = 0
    edited_at: float = 0  # The time of the last write to a document since the last event.

    @property
    def active_at(self) -> float:
        return max(self.since, self.edited_at)

    @property
    def is_valid(self) -> bool:
        return not self.error_rules


class MissionRow(NamedTuple):
    id: str
    title: str
    parent_id: str | None
    state: str  # As stored, except that a cached row has `checking` instead of `approved`.
    approval: Literal["verified", "unverified", "forged"] | None
    fingerprint: str | None
    revision: int
    submitted_revision: int | None
    event_count: int
    work_items: Mapping[str, str]  # The state of each WorkItem, by id.
    goal_hash: str | None
    folders: tuple[str, ...]
    updated_at: float
    source: str
    offline_since: float | None = None  # If set, the row is the last known state.
    owner_key: str | None = None  # The pinned public key, in base64url.
    has_unverified_signatures: bool = False
    urgency: str = "normal"
    risk: str = "none"
    cost: Cost | None = None
    has_live_run: bool = False
    # The Agents for which an active Mission waits, if all are offline, and since when.
    offline_agents: tuple[str, ...] = ()
    agents_offline_at: float = 0


class ReceiptCounts(NamedTuple):
    trusted: int = 0
    untrusted: int = 0
    invalid: int = 0


class ScanProgress(NamedTuple):
    """The progress of the first scan."""

    directory_count: int = 0
    folder_count: int = 0
    file_count: int = 0


class ScanProblem(NamedTuple):
    """A failure that may make a snapshot incomplete, such as an unreadable directory."""

    subject: str
    message: str


class CacheProblem(ScanProblem):
    """A cache that cannot be saved, which leaves the snapshot complete."""

    __slots__ = ()


class Snapshot(NamedTuple):
    """The state of a scope. An unchanged field is the same object as in the previous snapshot."""

    inbox: tuple[InboxRow, ...] = ()  # In display order: by section, then by priority.
    folders: tuple[FolderRow, ...] = ()  # Sorted by path.
    missions: tuple[MissionRow, ...] = ()
    receipts: ReceiptCounts = ReceiptCounts()
    receipts_version: int = 0  # Increases whenever the receipt index changes.
    problems: tuple[ScanProblem, ...] = ()
    progress: ScanProgress | None = None  # None once the first scan has finished.
    alerts: tuple[InboxRow, ...] = ()  # The rows that entered `needs_you` in this snapshot.
    observation_count: int = 0  # Documents with a verdict but no envelope.

    @property
    def attention_rows(self) -> tuple[InboxRow, ...]:
        return tuple(row for row in self.inbox if row.section == "needs_you")


class SearchHit(NamedTuple):
    """A search result."""

    kind: str  # mission, message, event, folder, document or receipt.
    title: str
    excerpt: str
    link: RowLink
    file: str | None = None  # Set only for a document.
    position: int | None = None  # An event's sequence number, or a line of `file`.
