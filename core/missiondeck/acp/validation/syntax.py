"""Text, JSON and Markdown parsing for ACP. Markdown is matched by line, even inside code fences.

Line patterns in this package start with a newline instead of `^`, and run on `"\\n" + text`.
The regex engine searches for a literal prefix several times faster.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from missiondeck.common.filesystem import MAX_JSON_DEPTH
from missiondeck.common.strict_json import exceeds_max_depth

INLINE_SPACE = r"[^\S\n]"
SECTION_PATTERN = re.compile(rf"\n##{INLINE_SPACE}(.*)")
SUBSECTION_PATTERN = re.compile(rf"\n###{INLINE_SPACE}(.*)")

_JSON_WHITESPACE = " \t\n"
_DEPTH_ERROR_MESSAGE = f"Nested more than {MAX_JSON_DEPTH} deep"
_decode_json = json.JSONDecoder().raw_decode


def decode_document(content: bytes, errors: str = "strict") -> str:
    """Decode `content` as UTF-8, without a BOM and with line endings normalized to LF."""
    text = content.decode("utf-8-sig", errors)
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def parse_json_object(text: str) -> dict[str, Any]:
    """Parse `text` as one JSON object. Raise `json.JSONDecodeError` for anything else."""
    try:
        value, end = _decode_json(text, len(text) - len(text.lstrip(_JSON_WHITESPACE)))
    except RecursionError:
        raise json.JSONDecodeError(_DEPTH_ERROR_MESSAGE, text, 0) from None
    except json.JSONDecodeError:
        raise
    except ValueError:
        raise json.JSONDecodeError("A number is too long", text, 0) from None
    if end < len(text) and text[end:].strip(_JSON_WHITESPACE):
        raise json.JSONDecodeError("Extra data", text, end)
    if not isinstance(value, dict):
        raise json.JSONDecodeError("Expecting an object", text, 0)
    if exceeds_max_depth(text, value):
        raise json.JSONDecodeError(_DEPTH_ERROR_MESSAGE, text, 0)
    return value


def split_sections(text: str, heading: re.Pattern[str] = SECTION_PATTERN) -> list[tuple[str, str]]:
    """Return the title and body of each section of `text` that starts with `heading`."""
    parts = heading.split("\n" + text)
    return list(zip(map(str.strip, parts[1::2]), parts[2::2], strict=True))


def find_line_matches(pattern: re.Pattern[str], text: str) -> Iterator[tuple[int, re.Match[str]]]:
    """Yield the line number and match for each match of the line `pattern` in `text`."""
    text = "\n" + text
    line_number = offset = 0
    for match in pattern.finditer(text):
        start = match.start() + 1
        line_number += text.count("\n", offset, start)
        offset = start
        yield line_number, match


def find_line_numbers(pattern: re.Pattern[str], text: str) -> list[int]:
    return [line_number for line_number, _ in find_line_matches(pattern, text)]


def get_line_number(text: str, offset: int) -> int | None:
    """Return the line number of `offset` in `text`, or None for the -1 of a failed `find`."""
    return None if offset < 0 else text.count("\n", 0, offset) + 1
