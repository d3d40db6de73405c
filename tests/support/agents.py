"""Test clients for agents: the Python API, the command line and a real MCP client."""

import json
import os
from contextlib import AsyncExitStack, asynccontextmanager

lazy from mcp import Client, StdioServerParameters

from missiondeck.agents.agent import OPERATIONS_BY_TOOL, Agent
from missiondeck.agents.catalog import list_operations
from missiondeck.missions.briefs import WorkBrief
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import ids
from tests.support.programs import MISSIONDECK, run_cli

_TOOL_AND_OPERATION_BY_ACTION = {
    operation.name: (tool, operation)
    for tool, operations_class in OPERATIONS_BY_TOOL.items()
    for operation in list_operations(operations_class)
}


class AgentTeam(AsyncExitStack):
    """A Coordinator `planner`, a Worker `builder` and their `mission`, on the harness's clock."""

    def __init__(self, harness, **brief):
        super().__init__()
        self.harness, self._brief = harness, brief

    async def __aenter__(self):
        self.coordinator, self.worker = await self.login("planner"), await self.login("builder")
        self.mission = self.create_mission(**self._brief)
        return self

    async def login(self, name):
        return await self.enter_async_context(Agent.login(name, self.harness.workspace))

    def create_mission(self, **brief):
        return ids.get_tag(self.harness.create_mission(**{"coordinator": "planner"} | brief))

    def get_work_item(self, work):
        tag, _, name = work.partition("/")
        return self.harness.get_work_item(ids.build_work_item_id(expand_mission_id(tag), name))

    async def offer_work(self, name="build", mission=None, **brief):
        brief = WorkBrief(**{"goal": f"Do {name}", "covers": ["done-1"]} | brief)
        return (
            await self.coordinator.plan(mission or self.mission, name, brief, to=["builder"])
        ).work

    async def start_work(self, name="build", **brief):
        work = await self.offer_work(name, **brief)
        await self.worker.accept(work)
        return await self.worker.start(work)

    async def submit_result(self, run, text="done\n"):
        (self.harness.root / "result.txt").write_text(text)
        return await self.worker.submit(run, evidence="Ran it", files=["result.txt"])

    async def complete_work(self, name="build", **brief):
        started = await self.start_work(name, **brief)
        await self.submit_result(started.run)
        await self.coordinator.verify(started.work, evidence="Read it")
        return started.work


def expand_mission_id(tag):
    return f"{ids.PREFIX}mission:{tag}"


async def list_needs(agent):
    return (await agent.next(limit=100)).needs


async def list_need_kinds(agent):
    return [need.kind for need in await list_needs(agent)]


# Each `connect_*` function yields `call_action(action, **arguments)`, which returns a JSON
# document or raises `CommandRejectedError`.


@asynccontextmanager
async def connect_api(name, root):
    async with Agent.login(name, root) as agent:
        yield lambda action, **arguments: _TOOL_AND_OPERATION_BY_ACTION[action][1].invoke(
            agent, arguments
        )


@asynccontextmanager
async def connect_cli(name, root):
    run_cli("agent", "register", name, cwd=root)
    session = json.loads(run_cli("agent", "login", name, "--json", cwd=root).stdout)["session"]

    async def call_action(action, **arguments):
        argv = [
            arguments.pop(key) for key in _TOOL_AND_OPERATION_BY_ACTION[action][1].positional_names
        ]
        for key, value in arguments.items():
            if isinstance(value, dict):
                value = [f"{item_key}={item}" for item_key, item in value.items()]
            for item in value if isinstance(value, list) else [value]:
                argv += [f"--{key.replace('_', '-')}", item]
        process = run_cli(
            "agent", action, *argv, "--as", name, "--session", session, "--json", cwd=root
        )
        return _raise_if_error(json.loads(process.stdout), process.returncode == 2)

    yield call_action


def create_mcp_client(root, *arguments):
    command = {"command": MISSIONDECK, "args": ["mcp", *arguments], "env": dict(os.environ)}
    return Client(StdioServerParameters(**command, cwd=root))


@asynccontextmanager
async def connect_mcp(name, root):
    async with create_mcp_client(root, "--agent", name) as client:

        async def call_action(action, **arguments):
            result = await client.call_tool(
                _TOOL_AND_OPERATION_BY_ACTION[action][0], {"action": action} | arguments
            )
            return _raise_if_error(json.loads(result.content[0].text), result.is_error)

        yield call_action


def _raise_if_error(document, is_error):
    if is_error:
        raise CommandRejectedError(document["error"]["code"], document["error"]["message"])
    return document
