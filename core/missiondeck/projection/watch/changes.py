"""The row-level differences between two snapshots, which `missiondeck watch` prints."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from missiondeck.projection import serialization
from missiondeck.projection.coverage import format_coverage_warning, list_coverage_gaps
from missiondeck.projection.rows import (
    FolderRow,
    InboxRow,
    MissionRow,
    ReceiptCounts,
    ScanProblem,
    Snapshot,
)
from missiondeck.projection.serialization import JsonRow

type _SnapshotRow = InboxRow | FolderRow | MissionRow | ReceiptCounts | ScanProblem


class SnapshotChange(NamedTuple):
    operation: Literal["added", "changed", "removed", "ready"]
    row_type: str | None = None
    summary: str = ""
    row: JsonRow | None = None
    is_alert: bool = False
    coverage_gaps: Sequence[str] = ()  # Set only for `ready`.

    def to_json(self) -> JsonRow:
        return {
            "change": self.operation,
            "type": self.row_type,
            "row": self.row,
            "alert": self.is_alert,
            **({"unchecked": self.coverage_gaps} if self.coverage_gaps else {}),
        }


def diff_snapshots(before: Snapshot | None, after: Snapshot) -> Iterator[SnapshotChange]:
    """Yield the changes from `before` to `after`. If `before` is None, `ready` comes last."""
    alert_keys = {row.key for row in after.alerts}
    table_pairs = zip(_list_tables(before or Snapshot()), _list_tables(after), strict=True)
    for old_rows, new_rows in table_pairs:
        unmatched_rows = {_get_row_key(row): row for row in old_rows}
        for row in new_rows:
            old_row = unmatched_rows.pop(_get_row_key(row), None)
            if old_row == row:
                continue
            description = _describe_row(row)
            is_alert = _get_row_key(row) in alert_keys
            if old_row is None:
                yield SnapshotChange("added", *description, is_alert)
            elif is_alert or _describe_row(old_row) != description:
                yield SnapshotChange("changed", *description, is_alert)
        for row in unmatched_rows.values():
            yield SnapshotChange("removed", *_describe_row(row))
    if before is None:
        yield SnapshotChange(
            "ready",
            summary=format_coverage_warning(after) or "",
            coverage_gaps=list_coverage_gaps(after),
        )


def _list_tables(snapshot: Snapshot) -> list[Sequence[_SnapshotRow]]:
    receipts = [snapshot.receipts] if any(snapshot.receipts) else []
    return [snapshot.problems, snapshot.missions, snapshot.folders, receipts, snapshot.inbox]


def _get_row_key(row: _SnapshotRow) -> str | None:
    """Return the first field of `row`, which identifies it. The receipt counts need no key."""
    return None if isinstance(row, ReceiptCounts) else row[0]


def _describe_row(row: _SnapshotRow) -> tuple[str, str, JsonRow]:
    """Return the type name, one-line summary and JSON of `row`."""
    match row:
        case InboxRow():
            summary = f"{row.kind}: {row.title}: {row.reason}"
            return "inbox", summary, serialization.inbox_row_to_json(row)
        case FolderRow():
            state = (
                f"{row.phase} at seq {row.seq}" if row.is_valid else f"invalid: {row.first_error}"
            )
            return "collaboration", f"{row.path}: {state}", serialization.folder_row_to_json(row)
        case MissionRow():
            summary = f"{row.title}: {row.state} at revision {row.revision}"
            return "mission", summary, serialization.mission_row_to_json(row)
        case ReceiptCounts():
            counts = serialization.receipt_counts_to_json(row)
            summary = ", ".join(f"{count:,} {trust}" for trust, count in counts.items())
            return "receipts", summary, counts
        case ScanProblem():
            return "problem", f"{row.subject}: {row.message}", serialization.problem_to_json(row)
