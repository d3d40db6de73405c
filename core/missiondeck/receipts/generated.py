"""Ids, paths and failure codes of the receipts that missiondeck generates from Mission Events."""

import re
from enum import StrEnum
from typing import Any

from missiondeck.common.filesystem import StrPath, read_bytes
from missiondeck.common.strict_json import parse_json_file
from missiondeck.receipts.catalog import Catalog, CatalogEntry, MalformedCatalogError, parse_catalog

PRODUCER = "missiondeck"
DIRECTORY_NAME = "receipts"

MISSION_FAILED = "missiondeck_mission_failed"
MISSION_CANCELLED = "missiondeck_mission_cancelled"
WORK_ITEM_FAILED = "missiondeck_work_item_failed"
WORK_ITEM_BLOCKED = "missiondeck_work_item_blocked"


class ReceiptKind(StrEnum):
    """The values appear in receipt ids, file names and payload schemas."""

    DISPATCH = "dispatch"
    HANDOFF = "handoff"
    ACCEPTANCE = "acceptance"
    ESCALATION = "escalation"
    CLOSURE = "closure"
    FAILURE = "failure"


_GENERATED_PATH_PATTERN = re.compile(
    rf"/{DIRECTORY_NAME}/(?P<mission_tag>[0-9a-f]{{8}}[0-9a-f.]*)"
    rf"/(?P<name>(?:{'|'.join(ReceiptKind)})-\d+)\.json\Z"
)
_GENERATED_ID_PATTERN = re.compile(rf"(?:{'|'.join(ReceiptKind)})-\d+@[0-9a-f]{{8}}[0-9a-f.]*")


def _build_entry(
    code: str, token: str, cause: str, next_command: str, *, recoverable: bool
) -> CatalogEntry:
    return CatalogEntry(code, PRODUCER, (token,), cause, next_command, recoverable)


BUILTIN_CATALOG = Catalog(
    [
        _build_entry(
            WORK_ITEM_BLOCKED,
            "work item blocked",
            "A Worker is blocked by a missing prerequisite.",
            "missiondeck status",
            recoverable=True,
        ),
        _build_entry(
            WORK_ITEM_FAILED,
            "work item failed",
            "A WorkItem ended without a result.",
            "Read the reason in the receipt, then have the Coordinator plan the work again.",
            recoverable=True,
        ),
        _build_entry(
            MISSION_CANCELLED,
            "mission cancelled",
            "The Mission was cancelled before it was approved.",
            "Start a new Mission if the objective still applies.",
            recoverable=False,
        ),
        _build_entry(
            MISSION_FAILED,
            "mission failed",
            "The Mission ended without meeting its definition of done.",
            "Read the reason in the receipt, then start a new Mission.",
            recoverable=False,
        ),
    ]
)


def get_builtin_entry(code: str, producer: str) -> CatalogEntry | None:
    """Return the built-in entry for `code` if `producer` is `missiondeck[.<actor>]`."""
    if producer.partition(".")[0] != PRODUCER:
        return None
    return BUILTIN_CATALOG.entries_by_code.get(code)


def export_builtin_catalog(base_path: StrPath | None = None) -> dict[str, Any]:
    """Return the catalog document at `base_path`, or an empty one, with the built-in entries."""
    content = b'{"codes": []}' if base_path is None else read_bytes(base_path)
    try:
        listed_codes = parse_catalog(content).entries_by_code
    except MalformedCatalogError as error:
        raise MalformedCatalogError(f"{base_path} is malformed: {error}. Correct it.") from error
    document: dict[str, Any] = parse_json_file(content)[0]
    document["codes"] += (
        entry.to_json() for entry in BUILTIN_CATALOG.entries if entry.code not in listed_codes
    )
    return document


def format_receipt_id(kind: ReceiptKind, sequence: int, mission_tag: str) -> str:
    """Return the id of the receipt for the Mission's Event number `sequence`."""
    return f"{kind}-{sequence}@{mission_tag}"


def is_generated_id(receipt_id: str) -> bool:
    """Return whether `receipt_id` has the form that `format_receipt_id` returns."""
    return _GENERATED_ID_PATTERN.fullmatch(receipt_id) is not None


def format_payload_schema(kind: ReceiptKind) -> str:
    return f"{PRODUCER}.{kind}.v1"


def format_producer(actor_name: str) -> str:
    return f"{PRODUCER}.{actor_name}"


def get_relative_path(receipt_id: str) -> str:
    """Return the path of a generated receipt, relative to the `DIRECTORY_NAME` directory."""
    name, _, mission_tag = receipt_id.partition("@")
    return f"{mission_tag}/{name}.json"


def get_expected_receipt_id(path: str) -> str | None:
    """Return the id of the generated receipt that belongs at `path`, or None for other paths."""
    match = _GENERATED_PATH_PATTERN.search(path)
    return match and f"{match['name']}@{match['mission_tag']}"
