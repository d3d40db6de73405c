"""Selects the reducer for an Event. An Event changes only its own Group, so each replays alone."""

from collections.abc import Callable
from copy import replace
from typing import Any

from missiondeck.missions.domain.reducers import archival, extension, mission, questions, work
from missiondeck.missions.domain.state import DomainState
from missiondeck.missions.domain.transitions import REVISION_INCREMENTING_EVENTS
from missiondeck.missions.errors import CommandRejectedError, InvalidEventError
from missiondeck.missions.protocol.events import DomainEvent
from missiondeck.missions.protocol.kinds import EventKind

_REDUCERS: dict[EventKind, Callable[[DomainState, DomainEvent[Any]], None]] = {
    EventKind.AGENT_REGISTERED: mission.apply_agent_registered,
    EventKind.SESSION_OPENED: mission.apply_session_opened,
    EventKind.MISSION_CREATED: mission.apply_mission_created,
    EventKind.FOLLOW_UP_CREATED: mission.apply_mission_created,
    EventKind.OWNER_CHANGED: mission.apply_owner_changed,
    EventKind.COORDINATOR_ASSIGNED: mission.apply_coordinator_lease,
    EventKind.COORDINATOR_RENEWED: mission.apply_coordinator_lease,
    EventKind.MISSION_SUBMITTED: mission.apply_mission_submitted,
    EventKind.SUBMISSION_WITHDRAWN: mission.apply_submission_withdrawn,
    EventKind.MISSION_APPROVED: mission.apply_mission_approved,
    EventKind.CHANGES_REQUESTED: mission.apply_changes_requested,
    EventKind.MISSION_CANCELLED: mission.apply_mission_ended,
    EventKind.MISSION_TERMINATED: mission.apply_mission_ended,
    EventKind.SNAPSHOT_CREATED: archival.apply_snapshot_created,
    EventKind.GROUP_ARCHIVED: archival.apply_group_archived,
    EventKind.MEMBERSHIP_CHANGED: mission.apply_membership_changed,
    EventKind.MEMBERSHIP_ENDED: mission.apply_membership_changed,
    EventKind.MESSAGE_POSTED: mission.apply_message_posted,
    EventKind.MESSAGE_CORRECTED: mission.apply_message_amended,
    EventKind.MESSAGE_RETRACTED: mission.apply_message_amended,
    EventKind.MESSAGE_REDACTED: mission.apply_message_amended,
    EventKind.QUESTION_RAISED: questions.apply_question_raised,
    EventKind.QUESTION_ANSWERED: questions.apply_question_answered,
    EventKind.QUESTION_REDACTED: questions.apply_question_redacted,
    EventKind.WORK_PROPOSED: work.apply_work_proposed,
    EventKind.WORK_AUTHORIZED: work.apply_work_authorized,
    EventKind.CONTRACT_REVISED: work.apply_contract_revised,
    EventKind.WORK_OFFERED: work.apply_work_offered,
    EventKind.OFFER_ACCEPTED: work.apply_offer_accepted,
    EventKind.OFFER_DECLINED: work.apply_offer_declined,
    EventKind.MISSION_EXTENDED: extension.apply_mission_extended,
    EventKind.WORK_EXTENDED: extension.apply_work_extended,
    EventKind.EXECUTION_GRANTED: work.apply_execution_granted,
    EventKind.WORK_STARTED: work.apply_execution_lease,
    EventKind.LEASE_RENEWED: work.apply_execution_lease,
    EventKind.LEASE_REVOKED: work.update_work_item,
    EventKind.COORDINATOR_USAGE_RECORDED: work.apply_coordinator_usage_recorded,
    EventKind.USAGE_RECORDED: work.apply_usage_recorded,
    EventKind.WORK_CHECKPOINTED: work.apply_work_checkpointed,
    EventKind.WORK_BLOCKED: work.apply_work_blocked,
    EventKind.WORK_UNBLOCKED: work.apply_work_unblocked,
    EventKind.ARTIFACT_PUBLISHED: work.apply_artifact_published,
    EventKind.WORK_SUBMITTED: work.apply_work_submitted,
    EventKind.RESULT_ACCEPTED: work.apply_result_accepted,
    EventKind.WORK_FAILED: work.apply_work_failed,
    EventKind.WORK_CANCELLED: work.apply_work_cancelled,
    EventKind.CHILD_CREATED: work.apply_child_created,
    EventKind.CHILD_SUBMITTED: work.update_work_item,
    EventKind.CHILD_ENDED: work.apply_child_ended,
}


def apply_event(state: DomainState, event: DomainEvent) -> None:
    """Apply `event`, which a handler has just emitted, to `state`."""
    kind = event.kind
    _REDUCERS[kind](state, event)
    state.set_last_sequence(event.group_id, event.sequence)
    if kind in REVISION_INCREMENTING_EVENTS:
        record = state.get_mission(event.group_id)
        state.put_record(replace(record, revision=record.revision + 1))


def replay_event(state: DomainState, event: DomainEvent) -> None:
    """Apply the stored `event` to `state`. Raise `InvalidEventError` if it names no record."""
    try:
        apply_event(state, event)
    except CommandRejectedError as error:
        reason = f"its {event.kind} names a record that no earlier Event created"
        raise InvalidEventError(event.group_id, event.sequence, reason) from error
