"""The triage codes in use, with suggested catalog entries for recurring minted codes."""

import json
from contextlib import suppress
from typing import NamedTuple

from missiondeck.common.strict_json import get_nested_string
from missiondeck.errors import MissiondeckError
from missiondeck.receipts.catalog import MINTED_INFIX, Catalog, CatalogEntry
from missiondeck.receipts.generated import get_builtin_entry
from missiondeck.receipts.index import ReceiptIndex
from missiondeck.receipts.records import Receipt
from missiondeck.receipts.triage import (
    CodeStatus,
    classify,
    find_matching_token,
    get_code_status,
    normalize_signal,
)

# The payload keys that may hold a failure signal, in order of preference.
_SIGNAL_KEY_PATHS = (
    ("signal",),
    ("failure", "triage", "cause"),
    ("error",),
    ("reason",),
    ("cause",),
)
_SUGGESTED_TOKEN_LENGTH = 60


class CodeUsage(NamedTuple):
    """One code, described from its latest receipt. `next_command` must never be executed."""

    code: str
    status: CodeStatus
    receipt_count: int
    latest_receipt: Receipt
    cause: str | None
    next_command: str | None
    token: str | None  # The catalog token that occurs in the latest receipt's signal.
    alias_of: str | None
    # JSON snippets for the catalog, set for an unaliased minted code in two or more receipts.
    entry_to_add: str | None = None
    alias_to_add: str | None = None

    @property
    def is_recurring(self) -> bool:
        return self.entry_to_add is not None

    def to_json(self) -> dict[str, object]:
        return {
            "code": self.code,
            "standing": self.status,
            "seen": self.receipt_count,
            "latest": self.latest_receipt.id,
            "cause": self.cause,
            "next_command": self.next_command,
            "token": self.token,
            "alias_of": self.alias_of,
            "entry_to_add": self.entry_to_add,
            "alias_to_add": self.alias_to_add,
        }


def list_code_usage(index: ReceiptIndex) -> list[CodeUsage]:
    """Return the codes in `index`: recurring minted codes first, then by receipt count."""
    usages = [
        _build_code_usage(index, code, receipts)
        for code, receipts in index.group_by_triage_code().items()
    ]
    return sorted(
        usages, key=lambda usage: (not usage.is_recurring, -usage.receipt_count, usage.code)
    )


def _build_code_usage(index: ReceiptIndex, code: str, receipts: list[Receipt]) -> CodeUsage:
    latest = max(receipts, key=lambda receipt: receipt.primary_copy)
    catalog, producer = index.catalog or Catalog([]), latest.primary_copy.producer
    status = get_code_status(code, producer, index.catalog)
    alias = catalog.resolve_alias(code) if status == "minted" else None
    entry = get_builtin_entry(code, producer) or catalog.entries_by_code.get(code) or alias
    signal, next_command = _read_failure_details(index, latest)
    usage = CodeUsage(
        code,
        status,
        len(receipts),
        latest,
        cause=(entry and entry.cause) or signal,
        next_command=(entry and entry.next_command) or next_command,
        token=find_matching_token(entry, normalize_signal(signal)) if entry and signal else None,
        alias_of=alias.code if alias else None,
    )
    if status != "minted" or entry or usage.receipt_count < 2:
        return usage
    matching_entry = classify(signal, catalog).entry if signal else None
    alias_target = matching_entry.code if matching_entry else "CODE"
    return usage._replace(
        entry_to_add=_format_suggested_entry(code, signal, next_command),
        alias_to_add=f"{json.dumps(code)}: {json.dumps(alias_target)}",
    )


def _read_failure_details(index: ReceiptIndex, receipt: Receipt) -> tuple[str | None, str | None]:
    """Return the failure signal and the next command from the payload of `receipt`."""
    with suppress(MissiondeckError):
        document = index.read_document(receipt.primary_copy)
        signals = (get_nested_string(document, "payload", *path) for path in _SIGNAL_KEY_PATHS)
        next_command = get_nested_string(document, "payload", "failure", "triage", "next_command")
        return next(filter(None, signals), None), next_command
    return None, None


def _format_suggested_entry(code: str, signal: str | None, next_command: str | None) -> str:
    prefix = code.rpartition(MINTED_INFIX)[0]
    tokens = (normalize_signal(signal)[:_SUGGESTED_TOKEN_LENGTH],) if signal else ()
    # Omit the layer: minting strips its punctuation, and a wrong layer would never match.
    entry = CatalogEntry(
        f"{prefix}_NAME_THE_CAUSE", None, tokens, signal or "", next_command or "", True
    )
    return json.dumps(entry.to_json())
