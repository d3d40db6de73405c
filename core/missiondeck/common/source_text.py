"""Decodes file content, and escapes it so that two different lines never look the same.

`missiondeck.text.visible` makes text safe to print. The escaping here is also reversible: it
covers whitespace and look-alike characters, and the characters of its own markers.
"""

import codecs
import io
import re
import unicodedata
from functools import cache
from typing import NamedTuple

lazy import webencodings

DEFAULT_ENCODING = "UTF-8"
TAB_MARKER = "⇥   "
SPACE_MARKER = "␣"
# Matches every marker in escaped text.
MARKER_PATTERN = "‹[^›]*›|[⇥\u2400-\u2426]"

_CONTROL_PICTURES_START = 0x2400
_INVALID_BYTES = range(0xDC80, 0xDD00)  # As the `surrogateescape` error handler decodes them.
# The markers' own characters, and characters that Python calls printable but that draw nothing.
# Skin tones are included because terminals disagree on their width.
_ESCAPED_PRINTABLE_PATTERN = (
    "[‹›⇥\u2400-\u2426\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\ufffc\U0001d159\U0001f3fb-\U0001f3ff\U000e0100-\U000e01ef]"
)
# Greek, Cyrillic, Armenian, Cherokee and mathematical letters that touch an ASCII letter.
_LOOKALIKE_LETTERS = "[\u0370-\u058f\u13a0-\u13ff\U0001d400-\U0001d7ff]"
_MIXED_SCRIPT_PATTERN = f"{_LOOKALIKE_LETTERS}(?:(?<=[A-Za-z].)|(?=[A-Za-z]))"


class DecodedText(NamedTuple):
    text: str
    # Includes the byte order mark, as in `UTF-16LE with BOM`.
    encoding: str


def decode_content(content: bytes) -> DecodedText | None:
    """Decode `content` as its BOM says, or else as UTF-8. Return None for binary content."""
    try:
        text, encoding = webencodings.decode(content, "utf-8", "surrogateescape")
    except UnicodeDecodeError:
        return None
    if "\0" in text:
        return None
    has_bom = encoding.name != "utf-8" or content.startswith(codecs.BOM_UTF8)
    return DecodedText(text, encoding.name.upper() + (" with BOM" if has_bom else ""))


def split_lines(text: str) -> list[str]:
    """Split `text` at LF only, keeping the terminators."""
    return io.StringIO(text, newline="\n").readlines()


def escape_text(text: str) -> str:
    """Return `text` as one line in which every character can be identified."""
    content = text.rstrip(" ")
    trailing_spaces = SPACE_MARKER * (len(text) - len(content))
    if content.isascii() and content.isprintable():
        return content + trailing_spaces
    content = content.translate(_ESCAPES)
    if not text.isascii():
        content = _get_mixed_script_pattern().sub(lambda match: _format_code(match[0]), content)
        if not unicodedata.is_normalized("NFC", content):
            content = "".join(map(_escape_unnormalized, " " + content, content, strict=False))
    return content + trailing_spaces


class _EscapeTable(dict[int, str]):
    """A table for `str.translate` that classifies each code point on first use."""

    def __missing__(self, code_point: int) -> str:
        replacement = character = chr(code_point)
        if code_point < 0x20:
            replacement = chr(_CONTROL_PICTURES_START + code_point)
        elif code_point in _INVALID_BYTES:
            replacement = f"‹0x{code_point & 0xFF:02X}›"
        elif not character.isprintable() or (
            not character.isascii() and re.match(_ESCAPED_PRINTABLE_PATTERN, character)
        ):
            replacement = _format_code(character)
        self[code_point] = replacement
        return replacement


_ESCAPES = _EscapeTable({ord("\t"): TAB_MARKER})


@cache
def _get_mixed_script_pattern() -> re.Pattern[str]:
    return re.compile(_MIXED_SCRIPT_PATTERN)


def _escape_unnormalized(previous: str, character: str) -> str:
    """Escape `character` if NFC would replace it, reorder it or combine it with `previous`."""
    pair = unicodedata.normalize("NFC", previous) + character
    is_normalized = not unicodedata.combining(character) and unicodedata.is_normalized("NFC", pair)
    return character if is_normalized else _format_code(character)


def _format_code(character: str) -> str:
    return f"‹U+{ord(character):04X}›"
