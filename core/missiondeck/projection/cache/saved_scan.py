"""The Missions and receipts of a single scan, with fingerprints of everything that it read."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from missiondeck.common.filesystem import MAX_LOG_BYTES, UnreadableFileError, read_bytes
from missiondeck.projection.cache.entries import (
    ReceiptSummary,
    decode_inbox_row,
    decode_mission_row,
    decode_receipt_summary,
)
from missiondeck.projection.cache.fingerprints import fingerprint_files
from missiondeck.projection.rows import ChangeSize, InboxRow, MissionRow, PollResult


class SavedVerdict(NamedTuple):
    """The result of a poll, which holds while `paths` and the inputs of its scan are unchanged."""

    result: PollResult
    paths: Sequence[str]
    digest: int


class SavedScan(NamedTuple):
    started_at: float
    expires_at: float  # The next time at which a lease, offer, deadline or Presence expires.
    paths: Sequence[str]
    database_paths: Sequence[str]
    digest: str  # The `fingerprint_inputs` of those two.
    project_digest: str  # Of the workspace locations, receipt files and adopted folders.
    missions: tuple[MissionRow, ...]
    inbox_rows: tuple[InboxRow, ...]  # From Missions, without verdicts.
    receipts: ReceiptSummary
    generated_receipt_digests: Mapping[str, int | None]
    verdicts: Mapping[str, SavedVerdict]

    @classmethod
    def from_json(cls, fields: list[Any]) -> Self:
        *inputs, missions, inbox_rows, receipts, generated_receipt_digests, verdicts = fields
        return cls._make(
            (
                *inputs,
                tuple(map(decode_mission_row, missions)),
                tuple(map(decode_inbox_row, inbox_rows)),
                decode_receipt_summary(receipts),
                generated_receipt_digests,
                {key: _decode_verdict(*verdict) for key, verdict in verdicts.items()},
            )
        )


def fingerprint_inputs(
    paths: Iterable[str], database_paths: Sequence[str], read_start_ns: int
) -> str | None:
    """Fingerprint files and SQLite databases. Return None unless stable since `read_start_ns`."""
    digest = fingerprint_files([*paths, *database_paths], read_start_ns).digest
    if digest is None:
        return None
    hasher = hashlib.sha256(str(digest).encode())
    for path in database_paths:
        # By content, because a reader also creates and deletes a write-ahead log.
        try:
            hasher.update(read_bytes(f"{path}-wal", MAX_LOG_BYTES))
        except UnreadableFileError as error:
            if not error.is_missing:
                return None
    return hasher.hexdigest()


def _decode_verdict(result_fields: list[Any], paths: list[str], digest: int) -> SavedVerdict:
    result = PollResult(*result_fields)
    return SavedVerdict(
        result._replace(size=result.size and ChangeSize(*result.size)), paths, digest
    )
