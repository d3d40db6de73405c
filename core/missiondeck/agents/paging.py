"""Splitting of a JSON result into pages that no client truncates.

Each page has the shape of the whole. An object's short fields are repeated on every page that has
a part of it, and its long lists, strings and objects continue on the next page.
"""

import json
from collections.abc import Iterator
from typing import Any

from missiondeck.crypto.canonical_json import JsonObject

# Codex truncates at 10,000 tokens, Claude Code's shell at 30,000 characters, Gemini CLI at 40,000.
MAX_PAGE_SIZE = 24_000

_MAX_REPEATED_FIELD_SIZE = 300
# The most that the text output adds to a line: its indentation and prefix.
_LINE_OVERHEAD = 8
_MIN_FRAGMENT_SIZE = 1000


def split_document(document: JsonObject, max_size: int = MAX_PAGE_SIZE) -> list[JsonObject]:
    """Return `document` as one or more pages, each of at most `max_size`."""
    return list(_split_value(document, max_size))


def measure_size(value: object) -> int:
    """Return an upper bound on the bytes of `value`, printed as JSON or as text."""
    text = json.dumps(value)
    line_count = text.count("\\n") + text.count("\\t") + text.count('", ')
    return len(text) + _LINE_OVERHEAD * line_count


def truncate_text(text: str, max_size: int) -> str:
    """Return `text`, or its beginning and an ellipsis if it exceeds `max_size`."""
    prefix = next(_split_text(text, max_size), "")
    return text if prefix == text else f"{prefix}…"


def _split_value(value: Any, max_size: int) -> Iterator[Any]:
    if measure_size(value) <= max_size:
        yield value
    elif isinstance(value, str):
        yield from _split_text(value, max_size)
    elif isinstance(value, dict):
        yield from _split_object(value, max_size)
    elif isinstance(value, list | tuple):
        yield from _split_list(value, max_size)
    else:
        yield value


def _split_text(text: str, max_size: int) -> Iterator[str]:
    start = 0
    while start < len(text):
        length = max_size
        while length > 1 and (size := measure_size(text[start : start + length])) > max_size:
            length = max(1, min(length, len(text) - start) * max_size // size)
        yield text[start : start + length]
        start += length


def _split_list(items: list[Any] | tuple[Any, ...], max_size: int) -> Iterator[list[Any]]:
    page: list[Any] = []
    page_size = 0
    overhead = _LINE_OVERHEAD + len("[, ]")
    for item in items:
        for fragment in _split_value(item, max_size - overhead):
            size = measure_size(fragment) + overhead
            if page and page_size + size > max_size:
                yield page
                page, page_size = [], 0
            page.append(fragment)
            page_size += size
    yield page


def _split_object(fields: JsonObject, max_size: int) -> Iterator[JsonObject]:
    repeated = {
        key: value
        for key, value in fields.items()
        if measure_size(value) <= _MAX_REPEATED_FIELD_SIZE
    }
    if measure_size(repeated) > max_size // 4:  # It is a mapping with many short entries.
        repeated = {}
    # An empty list or string keeps the shape of a page that has no part of that field.
    template = repeated and {key: repeated.get(key, type(fields[key])()) for key in fields}
    available_size = max_size - measure_size(template)
    page: JsonObject = {}
    page_size = 0
    for key, value in fields.items():
        if key in repeated:
            continue
        overhead = measure_size({key: None}) + _LINE_OVERHEAD
        for fragment in _split_value(value, max(_MIN_FRAGMENT_SIZE, available_size - overhead)):
            size = measure_size(fragment) + overhead
            if page and (key in page or page_size + size > available_size):
                yield template | page
                page, page_size = {}, 0
            page[key] = fragment
            page_size += size
    yield template | page
