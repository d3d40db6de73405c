"""An Agent's queue in one Group: the state that it derives from the Events delivered to it.

Only an Event that names the Agent grants it an epoch. When another Agent becomes Coordinator, the
old epoch stays in the queue, so the next Command carries it and the authority rejects that Command.
"""

from dataclasses import dataclass, field
from functools import cache
from typing import Annotated

from pydantic import Field, TypeAdapter

from missiondeck.agents.priority import MAX_WEIGHT, compute_due_time
from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.missions.protocol.kinds import EventKind
from missiondeck.missions.storage.queries import Queries
lazy from missiondeck.missions.protocol import events

# The kinds of Event that grant an epoch or a run.
_GRANT_KINDS = frozenset(
    {
        EventKind.MISSION_CREATED,
        EventKind.FOLLOW_UP_CREATED,
        EventKind.COORDINATOR_ASSIGNED,
        EventKind.MEMBERSHIP_CHANGED,
        EventKind.OFFER_ACCEPTED,
        EventKind.WORK_STARTED,
    }
)
_QUEUE_KINDS = (
    *sorted(_GRANT_KINDS),
    EventKind.MISSION_EXTENDED,
    EventKind.WORK_AUTHORIZED,
    EventKind.RESULT_ACCEPTED,
    EventKind.WORK_FAILED,
    EventKind.WORK_CANCELLED,
    EventKind.CHANGES_REQUESTED,
    EventKind.MISSION_SUBMITTED,
    EventKind.MESSAGE_POSTED,
)
_PAGE_SIZE = 2000


@dataclass
class GroupQueue:
    """A field's alias, if it has one, is its key in the queue file."""

    agent_id: str
    # Every Event up to and including this sequence has been applied.
    last_sequence: Annotated[int, Field(alias="delivered")] = 0
    membership_epoch: int | None = None
    coordinator_epoch: int | None = None
    # By WorkItem id.
    ownership_epochs: Annotated[dict[str, int], Field(alias="holdings")] = field(
        default_factory=dict
    )
    # By WorkItem id: the sequence of the Event that started the Agent's last run.
    run_sequences: Annotated[dict[str, int], Field(alias="runs")] = field(default_factory=dict)
    # By WorkItem id: a sequence and a reason. A new offer clears the reason from the record.
    last_failures: Annotated[dict[str, tuple[int, str]], Field(alias="setbacks")] = field(
        default_factory=dict
    )
    # The sequence and id of each Message that can produce a need for the Agent.
    messages: Annotated[list[tuple[int, str]], Field(alias="mail")] = field(default_factory=list)
    met_criterion_ids: Annotated[list[str], Field(alias="criteria_met")] = field(
        default_factory=list
    )
    # The sequence of a change request that has no later submission, or 0.
    change_request_sequence: Annotated[int, Field(alias="changes_requested")] = 0
    has_change_sources: Annotated[bool, Field(alias="has_folders")] = False
    # The times of the Agent's most recent actions, oldest first.
    turn_times: list[str] = field(default_factory=list)
    # By unresolved WorkItem id: the Scheduler's sort key.
    due_times: dict[str, int] = field(default_factory=dict)
    mission_deadline: str = ""

    @staticmethod
    def from_json(fields: JsonObject) -> GroupQueue:
        """Parse the `fields` of a queue file. Raise `ValidationError` if they are invalid."""
        return _get_adapter().validate_python(fields)

    def to_json(self) -> JsonObject:
        fields: JsonObject = _get_adapter().dump_python(self, by_alias=True)
        return fields

    def apply_new_events(self, queries: Queries, group_id: str) -> None:
        """Apply the Events after `last_sequence`. The cost is independent of earlier Events."""
        head_sequence = queries.get_last_sequence(group_id)
        while self.last_sequence < head_sequence:
            documents = queries.list_events(group_id, self.last_sequence, _PAGE_SIZE, _QUEUE_KINDS)
            for document in documents:
                self._apply_stored_event(document)
            is_last_page = len(documents) < _PAGE_SIZE
            self.last_sequence = head_sequence if is_last_page else documents[-1]["sequence"]

    def apply_command_event(self, document: JsonObject) -> None:
        """Apply the grants in an Event that the authority returned for the Agent's own Command.

        This is idempotent, because `apply_new_events` delivers the same Event later.
        """
        if document["kind"] in _QUEUE_KINDS:
            self._record_action(document["actor"]["id"], document["occurredAt"])
        if document["kind"] in _GRANT_KINDS:
            self._apply_grant(events.parse_event(document))

    def drop_messages(self, through_sequence: int) -> None:
        """Remove the Messages up to and including `through_sequence`."""
        self.messages = [message for message in self.messages if message[0] > through_sequence]

    def _apply_stored_event(self, document: JsonObject) -> None:
        match document:
            # Fast path: most of a long history is agents' Messages, which produce no need unless
            # they have mentions. Parsing them would dominate the time to rebuild a queue.
            case {
                "kind": EventKind.MESSAGE_POSTED,
                "actor": {"type": "agent", "id": actor_id},
                "occurredAt": occurred_at,
                "payload": {"mentions": []},
            } if isinstance(occurred_at, str):
                self._record_action(actor_id, occurred_at)
                return
        event = events.parse_event(document)
        self._record_action(event.actor.id, event.occurred_at)
        self._apply_grant(event)
        self._apply_update(event)

    def _record_action(self, actor_id: str, occurred_at: str) -> None:
        if actor_id == self.agent_id and [occurred_at] > self.turn_times[-1:]:
            self.turn_times = [*self.turn_times, occurred_at][-MAX_WEIGHT:]

    def _apply_grant(self, event: events.DomainEvent) -> None:
        is_own_event = event.actor.id == self.agent_id
        match payload := event.payload:
            case events.MembershipChanged() if payload.member.id == self.agent_id:
                self.membership_epoch = payload.membership_epoch
            case events.MissionCreated() | events.CoordinatorAssigned():
                if payload.coordinator_id == self.agent_id:
                    self.coordinator_epoch = payload.coordinator_epoch
            case events.OfferAccepted() if is_own_event:
                self.ownership_epochs[payload.work_item_id] = payload.ownership_epoch
            case events.WorkStarted() if is_own_event:
                self.run_sequences[payload.work_item_id] = event.sequence

    def _apply_update(self, event: events.DomainEvent) -> None:
        match payload := event.payload:
            case events.MessagePosted():
                is_mention = self.agent_id in payload.mentions and event.actor.id != self.agent_id
                if is_mention or event.actor.type == "human":
                    self.messages.append((event.sequence, payload.message_id))
            case events.ResultAccepted():
                self._remove_work_item(payload.work_item_id)
                passed_ids = _list_passed_criteria(payload)
                self.met_criterion_ids = sorted({*self.met_criterion_ids, *passed_ids})
            case events.WorkCancelled():
                self._remove_work_item(payload.work_item_id)
            case events.WorkFailed():
                self.last_failures[payload.work_item_id] = (event.sequence, payload.reason)
            case events.MissionCreated() | events.MissionExtended():
                self.mission_deadline = payload.deadline or self.mission_deadline
            case events.WorkAuthorized(contract=contract):
                self.has_change_sources |= payload.change_source is not None
                # The Mission's deadline is common to its WorkItems, so it must not order them.
                deadline = None if contract.deadline == self.mission_deadline else contract.deadline
                self.due_times[payload.work_item_id] = compute_due_time(
                    contract.requested_urgency, event.occurred_at, deadline
                )
            case events.ChangesRequested():
                self.change_request_sequence = event.sequence
            case events.MissionSubmitted():
                self.change_request_sequence = 0

    def _remove_work_item(self, work_id: str) -> None:
        for entries in (
            self.ownership_epochs,
            self.run_sequences,
            self.last_failures,
            self.due_times,
        ):
            entries.pop(work_id, None)


@cache
def _get_adapter() -> TypeAdapter[GroupQueue]:
    return TypeAdapter(GroupQueue)


def _list_passed_criteria(payload: events.ResultAccepted) -> list[str]:
    if payload.child_evidence:
        return list(payload.child_evidence.criterion_ids)
    return [
        criterion_id
        for evidence in payload.evidence or ()
        if evidence.result == "passed"
        for criterion_id in evidence.criterion_ids
    ]
