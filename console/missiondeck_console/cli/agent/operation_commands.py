"""Generation of a click command from an operation's schema. The operation validates the values."""

import asyncio
import json
import sys
from collections.abc import Sequence
from typing import Any

import click

from missiondeck.agents.agent import OPERATIONS_BY_TOOL, Agent
from missiondeck.agents.catalog import Operation, list_operations
from missiondeck.agents.invocation import (
    ALL_PAGES,
    PAGE_SCHEMA,
    REPEATABLE_OPERATION_NAMES,
    call_operation,
    is_pageable,
)
from missiondeck.common.event_loop import PipeWakeupEventLoop
from missiondeck.common.filesystem import MEGABYTE, read_stream
from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.missions.errors import CommandRejectedError
from missiondeck_console.cli.agent.output import format_document, report_protocol_errors
from missiondeck_console.cli.output import print_outcome, print_result

OPERATIONS_BY_COMMAND = {
    operation.name.replace("_", "-"): operation
    for operations_class in OPERATIONS_BY_TOOL.values()
    for operation in list_operations(operations_class)
}

# These need an Agent, but their output is their only result.
_QUERY_NAMES = REPEATABLE_OPERATION_NAMES | {"token"}
_EXAMPLE_VALUES = {
    "mission": "3fa9c1d2",
    "place": "3fa9c1d2",
    "work": "3fa9c1d2/build",
    "run": "3fa9c1d2/build@17",
    "need": "3fa9c1d2/mention/21",
    "folder": ".acp/exports",
    "revision": "7",
    "usage": "modelTokens=1200",
    "payload": """'{"schema": "acme.report.v1"}'""",
}


def build_command(operation: Operation) -> click.Command:
    command_name = operation.name.replace("_", "-")
    field_schemas, positional_names = operation.schema["properties"], operation.positional_names
    if is_pageable(operation):
        description = f"{PAGE_SCHEMA['description']} `{ALL_PAGES}` prints the whole result."
        field_schemas = field_schemas | {"page": {"description": description}}

    @report_protocol_errors
    def run_operation(
        agent_name: str | None, session_epoch: int | None, as_json: bool, **values: Any
    ) -> int:
        if not (operation.is_read_only or agent_name):
            raise CommandRejectedError(
                "AUTH_REQUIRED",
                f"{command_name} requires an Agent. Pass --as NAME, or set MISSIONDECK_AGENT.",
            )
        arguments = {
            name: _parse_value(name, value, field_schemas[name], name in positional_names)
            for name, value in values.items()
            if value not in (None, ())
        }
        agent = (
            Agent.resume(agent_name, epoch=session_epoch) if agent_name else Agent.open_read_only()
        )
        result = asyncio.run(
            _invoke_operation(operation, agent, arguments), loop_factory=PipeWakeupEventLoop
        )
        if not (operation.is_read_only or operation.name in _QUERY_NAMES):
            print_outcome(as_json, result, format_document(result))
            return 0
        print_result(as_json, result, format_document(result))
        return _get_exit_code(operation, result)

    parameters = [
        click.Argument([name])
        if name in positional_names
        else _build_option(name, field_schema, name in operation.required_names)
        for name, field_schema in field_schemas.items()
    ]
    return click.Command(
        command_name,
        callback=run_operation,
        params=[*parameters, *_build_common_options()],
        help=_format_help(command_name, operation),
    )


async def _invoke_operation(
    operation: Operation, agent: Agent, arguments: JsonObject
) -> JsonObject:
    async with agent:
        return await call_operation(operation, agent, arguments)


def _get_exit_code(operation: Operation, result: JsonObject) -> int:
    """Return 2 for an invalid ACP folder, 1 for a wait that timed out, and otherwise 0."""
    if result.get("valid") is False:
        return 2
    is_wait = "timeout" in operation.optional_names
    return (
        1
        if is_wait and not (result.get("needs") or result.get("ready") or "pages" in result)
        else 0
    )


def _build_option(name: str, field_schema: JsonObject, is_required: bool) -> click.Option:
    help_sentences = [field_schema.get("description", "")]
    if choices := field_schema.get("enum") or field_schema.get("items", {}).get("enum"):
        help_sentences.append(f"One of {', '.join(choices)}.")
    if keys := field_schema.get("propertyNames", {}).get("enum"):
        help_sentences.append(f"Keys: {', '.join(keys)}.")
    if default := field_schema.get("default"):
        help_sentences.append(f"Default: {json.dumps(default)}.")
    if field_schema.get("type") == "boolean":
        help_text = " ".join(help_sentences)
        return click.Option([_format_flag(name), name], is_flag=True, default=None, help=help_text)
    is_repeatable = field_schema.get("type") == "array" or _is_mapping(field_schema)
    if is_repeatable:
        help_sentences.append("Repeatable.")
    return click.Option(
        [_format_flag(name), name],
        multiple=is_repeatable,
        required=is_required,
        metavar=_get_metavar(field_schema),
        help=" ".join(filter(None, help_sentences)),
    )


def _build_common_options() -> list[click.Option]:
    return [
        click.Option(
            ["--as", "agent_name"],
            metavar="NAME",
            envvar="MISSIONDECK_AGENT",
            help="The Agent to act as.",
        ),
        click.Option(
            ["--session", "session_epoch"],
            type=int,
            envvar="MISSIONDECK_SESSION",
            help="Fail unless this session, from `agent login`, is the current one.",
        ),
        click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON object."),
    ]


def _parse_value(name: str, value: Any, field_schema: JsonObject, is_positional: bool) -> object:
    """Convert the command-line `value` of the argument `name` to its JSON form."""
    if is_positional and value == "-":
        return read_stream(sys.stdin.buffer, MEGABYTE).decode("utf-8-sig", "replace").strip()
    if name in ("budget", "usage"):
        return list(value)  # Amounts such as $5, which need no KEY.
    if _is_mapping(field_schema):
        return _parse_assignments(name, value, field_schema)
    if field_schema.get("type") == "object":
        try:
            return json.loads(value)
        except (ValueError, RecursionError) as error:
            raise CommandRejectedError(
                "PROTOCOL_VIOLATION",
                f"{_format_flag(name)} is not JSON: {error}. Pass one JSON object.",
            ) from error
    return value


def _parse_assignments(
    name: str, assignments: Sequence[str], field_schema: JsonObject
) -> JsonObject:
    mapping: JsonObject = {}
    for assignment in assignments:
        key, _, value = assignment.rpartition("=")
        if not key or key in mapping:
            raise CommandRejectedError(
                "SCHEMA_VALIDATION_FAILED",
                f"{_format_flag(name)} {assignment} has a missing or repeated key. "
                f"Use {_get_metavar(field_schema)}, with each KEY once.",
            )
        mapping[key] = value.split(",") if _has_list_values(field_schema) else value
    return mapping


def _format_help(command_name: str, operation: Operation) -> str:
    field_schemas, positional_names = operation.schema["properties"], operation.positional_names
    argument_help = "\n\n".join(
        f"{name.upper()}: {field_schemas[name]['description']}" for name in positional_names
    )
    example_arguments = []
    for name in operation.required_names:
        if name not in positional_names:
            example_arguments.append(_format_flag(name))
        example_arguments.append(_EXAMPLE_VALUES.get(name, name.upper()))
    example = " ".join(["missiondeck agent", command_name, *example_arguments, "--as builder"])
    return f"{operation.description}\n\n{argument_help}\n\n\b\nExample:\n  {example}"


def _is_mapping(field_schema: JsonObject) -> bool:
    """Return whether the field is an object with typed values, written as KEY=VALUE."""
    return isinstance(field_schema.get("additionalProperties"), dict)


def _has_list_values(mapping_schema: JsonObject) -> bool:
    return bool(mapping_schema["additionalProperties"].get("type") == "array")


def _get_metavar(field_schema: JsonObject) -> str:
    if not _is_mapping(field_schema):
        return "VALUE"
    return "KEY=VALUE,..." if _has_list_values(field_schema) else "KEY=VALUE"


def _format_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
