"""`missiondeck agent register` and `missiondeck agent login`."""

import click

from missiondeck_console.cli.agent.output import report_protocol_errors
from missiondeck_console.cli.output import json_option, print_outcome
lazy from missiondeck.agents.credentials import AgentCredentials
lazy from missiondeck.agents.session import AgentSession
lazy from missiondeck.missions.workspace import Workspace


@click.command("register")
@click.argument("name")
@click.option(
    "--capability",
    "capabilities",
    metavar="ID[@VERSION]",
    multiple=True,
    help="A capability to declare on the Agent's Card. Repeatable.",
)
@click.option("--description", default="", help="A description of the Agent, for Coordinators.")
@click.option(
    "--max-concurrency",
    type=click.IntRange(1, 1_000_000),
    help="The most WorkItems that the Agent may run at once. Default: 10,000.",
)
@json_option
@report_protocol_errors
def register_agent(
    name: str,
    capabilities: tuple[str, ...],
    description: str,
    max_concurrency: int | None,
    as_json: bool,
) -> int:
    """Create an Agent's key and Card, or issue a new version of its Card.

    \b
    Example:
      missiondeck agent register builder --capability code.python
    """
    with Workspace.find() as workspace:
        credentials = AgentCredentials(workspace, name)
        agent = credentials.register_agent(capabilities, description, max_concurrency)
    card_version = agent.card.card_version
    lines = [
        f"Registered {name}, Card version {card_version}.",
        f"Its key is in {credentials.directory}.",
    ]
    print_outcome(as_json, {"agent": name, "id": agent.id, "cardVersion": card_version}, lines)
    return 0


@click.command("login")
@click.argument("name")
@json_option
@report_protocol_errors
def login_agent(name: str, as_json: bool) -> int:
    """Open a new session, which ends the Agent's previous one and requeues its active work.

    Later commands resume this session. The printed variables bind a shell to it, so that the
    shell's commands are rejected after the next login.

    \b
    Example:
      eval "$(missiondeck agent login builder)"
    """
    with Workspace.find() as workspace:
        credentials = AgentCredentials(workspace, name)
        with credentials.acquire_lock():
            epoch = AgentSession.open_persistent(credentials).epoch
    export_line = f"export MISSIONDECK_AGENT={name} MISSIONDECK_SESSION={epoch}"
    print_outcome(as_json, {"agent": name, "session": epoch}, [export_line])
    return 0
