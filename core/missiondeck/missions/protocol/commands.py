"""The payload model of each Command kind. Unknown keys are rejected."""

from typing import Annotated, Literal

from pydantic import Field

from missiondeck.common import timestamps
from missiondeck.common.timestamps import SECONDS_PER_DAY, SECONDS_PER_HOUR
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.contract import (
    BudgetDimension,
    Criterion,
    Currency,
    DeclineReason,
    FailurePolicy,
    ResourceGrant,
    SelectionBasis,
    WorkContract,
)
from missiondeck.missions.protocol.documents import AgentCard, Approval, Artifact, Evidence
from missiondeck.missions.protocol.references import ChangeSourceRef
from missiondeck.missions.protocol.schema import (
    Hash,
    Id,
    LongText,
    MediumText,
    NonEmptyList,
    NonEmptyUniqueList,
    NonNegativeInt,
    NonNullWireModel,
    PositiveInt,
    ShortText,
    Timestamp,
    UniqueList,
)
from missiondeck.missions.protocol.terms import CheckCommand, CommandLine, GitTerms

MAX_LEASE_SECONDS = 3650 * SECONDS_PER_DAY

Seconds = Annotated[int, Field(ge=1, le=MAX_LEASE_SECONDS)]
MissionId = Annotated[
    str, Field(pattern=f"^{ids.PREFIX}mission:{ids.TAG_PATTERN}$", max_length=200)
]
NonBlankText = Annotated[str, Field(pattern=r"\S", max_length=100_000)]


class WireChangeSource(NonNullWireModel):
    path: MediumText
    host: ShortText


class ChangeSourcePayload(NonNullWireModel):
    """The base of the payloads that may link a change source."""

    wire_change_source: WireChangeSource | None = Field(default=None, alias="folder")

    @property
    def change_source(self) -> ChangeSourceRef | None:
        source = self.wire_change_source
        return ChangeSourceRef(path=source.path, host=source.host) if source else None


class RegisterAgentPayload(NonNullWireModel):
    card: AgentCard


class OpenSessionPayload(NonNullWireModel):
    agent_id: Id


class CreateMissionPayload(NonNullWireModel):
    mission_id: MissionId
    title: ShortText
    objective: LongText
    definition_of_done: NonEmptyList[Criterion]
    coordinator_id: Id
    coordinator_lease_seconds: Seconds = SECONDS_PER_DAY
    deadline: Timestamp = timestamps.NEVER
    budget: dict[BudgetDimension, NonNegativeInt] = {}
    permissions: list[ResourceGrant] = []


class CreateRootPayload(CreateMissionPayload, ChangeSourcePayload):
    currency: Currency = "USD"
    writes_need_approval: bool = False
    git: GitTerms | None = None
    checks: list[CheckCommand] = []
    setup: CommandLine | None = None


class CreateFollowUpPayload(CreateRootPayload):
    follow_up_of_mission_id: Id


class CreateChildPayload(CreateMissionPayload):
    parent_work_item_id: Id
    failure_policy: FailurePolicy = "block_parent_work_item"


class RenewCoordinatorPayload(NonNullWireModel):
    lease_seconds: Seconds = SECONDS_PER_DAY


class AssignCoordinatorPayload(RenewCoordinatorPayload):
    coordinator_id: Id


class SubmitMissionPayload(NonNullWireModel):
    # Defaults to every Artifact of the verified WorkItems that are not superseded.
    artifact_hashes: NonEmptyUniqueList[Hash] | None = None


class ApprovalPayload(NonNullWireModel):
    approval: Approval


class RequestChangesPayload(ChangeSourcePayload):
    mission_revision: NonNegativeInt
    feedback: NonBlankText
    review_record_hash: Hash | None = None


class ReasonPayload(NonNullWireModel):
    reason: NonBlankText


class ExtendLimitsPayload(NonNullWireModel):
    work_item_id: Id | None = None
    deadline: Timestamp | None = None
    budget_increase: dict[BudgetDimension, PositiveInt] = {}


class SnapshotRef(NonNullWireModel):
    """A signed Group Snapshot, which is stored as the blob `content_hash`."""

    snapshot_id: Id
    group_id: Id
    through_sequence: PositiveInt
    state_hash: Hash
    content_hash: Hash
    size_bytes: PositiveInt


class ArchiveGroupPayload(NonNullWireModel):
    snapshots: NonEmptyList[SnapshotRef]


class EndMembershipPayload(NonNullWireModel):
    agent_id: Id


class ChangeMembershipPayload(EndMembershipPayload):
    roles: NonEmptyUniqueList[Literal["worker", "reviewer", "observer"]]
    visibility_after_sequence: NonNegativeInt | None = None


class PostMessagePayload(NonNullWireModel):
    message_id: Id
    content_hash: Hash
    work_item_id: Id | None = None
    mentions: UniqueList[Id] = []


class AmendMessagePayload(ReasonPayload):
    message_id: Id


class CorrectMessagePayload(AmendMessagePayload):
    content_hash: Hash


class AskQuestionPayload(NonNullWireModel):
    content_hash: Hash
    work_item_id: Id | None = None
    # The sender's Message whose text, `content_hash`, is the question.
    message_id: Id | None = None


class RecordQuestionPayload(NonNullWireModel):
    content_hash: Hash
    asker: Annotated[str, Field(max_length=100_000)]
    origin: Hash
    receipt_id: Annotated[str, Field(max_length=100_000)] | None = None


class AnswerQuestionPayload(NonNullWireModel):
    question_digest: Hash
    content_hash: Hash


class ContractPayload(ChangeSourcePayload):
    contract: WorkContract
    supersedes: Id | None = None


class ProposeWorkPayload(ContractPayload):
    proposal_id: Id


class WorkItemPayload(NonNullWireModel):
    work_item_id: Id


class AuthorizeWorkPayload(ContractPayload, WorkItemPayload):
    proposal_id: Id | None = None


class AddDependencyPayload(WorkItemPayload):
    dependency_id: Id


class OfferWorkPayload(WorkItemPayload):
    candidate_agent_ids: NonEmptyUniqueList[Id]
    selection_basis: MediumText = "Chosen by the Coordinator."
    # By candidate id.
    selection_bases: dict[Id, SelectionBasis] | None = None
    offer_expires_in_seconds: Seconds = SECONDS_PER_DAY


class AcceptOfferPayload(WorkItemPayload):
    ownership_lease_seconds: Seconds = 7 * SECONDS_PER_DAY


class DeclineOfferPayload(WorkItemPayload):
    reason: DeclineReason
    detail: MediumText | None = None


class HolderPayload(WorkItemPayload):
    ownership_epoch: PositiveInt


class StartWorkPayload(HolderPayload):
    lease_seconds: Seconds = SECONDS_PER_HOUR


class LeaseHolderPayload(HolderPayload):
    execution_lease_id: Id


class ReportingPayload(LeaseHolderPayload):
    # The name of the note that says where files were read, and what the run changed.
    report_hash: Hash | None = None


class RenewLeasePayload(LeaseHolderPayload):
    lease_seconds: Seconds = SECONDS_PER_HOUR


class UsageDeltaPayload(NonNullWireModel):
    usage_delta: Annotated[dict[BudgetDimension, PositiveInt], Field(min_length=1)]


class RecordUsagePayload(UsageDeltaPayload, LeaseHolderPayload):
    pass


class CheckpointWorkPayload(ReportingPayload):
    checkpoint: NonBlankText


class BlockWorkPayload(ReportingPayload, ReasonPayload):
    checkpoint: NonBlankText | None = None


class PublishArtifactPayload(ReportingPayload):
    name: Annotated[str, Field(min_length=1, max_length=1000)]
    artifact: Artifact


class SubmitWorkPayload(ReportingPayload):
    artifact_ids: UniqueList[Id]
    # Files of the previous result that are not to be carried over.
    removed_paths: UniqueList[str] = []
    evidence: NonEmptyList[Evidence]


class AcceptResultPayload(WorkItemPayload):
    evidence: list[Evidence] = []


class EndWorkPayload(WorkItemPayload, ReasonPayload):
    pass


class FailWorkPayload(EndWorkPayload):
    ownership_epoch: PositiveInt | None = None
    execution_lease_id: Id | None = None
    evidence: NonEmptyList[Evidence] | None = None
    report_hash: Hash | None = None
