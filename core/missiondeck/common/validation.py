"""One-line messages for pydantic validation errors."""

from collections.abc import Mapping

lazy from pydantic import ValidationError
lazy from pydantic_core import ErrorDetails

from missiondeck.text import format_excerpt

MAX_REPORTED_ERRORS = 5


def format_validation_error(
    error: ValidationError,
    pattern_messages: Mapping[str, str] = frozendict(),
    type_messages: Mapping[str, str] = frozendict(),
) -> str:
    """Return `key.path: message; ...` for the first errors. Input values are never included.

    `pattern_messages` maps the regex of a failed string constraint to a replacement for pydantic's
    message. `type_messages` does the same for a pydantic error type, such as `missing`.
    """
    details = error.errors(include_url=False, include_input=False)
    parts = [
        _format_detail(detail, pattern_messages, type_messages)
        for detail in details[:MAX_REPORTED_ERRORS]
    ]
    if len(details) > MAX_REPORTED_ERRORS:
        parts.append(f"and {len(details) - MAX_REPORTED_ERRORS:,} more")
    return "; ".join(parts)


def _format_detail(
    detail: ErrorDetails, pattern_messages: Mapping[str, str], type_messages: Mapping[str, str]
) -> str:
    pattern = detail.get("ctx", {}).get("pattern", "")
    if pattern in pattern_messages:
        message = pattern_messages[pattern]
    elif detail["type"] in type_messages:
        message = type_messages[detail["type"]]
    elif detail["type"] == "sequence_str":
        message = "should be a list"
    else:
        message = detail["msg"].removeprefix("Value error, ")
    key_path = format_excerpt(".".join(map(str, detail["loc"])))
    return f"{key_path}: {message[:1].lower()}{message[1:]}" if key_path else message
