"""The rules that select the inbox rows."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from missiondeck.projection.inbox.marks import InboxMarks
from missiondeck.projection.inbox.priority import get_sort_key
from missiondeck.projection.inbox.protection import apply_hide_policy
from missiondeck.projection.rows import FolderRow, InboxRow, InboxSection, MissionRow, RowLink
from missiondeck.text import format_count

MAX_COMPLETED_ROWS = 3

_UNLOGGED_REVIEW_GRACE_SECONDS = 60
# The time in which an offline Agent can reconnect, or a new Mission's can start, without a row.
_OFFLINE_AGENT_GRACE_SECONDS = 60


class InboxContext(NamedTuple):
    """The inputs of the inbox that do not come from the project."""

    now: float
    stall_seconds: float
    last_visit: float | None
    marks: InboxMarks
    roots: Sequence[str]


class FolderRowCache:
    """Reuses the inbox row of each ACP folder that is unchanged since the previous snapshot."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[object, InboxRow]] = {}

    def get_rows(
        self, folders: Sequence[FolderRow], projects: Sequence[str], context: InboxContext
    ) -> list[InboxRow]:
        previous_entries, self._entries = self._entries, {}
        for folder in folders:
            is_invalid = bool(folder.error_rules) and _get_error_report_time(folder) <= context.now
            is_stalled = context.now - folder.active_at >= context.stall_seconds
            inputs = (folder, is_invalid, is_stalled, projects)
            entry = previous_entries.get(folder.path)
            if entry is None or entry[0] != inputs:
                entry = inputs, _build_folder_inbox_row(*inputs)
            self._entries[folder.path] = entry
        return [row for _, row in self._entries.values()]


def build_inbox(
    folders: Sequence[FolderRow],
    missions: Sequence[MissionRow],
    indexer_rows: Sequence[InboxRow],
    context: InboxContext,
    folder_row_cache: FolderRowCache,
) -> tuple[InboxRow, ...]:
    """Return the inbox in display order. `indexer_rows` come from Missions and receipts."""
    adopted_paths = {path for mission in missions for path in mission.folders}
    continued_paths = {folder.previous_round for folder in folders}
    reported_subjects = {row.subject for row in indexer_rows}
    projects = sorted({*context.roots, *(mission.source for mission in missions)}, reverse=True)
    rows = list(_attach_missions(indexer_rows, missions, context))
    for row in folder_row_cache.get_rows(folders, projects, context):
        is_superseded = row.kind in ("blocked", "completed") and row.subject in continued_paths
        is_adopted = row.kind == "completed" and row.subject in adopted_paths
        if not (is_superseded or is_adopted or row.subject in reported_subjects):
            rows.append(row)
    linked_targets = {row.mission_id or row.link.target for row in rows if row.link}
    rows += _iter_active_mission_rows(missions, linked_targets, context)
    # Marks apply twice: hidden rows are not collapsed, and the collapsed row can be hidden.
    rows = _collapse_completed_rows(_apply_marks(row, context) for row in rows)
    return tuple(sorted((_apply_marks(row, context) for row in rows), key=get_sort_key))


def get_next_change_time(
    folders: Sequence[FolderRow], missions: Sequence[MissionRow], context: InboxContext
) -> float:
    """Return the earliest time at which the inbox may change without any file changing."""
    change_times = [
        *(
            time
            for row in missions
            if row.state == "active"
            for time in _get_stall_times(row, context)
        ),
        *(folder.active_at + context.stall_seconds for folder in folders if folder.waiting_for),
        *(_get_error_report_time(folder) for folder in folders if folder.error_rules),
        *(mark.expires_at for mark in context.marks.hidden.values() if mark.expires_at is not None),
    ]
    return min((time for time in change_times if time > context.now), default=math.inf)


def _attach_missions(
    rows: Iterable[InboxRow], missions: Sequence[MissionRow], context: InboxContext
) -> Iterator[InboxRow]:
    """Give each of `rows` the fields and the hide policy that follow from its Mission, if any."""
    missions_by_id = {mission.id: mission for mission in missions}
    missions_by_goal_hash = {mission.goal_hash: mission for mission in missions}
    only_root = context.roots[0] if len(context.roots) == 1 else None
    for row in rows:
        if row.goal_hash and (mission := missions_by_goal_hash.get(row.goal_hash)):
            row = _apply_mission_title(row, mission.title)._replace(urgency=mission.urgency)
        else:
            mission = missions_by_id.get(row.mission_id or "")
        if mission:
            row = row._replace(risk=mission.risk, cost=mission.cost, project=mission.source)
        elif only_root and not row.project:
            row = row._replace(project=only_root)
        yield apply_hide_policy(row, mission)


def _apply_mission_title(row: InboxRow, title: str) -> InboxRow:
    """Give a receipt's `row` its Mission's `title`, and move the receipt id to the reason."""
    reason = row.reason if row.title in row.reason else f"{row.title}: {row.reason}"
    return row._replace(title=title, reason=reason)


def _get_error_report_time(folder: FolderRow) -> float:
    """Return the time from which the errors of `folder` appear in the inbox."""
    # A reviewer writes its review in one turn and logs it in the next.
    if folder.phase == "reviewing" and folder.error_rules == ("acp.review-unlogged",):
        return folder.modified_at + _UNLOGGED_REVIEW_GRACE_SECONDS
    return -math.inf


def _build_folder_inbox_row(
    folder: FolderRow, is_invalid: bool, is_stalled: bool, projects: Sequence[str]
) -> InboxRow:
    """Build the row of `folder`. In `projects`, a directory must precede its ancestors."""
    section: InboxSection = "needs_you"
    since, version = folder.since, str(folder.seq)
    waiting_reason = f"{folder.phase}, waiting for {', '.join(folder.waiting_for)}"
    if folder.phase == "blocked":
        kind, reason = "blocked", folder.last_event_summary or "stopped, with no reason given"
    elif is_invalid:
        kind, reason = "invalid", folder.first_error
        if other_error_count := len(folder.error_rules) - 1:
            reason += f" (and {other_error_count} more)"
        since, version = folder.modified_at, " ".join((version, *folder.error_rules))
    elif folder.awaits_agents:
        kind, reason = "stalled", "a new round that no agent has joined; give them their prompts"
    elif folder.phase != "completed" and is_stalled:
        kind, reason, since = "stalled", waiting_reason, folder.active_at
    elif folder.phase == "completed":
        kind, section = "completed", "done"
        reason = f"completed with [{folder.outcome}], not adopted"
        if notice_count := len(folder.notices) + folder.omitted_notice_count:
            reason += f"; {format_count(notice_count, 'notice')}"
    elif folder.notices:
        kind, reason = "notice", folder.notices[0]
        since, version = folder.modified_at, " ".join(folder.notices)
    else:
        kind, section, reason = "running", "running", waiting_reason
    return InboxRow(
        f"folder:{folder.path}",
        kind,
        folder.title or os.path.basename(folder.path),
        folder.path,
        reason,
        since,
        RowLink("folder", folder.path),
        f"{kind} {version}",
        section,
        project=next((path for path in projects if f"{folder.path}/".startswith(f"{path}/")), None),
    )


def _get_stall_times(mission: MissionRow, context: InboxContext) -> tuple[float, float]:
    """Return when `mission` stalls for lack of a live Agent, and when for lack of progress."""
    # The folders of a Mission report their own stalls.
    if mission.has_live_run or mission.folders or mission.offline_since:
        return math.inf, math.inf
    stall_seconds = context.stall_seconds
    if not mission.work_items:  # Its Coordinator needs time to start, whatever the setting.
        stall_seconds = max(stall_seconds, _OFFLINE_AGENT_GRACE_SECONDS)
    offline_at = max(mission.agents_offline_at, mission.updated_at)
    grace_seconds = min(_OFFLINE_AGENT_GRACE_SECONDS, stall_seconds)
    return (
        offline_at + grace_seconds if mission.offline_agents else math.inf,
        mission.updated_at + stall_seconds,
    )


def _iter_active_mission_rows(
    missions: Sequence[MissionRow], linked_targets: set[str], context: InboxContext
) -> Iterator[InboxRow]:
    """Yield a row for each active Mission whose id and folders are not in `linked_targets`."""
    active_missions = [mission for mission in missions if mission.state == "active"]
    # A parent waits for its active child, which reports its own stall.
    parent_ids = {mission.parent_id for mission in active_missions}
    for mission in active_missions:
        if not linked_targets.isdisjoint((mission.id, *mission.folders)):
            continue
        states = [state for state in mission.work_items.values() if state != "cancelled"]
        reason = (
            f"{states.count('verified')}/{len(states)} verified" if states else "no WorkItems yet"
        )
        kind = "running"
        if mission.id not in parent_ids and min(_get_stall_times(mission, context)) <= context.now:
            kind, reason = "stalled", f"{_describe_stall(mission)} · {reason}"
        yield InboxRow(
            key=f"mission:{mission.id}",
            kind=kind,
            title=mission.title,
            subject=mission.id,
            reason=reason,
            since=mission.updated_at,
            link=RowLink("mission", mission.id),
            # Any Event ends a stall, so a mark on one stall must not hide the next.
            version=f"stalled {mission.event_count}"
            if kind == "stalled"
            else str(mission.revision),
            section="needs_you" if kind == "stalled" else "running",
            urgency=mission.urgency,
            risk=mission.risk,
            cost=mission.cost,
            project=mission.source,
        )


def _describe_stall(mission: MissionRow) -> str:
    if not (names := mission.offline_agents):
        return "no progress"
    return f"{', '.join(names)} {'is' if len(names) == 1 else 'are'} offline"


def _apply_marks(row: InboxRow, context: InboxContext) -> InboxRow:
    if context.marks.is_hidden(row, context.now):
        return row._replace(section="hidden")
    if context.last_visit is not None and row.since > context.last_visit and not row.is_new:
        return row._replace(is_new=True)
    return row


def _collapse_completed_rows(rows: Iterable[InboxRow]) -> list[InboxRow]:
    """Replace the `done` rows with one summary row if there are over `MAX_COMPLETED_ROWS`."""
    other_rows: list[InboxRow] = []
    completed_rows: list[InboxRow] = []
    for row in rows:
        (completed_rows if row.section == "done" else other_rows).append(row)
    if len(completed_rows) <= MAX_COMPLETED_ROWS:
        return other_rows + completed_rows
    latest_row = max(completed_rows, key=lambda row: row.since)
    paths = [row.subject for row in completed_rows]
    common_directory = os.path.commonpath([min(paths), max(paths)])
    summary_row = InboxRow(
        key=f"completed:{common_directory}",
        kind="completed",
        title=format_count(len(completed_rows), "completed collaboration"),
        subject=common_directory,
        reason=f"not adopted; the latest is: {latest_row.title}",
        since=latest_row.since,
        link=None,
        version=f"{len(completed_rows)} {latest_row.key}",
        section="done",
    )
    return [*other_rows, summary_row]
