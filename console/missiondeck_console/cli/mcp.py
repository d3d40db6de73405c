"""`missiondeck mcp`."""

lazy import asyncio

import click

lazy from missiondeck_console.mcp.server import serve_stdio


@click.command("mcp")
@click.option(
    "--agent", "agent_name", metavar="NAME", help="The Agent to act as. Default: read-only access."
)
@click.option(
    "--dir",
    "directory",
    type=click.Path(exists=True, file_okay=False),
    default=".",
    help="The project directory. Default: the current directory.",
)
def run_mcp_server(agent_name: str | None, directory: str) -> int:
    """Serve the agent operations to an MCP client, on stdin and stdout.

    A new NAME is registered. The Agent logs in when it first waits or acts, which ends its
    previous session. `missiondeck agent setup` configures a client to run this command.

    \b
    Example:
      missiondeck mcp --agent lead
    """
    asyncio.run(serve_stdio(agent_name, directory))
    return 0
