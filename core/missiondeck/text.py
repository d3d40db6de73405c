"""Sanitizing and formatting of text for display. All untrusted text passes through `visible`."""

import re
from functools import cache

_ALWAYS_ESCAPED = (
    "\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u180e\u200b\u200e\u200f"
    "\u2028-\u202e\u2060-\u206f\u3164\ud800-\udfff\ufeff\uffa0\ufff9-\ufffb"
    "\U0001d173-\U0001d17a\U000e0000-\U000e007f"
)
# Emoji and many scripts need up to two consecutive joiners, or one variation selector after a base
# character. Longer sequences can encode a hidden message.
_JOINERS = "\u200c\u200d\ufe0e\ufe0f"
_VARIATION_SELECTORS = "\ufe00-\ufe0d\U000e0100-\U000e01ef"
_HIDDEN_CHARACTER_PATTERN = (
    f"[{_ALWAYS_ESCAPED}]"
    f"|[{_JOINERS}](?<=[{_JOINERS}]{{3}})"
    f"|[{_VARIATION_SELECTORS}](?<![^\x00-\xff{_JOINERS}{_VARIATION_SELECTORS}].)"
)
_CONTROL_PICTURES_START = 0x2400


@cache
def get_hidden_character_pattern() -> re.Pattern[str]:
    """Return a pattern that matches terminal control characters and zero-width characters."""
    return re.compile(_HIDDEN_CHARACTER_PATTERN)


def visible(text: str) -> str:
    """Return `text` with each control, bidi or invisible character replaced by a placeholder."""
    if text.isascii() and text.isprintable():
        return text
    return get_hidden_character_pattern().sub(_format_placeholder, text.replace("\r\n", "\n"))


def to_single_line(text: str) -> str:
    """Sanitize `text` and replace its line breaks, so that it cannot forge a line of output."""
    return visible(text).replace("\n", "↵").replace("\t", " ")


def redact_passwords(text: str) -> str:
    """Mask URL passwords and `password=` values in `text`, which may echo user input."""
    return re.sub(r"(://[^:/@\s]*:)\S*(?=@)|(password=)\S+", r"\1\2***", text)


def format_duration(seconds: float) -> str:
    """Format `seconds` in its largest unit, such as `41m`. A negative value becomes `0s`."""
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= size:
            return f"{int(seconds // size)}{unit}"
    return f"{max(0, int(seconds))}s"


def format_count(count: int, noun: str) -> str:
    """Format `count` with the singular or plural of `noun`: `1 file`, `2 files`."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def _format_placeholder(match: re.Match[str]) -> str:
    code_point = ord(match[0])
    return (
        chr(_CONTROL_PICTURES_START + code_point) if code_point < 0x20 else f"‹U+{code_point:04X}›"
    )


def format_excerpt(text: str, max_length: int = 80) -> str:
    """Return `text` as one sanitized line, truncated to `max_length` characters."""
    return to_single_line(text if len(text) <= max_length else text[: max_length - 1] + "…")
