"""The ACP state machine. `apply_event` is pure; `replay_log` applies it to a whole log."""

import json
from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache
from typing import Literal, NamedTuple

from missiondeck.acp.constants import (
    CONCLUSION_FILE,
    EVENT_LOG_FILE,
    format_value,
    make_error_finding,
)
from missiondeck.acp.validation.events import (
    DELIVERABLE_EVENTS,
    PRIMARY_ROLE,
    SUPPORTING_ROLE,
    AcpEvent,
    InvalidLogEventError,
    parse_event,
)
from missiondeck.acp.validation.syntax import parse_json_object
from missiondeck.common.findings import Finding

PHASES = ("drafting", "reviewing", "revising", "decision_review", "readiness_check", "completed")
FINAL_PHASES = ("completed", "blocked")


class CollaborationState(NamedTuple):
    """The state after a sequence of events. `waiting_since` is the start of the current wait."""

    phase: str | None = None
    owner: str | None = None
    waiting_for: tuple[str, ...] = ()
    waiting_since: datetime | None = None
    logged_events: frozenset[str] = frozenset()
    """The names of the events still in effect, excluding those of supporting deliverables."""


class PhaseTransition(NamedTuple):
    allowed_phases: tuple[str | None, ...]
    allowed_sender: Literal["anyone", "owner", "awaited"]
    next_phase: str | None
    """The next phase, or None for no change. It applies after the last awaited sender's event."""
    next_awaited: Literal["owner", "others", "everyone", "rest", "nobody", "same"]
    required_event: str | None = None
    """An event that must have been logged first."""
    invalidated_event: str | None = None
    """An earlier event that this one invalidates."""


_DRAFTING, _REVIEWING, _REVISING, _DECISION_REVIEW, _READINESS_CHECK, _COMPLETED = PHASES
_QUESTION_CLASSIFIED = "question_classified"

TRANSITIONS = {
    "initialized": PhaseTransition((None,), "anyone", _DRAFTING, "owner"),
    "deliverable_drafted": PhaseTransition(
        (_DRAFTING, _REVISING, _DECISION_REVIEW), "owner", None, "same"
    ),
    "proposal_submitted": PhaseTransition(
        (_DRAFTING, _REVISING), "owner", _REVIEWING, "others", required_event="deliverable_drafted"
    ),
    "review_submitted": PhaseTransition((_REVIEWING,), "awaited", _REVISING, "rest"),
    "deliverable_revised": PhaseTransition((_REVISING, _DECISION_REVIEW), "owner", None, "same"),
    "proposal_revised": PhaseTransition(
        (_REVISING,), "owner", _DECISION_REVIEW, "owner", invalidated_event=_QUESTION_CLASSIFIED
    ),
    "decision_proposed": PhaseTransition(
        (_REVISING, _DECISION_REVIEW),
        "owner",
        _DECISION_REVIEW,
        "owner",
        invalidated_event=_QUESTION_CLASSIFIED,
    ),
    "question_classified": PhaseTransition((_DECISION_REVIEW,), "owner", None, "everyone"),
    "decision_accepted": PhaseTransition(
        (_DECISION_REVIEW,),
        "awaited",
        _READINESS_CHECK,
        "rest",
        required_event=_QUESTION_CLASSIFIED,
    ),
    "deliverable_frozen": PhaseTransition((_READINESS_CHECK,), "owner", None, "same"),
    "readiness_passed": PhaseTransition(
        (_READINESS_CHECK,), "owner", None, "same", required_event="deliverable_frozen"
    ),
    "completed": PhaseTransition(
        (_READINESS_CHECK,), "owner", _COMPLETED, "nobody", required_event="readiness_passed"
    ),
    "blocked": PhaseTransition((*PHASES, "blocked"), "anyone", "blocked", "nobody"),
}
_SUPPORTING_TRANSITION = PhaseTransition((*PHASES[:-1], "blocked"), "anyone", None, "same")
_TRANSITIONS_BY_VERSION = {
    2: TRANSITIONS,
    # v1 is v2 without deliverables.
    1: {
        name: transition._replace(required_event=None)
        if transition.required_event in DELIVERABLE_EVENTS
        else transition
        for name, transition in TRANSITIONS.items()
        if name not in DELIVERABLE_EVENTS
    },
}


class LogReplayResult(NamedTuple):
    """The events before the first invalid one, the resulting state, and the first error."""

    events: list[AcpEvent]
    state: CollaborationState
    log_error: Finding | None


def replay_log(log: str, participants: Iterable[str], version: int) -> LogReplayResult:
    participant_set = frozenset(participants)
    events: list[AcpEvent] = []
    state, event = CollaborationState(), None
    for line_number, line in enumerate(log.split("\n"), 1):
        if not line or line.isspace():
            continue
        try:
            event = parse_event(parse_json_object(line), event, line_number)
            state = apply_event(state, event, participant_set, version)
        except json.JSONDecodeError as error:
            return LogReplayResult(events, state, make_json_finding(error, line_number))
        except InvalidLogEventError as error:
            return LogReplayResult(
                events,
                state,
                make_error_finding(error.rule, EVENT_LOG_FILE, str(error), line_number),
            )
        events.append(event)
    log_error = (
        None
        if events
        else make_error_finding("log-empty", EVENT_LOG_FILE, "must start with an initialized event")
    )
    return LogReplayResult(events, state, log_error)


def make_json_finding(error: json.JSONDecodeError, line: int) -> Finding:
    message = f"not a JSON object ({error.msg}); `missiondeck acp repair` removes a torn last line"
    return make_error_finding("event-json", EVENT_LOG_FILE, message, line)


def apply_event(
    state: CollaborationState, event: AcpEvent, participants: frozenset[str], version: int
) -> CollaborationState:
    """Return the state after `event`. Raise `InvalidLogEventError` if `state` does not allow it."""
    transition = _select_transition(state, event, participants, version)
    if transition is _SUPPORTING_TRANSITION:
        return state
    phase, owner, waiting_for, waiting_since, logged_events = state
    sender = event.sender
    if owner is None:
        owner = sender
    if event.name not in logged_events:
        logged_events |= {event.name}
    if transition.invalidated_event in logged_events:
        logged_events -= {transition.invalidated_event}

    match transition.next_awaited:
        case "same" if waiting_for != (sender,):
            return CollaborationState(phase, owner, waiting_for, waiting_since, logged_events)
        case "rest" if len(waiting_for) > 1:
            index = waiting_for.index(sender)
            return CollaborationState(
                phase,
                owner,
                waiting_for[:index] + waiting_for[index + 1 :],
                waiting_since,
                logged_events,
            )
        case "owner" | "rest":
            waiting_for = (owner,)
        case "others":
            waiting_for = _sort_participants(participants, owner)
        case "everyone":
            waiting_for = _sort_participants(participants)
        case "nobody":
            waiting_for = ()
    return CollaborationState(
        transition.next_phase or phase, owner, waiting_for, event.at, logged_events
    )


@lru_cache(maxsize=16)  # The states of a long log share these tuples.
def _sort_participants(
    participants: frozenset[str], excluded: str | None = None
) -> tuple[str, ...]:
    return tuple(sorted(participants - {excluded}))


def _select_transition(
    state: CollaborationState, event: AcpEvent, participants: frozenset[str], version: int
) -> PhaseTransition:
    """Return the transition for `event`. Raise `InvalidLogEventError` if it is not allowed."""
    name, sender = event.name, event.sender
    transition = _TRANSITIONS_BY_VERSION[version].get(name)
    if transition is None:
        raise InvalidLogEventError(
            "event-unknown", f"{format_value(name)} is not an ACP v{version} event"
        )
    if sender not in participants:
        raise InvalidLogEventError("event-sender", f"{format_value(sender)} is not a participant")
    if name in DELIVERABLE_EVENTS and event.role != PRIMARY_ROLE:
        if event.role != SUPPORTING_ROLE:
            raise InvalidLogEventError(
                "event-role",
                f"{name} needs the role primary or supporting, not {format_value(event.role)}",
            )
        transition = _SUPPORTING_TRANSITION

    if state.phase not in transition.allowed_phases:
        raise InvalidLogEventError(
            "event-phase", _format_phase_error(name, state.phase, transition)
        )
    if transition.allowed_sender == "owner" and sender != state.owner:
        raise InvalidLogEventError(
            "event-sender",
            f"only the owner, {state.owner}, may send {name}; the sender is {sender}",
        )
    if transition.required_event and transition.required_event not in state.logged_events:
        raise InvalidLogEventError("event-order", f"{name} needs {transition.required_event} first")
    if transition.allowed_sender == "awaited" and sender not in state.waiting_for:
        awaited_names = ", ".join(state.waiting_for)
        raise InvalidLogEventError(
            "event-sender", f"{name} is awaited from {awaited_names}, not from {sender}"
        )
    if name == "proposal_submitted" and len(participants) < 2:
        raise InvalidLogEventError(
            "event-order",
            f"a proposal needs a second participant to review it; only {sender} is listed",
        )
    if name == "deliverable_frozen" and event.role == PRIMARY_ROLE and name in state.logged_events:
        raise InvalidLogEventError(
            "event-order", f"the primary deliverable {format_value(event.doc)} is already frozen"
        )
    if name == "completed" and event.doc != CONCLUSION_FILE:
        raise InvalidLogEventError(
            "event-field",
            f"the doc of completed must be {CONCLUSION_FILE}, not {format_value(event.doc)}",
        )
    return transition


def _format_phase_error(name: str, phase: str | None, transition: PhaseTransition) -> str:
    if name == "initialized" or phase is None:
        return f"{name} is not allowed here: seq 1, and no other event, must be initialized"
    if phase in FINAL_PHASES:
        return f"{name} cannot follow {phase}; only a new round can"
    return f"{name} needs the phase {' or '.join(map(str, transition.allowed_phases))}, not {phase}"
