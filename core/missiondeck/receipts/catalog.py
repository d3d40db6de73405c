"""The failure code catalog (`failure_codes.json`) and the syntax of minted codes."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from missiondeck.common.strict_json import JsonParseError, parse_json_file
from missiondeck.errors import MissiondeckError

CATALOG_FILE_NAME = "failure_codes.json"
MINTED_INFIX = "_unclassified_"

# These name a symptom and not a cause. They are invalid even if a catalog lists them.
VAGUE_CODES = frozenset(
    {
        "PASS",
        "FAIL",
        "BLOCKED",
        "NEEDS_ATTENTION",
        "browser_handler_timeout",
        "unknown_error",
        "generic_failure",
    }
)
_MINTED_HASH_PATTERN = re.compile(r"[0-9a-f]{8}")
_OPTIONAL_KEY_TYPES = {
    "layer": (str, "a string"),
    "cause": (str, "a string"),
    "next_command": (str, "a string"),
    "recoverable": (bool, "true or false"),
    "match": (list, "a list of strings"),
    "not_this": (list, "a list of strings"),
}


class MalformedCatalogError(MissiondeckError):
    code = "MALFORMED_CATALOG"


class CatalogEntry(NamedTuple):
    code: str
    layer: str | None = None
    match: tuple[str, ...] = ()
    cause: str | None = None
    next_command: str | None = None
    recoverable: bool | None = None
    not_this: tuple[str, ...] = ()

    def to_json(self) -> dict[str, object]:
        return {
            "code": self.code,
            "layer": self.layer,
            "match": self.match,
            "cause": self.cause,
            "next_command": self.next_command,
            "recoverable": self.recoverable,
            "not_this": self.not_this,
        }


class Catalog:
    def __init__(
        self, entries: Iterable[CatalogEntry], aliases: Mapping[str, str] | None = None
    ) -> None:
        self.entries = tuple(entries)
        self.aliases = dict(aliases or {})
        self.entries_by_code = {entry.code: entry for entry in reversed(self.entries)}

    def resolve_alias(self, minted_code: str) -> CatalogEntry | None:
        """Return the entry that `minted_code` is an alias of. Aliases do not chain."""
        code = self.aliases.get(minted_code, "")
        return None if code in VAGUE_CODES else self.entries_by_code.get(code)


def parse_catalog(content: bytes) -> Catalog:
    """Parse the content of a catalog file. Raise `MalformedCatalogError` if it is invalid."""
    try:
        document, _ = parse_json_file(content)
    except JsonParseError as error:
        raise MalformedCatalogError(f"line {error.line} {error}") from error
    if not isinstance(document, dict) or not isinstance(document.get("codes"), list):
        raise MalformedCatalogError("it must be an object with a list under codes")
    aliases = {} if document.get("aliases") is None else document["aliases"]
    if not isinstance(aliases, dict) or not _has_only_strings(aliases.values()):
        raise MalformedCatalogError(
            f"aliases must be an object that maps each minted code to a code, not {aliases!r:.80}"
        )
    return Catalog(
        (_parse_entry(index, item) for index, item in enumerate(document["codes"])), aliases
    )


def is_prefix_character(character: str) -> bool:
    """Return whether `character` is allowed in the layer prefix of a minted code."""
    return character.islower() or character.isdigit() or character == "_"


def is_minted(code: str) -> bool:
    """Return whether `code` has the form `<prefix>_unclassified_<8 hex digits>`."""
    prefix, _, digits = code.rpartition(MINTED_INFIX)
    return bool(prefix and _MINTED_HASH_PATTERN.fullmatch(digits)) and all(
        map(is_prefix_character, prefix)
    )


def _parse_entry(index: int, item: Any) -> CatalogEntry:
    if not isinstance(item, dict) or not isinstance(item.get("code"), str) or not item["code"]:
        raise MalformedCatalogError(f"codes.{index} must be an object with a non-empty code")
    fields: dict[str, Any] = {}
    for key, (expected_type, description) in _OPTIONAL_KEY_TYPES.items():
        if (value := item.get(key)) is None:
            continue
        if not isinstance(value, expected_type) or (
            isinstance(value, list) and not _has_only_strings(value)
        ):
            raise MalformedCatalogError(f"codes.{index}.{key} must be {description}")
        fields[key] = tuple(value) if isinstance(value, list) else value
    return CatalogEntry(item["code"], **fields)


def _has_only_strings(values: Iterable[object]) -> bool:
    return all(isinstance(value, str) for value in values)
