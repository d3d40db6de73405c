"""The supervisor commands `acp note`, `stop`, `new-round`, `prompt` and `repair`."""

import os
import sys
from collections.abc import Iterator

import click

from missiondeck.acp import steering
from missiondeck.acp.folder import read_folder, read_folder_with_retry
from missiondeck.acp.notes import add_note
from missiondeck.acp.preconditions import AcpOperationError, require_readable_state
from missiondeck.acp.repair import repair
from missiondeck.acp.templates import render_all_prompts, render_prompt
from missiondeck.common.findings import get_exit_code
from missiondeck.text import to_single_line
from missiondeck_console.cli.acp.dispatch import FOLDER_OPTION
from missiondeck_console.cli.acp.options import to_click_option
from missiondeck_console.cli.output import format_finding, json_option, print_outcome, print_result

_yes_option = click.option(
    "--yes", "-y", "is_confirmed", is_flag=True, help="Do not ask for confirmation."
)


@click.command("note", params=[to_click_option(FOLDER_OPTION)])
@click.option("--text", required=True, help="What the agents must know.")
@click.option("--participant", help="The only recipient. Default: every participant.")
@json_option
def leave_note(folder: str, text: str, participant: str | None, as_json: bool) -> int:
    """Leave a note that next and wait print. The round continues.

    \b
    Example:
      missiondeck acp note --folder .acp/exports --text "Legal allows 30 days at most"
    """
    note = add_note(folder, text, participant)
    recipient = participant or "every participant"
    print_outcome(as_json, note.to_json(), [f"left a note for {recipient}"])
    return 0


@click.command("stop", params=[to_click_option(FOLDER_OPTION)])
@click.option("--reason", required=True, help="The reason, which is shown to the agents.")
@click.option("--participant", help="The sender of the event. Default: the owner.")
@_yes_option
@json_option
def stop_collaboration(
    folder: str, reason: str, participant: str | None, is_confirmed: bool, as_json: bool
) -> int:
    """Stop a collaboration with a blocked event. Only a new round can follow.

    \b
    Example:
      missiondeck acp stop --folder .acp/exports --reason "Legal must see this first"
    """
    _require_confirmation(is_confirmed, f"Stop {os.path.realpath(folder)}? {steering.STOP_WARNING}")
    event = steering.stop(folder, reason, participant)
    lines = [f"appended seq {event.seq}: {event.name}", steering.STOP_WARNING]
    print_outcome(as_json, event.to_json(), lines)
    return 0


@click.command("new-round", params=[to_click_option(FOLDER_OPTION)])
@click.option("--feedback", required=True, help="What the agents should change.")
@click.option(
    "--to", "new_path", metavar="PATH", help="The new sibling folder. Default: <folder>-round-2."
)
@_yes_option
@json_option
def start_new_round(
    folder: str, feedback: str, new_path: str | None, is_confirmed: bool, as_json: bool
) -> int:
    """Start a new round of a finished collaboration in a sibling folder.

    \b
    Example:
      missiondeck acp new-round --folder .acp/exports --feedback "Keep files for one day"
    """
    _require_confirmation(
        is_confirmed,
        f"Start a new round next to {os.path.realpath(folder)}, which is not modified?",
    )
    collaboration = read_folder(steering.start_new_round(folder, feedback, new_path))
    prompts = render_all_prompts(collaboration)
    document = {
        "folder": collaboration.path,
        "previousRound": collaboration.previous_round,
        "prompts": prompts,
    }
    lines = [f"Started a new round: {collaboration.path}"]
    if collaboration.is_awaiting_agents:
        lines += ["No agent has joined. These prompts restart them.", *_format_prompts(prompts)]
    print_outcome(as_json, document, lines)
    return 0


@click.command("prompt", params=[to_click_option(FOLDER_OPTION)])
@click.option("--participant", help="Default: every participant, each under a heading.")
@json_option
def print_prompts(folder: str, participant: str | None, as_json: bool) -> int:
    """Print the prompt that starts an agent's wait-and-act loop.

    \b
    Example:
      missiondeck acp prompt --folder .acp/exports --participant security
    """
    collaboration = read_folder_with_retry(folder)
    require_readable_state(collaboration)
    if participant is None:
        prompts = render_all_prompts(collaboration)
        print_result(as_json, {"prompts": prompts}, _format_prompts(prompts))
    else:
        text = render_prompt(collaboration, participant)
        print_result(as_json, {"prompts": {participant: text}}, text.rstrip().split("\n"))
    return 0


@click.command("repair", params=[to_click_option(FOLDER_OPTION)])
@click.option("--duplicates", is_flag=True, help="Also set aside events that repeat a seq.")
@json_option
def repair_folder(folder: str, duplicates: bool, as_json: bool) -> int:
    """Repair an interrupted write without losing data. Exit codes are those of validate.

    \b
    Example:
      missiondeck acp repair --folder .acp/exports
    """
    actions, collaboration = repair(folder, duplicates=duplicates)
    findings = collaboration.findings
    document = {"actions": actions, "findings": [finding.to_json() for finding in findings]}
    print_outcome(
        as_json, document, [*(actions or ["nothing repaired"]), *map(format_finding, findings)]
    )
    return get_exit_code(findings)


def _require_confirmation(is_confirmed: bool, question: str) -> None:
    if is_confirmed:
        return
    print(f"{to_single_line(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise AcpOperationError("not confirmed, so nothing was changed; answer y, or pass --yes")


def _format_prompts(prompts: dict[str, str]) -> Iterator[str]:
    for participant, text in prompts.items():
        yield from ("", f"──── {participant} ────", *text.rstrip().split("\n"))
