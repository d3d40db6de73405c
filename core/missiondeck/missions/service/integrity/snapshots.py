"""Earlier states of a Group in the checkpoint, from which a replay can start."""

from collections.abc import Iterable
from typing import NamedTuple

from missiondeck.missions.domain.records import RECORD_TYPES, ArtifactRecord, Message, Record
from missiondeck.missions.storage.queries import Queries, format_placeholders

SNAPSHOT_INTERVAL = 1000
SNAPSHOT_SCHEMA = (
    "CREATE TABLE snapshots (group_id TEXT, sequence INTEGER, PRIMARY KEY (group_id, sequence))",
    # A record has a row only for the snapshots at which it differs from the previous one.
    """CREATE TABLE record_versions (
        group_id TEXT NOT NULL, kind TEXT NOT NULL, id TEXT NOT NULL, snapshot INTEGER NOT NULL,
        body TEXT NOT NULL, PRIMARY KEY (group_id, kind, id, snapshot))""",
)

# A `MissionView` has no Messages or Artifact records.
_RECORD_TYPES_BY_KIND = {
    record_type.stored_kind: record_type
    for record_type in RECORD_TYPES
    if record_type not in (Message, ArtifactRecord)
}
_INSERT_VERSIONS_SQL = f"""
    INSERT OR REPLACE INTO record_versions
    SELECT group_id, kind, id, ?, body FROM records
    WHERE group_id = ? AND kind IN ({format_placeholders(_RECORD_TYPES_BY_KIND)}) AND body IS NOT (
        SELECT body FROM record_versions
        WHERE (group_id, kind, id) = (records.group_id, records.kind, records.id)
        ORDER BY snapshot DESC LIMIT 1)"""


class GroupSnapshot(NamedTuple):
    """Records of a Group as they were after Event `sequence`."""

    group_id: str
    sequence: int
    records: Iterable[Record] = ()


def write_snapshot(checkpoint: Queries, snapshot: GroupSnapshot) -> None:
    """Store `snapshot`, whose `records` are those that differ from the checkpoint's."""
    group_id, sequence, records = snapshot
    for record in records:
        checkpoint.put_record(record)
    checkpoint.execute_sql("INSERT OR REPLACE INTO snapshots VALUES (?, ?)", (group_id, sequence))
    checkpoint.execute_sql(_INSERT_VERSIONS_SQL, (sequence, group_id, *_RECORD_TYPES_BY_KIND))


def delete_snapshots(checkpoint: Queries, group_id: str) -> None:
    checkpoint.execute_sql("DELETE FROM snapshots WHERE group_id = ?", [group_id])
    checkpoint.execute_sql("DELETE FROM record_versions WHERE group_id = ?", [group_id])


def find_snapshot_sequence(checkpoint: Queries, group_id: str, before: int) -> int:
    """Return the sequence of the last snapshot before sequence `before`, or 0."""
    [(sequence,)] = checkpoint.execute_sql(
        "SELECT max(sequence) FROM snapshots WHERE group_id = ? AND sequence < ?",
        (group_id, before),
    )
    return sequence or 0


def read_snapshot_records(checkpoint: Queries, group_id: str, sequence: int) -> list[Record]:
    """Return the records of the snapshot at `sequence`, in creation order."""
    # In SQLite, the other columns come from the row that has the maximum.
    rows = checkpoint.execute_sql(
        "SELECT kind, body, max(snapshot) FROM record_versions "
        "WHERE group_id = ? AND snapshot <= ? GROUP BY kind, id",
        (group_id, sequence),
    )
    records = (_RECORD_TYPES_BY_KIND[kind].model_validate_json(body) for kind, body, _ in rows)
    return sorted(records, key=lambda record: record.sequence)
