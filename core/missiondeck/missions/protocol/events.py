"""Typed Events: one payload model per Event kind, and the parser for stored Events.

Payloads are signed and stored, so their wire keys are a released format. A wire key is the field
name in camelCase unless the field has an alias. A field that is None is omitted.
"""

from functools import lru_cache
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import ConfigDict, Field, PlainSerializer, ValidationError, model_validator

from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.missions.errors import InvalidEventError
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.contract import (
    BudgetAmounts,
    Criterion,
    DeclineReason,
    FailurePolicy,
    ResourceGrant,
    SelectionBasis,
    WorkContract,
)
from missiondeck.missions.protocol.documents import AgentCard, Approval, Artifact, Evidence
from missiondeck.missions.protocol.kinds import EventKind
from missiondeck.missions.protocol.references import (
    ArtifactRef,
    ChangeSourceRef,
    EvidenceSummary,
    MembershipState,
    Role,
    StoredModel,
)
from missiondeck.missions.protocol.schema import (
    Actor,
    Timestamp,
    WireModel,
    format_schema_error,
    require_condition,
)
from missiondeck.missions.protocol.terms import CheckCommand, GitTerms

PAYLOAD_TYPES: dict[str, type[EventPayload]] = {}


def _dump_reference(reference: StoredModel) -> JsonObject:
    return reference.model_dump(mode="json", exclude_none=True)


# These keep their snake_case stored keys inside a payload.
_EmbeddedArtifact = Annotated[ArtifactRef, PlainSerializer(_dump_reference)]
_EmbeddedEvidence = Annotated[EvidenceSummary, PlainSerializer(_dump_reference)]
_EmbeddedChangeSource = Annotated[
    ChangeSourceRef | None, Field(validation_alias="folder", serialization_alias="folder")
]


class EventPayload(WireModel):
    """A subclass that sets `kind` is registered in `PAYLOAD_TYPES`."""

    model_config = ConfigDict(validate_by_name=True)

    kind: ClassVar[EventKind]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "kind" in vars(cls):
            PAYLOAD_TYPES[cls.kind] = cls

    def to_wire(self) -> JsonObject:
        # `exclude_none` would also drop the nulls that are valid inside an extension.
        return {key: value for key, value in super().to_wire().items() if value is not None}


class AgentRegistered(EventPayload):
    kind = EventKind.AGENT_REGISTERED
    card: AgentCard


class SessionOpened(EventPayload):
    kind = EventKind.SESSION_OPENED
    agent_id: str
    session_epoch: int


class MissionCreated(EventPayload):
    kind = EventKind.MISSION_CREATED
    budget: BudgetAmounts
    permissions: list[ResourceGrant]
    mission_id: str
    title: str
    objective: str
    definition_of_done: list[Criterion]
    coordinator_id: str
    coordinator_lease_seconds: int | None = None
    change_source: _EmbeddedChangeSource = None
    follow_up_of_mission_id: str | None = None
    parent_work_item_id: str | None = None
    failure_policy: FailurePolicy | None = None
    owner: Actor
    deadline: Timestamp
    coordinator_epoch: int
    lease_expires_at: Timestamp
    currency: str
    needs_execution_approval: bool | None = Field(
        default=None, validation_alias="gated", serialization_alias="gated"
    )
    writes_need_approval: bool | None = None
    git: GitTerms | None = None
    checks: list[CheckCommand] | None = None
    setup: str | None = None


class FollowUpCreated(MissionCreated):
    kind = EventKind.FOLLOW_UP_CREATED


class OwnerChanged(EventPayload):
    kind = EventKind.OWNER_CHANGED
    owner: Actor


class CoordinatorLeasePayload(EventPayload):
    coordinator_id: str
    coordinator_epoch: int
    lease_expires_at: Timestamp


class CoordinatorAssigned(CoordinatorLeasePayload):
    kind = EventKind.COORDINATOR_ASSIGNED
    previous_coordinator_id: str


class CoordinatorRenewed(CoordinatorLeasePayload):
    kind = EventKind.COORDINATOR_RENEWED


class MissionSubmitted(EventPayload):
    kind = EventKind.MISSION_SUBMITTED
    mission_id: str
    mission_revision: int
    artifact_hashes: list[str]
    review_record_hash: str


class SubmissionWithdrawn(EventPayload):
    kind = EventKind.SUBMISSION_WITHDRAWN
    reason: str


class MissionApproved(EventPayload):
    kind = EventKind.MISSION_APPROVED
    approval: Approval


class ChangesRequested(EventPayload):
    kind = EventKind.CHANGES_REQUESTED
    mission_revision: int
    feedback: str
    review_record_hash: str | None = None
    change_source: _EmbeddedChangeSource = None
    action_id: str


class MissionEndPayload(EventPayload):
    mission_id: str
    reason: str


class MissionCancelled(MissionEndPayload):
    kind = EventKind.MISSION_CANCELLED


class MissionTerminated(MissionEndPayload):
    kind = EventKind.MISSION_TERMINATED


class MissionExtended(EventPayload):
    kind = EventKind.MISSION_EXTENDED
    deadline: Timestamp | None = None
    # The new limits of the raised dimensions.
    budget: BudgetAmounts | None = None


class SnapshotCreated(EventPayload):
    kind = EventKind.SNAPSHOT_CREATED
    snapshot_id: str
    through_sequence: int
    state_hash: str
    content_hash: str


class GroupArchived(EventPayload):
    kind = EventKind.GROUP_ARCHIVED
    snapshot_id: str
    archived_at: Timestamp


class MembershipChanged(EventPayload):
    kind = EventKind.MEMBERSHIP_CHANGED
    member: Actor
    roles: list[Role]
    state: MembershipState
    membership_epoch: int
    visibility_after_sequence: int


class MembershipEnded(MembershipChanged):
    kind = EventKind.MEMBERSHIP_ENDED


class MessagePosted(EventPayload):
    kind = EventKind.MESSAGE_POSTED
    conversation_id: str
    mentions: list[str]
    authority: Literal[False]
    message_id: str
    content_hash: str
    work_item_id: str | None = None


class MessageAmendmentPayload(EventPayload):
    reason: str
    message_id: str


class MessageCorrected(MessageAmendmentPayload):
    kind = EventKind.MESSAGE_CORRECTED
    content_hash: str


class MessageRetracted(MessageAmendmentPayload):
    kind = EventKind.MESSAGE_RETRACTED


class MessageRedacted(MessageAmendmentPayload):
    kind = EventKind.MESSAGE_REDACTED


class QuestionRaised(EventPayload):
    kind = EventKind.QUESTION_RAISED
    question_digest: str
    asker: str
    content_hash: str
    origin: str
    receipt_id: str | None = None
    message_id: str | None = None
    work_item_id: str | None = None


class QuestionAnswered(EventPayload):
    kind = EventKind.QUESTION_ANSWERED
    question_digest: str
    content_hash: str


class QuestionRedacted(EventPayload):
    kind = EventKind.QUESTION_REDACTED
    question_digest: str
    content_hashes: list[str]
    reason: str


class WorkProposed(EventPayload):
    kind = EventKind.WORK_PROPOSED
    contract: WorkContract
    change_source: _EmbeddedChangeSource = None
    supersedes: str | None = None
    proposal_id: str


class WorkEventPayload(EventPayload):
    """The base of the payloads that are about one WorkItem."""

    work_item_id: str


class ReportingEventPayload(WorkEventPayload):
    """The base of the payloads that may name a run report, which is stored as a note."""

    report_hash: str | None = None


class WorkAuthorized(WorkEventPayload):
    kind = EventKind.WORK_AUTHORIZED
    contract: WorkContract
    change_source: _EmbeddedChangeSource = None
    supersedes: str | None = None
    proposal_id: str | None = None
    needs_execution_approval: bool


class ContractRevised(WorkEventPayload):
    kind = EventKind.CONTRACT_REVISED
    dependency_id: str


class WorkOffered(WorkEventPayload):
    kind = EventKind.WORK_OFFERED
    candidate_agent_ids: list[str]
    selection_basis: str
    selection_bases: dict[str, SelectionBasis] | None = None
    offer_expires_at: Timestamp
    # The rejected result that this offer clears, if there is one.
    previous_artifacts: list[_EmbeddedArtifact] | None = None


class OfferAccepted(WorkEventPayload):
    kind = EventKind.OFFER_ACCEPTED
    assignee_id: str
    # The holder at each ownership epoch, including this one.
    holder_ids: list[str] | None = None
    agent_card_version: int
    ownership_epoch: int
    ownership_lease_expires_at: Timestamp


class OfferDeclined(WorkEventPayload):
    kind = EventKind.OFFER_DECLINED
    reason: DeclineReason
    detail: str | None = None


class WorkExtended(WorkEventPayload):
    kind = EventKind.WORK_EXTENDED
    deadline: Timestamp | None = None
    budget: BudgetAmounts | None = None


class ExecutionGranted(WorkEventPayload):
    kind = EventKind.EXECUTION_GRANTED
    approval: Approval


class LeasedWorkPayload(WorkEventPayload):
    ownership_epoch: int
    execution_lease_id: str


class ExecutionLeasePayload(LeasedWorkPayload):
    execution_lease_expires_at: Timestamp
    ownership_lease_expires_at: Timestamp


class WorkStarted(ExecutionLeasePayload):
    kind = EventKind.WORK_STARTED


class LeaseRenewed(ExecutionLeasePayload):
    kind = EventKind.LEASE_RENEWED


class LeaseRevoked(WorkEventPayload):
    kind = EventKind.LEASE_REVOKED
    reason: str


class CoordinatorUsageRecorded(EventPayload):
    kind = EventKind.COORDINATOR_USAGE_RECORDED
    usage_delta: BudgetAmounts


class UsageRecorded(WorkEventPayload):
    kind = EventKind.USAGE_RECORDED
    usage_delta: BudgetAmounts
    # The WorkItem's totals after this charge. An unlimited dimension has no remainder.
    cumulative_usage: BudgetAmounts | None = None
    remaining_budget: BudgetAmounts | None = None


class WorkCheckpointed(LeasedWorkPayload, ReportingEventPayload):
    kind = EventKind.WORK_CHECKPOINTED
    checkpoint: str


class WorkBlocked(LeasedWorkPayload, ReportingEventPayload):
    kind = EventKind.WORK_BLOCKED
    reason: str
    checkpoint: str | None = None


class WorkUnblocked(WorkEventPayload):
    kind = EventKind.WORK_UNBLOCKED
    state: Literal["open", "queued"]


class ArtifactPublished(LeasedWorkPayload, ReportingEventPayload):
    kind = EventKind.ARTIFACT_PUBLISHED
    name: str
    artifact: Artifact


class WorkSubmitted(LeasedWorkPayload, ReportingEventPayload):
    kind = EventKind.WORK_SUBMITTED
    artifact_ids: list[str]
    evidence: list[Evidence]
    # Includes the files that are carried over from the previous result.
    artifacts: list[_EmbeddedArtifact]
    removed_artifacts: list[_EmbeddedArtifact] | None = None


class ResultAccepted(WorkEventPayload):
    """Has `evidence` if the Coordinator verified the work, or the other fields if a child did."""

    kind = EventKind.RESULT_ACCEPTED
    evidence: list[Evidence] | None = None
    child_mission_id: str | None = None
    child_approval_id: str | None = None
    artifacts: list[_EmbeddedArtifact] | None = None
    child_evidence: _EmbeddedEvidence | None = None
    child_worker_ids: list[str] | None = None
    removed_artifacts: list[_EmbeddedArtifact] | None = None

    @model_validator(mode="after")
    def _validate_variant(self) -> Self:
        if self.child_mission_id is None:
            require_condition(self.evidence is not None, "evidence is required")
        else:
            require_condition(
                self.artifacts and self.child_evidence, "artifacts and childEvidence are required"
            )
        return self


class WorkFailed(ReportingEventPayload):
    kind = EventKind.WORK_FAILED
    reason: str
    evidence: list[Evidence] | None = None


class WorkCancelled(WorkEventPayload):
    kind = EventKind.WORK_CANCELLED
    reason: str


class ChildCreated(WorkEventPayload):
    kind = EventKind.CHILD_CREATED
    child_mission_id: str
    title: str


class ChildSubmitted(WorkEventPayload):
    kind = EventKind.CHILD_SUBMITTED
    child_mission_id: str


class ChildEnded(WorkEventPayload):
    kind = EventKind.CHILD_ENDED
    child_mission_id: str
    reason: str
    child_worker_ids: list[str] | None = None


class DomainEvent[Payload: EventPayload = EventPayload](NamedTuple):
    """An Event without its signature and cause. `event_id` is empty until it is stored."""

    group_id: str
    sequence: int
    actor: Actor
    occurred_at: str
    payload: Payload
    event_id: str = ""

    @property
    def kind(self) -> EventKind:
        return self.payload.kind


class _StoredEnvelope(WireModel):
    model_config = ConfigDict(extra="ignore")

    event_id: str
    group_id: str = ids.NO_GROUP
    sequence: int | None = None
    kind: str
    actor: dict[str, str]
    occurred_at: Timestamp
    payload: Any


@lru_cache(maxsize=256)
def _parse_actor(items: tuple[tuple[str, str], ...]) -> Actor:
    """Validate an Event's actor. A long history repeats the same few, so they are cached."""
    return Actor.model_validate(dict(items))


def parse_event(document: JsonObject, sequence: int = 0) -> DomainEvent:
    """Validate the stored Event `document`, or raise `InvalidEventError`. No signature is checked.

    `sequence` is used if the document has none, as is the case outside a Group.
    """
    try:
        envelope = _StoredEnvelope.model_validate(document)
        if payload_type := PAYLOAD_TYPES.get(envelope.kind):
            return DomainEvent(
                envelope.group_id,
                sequence if envelope.sequence is None else envelope.sequence,
                _parse_actor(tuple(envelope.actor.items())),
                envelope.occurred_at,
                payload_type.model_validate(envelope.payload, by_name=False),
                envelope.event_id,
            )
        reason = f"its kind {envelope.kind!r} is unknown"
    except ValidationError as error:
        reason = format_schema_error(error)
    fields = document if isinstance(document, dict) else {}
    stored_sequence = fields.get("sequence")
    raise InvalidEventError(
        str(fields.get("groupId", ids.NO_GROUP)),
        stored_sequence if isinstance(stored_sequence, int) else sequence,
        reason,
    )
