"""Ids, arguments and deadlines in the forms that people and MCP clients send."""

import asyncio
from dataclasses import dataclass

import pytest

from missiondeck.agents.catalog import Operation
from missiondeck.agents.context import AgentContext
from missiondeck.agents.refs import get_need_mission_id, parse_run_ref, parse_work_ref
from missiondeck.common.app_dirs import get_data_directory
from missiondeck.missions.briefs import MissionBrief
from missiondeck.missions.errors import CommandRejectedError
from missiondeck_console.mcp.tools import McpTool, dispatch_tool_call

MISSION_ID = "urn:missiondeck:mission:3fa9c1d2"
WORK_ID = "urn:missiondeck:work:3fa9c1d2:build"


@pytest.mark.parametrize("mission", ["3fa9c1d2", MISSION_ID, "urn:missiondeck:group:3fa9c1d2"])
def test_references_accept_each_form_of_the_mission_id(mission):
    assert parse_work_ref(f"{mission}/build") == WORK_ID
    assert parse_run_ref(f"{mission}/build@17") == (WORK_ID, 17)
    assert get_need_mission_id(f"{mission}/message/4") == MISSION_ID


@pytest.mark.parametrize("deadline", [20300131, 2030.5, "20300131", " 1900000000 ", "2e9", True])
def test_numeric_deadline_is_rejected(deadline):
    fields = {"objective": "x", "done": ["y"], "coordinator": "lead", "deadline": deadline}
    with pytest.raises(CommandRejectedError, match=r"is a number.*2030-01-31T17:00:00Z"):
        MissionBrief.parse_fields(fields)


@dataclass
class EmptyResult:
    pass


def call_tool(**arguments):
    received_values = {}

    async def record_values(
        agent, items: list[str] | None = None, limits: dict[str, int] | None = None, text: str = ""
    ):
        received_values.update(items=items, limits=limits, text=text)
        return EmptyResult()

    tool = McpTool("tool", "", {"tool": Operation("tool", record_values, is_read_only=True)})
    agent = AgentContext(get_data_directory(), None, None)
    asyncio.run(dispatch_tool_call({"tool": tool}, agent, "tool", arguments))
    return {name: received_values[name] for name in arguments}


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("items", ' ["a", "b"]', ["a", "b"]),
        ("items", "done-1", ["done-1"]),
        ("limits", '{"toolCalls": 5}', {"toolCalls": 5}),
        ("text", '["kept as text"]', '["kept as text"]'),
        ("text", 12345678, "12345678"),
    ],
)
def test_mcp_argument_is_converted_to_its_declared_type(name, value, expected):
    assert call_tool(**{name: value}) == {name: expected}


@pytest.mark.parametrize(
    "arguments", [{"items": "['a']"}, {"items": '{"a": 1}'}, {"limits": '{"a": 1, "a": 2}'}]
)
def test_mcp_argument_with_malformed_json_is_rejected(arguments):
    with pytest.raises(CommandRejectedError, match="should be a valid"):
        call_tool(**arguments)
