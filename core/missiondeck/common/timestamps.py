"""RFC 3339 timestamps. Those formatted with the same precision compare correctly as strings."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Literal

# The Mission protocol requires a deadline everywhere; this value means "no deadline".
NEVER = "9999-12-31T23:59:59.000Z"
SECONDS_PER_HOUR = 3600
SECONDS_PER_DAY = 24 * SECONDS_PER_HOUR

# A string, so that `re` compiles it on first use and not at import.
_RFC3339_PATTERN = (
    r"(?a)\d{4}-\d\d-\d\d[Tt ](?:[01]\d|2[0-3]):[0-5]\d:(?:[0-5]\d|(?P<leap_second>60))(?:\.\d+)?"
    r"(?:[Zz]|[+-](?:[01]\d|2[0-3]):[0-5]\d)"
)


def get_current_timestamp() -> str:
    return format_timestamp(datetime.now(UTC))


def format_timestamp(
    moment: datetime, timespec: Literal["seconds", "milliseconds"] = "milliseconds"
) -> str:
    """Format `moment` in UTC with a `Z` suffix. Raise `OverflowError` if UTC cannot express it."""
    return moment.astimezone(UTC).isoformat(timespec=timespec).replace("+00:00", "Z")


def format_unix_seconds(seconds: float) -> str:
    """Format a Unix time in UTC, with whole seconds."""
    return format_timestamp(datetime.fromtimestamp(seconds, UTC), "seconds")


def parse_timestamp(text: str) -> datetime:
    """Parse an already validated timestamp. Use `parse_rfc3339_seconds` for untrusted text."""
    return datetime.fromisoformat(text.upper())


@lru_cache(maxsize=512)  # A receipt's timestamp is parsed twice: to validate it, then to sort.
def parse_rfc3339_seconds(text: str) -> float:
    """Return the Unix time of `text`. Raise `ValueError` unless it is strictly RFC 3339."""
    match = re.fullmatch(_RFC3339_PATTERN, text)
    if match is None:
        raise ValueError("must be an RFC 3339 timestamp, such as 2026-09-07T10:00:00Z")
    if match["leap_second"]:  # `datetime` cannot represent second 60.
        return to_unix_seconds(f"{text[:17]}59{text[19:]}") + 1
    return datetime.fromisoformat(text.upper()).timestamp()


def normalize_timestamp(text: str) -> str:
    return format_timestamp(parse_timestamp(text))


def add_seconds(text: str, seconds: float) -> str:
    return format_timestamp(parse_timestamp(text) + timedelta(seconds=seconds))


def to_unix_seconds(text: str) -> float:
    return parse_timestamp(text).timestamp()
