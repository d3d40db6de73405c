"""The Mission and WorkItem state machines, as tables."""

from missiondeck.missions.domain.records import (
    LIVE_MISSION_STATES,
    UNFINISHED_WORK_STATES,
    UNRESOLVED_WORK_STATES,
    Mission,
    MissionState,
    WorkItem,
    WorkState,
)
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol.kinds import CommandKind, EventKind

_ALL_MISSION_STATES: tuple[MissionState, ...] = (
    *LIVE_MISSION_STATES,
    "approved",
    "cancelled",
    "failed",
)

# The states in which a Command is allowed. Any that is not listed needs a live Mission.
# A leaked secret must be erasable from a finished Mission too.
_ALLOWED_MISSION_STATES: dict[str, tuple[MissionState, ...]] = {
    CommandKind.SUBMIT_MISSION: ("active",),
    CommandKind.RECORD_COORDINATOR_USAGE: ("active",),
    # The limits are in the review record, so a change would withdraw a submission.
    CommandKind.EXTEND_LIMITS: ("active",),
    CommandKind.WITHDRAW_SUBMISSION: ("awaiting_approval",),
    CommandKind.APPROVE_MISSION: ("awaiting_approval",),
    CommandKind.REQUEST_CHANGES: ("awaiting_approval",),
    CommandKind.ARCHIVE_GROUP: ("approved", "cancelled", "failed"),
    CommandKind.REDACT_MESSAGE: _ALL_MISSION_STATES,
    # An Agent can end a Mission, which must not close its questions.
    CommandKind.RECORD_QUESTION: _ALL_MISSION_STATES,
    CommandKind.ANSWER_QUESTION: _ALL_MISSION_STATES,
}

_ALLOWED_WORK_STATES: dict[str, tuple[WorkState, ...]] = {
    CommandKind.ADD_DEPENDENCY: ("open", "offered", "blocked", "failed"),
    CommandKind.OFFER_WORK: ("open", "offered", "queued", "active", "blocked", "failed"),
    CommandKind.CREATE_CHILD: ("open", "offered", "queued", "active", "blocked"),
    CommandKind.ACCEPT_OFFER: ("offered",),
    CommandKind.DECLINE_OFFER: ("offered",),
    CommandKind.EXTEND_LIMITS: UNRESOLVED_WORK_STATES,
    CommandKind.GRANT_EXECUTION: ("queued", "active"),
    CommandKind.START_WORK: ("queued",),
    CommandKind.RENEW_LEASE: ("active",),
    CommandKind.RECORD_USAGE: ("active",),
    CommandKind.CHECKPOINT_WORK: ("active",),
    CommandKind.BLOCK_WORK: ("active",),
    CommandKind.PUBLISH_ARTIFACT: ("active",),
    CommandKind.SUBMIT_WORK: ("active",),
    CommandKind.UNBLOCK_WORK: ("blocked",),
    CommandKind.ACCEPT_RESULT: ("submitted",),
    CommandKind.FAIL_WORK: UNFINISHED_WORK_STATES,
    CommandKind.CANCEL_WORK: UNRESOLVED_WORK_STATES,
}

MISSION_STATE_AFTER: dict[str, MissionState] = {
    EventKind.MISSION_SUBMITTED: "awaiting_approval",
    EventKind.SUBMISSION_WITHDRAWN: "active",
    EventKind.CHANGES_REQUESTED: "active",
    EventKind.MISSION_APPROVED: "approved",
    EventKind.MISSION_CANCELLED: "cancelled",
    EventKind.MISSION_TERMINATED: "failed",
}

WORK_STATE_AFTER: dict[str, WorkState] = {
    EventKind.WORK_OFFERED: "offered",
    EventKind.OFFER_ACCEPTED: "queued",
    EventKind.WORK_STARTED: "active",
    EventKind.LEASE_REVOKED: "queued",
    EventKind.WORK_CHECKPOINTED: "queued",
    EventKind.WORK_BLOCKED: "blocked",
    EventKind.CHILD_CREATED: "blocked",
    EventKind.WORK_SUBMITTED: "submitted",
    EventKind.RESULT_ACCEPTED: "verified",
    EventKind.WORK_FAILED: "failed",
    EventKind.WORK_CANCELLED: "cancelled",
}

# An Event that could affect a review increments the Mission's revision, and so withdraws a
# pending submission. Messages, memberships and lease renewals do not.
WORK_CHANGING_EVENTS = frozenset(
    {
        *WORK_STATE_AFTER,
        EventKind.WORK_PROPOSED,
        EventKind.WORK_AUTHORIZED,
        EventKind.CONTRACT_REVISED,
        EventKind.EXECUTION_GRANTED,
        EventKind.USAGE_RECORDED,
        EventKind.WORK_UNBLOCKED,
        EventKind.ARTIFACT_PUBLISHED,
        EventKind.CHILD_ENDED,
        EventKind.OFFER_DECLINED,
        EventKind.MISSION_EXTENDED,
        EventKind.WORK_EXTENDED,
    }
)
REVISION_INCREMENTING_EVENTS = WORK_CHANGING_EVENTS | {
    EventKind.SUBMISSION_WITHDRAWN,
    EventKind.CHANGES_REQUESTED,
}


def require_mission_state(kind: str, mission: Mission) -> None:
    allowed = _ALLOWED_MISSION_STATES.get(kind, LIVE_MISSION_STATES)
    if mission.state not in allowed:
        advice = " Create a follow-up Mission instead." if mission.state == "approved" else ""
        raise _build_transition_error("The Mission", mission.state, kind, allowed, advice)


def require_work_state(kind: str, item: WorkItem) -> None:
    if item.state not in _ALLOWED_WORK_STATES[kind]:
        raise _build_transition_error(
            f"WorkItem {item.name}", item.state, kind, _ALLOWED_WORK_STATES[kind]
        )


def _build_transition_error(
    subject: str, state: str, kind: str, allowed: tuple[str, ...], advice: str = ""
) -> CommandRejectedError:
    return CommandRejectedError(
        "INVALID_STATE_TRANSITION",
        f"{subject} is {state}, and {kind} requires it to be {' or '.join(allowed)}.{advice}",
    )
