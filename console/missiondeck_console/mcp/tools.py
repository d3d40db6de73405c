"""The MCP tools. Each exposes one class of operations, and its `action` argument selects one.

A tool's operations share one flat schema, because model APIs reject a top-level `oneOf`.
"""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from mcp import types

from missiondeck.agents.agent import OPERATIONS_BY_TOOL, Agent
from missiondeck.agents.catalog import Operation, list_operations
from missiondeck.agents.invocation import PAGE_SCHEMA, call_operation, is_pageable
from missiondeck.common.strict_json import JsonParseError, parse_json
from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.missions.errors import CommandRejectedError

# These keywords differ between operations, or use a model's context without informing it.
_OMITTED_SCHEMA_KEYWORDS = ("title", "default", "anyOf")
# Claude Code loads any other tool's schema on demand, which costs a call.
_PRELOADED_TOOLS = ("inbox", "solo")


@dataclass(frozen=True)
class McpTool:
    name: str
    description: str
    operations_by_action: dict[str, Operation]

    def to_definition(self) -> types.Tool:
        actions, operations = list(self.operations_by_action), self.operations_by_action.values()
        properties: JsonObject = {"action": {"type": "string", "enum": actions}}
        for operation in operations:
            for name, field_schema in operation.schema["properties"].items():
                properties.setdefault(name, _simplify_schema(field_schema))
        if any(map(is_pageable, operations)):
            properties["page"] = PAGE_SCHEMA
        usage_lines = (
            f"- {operation.usage}: {' '.join(operation.description.split())}"
            for operation in operations
        )
        is_read_only = all(operation.is_read_only for operation in operations)
        return types.Tool(
            name=self.name,
            description="\n".join([self.description, "", *usage_lines]),
            input_schema={"type": "object", "properties": properties, "required": ["action"]},
            _meta={"anthropic/alwaysLoad": True} if self.name in _PRELOADED_TOOLS else None,
            # The default is destructive, for which headless Codex cancels every call. Commands
            # append to the Mission's log, and no operation edits or deletes the project's files.
            annotations=types.ToolAnnotations(
                read_only_hint=is_read_only, destructive_hint=False, open_world_hint=False
            ),
        )


def build_tools(*, read_only: bool) -> dict[str, McpTool]:
    """Return the tools by name. With `read_only`, include only read-only operations."""
    tools = {}
    for name, operations_class in OPERATIONS_BY_TOOL.items():
        operations_by_action = {
            operation.name: operation
            for operation in list_operations(operations_class)
            if operation.is_read_only or not read_only
        }
        if operations_by_action:
            description = inspect.getdoc(operations_class) or ""
            tools[name] = McpTool(name, description, operations_by_action)
    return tools


async def dispatch_tool_call(
    tools: Mapping[str, McpTool], agent: Agent, tool_name: str, arguments: Mapping[str, object]
) -> JsonObject:
    """Run the operation that `tool_name` and the `action` in `arguments` select."""
    # Some models send every key of the schema, with null for those that do not apply.
    values = {name: value for name, value in arguments.items() if value is not None}
    action = str(values.pop("action", tool_name))
    if tool_name in tools and (operation := tools[tool_name].operations_by_action.get(action)):
        return await call_operation(operation, agent, _coerce_arguments(operation, values))
    raise CommandRejectedError("INVALID_COMMAND", _format_unknown_action(tools, tool_name, action))


def _coerce_arguments(operation: Operation, values: Mapping[str, object]) -> dict[str, object]:
    field_schemas = operation.schema["properties"]
    return {
        name: _coerce_value(value, _simplify_schema(field_schemas.get(name, {})).get("type"))
        for name, value in values.items()
    }


def _coerce_value(value: object, json_type: str | None) -> object:
    """Convert `value` to `json_type` if a client encoded it as another type, else return it."""
    match json_type, value:
        case "array" | "object", str(text) if text.lstrip().startswith(("[", "{")):
            with suppress(JsonParseError):
                document, violation = parse_json(text.encode(errors="replace"))
                return value if violation else document
        case "array", str(text) if text.strip():
            return [text]
        case "string", int(number) if not isinstance(number, bool):
            return str(number)  # A Mission id can consist of digits only.
    return value


def _format_unknown_action(tools: Mapping[str, McpTool], tool_name: str, action: str) -> str:
    # A need's advice names an action but not its tool, so models guess the tool.
    for tool in tools.values():
        if action in tool.operations_by_action:
            return f"Call the tool `{tool.name}`, with `action` set to {action}."
    if tool_name in tools:
        actions = ", ".join(tools[tool_name].operations_by_action)
        return f"The tool `{tool_name}` has no action {action}. Set `action` to one of {actions}."
    return f"There is no tool `{tool_name}`. Call one of {', '.join(tools)}."


def _simplify_schema(field_schema: JsonObject) -> JsonObject:
    """Return `field_schema` without its null alternative and `_OMITTED_SCHEMA_KEYWORDS`."""
    non_null_schema = field_schema.get("anyOf", [{}])[0]
    if keys := field_schema.get("propertyNames", {}).get("enum"):  # Codex drops this keyword.
        description = f"{field_schema.get('description', '')} Keys: {', '.join(keys)}."
        field_schema = field_schema | {"description": description}
    return {
        keyword: value
        for keyword, value in (non_null_schema | field_schema).items()
        if keyword not in _OMITTED_SCHEMA_KEYWORDS
    }
