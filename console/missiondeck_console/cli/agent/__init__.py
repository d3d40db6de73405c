"""`missiondeck agent`: one command for each operation of `Agent`."""

import click

from missiondeck_console.cli.agent.revoke import revoke
from missiondeck_console.cli.agent.session_commands import login_agent, register_agent
from missiondeck_console.cli.agent.setup import set_up_client
from missiondeck_console.cli.agent.vouch import vouch_for_agent
lazy from missiondeck_console.cli.agent.operation_commands import (
    OPERATIONS_BY_COMMAND,
    build_command,
)


class _OperationGroup(click.Group):
    """Builds only the requested command, because generating an argument schema is slow."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands, *OPERATIONS_BY_COMMAND]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in self.commands:
            return self.commands[cmd_name]
        # A need's advice uses the Python and MCP spelling, with underscores.
        operation = OPERATIONS_BY_COMMAND.get(cmd_name.replace("_", "-"))
        return build_command(operation) if operation else None


@click.group(
    "agent",
    cls=_OperationGroup,
    commands=[set_up_client, register_agent, login_agent, vouch_for_agent, revoke],
)
def agent_group() -> None:
    """Act in Missions as an Agent: coordinate, execute work and post Messages.

    Name the Agent with --as NAME or MISSIONDECK_AGENT. A positional value of - is read from
    standard input.

    \b
    Examples:
      missiondeck agent register builder
      missiondeck agent wait --as builder
      missiondeck agent accept 3fa9c1d2/build --as builder
    """
