"""The RFC 8785 canonical form of JSON values, which is what gets hashed and signed."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic_core import PydanticSerializationError, from_json, to_json
lazy import rfc8785

from missiondeck.errors import MissiondeckError

JsonObject = dict[str, Any]

_MAX_SAFE_INTEGER = 2**53 - 1
_SORTED_ENCODER = json.JSONEncoder(
    ensure_ascii=False, check_circular=False, sort_keys=True, separators=(",", ":")
)


class CanonicalJsonError(MissiondeckError):
    """A value has no RFC 8785 form, such as NaN, a lone surrogate or a 64-bit integer."""

    code = "PROTOCOL_VIOLATION"


def canonicalize_json(value: Any) -> bytes:
    """Return the RFC 8785 encoding of `value`, or raise `CanonicalJsonError`."""
    try:
        # The round trip yields plain JSON types and enforces the store's nesting limit.
        plain_value = from_json(to_json(value), cache_strings="keys")
        # The C encoder is several times as fast, and this runs three times per Command.
        if _is_sorted_json_canonical(plain_value):
            return _SORTED_ENCODER.encode(plain_value).encode()
        return rfc8785.dumps(plain_value)
    except (ValueError, PydanticSerializationError) as error:
        raise CanonicalJsonError(
            f"The document has no canonical JSON form: {error}. Remove that value."
        ) from error


def get_signing_bytes(document: Mapping[str, Any]) -> bytes:
    """Return the canonical form of `document` without its `signature` key."""
    return canonicalize_json({key: value for key, value in document.items() if key != "signature"})


def _is_sorted_json_canonical(value: Any) -> bool:
    """Return whether `value` has only ASCII keys and safe integers.

    RFC 8785 differs from `json` only in its number format and its UTF-16 key order.
    """
    if type(value) is str:
        return True
    if type(value) is dict:
        return "".join(value).isascii() and all(map(_is_sorted_json_canonical, value.values()))
    if type(value) is list:
        return all(map(_is_sorted_json_canonical, value))
    return value is None or (isinstance(value, int) and abs(value) <= _MAX_SAFE_INTEGER)
