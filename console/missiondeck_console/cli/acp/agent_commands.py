"""The five commands that replace the reference scripts, with the same flags and exit codes.

Agents call these in a loop, so start-up time matters: lazy imports load only the modules of the
command that runs. Each function's docstring is its `--help` text.
"""

import os
import sys
from collections.abc import Iterator
from typing import Any

from missiondeck.common.findings import get_exit_code
from missiondeck.text import to_single_line
from missiondeck_console.cli.output import print_json, print_lines, print_outcome, print_result
lazy from missiondeck.acp.create import FolderExistsError, Plan, create_folder
lazy from missiondeck.acp.folder import read_folder_with_retry
lazy from missiondeck.acp.turns import ParticipantTurn, follow_turns, read_turn
lazy from missiondeck.acp.writer import append_event
lazy from missiondeck_console.cli.acp.findings import build_validation_json

_VERDICT_BY_EXIT_CODE = {0: "passed", 1: "passed with warnings", 2: "failed"}


def run_init(folder: str, resume: bool, as_json: bool, **plan_fields: Any) -> int:
    """Create a collaboration folder.

    It is v2 with --primary-deliverable-type, and otherwise v1.

    \b
    Example:
      missiondeck acp init --folder .acp/exports --objective "Ship exports" \\
        --participant platform --participant security \\
        --completion "Retention is agreed" --primary-deliverable-type adr
    """
    path, is_created = os.path.realpath(folder), True
    if plan_fields["primary_type"]:
        lines = [f"Initialized ACP schema v2 collaboration folder: {path}"]
    else:
        lines = [f"Initialized ACP collaboration folder: {path}", "state seq: 1"]
    try:
        create_folder(path, Plan(**plan_fields))
    except FolderExistsError:
        if not resume:
            raise
        is_created, lines = False, [f"Collaboration folder already exists: {path}"]
    print_outcome(as_json, {"folder": path, "created": is_created}, lines)
    return 0


def run_append(folder: str, as_json: bool, **event_fields: Any) -> int:
    """Validate an event and append it to the log.

    \b
    Example:
      missiondeck acp append --folder .acp/exports --participant security \\
        --event review_submitted --summary "Links must expire" --reply-to 3
    """
    event = append_event(folder, **event_fields)
    print_outcome(as_json, event.to_json(), [f"appended seq {event.seq}: {event.name}"])
    return 0


def run_next(folder: str, participant: str, as_json: bool) -> int:
    """Print the current state and a participant's next action.

    \b
    Example:
      missiondeck acp next --folder .acp/exports --participant security
    """
    turn = read_turn(folder, participant)
    print_result(as_json, _build_turn_json(turn), _format_turn(turn))
    return 1 if turn.step == "unknown" else 0


def run_wait(
    folder: str,
    participant: str,
    interval: float | None,
    timeout: float | None,
    until_next_round: bool,
    as_json: bool,
) -> int:
    """Wait for a participant's turn, or for a final phase. Exits 1 on a timeout.

    \b
    Example:
      missiondeck acp wait --folder .acp/exports --participant security --timeout 600
    """

    def is_wait_over(turn: ParticipantTurn) -> bool:
        return turn.next_round is not None if until_next_round else turn.is_ready

    for turn in follow_turns(
        folder, participant, timeout=timeout, interval=interval or 2, until=is_wait_over
    ):
        if not is_wait_over(turn) and not as_json:
            print_lines([f"waiting: {_format_wait_status(turn)}"])
    if not is_wait_over(turn):
        print(to_single_line(f"timeout: {_format_wait_status(turn)}"), file=sys.stderr)
        print_result(as_json, _build_turn_json(turn), _format_notes(turn))
        return 1
    if turn.is_finished:
        reason = f"phase is {turn.phase}"
    elif turn.next_round:
        reason = "a new round has started"
    else:
        reason = f"{participant} is listed in waitingFor"
    print_result(as_json, _build_turn_json(turn), [f"ready: {reason}", *_format_turn(turn)])
    return 0


def run_validate(folder: str, stall_minutes: float | None, as_json: bool) -> int:
    """Check a folder against every rule. Exits 1 on a warning and 2 on an error.

    With --json the findings include notices, which never change the exit code.

    \b
    Example:
      missiondeck acp validate --folder .acp/exports
    """
    collaboration = read_folder_with_retry(folder)
    exit_code = get_exit_code(collaboration.findings)
    if as_json:
        print_json(build_validation_json(collaboration, stall_minutes))
        return exit_code
    findings = sorted(collaboration.findings, key=lambda finding: finding.severity)
    folder_prefix = f"{collaboration.path}/"
    lines = [
        f"{finding.severity.upper()}: "
        f"{finding.location.removeprefix(folder_prefix)}: {finding.message}"
        for finding in findings
    ]
    print_lines([f"ACP validation {_VERDICT_BY_EXIT_CODE[exit_code]}", *lines])
    return exit_code


def _format_awaited_names(turn: ParticipantTurn) -> str:
    return ", ".join(turn.waiting_for) or "none"


def _format_wait_status(turn: ParticipantTurn) -> str:
    if turn.is_finished:
        return "waiting for the supervisor to start a new round"
    suffix = f" after seq {turn.last_event.seq}" if turn.last_event else ""
    return f"waiting for {_format_awaited_names(turn)}{suffix}"


def _format_turn(turn: ParticipantTurn) -> Iterator[str]:
    yield f"phase: {turn.phase}"
    yield f"proposal owner: {turn.owner}"
    yield f"waiting for: {_format_awaited_names(turn)}"
    if last_event := turn.last_event:
        yield f"last event: seq {last_event.seq} {last_event.name} from {last_event.sender}"
    yield f"next action: {turn.next_action}"
    if turn.next_round:
        yield f"next round: {turn.next_round}"
    yield from _format_notes(turn)


def _format_notes(turn: ParticipantTurn) -> Iterator[str]:
    for note in turn.notes:
        first_line, *other_lines = note.text.split("\n")
        suffix = "" if note.after_seq is None else f" (after seq {note.after_seq})"
        yield f"supervisor note{suffix}: {first_line}"
        yield from (f"  {line}" for line in other_lines)


def _build_turn_json(turn: ParticipantTurn) -> dict[str, object]:
    last_event = turn.last_event
    return {
        "phase": turn.phase,
        "proposalOwner": turn.owner,
        "waitingFor": turn.waiting_for,
        "lastEvent": last_event
        and {"seq": last_event.seq, "event": last_event.name, "from": last_event.sender},
        "ready": turn.is_ready,
        "step": turn.step,
        "nextAction": turn.next_action,
        "nextRound": turn.next_round,
        "notes": [note.to_json() for note in turn.notes],
    }
