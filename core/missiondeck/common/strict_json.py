"""JSON parsing that also detects input on which parsers disagree.

The messages become part of `ReceiptProblem.reason`, which waivers sign. Do not reword them.
"""

import hashlib
import json
import re
from codecs import BOM_UTF8
from typing import Any, NoReturn

from missiondeck.common.filesystem import (
    MAX_DOCUMENT_BYTES,
    MAX_JSON_DEPTH,
    format_size_limit_reason,
)
from missiondeck.errors import MissiondeckError

_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_DEPTH_LIMIT_REASON = f"is nested deeper than the limit of {MAX_JSON_DEPTH}"
_JSON_WHITESPACE = " \t\r\n"


class JsonParseError(MissiondeckError):
    """The input is not one JSON document. `line` is relative to the start of the input."""

    def __init__(self, reason: str, line: int = 1) -> None:
        super().__init__(reason)
        self.line = line


class _StrictnessError(Exception):
    """Aborts strict decoding at a duplicate key, `NaN` or `Infinity`."""


def parse_json(content: bytes) -> tuple[Any, str | None]:
    """Return the document in `content` and a description of its strictness violation, or None.

    A violation is a duplicate key, `NaN`, `Infinity` or a lone surrogate. Raise `JsonParseError` if
    `content` is not UTF-8 JSON within the size and depth limits.
    """
    if len(content) > MAX_DOCUMENT_BYTES:
        raise JsonParseError(format_size_limit_reason(MAX_DOCUMENT_BYTES))
    try:
        text = content.decode()
        document, violation = _decode_document(text)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise JsonParseError("is not UTF-8; save it as UTF-8", line) from error
    except json.JSONDecodeError as error:
        reason = f"is not JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
        raise JsonParseError(reason, error.lineno) from error
    except RecursionError as error:
        raise JsonParseError(_DEPTH_LIMIT_REASON) from error
    except ValueError as error:
        raise JsonParseError("holds a number with too many digits") from error
    if exceeds_max_depth(text, document):
        raise JsonParseError(_DEPTH_LIMIT_REASON)
    if "\\" in text and _has_lone_surrogate(text, document):
        violation = "an escape gives half of a surrogate pair"
    return document, violation


def parse_json_file(content: bytes) -> tuple[Any, str | None]:
    """Call `parse_json` on `content` without its UTF-8 BOM, if it has one."""
    return parse_json(content.removeprefix(BOM_UTF8))


def hash_normalized_json(content: bytes) -> bytes:
    """Return a digest of `content` that ignores whitespace, key order and escapes."""
    return hashlib.sha256(json.dumps(parse_json_file(content), sort_keys=True).encode()).digest()


def _decode_document(text: str) -> tuple[Any, str | None]:
    try:
        start = 0 if text[:1] == "{" else len(text) - len(text.lstrip(_JSON_WHITESPACE))
        document, end = _STRICT_DECODER.raw_decode(text, start)
    except _StrictnessError as violation:
        return json.loads(text), str(violation)
    if end < len(text) and text[end:].strip(_JSON_WHITESPACE):
        reason = "a .json file, or a JSONL line up to its LF, holds one document, but more follows"
        raise json.JSONDecodeError(reason, text, end)
    return document, None


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs):
        seen_keys: set[str] = set()
        for key, _ in pairs:
            if key in seen_keys:
                raise _StrictnessError(f"the key {key[:80]!r} is repeated")
            seen_keys.add(key)
    return members


def _reject_constant(name: str) -> NoReturn:
    raise _StrictnessError(f"{name} is not JSON")


_STRICT_DECODER = json.JSONDecoder(object_pairs_hook=_build_object, parse_constant=_reject_constant)


def exceeds_max_depth(text: str, document: Any) -> bool:
    """Return whether `document`, parsed from `text`, is nested deeper than `MAX_JSON_DEPTH`."""
    # Each level takes two brackets, so short or flat documents need no traversal.
    if len(text) <= 2 * MAX_JSON_DEPTH or text.count("{") + text.count("[") <= MAX_JSON_DEPTH:
        return False
    level = [document]
    for _ in range(MAX_JSON_DEPTH):
        level = [
            member
            for value in level
            if isinstance(value, dict | list)
            for member in (value.values() if isinstance(value, dict) else value)
        ]
    return any(isinstance(value, dict | list) for value in level)


def _has_lone_surrogate(text: str, document: Any) -> bool:
    if not _SURROGATE_ESCAPE.search(text):
        return False
    try:
        json.dumps(document, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        return True
    return False


def get_nested_string(document: Any, *keys: str) -> str | None:
    """Return the non-empty string at the key path `keys` in `document`, or None."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, str) and document else None
