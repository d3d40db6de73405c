"""One call from an MCP client or the command line: its result is paged, and has the directives."""

import asyncio
import json
from collections.abc import Mapping
lazy import logging
lazy import tempfile

from missiondeck.agents.catalog import Operation
from missiondeck.agents.context import AgentContext
from missiondeck.agents.paging import split_document, truncate_text
from missiondeck.agents.results import serialize_result
from missiondeck.agents.scheduling.directives import list_unread_directives
from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.errors import MissiondeckError
from missiondeck.missions.errors import CommandRejectedError

# These need an Agent, but calling one again changes nothing.
REPEATABLE_OPERATION_NAMES = frozenset({"wait", "next", "review_child", "acp_wait"})
PAGE_SCHEMA: JsonObject = {
    "type": "integer",
    "description": "If a result has `pages`, repeat the call with each further page number.",
}
ALL_PAGES = "all"

_MAX_DIRECTIVE_COUNT = 3
_MAX_DIRECTIVE_SIZE = 700
_MAX_EVENT_COUNT = 20
_MAX_EVENT_SIZE = 300


def is_pageable(operation: Operation) -> bool:
    """Return whether `call_operation` takes a `page` for `operation`, which has none itself."""
    is_repeatable = operation.is_read_only or operation.name in REPEATABLE_OPERATION_NAMES
    return is_repeatable and "page" not in operation.optional_names


async def call_operation(
    operation: Operation, agent: AgentContext, arguments: Mapping[str, object]
) -> JsonObject:
    """Run `operation`, and return one page of its result with the Agent's unread directives."""
    values = dict(arguments)
    page = _parse_page(values.pop("page", 1)) if is_pageable(operation) else 1
    result = await operation.invoke(agent, values)
    if page and "page" not in operation.optional_names:
        result = _select_page(result, page) if is_pageable(operation) else _limit_outcome(result)
    return result | await read_directive_fields(agent)


async def read_directive_fields(agent: AgentContext) -> JsonObject:
    """Return the fields that report unread directives. A failure must not hide the result."""

    def read_fields() -> JsonObject:
        session = agent.find_session_for_reading()
        if not (directives := list_unread_directives(session) if session else []):
            return {}
        return {
            "unreadDirectives": len(directives),
            "directives": [
                serialize_result(need) | {"text": truncate_text(need.text, _MAX_DIRECTIVE_SIZE)}
                for need in directives[-_MAX_DIRECTIVE_COUNT:]
            ],
        }

    try:
        return await asyncio.to_thread(read_fields)
    except (MissiondeckError, OSError) as error:
        logging.getLogger(__name__).info("Cannot read the directives of %s: %s", agent.name, error)
        return {}


def _parse_page(value: object) -> int | None:
    """Return the page number `value`, or None for the whole result."""
    if (text := str(value)) == ALL_PAGES:
        return None
    if text.isdecimal() and len(text) < 10 and int(text):
        return int(text)
    raise CommandRejectedError(
        "SCHEMA_VALIDATION_FAILED", f"`page` is {text[:80]!r}. Pass an integer from 1, or all."
    )


def _select_page(result: JsonObject, page: int) -> JsonObject:
    pages = split_document(result)
    if page > len(pages):
        raise CommandRejectedError(
            "INVALID_COMMAND", f"There is no page {page}. Pass a page from 1 to {len(pages)}."
        )
    return {"page": page, "pages": len(pages)} | pages[page - 1] if len(pages) > 1 else result


def _limit_outcome(result: JsonObject) -> JsonObject:
    """Shorten the result of a Command, which cannot be repeated to get a further page."""
    if len(split_document(result)) == 1:
        return result
    if events := result.get("events"):
        summaries = [truncate_text(text, _MAX_EVENT_SIZE) for text in events[-_MAX_EVENT_COUNT:]]
        result = result | {"events": summaries, "truncated": True}
    first_page, *other_pages = split_document(result)
    if not other_pages:
        return result
    try:
        with tempfile.NamedTemporaryFile(
            "w", prefix="missiondeck-", suffix=".json", delete=False
        ) as file:
            json.dump(result, file, indent=1)
    except OSError as error:  # The Command has taken effect.
        logging.getLogger(__name__).info("Cannot save a long result: %s", error)
        return first_page | {"truncated": True}
    return first_page | {"truncated": True, "resultFile": file.name}
