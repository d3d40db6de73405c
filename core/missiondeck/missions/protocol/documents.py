"""Approvals, Artifacts, Evidence and Agent Cards."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from missiondeck.missions.protocol.contract import EvidenceKind
from missiondeck.missions.protocol.schema import (
    Actor,
    Base64Url,
    CapabilityId,
    CapabilityRef,
    Extensions,
    Hash,
    Id,
    Label,
    MediaType,
    MediumText,
    NonEmptyList,
    NonEmptyUniqueList,
    NonNegativeInt,
    NonNullWireModel,
    PositiveInt,
    ProtocolVersion,
    Semver,
    ShortText,
    SignedDocument,
    Timestamp,
    UniqueList,
    Uri,
    require_condition,
)

EvidenceResult = Literal["passed", "failed", "inconclusive"]
# The extension of a revoked Agent Card whose data is the owner's `AgentRevocation`.
REVOCATION_EXTENSION = "urn:missiondeck:extension:revocation"
# The extension of an Agent Card whose data is the owner's `CapabilityAttestation`.
ATTESTATION_EXTENSION = "urn:missiondeck:extension:capability-attestation"


class Approval(SignedDocument):
    approval_id: Id
    kind: Literal["mission_final", "child_mission", "work_execution"]
    decision: Literal["approved", "changes_requested", "denied", "revoked"]
    mission_id: Id
    group_id: Id
    work_item_id: Id | None = None
    mission_revision: NonNegativeInt
    artifact_hashes: UniqueList[Hash]
    acceptance_policy_version: Semver
    approver: Actor
    comments: Annotated[str, Field(max_length=10000)]
    conditions: list[Annotated[str, Field(min_length=1, max_length=2000)]]
    revokes_approval_id: Id | None = None
    occurred_at: Timestamp

    @property
    def signed_at(self) -> str:
        return self.occurred_at

    @model_validator(mode="after")
    def _validate_fields_for_kind(self) -> Self:
        if self.kind == "work_execution":
            require_condition(self.work_item_id, "a work_execution Approval requires workItemId")
        elif self.decision == "approved":
            require_condition(self.artifact_hashes, "artifactHashes requires at least one Artifact")
        if self.kind == "mission_final":
            require_condition(self.approver.type == "human", "only a human approves a root Mission")
        if self.decision == "revoked":
            require_condition(self.revokes_approval_id, "a revocation requires revokesApprovalId")
        return self


class ArtifactProducer(NonNullWireModel):
    agent_id: Id
    agent_card_version: PositiveInt
    capabilities: NonEmptyList[CapabilityRef]


class ToolVersion(NonNullWireModel):
    name: ShortText
    version: ShortText


class ModelVersion(NonNullWireModel):
    provider: ShortText
    model: ShortText
    version: ShortText


class Artifact(SignedDocument):
    artifact_id: Id
    content_hash: Hash
    uri: Uri
    size_bytes: NonNegativeInt
    media_type: MediaType
    schema_uri: Uri
    producer: ArtifactProducer
    mission_id: Id
    group_id: Id
    work_item_id: Id
    source_artifact_hashes: UniqueList[Hash]
    tool_versions: list[ToolVersion]
    model_versions: list[ModelVersion]
    classification: Literal["public", "internal", "confidential", "restricted"]
    created_at: Timestamp
    extensions: Extensions = {}

    @property
    def signed_at(self) -> str:
        return self.created_at


class EvidenceSubject(NonNullWireModel):
    type: Literal["work_item", "artifact", "mission"]
    id: Id


class Evidence(SignedDocument):
    evidence_id: Id
    mission_id: Id
    group_id: Id
    work_item_id: Id
    type: EvidenceKind | Literal["failure_report"]
    subject: EvidenceSubject
    criterion_ids: NonEmptyUniqueList[Label]
    method: MediumText
    result: EvidenceResult
    details: dict[str, Any] = {}
    artifact_hashes: UniqueList[Hash]
    generated_by: Actor
    tool_version: Annotated[str, Field(max_length=500)] | None = None
    model_version: Annotated[str, Field(max_length=500)] | None = None
    created_at: Timestamp

    @property
    def signed_at(self) -> str:
        return self.created_at


class Endpoint(NonNullWireModel):
    transport: Literal["wss"]
    uri: Annotated[Uri, Field(pattern=r"^wss://")]


class AgentCardKey(NonNullWireModel):
    key_id: Id
    algorithm: Literal["Ed25519"]
    public_key: Base64Url
    valid_from: Timestamp
    valid_until: Timestamp | None = None
    revoked_at: Timestamp | None = None


class Capability(NonNullWireModel):
    id: CapabilityId
    version: Semver
    input_schema: Uri
    input_schema_hash: Hash
    output_schema: Uri
    output_schema_hash: Hash
    constraints: dict[str, Any]
    verified_evidence: NonEmptyUniqueList[Id]


class AgentRevocation(SignedDocument):
    organization_id: Id
    revoked_agent_id: Id
    reason: Annotated[str, Field(max_length=4000)]
    issued_at: Timestamp

    @property
    def signed_at(self) -> str:
        return self.issued_at


class CapabilityAttestation(SignedDocument):
    attestation_id: Id
    organization_id: Id
    agent_id: Id
    public_key: Base64Url
    capabilities: list[CapabilityRef]
    issued_at: Timestamp

    @property
    def signed_at(self) -> str:
        return self.issued_at


class AgentCard(SignedDocument):
    agent_id: Id
    organization_id: Id
    card_version: PositiveInt
    display_name: ShortText
    description: Annotated[str, Field(max_length=4000)] = ""
    owner: Actor
    status: Literal["active", "deprecated", "revoked"]
    protocol_versions: NonEmptyUniqueList[ProtocolVersion]
    endpoints: NonEmptyList[Endpoint]
    public_keys: NonEmptyList[AgentCardKey]
    capabilities: NonEmptyList[Capability]
    max_concurrency: PositiveInt
    issued_at: Timestamp
    valid_until: Timestamp | None = None
    extensions: Extensions = {}

    @property
    def signed_at(self) -> str:
        return self.issued_at
