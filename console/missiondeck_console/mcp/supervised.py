"""`python -m missiondeck_console.mcp.supervised NAME DIRECTORY`: a team Coordinator's server.

It runs outside the Coordinator's sandbox, so it has no operation that reads or writes the project.
"""

import asyncio
import sys
from copy import replace

from missiondeck.agents.agent import Agent
from missiondeck_console.mcp.server import serve_tools
from missiondeck_console.mcp.tools import McpTool, build_tools

_ACTIONS_BY_TOOL = {
    "inbox": ("next", "ack"),
    "read": ("show", "artifact", "diff", "messages"),
    "coordinate": ("plan", "authorize", "verify", "reject", "unblock", "cancel_work"),
    "message": ("post",),
}
_INSTRUCTIONS = "Plan and review the WorkItems of your Mission. Your prompts list your needs."


def build_supervised_tools() -> dict[str, McpTool]:
    tools = build_tools(read_only=False)
    return {
        name: replace(
            tools[name],
            description=_INSTRUCTIONS,
            operations_by_action={
                action: tools[name].operations_by_action[action] for action in actions
            },
        )
        for name, actions in _ACTIONS_BY_TOOL.items()
    }


if __name__ == "__main__":
    # The persistent session, which the supervisor shares. A login would end it.
    asyncio.run(
        serve_tools(Agent.resume(sys.argv[1], sys.argv[2]), build_supervised_tools(), _INSTRUCTIONS)
    )
