"""Output of the `agent` commands: results as indented text, and errors as protocol documents."""

from collections.abc import Callable, Iterator, Mapping
from functools import wraps
from typing import Any

from missiondeck.errors import IncompleteError, MissiondeckError
from missiondeck.text import visible
from missiondeck_console.cli.output import print_diagnostic, print_error_document
lazy from missiondeck.agents.results import serialize_error

_MAX_INLINE_LENGTH = 80


def report_protocol_errors(callback: Callable[..., int]) -> Callable[..., int]:
    """Wrap `callback` to print an expected error as the protocol's error document, and return 2."""

    @wraps(callback)
    def invoke_callback(**options: Any) -> int:
        try:
            return callback(**options)
        except IncompleteError:
            raise
        except (MissiondeckError, OSError) as error:
            document = serialize_error(error)
        print_diagnostic(f"error: {document['code']}: {visible(document['message'])}")
        if options["as_json"]:
            print_error_document(document)
        return 2

    return invoke_callback


def format_document(document: Mapping[str, Any]) -> Iterator[str]:
    """Yield `document` as `key: value` lines, with nested values indented."""
    for key, value in document.items():
        if nested_lines := list(_format_nested_value(value)):
            yield f"{key}:"
            yield from (f"  {line}" for line in nested_lines)
        elif isinstance(value, list | tuple | dict):
            yield f"{key}: {'; '.join(map(str, value)) or 'none'}"
        else:
            yield f"{key}: {value}"


def _format_nested_value(value: object) -> Iterator[str]:
    """Yield the lines of `value`, or nothing if it fits on the line of its key."""
    if isinstance(value, dict):
        yield from format_document(value)
    elif isinstance(value, str) and "\n" in value:
        # The prefix prevents a line of an agent's text from being read as a key.
        yield from (f"| {line}" for line in value.expandtabs(4).splitlines())
    elif isinstance(value, list) and (
        len(str(value)) > _MAX_INLINE_LENGTH or dict in map(type, value)
    ):
        for item in value:
            lines = format_document(item) if isinstance(item, dict) else [item]
            yield from (f"{' ' if index else '-'} {line}" for index, line in enumerate(lines))
