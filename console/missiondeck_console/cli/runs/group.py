"""`missiondeck runs`: inspecting and controlling the agents that `run` started."""

import time

import click

from missiondeck.common.transcripts import TranscriptReader, join_messages
from missiondeck.missions.host import find_run_directory
from missiondeck.runs import control
from missiondeck.runs.directory import RunDirectory
from missiondeck.runs.lookup import find_permission_request, resolve_run
from missiondeck.runs.records import PermissionAnswer
from missiondeck.text import visible
from missiondeck_console.cli.output import (
    json_option,
    print_json,
    print_outcome,
    print_result,
    write_output,
)
from missiondeck_console.cli.runs.output import format_run, serialize_run
from missiondeck_console.cli.runs.start_command import (
    agent_command_option,
    agent_option,
    report_run,
    require_one_agent_option,
    wait_option,
)
lazy from missiondeck.missions.workspace import Workspace
lazy from missiondeck.supervisor.agent_client.presets import resolve_program

_FOLLOW_INTERVAL_SECONDS = 0.1

_run_argument = click.argument("run_ref", metavar="RUN")
_request_argument = click.argument("request_ref", metavar="REQUEST")


@click.group("runs")
def runs_group() -> None:
    """Inspect and control the agents that `run` started.

    RUN is a run's id or its Mission's, or the start of either.

    \b
    Examples:
      missiondeck runs list
      missiondeck runs resume 5b0e7c41 --message "Keep the old flag too."
    """


@runs_group.command("list")
@click.option("--all", "includes_finished", is_flag=True, help="Also print finished runs.")
@json_option
def list_runs(includes_finished: bool, as_json: bool) -> None:
    """List the runs, with their permission requests and faults.

    \b
    Example:
      missiondeck runs list --json
    """
    runs = _open_runs()
    all_runs = runs.list_runs()
    shown = [run for run in all_runs if includes_finished or run.state != "finished"]
    document = {
        "runs": list(map(serialize_run, all_runs)),
        "supervisorPid": runs.read_supervisor_pid(),
    }
    lines = [line for run in shown for line in format_run(run)]
    print_result(as_json, document, lines or ["No run is unfinished. See: missiondeck run --help"])


@runs_group.command("logs")
@_run_argument
@click.option("--follow", "-f", is_flag=True, help="Keep printing while the run is active.")
@json_option
def print_transcript(run_ref: str, follow: bool, as_json: bool) -> None:
    """Print a run's transcript.

    \b
    Example:
      missiondeck runs logs 5b0e7c41 --follow
    """
    if follow and as_json:
        raise click.UsageError("Pass --follow or --json, not both.", click.get_current_context())
    runs = _open_runs()
    run = resolve_run(runs, run_ref)
    reader, last_kind = TranscriptReader(runs.get_conversation_path(run)), None
    if as_json:
        entries = [entry._asdict() for entry in join_messages(reader.read_new())]
        print_json({"run": run.id, "entries": entries})
        return
    while True:
        is_active = follow and runs.get_run(run.id).is_active
        for entry in join_messages(reader.read_new()):
            # Indented, so that an agent's text cannot pass for an entry of another kind.
            text = visible(entry.text).replace("\n", "\n" + " " * 11)
            if not (entry.kind == last_kind == "message"):
                text = f"{'\n' if last_kind else ''}{visible(entry.kind):<11}{text}"
            write_output([text])
            last_kind = entry.kind
        if not is_active:
            break
        time.sleep(_FOLLOW_INTERVAL_SECONDS)
    write_output(["\n"] if last_kind else [])


@runs_group.command("stop")
@click.argument("run_ref", metavar="[RUN]", required=False)
@click.option("--all", "stops_all", is_flag=True, help="Stop every run, and end the supervisor.")
@json_option
def stop_runs(run_ref: str | None, stops_all: bool, as_json: bool) -> None:
    """End a run's processes, and keep its work. Stopping a Coordinator stops its team.

    \b
    Example:
      missiondeck runs stop --all
    """
    if (run_ref is not None) == stops_all:
        raise click.UsageError("Pass either RUN or --all.", click.get_current_context())
    runs = _open_runs()
    previous_ids = {run.id for run in runs.list_runs() if run.state == "stopped"}
    if run_ref is None:
        control.stop_all_runs(runs)
    else:
        control.stop_run(runs, resolve_run(runs, run_ref).id)
    stopped_ids = [
        run.id for run in runs.list_runs() if run.state == "stopped" and run.id not in previous_ids
    ]
    lines = [
        f"Stopped {run_id}. To continue it: missiondeck runs resume {run_id}"
        for run_id in stopped_ids
    ]
    print_outcome(as_json, {"stopped": stopped_ids}, lines or ["No run was working."])


@runs_group.command("resume")
@_run_argument
@click.option(
    "--message", "-m", default="", help="A message for the agent, which it reads at once."
)
@agent_option
@agent_command_option
@wait_option
@json_option
def resume_run(
    run_ref: str,
    message: str,
    agent: str | None,
    agent_command: str | None,
    wait: bool,
    as_json: bool,
) -> int:
    """Continue a run in its conversation, or hand its worktree to another agent.

    \b
    Example:
      missiondeck runs resume 5b0e7c41 --agent codex
    """
    require_one_agent_option(agent, agent_command)
    runs = _open_runs()
    run, program = resolve_run(runs, run_ref), None
    if agent or agent_command:
        program = resolve_program(agent, agent_command)
        program.require_installed()
    control.resume_run(runs, run.id, message, program and program.to_document())
    return report_run(runs, run, wait, as_json)


@runs_group.command("allow")
@_request_argument
@click.option(
    "--for-run", is_flag=True, help="Also allow the same request for the rest of the run."
)
@wait_option
@json_option
def allow_request(request_ref: str, for_run: bool, wait: bool, as_json: bool) -> int:
    """Allow a permission request. REQUEST is its id, or the id of a run that has only one.

    \b
    Example:
      missiondeck runs allow 9c1d2e3fa9b0 --for-run
    """
    return _answer_request(request_ref, "allow_run" if for_run else "allow_once", wait, as_json)


@runs_group.command("deny")
@_request_argument
@wait_option
@json_option
def deny_request(request_ref: str, wait: bool, as_json: bool) -> int:
    """Deny a permission request. The agent continues without it.

    \b
    Example:
      missiondeck runs deny 9c1d2e3fa9b0
    """
    return _answer_request(request_ref, "deny", wait, as_json)


def _answer_request(request_ref: str, answer: PermissionAnswer, wait: bool, as_json: bool) -> int:
    runs = _open_runs()
    run, request = find_permission_request(runs, request_ref)
    control.answer_permission(runs, request.id, answer)
    if wait:
        return report_run(runs, run, wait, as_json)
    line = f"{'Denied' if answer == 'deny' else 'Allowed'}: {request.title}"
    print_outcome(as_json, {"run": run.id, "request": request.id, "answer": answer}, [line])
    return 0


def _open_runs() -> RunDirectory:
    if runs := find_run_directory():
        return runs
    with Workspace.find() as workspace:  # It raises the error for a missing workspace.
        return RunDirectory.from_workspace(workspace)
