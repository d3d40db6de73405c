"""Reducers for Agents, Missions, Memberships and Messages."""

from copy import replace
from typing import Any

from missiondeck.missions.domain.budget import BudgetLedger
from missiondeck.missions.domain.records import (
    AgentRecord,
    ChangeRequest,
    CoordinatorLease,
    Membership,
    Message,
    MessageState,
    Mission,
    Submission,
)
from missiondeck.missions.domain.state import DomainState
from missiondeck.missions.domain.transitions import MISSION_STATE_AFTER
from missiondeck.missions.protocol import events, ids
from missiondeck.missions.protocol.events import DomainEvent
from missiondeck.missions.protocol.kinds import EventKind

_MESSAGE_STATE_AFTER: dict[EventKind, MessageState] = {
    EventKind.MESSAGE_CORRECTED: "corrected",
    EventKind.MESSAGE_RETRACTED: "retracted",
    EventKind.MESSAGE_REDACTED: "redacted",
}


def apply_agent_registered(state: DomainState, event: DomainEvent[events.AgentRegistered]) -> None:
    card = event.payload.card
    if agent := state.get_record(AgentRecord, ids.NO_GROUP, card.agent_id):
        state.put_record(replace(agent, card=card))
    else:
        state.put_record(
            AgentRecord(id=card.agent_id, group_id=ids.NO_GROUP, sequence=event.sequence, card=card)
        )


def apply_session_opened(state: DomainState, event: DomainEvent[events.SessionOpened]) -> None:
    agent = state.get_agent(event.payload.agent_id)
    state.put_record(replace(agent, session_epoch=event.payload.session_epoch))


def apply_mission_created(state: DomainState, event: DomainEvent[events.MissionCreated]) -> None:
    payload = event.payload
    mission = Mission(
        id=payload.mission_id,
        group_id=event.group_id,
        sequence=event.sequence,
        title=payload.title,
        objective=payload.objective,
        criteria=tuple(payload.definition_of_done),
        owner=payload.owner,
        coordinator=_build_coordinator_lease(payload),
        deadline=payload.deadline,
        created_at=event.occurred_at,
        state_changed_at=event.occurred_at,
        ledger=BudgetLedger(limits=payload.budget),
        currency=payload.currency,
        permissions=tuple(payload.permissions),
        parent_id=ids.get_parent_id(payload.mission_id),
        parent_work_id=payload.parent_work_item_id,
        failure_policy=payload.failure_policy or "block_parent_work_item",
        needs_execution_approval=bool(payload.needs_execution_approval),
        follow_up_of=payload.follow_up_of_mission_id,
        change_source=payload.change_source,
        writes_need_approval=bool(payload.writes_need_approval),
        git=payload.git,
        checks=tuple(payload.checks or ()),
        setup=payload.setup,
    )
    state.put_record(mission)


def apply_owner_changed(state: DomainState, event: DomainEvent[events.OwnerChanged]) -> None:
    _update_mission(state, event, owner=event.payload.owner)


def apply_coordinator_lease(
    state: DomainState, event: DomainEvent[events.CoordinatorLeasePayload]
) -> None:
    _update_mission(state, event, coordinator=_build_coordinator_lease(event.payload))


def apply_mission_submitted(
    state: DomainState, event: DomainEvent[events.MissionSubmitted]
) -> None:
    submission = Submission(
        revision=event.payload.mission_revision,
        hashes=tuple(event.payload.artifact_hashes),
        record_hash=event.payload.review_record_hash,
        submitted_at=event.occurred_at,
    )
    _update_mission(state, event, submission=submission)


def apply_submission_withdrawn(
    state: DomainState, event: DomainEvent[events.SubmissionWithdrawn]
) -> None:
    _update_mission(state, event, submission=None)


def apply_mission_approved(state: DomainState, event: DomainEvent[events.MissionApproved]) -> None:
    _update_mission(state, event, approval=event.payload.approval.to_wire())


def apply_changes_requested(
    state: DomainState, event: DomainEvent[events.ChangesRequested]
) -> None:
    mission = state.get_mission(event.group_id)
    change_request = mission.submission and ChangeRequest(
        submission=mission.submission,
        feedback=event.payload.feedback,
        requested_at=event.occurred_at,
        action_id=event.payload.action_id,
    )
    _update_mission(
        state,
        event,
        submission=None,
        change_request=change_request,
        change_source=event.payload.change_source or mission.change_source,
    )


def apply_mission_ended(state: DomainState, event: DomainEvent[events.MissionEndPayload]) -> None:
    _update_mission(state, event, submission=None, end_reason=event.payload.reason)


def apply_membership_changed(
    state: DomainState, event: DomainEvent[events.MembershipChanged]
) -> None:
    payload = event.payload
    previous = state.get_record(Membership, event.group_id, payload.member.id)
    membership = Membership(
        id=payload.member.id,
        group_id=event.group_id,
        sequence=previous.sequence if previous else event.sequence,
        actor=payload.member,
        roles=tuple(payload.roles),
        state=payload.state,
        epoch=payload.membership_epoch,
        visible_after=payload.visibility_after_sequence,
    )
    state.put_record(membership)


def apply_message_posted(state: DomainState, event: DomainEvent[events.MessagePosted]) -> None:
    payload = event.payload
    message = Message(
        id=payload.message_id,
        group_id=event.group_id,
        sequence=event.sequence,
        conversation_id=payload.conversation_id,
        author=event.actor,
        posted_at=event.occurred_at,
        versions=(payload.content_hash,),
        mentions=tuple(payload.mentions),
    )
    state.put_record(message)


def apply_message_amended(
    state: DomainState, event: DomainEvent[events.MessageAmendmentPayload]
) -> None:
    payload = event.payload
    # A replay that keeps no Messages has no record to amend.
    if message := state.get_record(Message, event.group_id, payload.message_id):
        versions = message.versions
        if isinstance(payload, events.MessageCorrected):
            versions += (payload.content_hash,)
        new_state = _MESSAGE_STATE_AFTER[event.kind]
        state.put_record(
            replace(message, state=new_state, reason=payload.reason, versions=versions)
        )


def _update_mission(state: DomainState, event: DomainEvent[Any], **changes: Any) -> None:
    """Apply `changes`, and the state transition of `event`'s kind, to the Group's Mission."""
    if new_state := MISSION_STATE_AFTER.get(event.kind):
        changes |= {"state": new_state, "state_changed_at": event.occurred_at}
    state.put_record(replace(state.get_mission(event.group_id), **changes))


def _build_coordinator_lease(
    payload: events.MissionCreated | events.CoordinatorLeasePayload,
) -> CoordinatorLease:
    return CoordinatorLease(
        agent_id=payload.coordinator_id,
        epoch=payload.coordinator_epoch,
        expires_at=payload.lease_expires_at,
    )
