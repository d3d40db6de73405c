"""Classifying a failure signal as a code, and validating a receipt's triage code."""

import hashlib
import json
from typing import Literal, NamedTuple

from missiondeck.common.strict_json import get_nested_string
from missiondeck.receipts.catalog import (
    MINTED_INFIX,
    VAGUE_CODES,
    Catalog,
    CatalogEntry,
    is_minted,
    is_prefix_character,
)
from missiondeck.receipts.generated import get_builtin_entry
from missiondeck.text import format_excerpt

CodeStatus = Literal["listed", "minted", "unverified", "unlisted", "vague"]

_MAX_CAUSE_LENGTH = 200
_CODE_KEY_PATHS = (("active_failure_code",), ("failure_code",), ("code",), ("report", "code"))
# These messages become part of `ReceiptProblem.reason`, which waivers sign. Do not reword them.
_CODE_STATUS_MESSAGES: dict[CodeStatus, str] = {
    "unverified": "is unverified, since there is no catalog; add a failure_codes.json",
    "unlisted": "is neither in the catalog nor minted; get one from `missiondeck receipts triage`",
    "vague": "names a symptom, not a cause; get one from `missiondeck receipts triage`",
}


class Classification(NamedTuple):
    code: str
    entry: CatalogEntry | None = None  # None for a newly minted code.
    token: str | None = None
    aliased_from: str | None = None
    minted_cause: str | None = None

    @property
    def cause(self) -> str | None:
        """The entry's cause or, for a minted code, an excerpt of the signal."""
        return self.entry.cause if self.entry else self.minted_cause


def classify(signal: str, catalog: Catalog | None, layer: str | None = None) -> Classification:
    """Return the `catalog` entry that `signal` matches by code or by token, or mint a code.

    Entries with a vague code, or of a layer other than `layer`, are skipped.
    """
    entries = catalog.entries if catalog else ()
    eligible_entries = [
        entry
        for entry in entries
        if entry.code not in VAGUE_CODES and not (layer and entry.layer and entry.layer != layer)
    ]
    explicit_code = _find_explicit_code(signal)
    for entry in eligible_entries:
        if entry.code == explicit_code:
            return Classification(entry.code, entry)
    normalized_signal = normalize_signal(signal)
    for entry in eligible_entries:
        if token := find_matching_token(entry, normalized_signal):
            return Classification(entry.code, entry, token)
    minted_code = _mint_code(normalized_signal, layer)
    if target := catalog and catalog.resolve_alias(minted_code):
        return Classification(target.code, target, aliased_from=minted_code)
    excerpt = format_excerpt(" ".join(signal.split()), _MAX_CAUSE_LENGTH) or "the signal is empty"
    return Classification(minted_code, minted_cause=f"Unclassified failure: {excerpt}")


def normalize_signal(text: str) -> str:
    return " ".join(text.lower().split())


def find_matching_token(entry: CatalogEntry, normalized_signal: str) -> str | None:
    """Return the first `match` token of `entry` that occurs in `normalized_signal`, or None."""
    return next(
        (token for token in entry.match if token and token.lower() in normalized_signal), None
    )


def get_code_status(code: str, producer: str, catalog: Catalog | None) -> CodeStatus:
    if is_minted(code):
        return "minted"
    if get_builtin_entry(code, producer):
        return "listed"
    if code in VAGUE_CODES:
        return "vague"
    if catalog is None:
        return "unverified"
    return "listed" if code in catalog.entries_by_code else "unlisted"


def format_code_warning(code: str, status: CodeStatus) -> str | None:
    """Return the message for a `code` with `status`, or None if that status is acceptable."""
    if status not in _CODE_STATUS_MESSAGES:
        return None
    return f"the code {format_excerpt(code)} {_CODE_STATUS_MESSAGES[status]}"


def find_code_error(code: str, producer: str, catalog: Catalog | None) -> str | None:
    """Return the reason that `code` makes its receipt invalid, or None."""
    status = get_code_status(code, producer, catalog)
    return None if status == "unverified" else format_code_warning(code, status)


def _find_explicit_code(signal: str) -> str | None:
    """Return the failure code that `signal` states, if `signal` is a JSON object."""
    try:
        document = json.loads(signal)
    except ValueError, RecursionError:
        return None
    candidates = ((get_nested_string(document, *path) or "").strip() for path in _CODE_KEY_PATHS)
    return next(filter(None, candidates), None)


def _mint_code(normalized_signal: str, layer: str | None) -> str:
    joined_layer = "_".join(normalize_signal(layer or "").replace("-", " ").split())
    prefix = "".join(filter(is_prefix_character, joined_layer)).strip("_") or "unknown"
    digest = hashlib.sha256(normalized_signal.encode(errors="replace")).hexdigest()
    return f"{prefix}{MINTED_INFIX}{digest[:8]}"
