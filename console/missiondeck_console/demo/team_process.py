"""The process of the scripted team. Run it in the workspace:

    python -m missiondeck_console.demo.team_process STEP_SECONDS

Its standard input closes when the demo exits or is killed. It then stops the supervisor, which
would otherwise outlive the demo, and exits.
"""

import asyncio
import sys
from collections.abc import Iterator
from contextlib import AsyncExitStack, suppress

from missiondeck.agents.agent import Agent
from missiondeck.missions.workspace import Workspace
from missiondeck.runs.control import stop_all_runs
from missiondeck.runs.directory import RunDirectory
from missiondeck_console.demo.acp_role import AcpRole
from missiondeck_console.demo.mission_role import MissionRole
from missiondeck_console.demo.scenario_schema import Scenario, load_scenario
from missiondeck_console.demo.scripted_role import ScriptedRole

_START_DELAY_STEPS = 15


async def run_team(step_seconds: float) -> None:
    scenario, stdin_closed = load_scenario(), asyncio.Event()
    asyncio.get_running_loop().add_reader(sys.stdin, stdin_closed.set)
    async with AsyncExitStack() as stack:
        agents = [await stack.enter_async_context(Agent.login(name)) for name in scenario.agents]
        task_group = await stack.enter_async_context(asyncio.TaskGroup())
        # The supervised runs start first, so that the person meets them first.
        with suppress(TimeoutError):
            await asyncio.wait_for(stdin_closed.wait(), step_seconds * _START_DELAY_STEPS)
        roles = (role for agent in agents for role in _iter_roles(agent, scenario, step_seconds))
        tasks = [task_group.create_task(role.run_script()) for role in roles]
        await stdin_closed.wait()
        asyncio.get_running_loop().remove_reader(sys.stdin)
        for task in tasks:
            task.cancel()


def _iter_roles(agent: Agent, scenario: Scenario, step_seconds: float) -> Iterator[ScriptedRole]:
    yield MissionRole(agent, scenario, step_seconds)
    for script in scenario.collaborations.values():
        if agent.name in script.participants:
            yield AcpRole(agent, scenario, step_seconds, script)


def main() -> None:
    with Workspace.find(".") as workspace:
        runs = RunDirectory.from_workspace(workspace)
    try:
        asyncio.run(run_team(float(sys.argv[1])))
    finally:
        stop_all_runs(runs)


if __name__ == "__main__":
    main()
