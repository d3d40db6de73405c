"""`missiondeck run`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from missiondeck.errors import IncompleteError
from missiondeck.missions.host import find_run_directory
from missiondeck.missions.storage.workspace_directory import find_workspace
from missiondeck.runs.connection import spawn_supervisor
from missiondeck.runs.directory import RunDirectory
from missiondeck.runs.records import Run
from missiondeck.runs.waiting import wait_until_owner_needed
from missiondeck.text import visible
from missiondeck_console.cli.brief_options import add_brief_options
from missiondeck_console.cli.git_options import base_option, check_option
from missiondeck_console.cli.output import (
    json_option,
    print_diagnostic,
    print_outcome,
)
from missiondeck_console.cli.runs.output import format_run, serialize_run
from missiondeck_console.cli.signing import passphrase_option, read_passphrase
lazy from missiondeck.missions.interfaces import resolve_mission_id
lazy from missiondeck.missions.owner import Owner
lazy from missiondeck.missions.owner_key import get_default_key_file
lazy from missiondeck.missions.setup import require_key_outside_project
lazy from missiondeck.missions.workspace import Workspace
lazy from missiondeck.supervisor import start
lazy from missiondeck.supervisor.agent_client.faults import AgentFaultError
lazy from missiondeck.supervisor.agent_client.presets import resolve_program

agent_option = click.option(
    "--agent", metavar="NAME", help="claude, codex, gemini, opencode, or one from the settings."
)
agent_command_option = click.option(
    "--agent-command", metavar="COMMAND", help="Any program that speaks the Agent Client Protocol."
)
wait_option = click.option("--wait", is_flag=True, help="Return when the Mission needs its owner.")


@click.command("run")
@click.argument("objective")
@agent_option
@agent_command_option
@check_option
@click.option("--setup", metavar="COMMAND", help="A shell command that prepares a new worktree.")
@click.option(
    "--workers",
    "worker_count",
    metavar="N",
    type=click.IntRange(min=0),
    default=0,
    help="Run a team: the agent plans and reviews, and N Workers make the change.",
)
@click.option(
    "--worker-agent",
    "worker_agents",
    metavar="NAME",
    multiple=True,
    help="The Workers' agent, if not --agent. Repeat it to mix them.",
)
@click.option(
    "--worker-command",
    "worker_commands",
    metavar="COMMAND",
    multiple=True,
    help="The same, as a command.",
)
@click.option(
    "--allow-all",
    "allows_all",
    is_flag=True,
    help="Allow every permission request. Needs a sandbox.",
)
@wait_option
@add_brief_options
@base_option
@click.option("--coordinator", metavar="NAME", help="A name for the run's new Agent.")
@passphrase_option
@json_option
def start_agents(
    objective: str,
    worker_agents: Sequence[str],
    worker_commands: Sequence[str],
    wait: bool,
    permit: Sequence[str],
    coordinator: str | None,
    follow_up: str | None,
    passphrase_stdin: bool,
    as_json: bool,
    **request_fields: Any,
) -> int:
    """Start a coding agent on OBJECTIVE, in a sandboxed worktree of its own.

    Creates the workspace and the owner's key if needed. Defaults come from missiondeck.toml.

    \b
    Examples:
      missiondeck run "Add a --version flag" --check "pytest -q"
      missiondeck run "Port the API to v2" --agent claude --workers 2 --worker-agent codex
    """
    require_one_agent_option(request_fields["agent"], request_fields["agent_command"])
    if runs := find_run_directory():
        spawn_supervisor(runs)  # It loads while this process does.
    root = start.find_project_root()
    worker_programs = [
        *(resolve_program(name) for name in worker_agents),
        *(resolve_program(command=command) for command in worker_commands),
    ]
    request = start.build_run_request(
        root, objective, worker_programs=worker_programs, permissions=permit, **request_fields
    )
    for label, text in request.list_terms():
        print_diagnostic(f"{label:<8} " + visible(text).replace("\n", "\n" + " " * 9))
    workspace, passphrase = _open_workspace(root, passphrase_stdin)
    with workspace:
        runs = RunDirectory.from_workspace(workspace)
        spawn_supervisor(runs)  # The workspace may be new, or the prompt may have outlasted it.
        predecessor_id = None if follow_up is None else resolve_mission_id(workspace, follow_up)
        owner = Owner.unlock(workspace, passphrase)
        run = start.start_run(owner, request, identity=coordinator, follow_up_of=predecessor_id)
    try:
        request.program.require_installed()
    except AgentFaultError as error:
        message = f"{error} Then run: missiondeck runs resume {run.id}"
        wait_until_owner_needed(runs, run.mission_id)
        raise IncompleteError(message, mission=run.mission_id, run=run.id) from error
    return report_run(runs, run, wait, as_json)


def require_one_agent_option(agent: str | None, agent_command: str | None) -> None:
    if agent and agent_command:
        message = f"Pass --agent {agent!r} or --agent-command {agent_command!r}, not both."
        raise click.UsageError(message, click.get_current_context())


def report_run(runs: RunDirectory, run: Run, wait: bool, as_json: bool) -> int:
    """Print `run`, or with `wait` its whole team once that needs the owner."""
    short_id = run.mission_id.rpartition(":")[2]
    document: dict[str, object] = {"mission": run.mission_id, "run": run.id}
    if not wait:
        line = f"Run {run.id} of Mission {short_id} is under way. To follow it, run: missiondeck"
        print_outcome(as_json, document, [line])
        return 0
    team = wait_until_owner_needed(runs, run.mission_id)
    lines = [line for member in team for line in format_run(member)]
    states = {member.state for member in team}
    if "submitted" in states:
        lines.append(f"Review it in the console, or run: missiondeck review {short_id} --diff")
    elif "asking" in states:
        lines.append(f"The agent has a question. See: missiondeck mission show {short_id}")
    print_outcome(as_json, document | {"runs": list(map(serialize_run, team))}, lines)
    return 1 if any(member.fault for member in team) else 0


def _open_workspace(root: Path, passphrase_stdin: bool) -> tuple[Workspace, str]:
    """Read the passphrase, and return it with the workspace, which it creates if necessary."""
    key_file, is_new = get_default_key_file(), find_workspace(root) is None
    if is_new:
        require_key_outside_project(root, key_file)
    passphrase = read_passphrase(passphrase_stdin, confirm=is_new and not key_file.exists())
    workspace = start.ensure_workspace(root, passphrase)
    if is_new:
        print_diagnostic(visible(f"Created a workspace in {root}, with the owner key {key_file}."))
    return workspace, passphrase
