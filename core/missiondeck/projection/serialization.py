"""Rows as JSON documents, for `status`, `watch` and the user's notification command."""

from missiondeck.common.timestamps import format_unix_seconds
from missiondeck.projection.coverage import list_coverage_gaps
from missiondeck.projection.rows import (
    ChangeSize,
    Cost,
    FolderRow,
    InboxRow,
    MissionRow,
    ReceiptCounts,
    RowLink,
    ScanProblem,
    SearchHit,
    Snapshot,
)

type JsonRow = dict[str, object]

# Years 1 to 9999 in UTC. An agent's timestamp with an offset can fall outside that range.
_MIN_UNIX_SECONDS = -62_135_596_800
_MAX_UNIX_SECONDS = 253_402_300_799


def snapshot_to_json(snapshot: Snapshot) -> JsonRow:
    return {
        "inbox": [inbox_row_to_json(row) for row in snapshot.inbox],
        "missions": [mission_row_to_json(row) for row in snapshot.missions],
        "collaborations": [folder_row_to_json(row) for row in snapshot.folders],
        "receipts": receipt_counts_to_json(snapshot.receipts),
        "observations": snapshot.observation_count,
        "problems": [problem_to_json(problem) for problem in snapshot.problems],
        "unchecked": list_coverage_gaps(snapshot),
    }


def inbox_row_to_json(row: InboxRow) -> JsonRow:
    return {
        "key": row.key,
        "kind": row.kind,
        "section": row.section,
        "title": row.title,
        "subject": row.subject,
        "reason": row.reason,
        "since": _format_time(row.since),
        "new": row.is_new,
        "link": _link_to_json(row.link) if row.link else None,
        "verdict": row.verdict,
        "hideableBy": row.hide_policy,
        "workItem": row.work_id,
        "urgency": row.urgency,
        "blockedDependants": row.dependant_count,
        "risk": row.risk,
        "cost": _cost_to_json(row.cost) if row.cost else None,
        "size": _size_to_json(row.size) if row.size else None,
        "project": row.project,
    }


def folder_row_to_json(row: FolderRow) -> JsonRow:
    return {
        "path": row.path,
        "objective": row.title,
        "version": row.version,
        "phase": row.phase,
        "waitingFor": row.waiting_for,
        "participants": row.participants,
        "seq": row.seq,
        "since": _format_time(row.since),
        "outcome": row.outcome,
        "valid": row.is_valid,
        "errors": row.error_rules,
        "notices": row.notices,
        "omittedNotices": row.omitted_notice_count,
    }


def mission_row_to_json(row: MissionRow) -> JsonRow:
    return {
        "id": row.id,
        "title": row.title,
        "parent": row.parent_id,
        "state": row.state,
        "approval": row.approval,
        "keyFingerprint": row.fingerprint,
        "revision": row.revision,
        "submittedRevision": row.submitted_revision,
        "eventCount": row.event_count,
        "workItems": dict(row.work_items),
        "goalHash": row.goal_hash,
        "folders": row.folders,
        "updated": _format_time(row.updated_at),
        "source": row.source,
        "offlineSince": None if row.offline_since is None else _format_time(row.offline_since),
    }


def search_hit_to_json(hit: SearchHit) -> JsonRow:
    return {
        "kind": hit.kind,
        "title": hit.title,
        "excerpt": hit.excerpt,
        "link": _link_to_json(hit.link),
        "file": hit.file,
        "position": hit.position,
    }


def receipt_counts_to_json(counts: ReceiptCounts) -> JsonRow:
    return {"trusted": counts.trusted, "untrusted": counts.untrusted, "invalid": counts.invalid}


def problem_to_json(problem: ScanProblem) -> JsonRow:
    return {"subject": problem.subject, "message": problem.message}


def _cost_to_json(cost: Cost) -> JsonRow:
    return {"amount": cost.amount, "currency": cost.currency, "tokens": cost.token_count}


def _size_to_json(size: ChangeSize) -> JsonRow:
    return {
        "files": size.file_count,
        "added": size.added_line_count,
        "removed": size.removed_line_count,
    }


def _link_to_json(link: RowLink) -> JsonRow:
    return {"kind": link.kind, "target": link.target}


def _format_time(seconds: float) -> str:
    return format_unix_seconds(min(max(seconds, _MIN_UNIX_SECONDS), _MAX_UNIX_SECONDS))
