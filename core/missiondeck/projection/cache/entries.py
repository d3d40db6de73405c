"""The cached results of the indexers, and their conversion to and from JSON values.

Rows are stored as positional arrays. That is safe because any code change invalidates the cache.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from missiondeck.projection.rows import (
    Cost,
    FolderRow,
    InboxRow,
    MissionRow,
    ReceiptCounts,
    RowLink,
    ScanProblem,
)

# Every other key is the absolute path of an ACP folder.
_MISSIONS_KEY = "missions"
_RECEIPTS_KEY = "receipts"


class FolderEntry(NamedTuple):
    row: FolderRow
    digest: int | None  # The fingerprint of `watched_paths` when `row` was built.
    files: tuple[str, ...]  # Paths inside the folder are relative, to keep the cache small.
    is_in_history: bool  # Whether these document versions are in the document history.

    @property
    def watched_paths(self) -> list[str]:
        path = self.row.path
        return [path, *[name if name[0] == "/" else f"{path}/{name}" for name in self.files]]


class ReceiptSummary(NamedTuple):
    counts: ReceiptCounts = ReceiptCounts()
    inbox_rows: tuple[InboxRow, ...] = ()
    digest: int | None = None  # The combined fingerprint of all receipt sources.
    # Each proof path under a Mission's goal, and whether it existed.
    proofs: tuple[tuple[str, bool], ...] = ()
    problems: tuple[ScanProblem, ...] = ()  # The files that could not be read.
    observation_count: int = 0


class MissionSummary(NamedTuple):
    rows: tuple[MissionRow, ...] = ()
    inbox_rows: tuple[InboxRow, ...] = ()
    problems: tuple[ScanProblem, ...] = ()


class CacheEntries(NamedTuple):
    folders: Mapping[str, FolderEntry]
    missions: MissionSummary
    receipts: ReceiptSummary


def encode_entries(entries: CacheEntries) -> dict[str, object]:
    missions = (tuple(map(_strip_approval, entries.missions.rows)), entries.missions.inbox_rows)
    return {**entries.folders, _MISSIONS_KEY: missions, _RECEIPTS_KEY: entries.receipts}


def decode_entries(values: Mapping[str, Any]) -> CacheEntries:
    folders = {
        key: _decode_folder_entry(*value) for key, value in values.items() if key.startswith("/")
    }
    mission_rows, inbox_rows = values.get(_MISSIONS_KEY, ((), ()))
    missions = MissionSummary(
        tuple(_strip_approval(decode_mission_row(fields)) for fields in mission_rows),
        tuple(map(decode_inbox_row, inbox_rows)),
    )
    receipts = decode_receipt_summary(values.get(_RECEIPTS_KEY, ReceiptSummary()))
    return CacheEntries(folders, missions, receipts)


def decode_receipt_summary(fields: Sequence[Any]) -> ReceiptSummary:
    counts, inbox_rows, digest, proofs, problems, observation_count = fields
    return ReceiptSummary(
        ReceiptCounts(*counts),
        tuple(map(decode_inbox_row, inbox_rows)),
        digest,
        tuple(map(tuple, proofs)),
        tuple(map(ScanProblem._make, problems)),
        observation_count,
    )


def _strip_approval(row: MissionRow) -> MissionRow:
    """Remove the approval status from `row`. The first frame is drawn before any check."""
    state = "checking" if row.state == "approved" else row.state
    return row._replace(state=state, approval=None, fingerprint=None)


def _decode_folder_entry(
    row: list[Any], digest: int | None, files: list[str], is_in_history: bool
) -> FolderEntry:
    folder_row = FolderRow(*_convert_lists_to_tuples(row))
    return FolderEntry(folder_row, digest, tuple(files), is_in_history)


def decode_mission_row(fields: list[Any]) -> MissionRow:
    row = MissionRow(*_convert_lists_to_tuples(fields))
    return row._replace(cost=Cost(*row.cost)) if row.cost else row


def decode_inbox_row(fields: list[Any]) -> InboxRow:
    """Decode an indexer's row. Its cost and size are added later, so it has neither."""
    row = InboxRow(*fields)
    return row._replace(link=RowLink(*row.link)) if row.link else row


def _convert_lists_to_tuples(fields: list[Any]) -> list[Any]:
    return [tuple(field) if type(field) is list else field for field in fields]
