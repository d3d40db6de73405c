"""`missiondeck agent setup`."""

import click

from missiondeck_console.cli.output import json_option, print_outcome
lazy from missiondeck.agents.credentials import AgentCredentials
lazy from missiondeck.missions.domain.actors import require_not_revoked
lazy from missiondeck.missions.workspace import Workspace
lazy from missiondeck_console.mcp.client_config import (
    apply_config_change,
    build_server_definition,
    plan_config_changes,
)

_START_HINTS_BY_CLIENT = {
    "claude": "Start `claude` here",
    "codex": "Start `codex` here, trust the project (Codex ignores the file otherwise)",
    "gemini": "Start `gemini` here, trust the folder (Gemini CLI ignores the file otherwise)",
}


@click.command("setup")
@click.argument("client", type=click.Choice(list(_START_HINTS_BY_CLIENT)))
@click.option("--as", "agent_name", metavar="NAME", help="The Agent to act as. Default: CLIENT.")
@json_option
def set_up_client(client: str, agent_name: str | None, as_json: bool) -> int:
    """Connect Claude Code, Codex or Gemini CLI to this project alone, and register its Agent.

    Other settings in the client's files are kept, and the command can be repeated.

    \b
    Example:
      missiondeck agent setup claude --as lead
    """
    with Workspace.find() as workspace:
        credentials = AgentCredentials(workspace, agent_name or client)
        root = workspace.worktree_root
        name = credentials.name
        server = build_server_definition(root, name)
        changes = plan_config_changes(root, client, server)
        if record := credentials.find_agent_record():
            require_not_revoked(record)
            credentials.load_key()
        else:
            credentials.register_agent()
    for change in changes:
        apply_config_change(change)
    files = [{"path": str(change.path), "changed": bool(change.content)} for change in changes]
    lines = [
        f"The Agent {name} was already registered." if record else f"Registered the Agent {name}.",
        *(
            f"{'Wrote' if change.content else 'Unchanged'} {change.path.relative_to(root)}: "
            f"{change.summary}."
            for change in changes
        ),
        "The server's command has this machine's paths, so do not commit it.",
        f"Next: missiondeck mission create --coordinator {name} --objective TEXT --done TEXT",
        f'{_START_HINTS_BY_CLIENT[client]}, and prompt it: "Do your missiondeck Mission."',
    ]
    print_outcome(
        as_json, {"client": client, "agent": name, "files": files, "server": server}, lines
    )
    return 0
