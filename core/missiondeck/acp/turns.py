"""A participant's next action, and polling for its turn."""

import json
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from missiondeck.acp.collaboration import Collaboration
from missiondeck.acp.constants import CONCLUSION_FILE, EVENT_LOG_FILE, FEEDBACK_FILE
from missiondeck.acp.folder import (
    PARTIAL_WRITE_RULES,
    fingerprint_state_files,
    read_folder_with_retry,
)
from missiondeck.acp.notes import SupervisorNote, read_notes
from missiondeck.acp.preconditions import require_no_errors, require_participant
from missiondeck.acp.rounds import find_latest_round
from missiondeck.acp.validation.conclusion import check_conclusion
from missiondeck.acp.validation.state_machine import (
    FINAL_PHASES,
    CollaborationState,
    make_json_finding,
)
from missiondeck.acp.validation.syntax import parse_json_object
from missiondeck.common.filesystem import StrPath

# Seconds by ACP version, as in the reference scripts. 0 disables the timeout.
DEFAULT_TIMEOUTS = {1: 1800.0, 2: 0.0}

# Polling costs two stat calls, and also works on mounts without change notifications.
_POLL_INTERVAL_SECONDS = 0.02

# The keys are the `step` values of the JSON output.
_ACTION_TEMPLATES = {
    "completed": "stop; the collaboration is complete.",
    "blocked": "stop; the collaboration is blocked, and only a new round can follow.",
    "wait": "wait; it is not your turn.",
    "draft": "draft {ref}, then append deliverable_drafted with role primary and that doc.",
    "submit": "write the proposal in proposal.md, then append proposal_submitted.",
    "review": "review {subject}, add your review to review.md, then append review_submitted.",
    "revise": "revise {subject} to answer the reviews, then append proposal_revised.",
    "classify": "classify every question in readiness.md, then append question_classified.",
    "accept": "read decisions.md and, if you accept all of it, append decision_accepted.",
    "tick": "clear each open item in readiness.md, then check every gate and Ready to implement.",
    "freeze": "freeze {ref}: set Status: Frozen, then append deliverable_frozen with its sha256.",
    "pass": "validate the folder, then append readiness_passed.",
    "conclude": "conclude: fill in conclusion.md, with exactly one outcome and no placeholder.",
    "complete": "validate the folder, then append completed with doc conclusion.md.",
    "unknown": "validate the folder; its phase is not an ACP phase.",
}
_OWNER_WAIT_ACTION = (
    "wait for the listed reviewers; do not edit proposal.md, decisions.md, readiness.md or the "
    "deliverables while they review."
)
_NEXT_ROUND_ACTION = (
    "leave this folder; the supervisor started a new round in {folder}. Read its {feedback_file}, "
    "then continue with that folder."
)


def get_next_step(
    collaboration: Collaboration, state: CollaborationState, participant: str, *, is_current: bool
) -> str:
    """Return the name of the next step of `participant` in `state`.

    The current documents are considered only if `is_current` is true.
    """
    logged_events, is_v2 = state.logged_events, collaboration.version == 2
    match state.phase:
        case "completed" | "blocked":
            return state.phase
        case "drafting":
            step = "draft" if is_v2 and "deliverable_drafted" not in logged_events else "submit"
        case "reviewing":
            step = "review"
        case "revising":
            step = "revise"
        case "decision_review":
            step = "accept" if "question_classified" in logged_events else "classify"
        case "readiness_check":
            step = _get_readiness_step(collaboration, logged_events, is_current)
        case _:
            return "unknown"
    return step if participant in state.waiting_for else "wait"


def format_next_action(collaboration: Collaboration, step: str) -> str:
    ref = collaboration.primary.ref if collaboration.primary else "the primary deliverable"
    subject = f"proposal.md and {ref}" if collaboration.version == 2 else "proposal.md"
    return _ACTION_TEMPLATES[step].format(ref=ref, subject=subject)


def _get_readiness_step(
    collaboration: Collaboration, logged_events: frozenset[str], is_current: bool
) -> str:
    if is_current and not _is_checklist_complete(collaboration):
        return "tick"
    if collaboration.version == 2 and "deliverable_frozen" not in logged_events:
        return "freeze"
    if "readiness_passed" not in logged_events:
        return "pass"
    ref = collaboration.primary.ref if collaboration.primary else None
    has_conclusion_errors = any(
        check_conclusion(collaboration.get_text(CONCLUSION_FILE), collaboration.version, ref)
    )
    return "complete" if is_current and not has_conclusion_errors else "conclude"


def _is_checklist_complete(collaboration: Collaboration) -> bool:
    readiness = collaboration.readiness
    return (
        readiness.is_ready
        and all(gate.is_checked for gate in collaboration.gates)
        and not any(item.open_reason for item in readiness.items)
    )


class LastEvent(NamedTuple):
    seq: object
    name: object
    sender: object


class ParticipantTurn(NamedTuple):
    """The unvalidated state in protocol.json, with one participant's next action."""

    version: int
    phase: str
    owner: str
    waiting_for: tuple[str, ...]
    last_event: LastEvent | None
    step: str
    next_action: str
    is_awaited: bool
    is_behind_log: bool
    notes: tuple[SupervisorNote, ...] = ()
    next_round: str | None = None
    """The path of the folder that has replaced this one."""

    @property
    def is_finished(self) -> bool:
        return self.phase in FINAL_PHASES

    @property
    def is_ready(self) -> bool:
        return self.is_finished or self.is_awaited or self.next_round is not None


def read_turn(path: StrPath, participant: str) -> ParticipantTurn:
    """Return the stored state of the folder at `path` and the next action of `participant`."""
    collaboration = read_folder_with_retry(path, PARTIAL_WRITE_RULES)
    require_participant(collaboration, participant)
    fields = collaboration.protocol
    phase, stored_waiting_for = str(fields.get("currentPhase")), fields.get("waitingFor")
    waiting_for = (
        tuple(map(str, stored_waiting_for)) if isinstance(stored_waiting_for, list) else ()
    )
    state = collaboration.state._replace(phase=phase, waiting_for=waiting_for)
    step = get_next_step(collaboration, state, participant, is_current=True)
    next_action = format_next_action(collaboration, step)
    if next_round := find_latest_round(collaboration):
        # A folder with an invalid log is replaced without reaching a final phase.
        step = step if phase in FINAL_PHASES else "blocked"
        next_action = _NEXT_ROUND_ACTION.format(folder=next_round, feedback_file=FEEDBACK_FILE)
    elif (phase, step, participant) == ("reviewing", "wait", collaboration.owner):
        next_action = _OWNER_WAIT_ACTION
    has_unreadable_log = next_round and collaboration.log_error
    return ParticipantTurn(
        collaboration.version,
        phase,
        str(fields.get("proposalOwner")),
        waiting_for,
        None if has_unreadable_log else _find_last_event(collaboration),
        step,
        next_action,
        is_awaited=participant in waiting_for,
        is_behind_log=state != collaboration.state,
        notes=read_notes(collaboration.path, participant),
        next_round=next_round,
    )


def follow_turns(
    path: StrPath,
    participant: str,
    *,
    timeout: float | None = None,
    interval: float = 2,
    until: Callable[[ParticipantTurn], bool] = lambda turn: turn.is_ready,
) -> Iterator[ParticipantTurn]:
    """Yield the current turn and each changed one, until one satisfies `until` or `timeout`.

    `timeout` is in seconds: 0 disables it, and None selects the ACP version's default. The folder
    is read again when its state files change, and every `interval` seconds otherwise.
    """
    started_at = time.monotonic()
    previous_fingerprints, read_at = fingerprint_state_files(path), started_at
    turn = read_turn(path, participant)
    yield turn
    timeout = DEFAULT_TIMEOUTS[turn.version] if timeout is None else timeout
    while not until(turn) and not (timeout and time.monotonic() - started_at >= timeout):
        time.sleep(_POLL_INTERVAL_SECONDS)
        fingerprints = fingerprint_state_files(path)
        if fingerprints == previous_fingerprints and time.monotonic() - read_at < interval:
            continue
        only_log_changed = (
            fingerprints != previous_fingerprints and fingerprints[0] == previous_fingerprints[0]
        )
        previous_fingerprints, read_at = fingerprints, time.monotonic()
        latest_turn = read_turn(path, participant)
        # Skip the inconsistent state between a log append and the protocol.json update.
        if latest_turn != turn and not (only_log_changed and latest_turn.is_behind_log):
            turn = latest_turn
            yield turn


def _find_last_event(collaboration: Collaboration) -> LastEvent | None:
    """Return the last event in the log, even if it is invalid. Raise if a line is not JSON."""
    if not collaboration.log_error:
        event = collaboration.events[-1]
        return LastEvent(event.seq, event.name, event.sender)
    record = None
    for line_number, line in enumerate(collaboration.get_text(EVENT_LOG_FILE).split("\n"), 1):
        try:
            record = parse_json_object(line) if line.strip() else record
        except json.JSONDecodeError as error:
            finding = make_json_finding(error, line_number)
            require_no_errors([finding._replace(file=collaboration.paths[EVENT_LOG_FILE])])
    return None if record is None else LastEvent(*map(record.get, ("seq", "event", "from")))
