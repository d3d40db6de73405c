"""The MCP server on stdio."""

import json
from contextlib import suppress
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from missiondeck.agents.agent import Agent
from missiondeck.agents.invocation import read_directive_fields
from missiondeck.agents.results import serialize_error
from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.errors import MissiondeckError
from missiondeck_console.mcp.tools import McpTool, build_tools, dispatch_tool_call

_AGENT_INSTRUCTIONS = """\
You are the Agent `{name}` in missiondeck, where a person supervises agents' work in Missions.
Call `inbox` with action `wait`, follow the `advice` of each need, and wait again, until your
Missions are submitted or your part is done. Edit the project's files with your own tools, and
submit them by path. An error has a code and states the next step; after AUTH_STALE_SESSION, stop.
A result with `directives` carries instructions from the owner: act on them first. To get a decision
from the owner, use `message` with action `ask`.
Only the human owner can approve a root Mission or the execution of risky work.
"""
_READ_ONLY_INSTRUCTIONS = "Read-only access to this project's Missions, ACP folders and receipts."


async def serve_stdio(agent_name: str | None, directory: str) -> None:
    """Serve one client as `agent_name`, or read-only if it is None."""
    if agent_name:
        # A client may start a server only to list its tools, which must not end another session.
        agent = Agent.login(agent_name, directory, lazily=True)
    else:
        agent = Agent.open_read_only(directory)
    instructions = (
        _AGENT_INSTRUCTIONS.format(name=agent_name) if agent_name else _READ_ONLY_INSTRUCTIONS
    )
    await serve_tools(agent, build_tools(read_only=agent.name is None), instructions)


async def serve_tools(agent: Agent, tools: dict[str, McpTool], instructions: str) -> None:
    async with agent:
        server = _create_server(agent, tools, instructions)
        with suppress(BrokenPipeError):  # The client has exited before a reply.
            async with stdio_server() as (read_stream, write_stream):
                await server.run(read_stream, write_stream, server.create_initialization_options())


def _create_server(agent: Agent, tools: dict[str, McpTool], instructions: str) -> Server[Any]:
    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[tool.to_definition() for tool in tools.values()])

    async def call_tool(_: object, request: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            result = await dispatch_tool_call(tools, agent, request.name, request.arguments or {})
        except (MissiondeckError, OSError) as error:
            document = {"error": serialize_error(error)} | await read_directive_fields(agent)
            return _build_tool_result(document, is_error=True)
        return _build_tool_result(result)

    return Server(
        "missiondeck",
        version=version("missiondeck"),
        instructions=instructions,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def _build_tool_result(document: JsonObject, *, is_error: bool = False) -> types.CallToolResult:
    # A file name can contain surrogates, which the transport cannot encode as UTF-8.
    text = json.dumps(document, ensure_ascii=False).encode(errors="replace").decode()
    return types.CallToolResult(
        content=[types.TextContent(type="text", text=text)],
        structured_content=json.loads(text),
        is_error=is_error,
    )
