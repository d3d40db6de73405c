"""The Work Contract, and the terms that it shares with a Mission."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.schema import (
    CapabilityRef,
    Extensions,
    Hash,
    Id,
    Label,
    LongText,
    MediaType,
    MediumText,
    NonEmptyList,
    NonEmptyUniqueList,
    NonNegativeInt,
    NonNullWireModel,
    PositiveInt,
    ShortText,
    Timestamp,
    UniqueList,
    Uri,
    require_condition,
)

EvidenceKind = Literal[
    "artifact_integrity",
    "schema_validation",
    "deterministic_test",
    "business_rule",
    "reviewer_assessment",
    "human_review",
    "policy_check",
]
Urgency = Literal["routine", "normal", "high", "critical"]
Risk = Literal["none", "reversible", "external", "high_risk", "destructive"]
Currency = Annotated[str, Field(pattern=r"^[A-Z]{3}$")]
Operation = Annotated[str, Field(pattern=r"^[a-z][a-z0-9._:-]*$", max_length=128)]

_DURATION_PATTERN = r"^P([0-9]+D)?(T([0-9]+H)?([0-9]+M)?([0-9]+(\.[0-9]+)?S)?)?$"


class Criterion(NonNullWireModel):
    criterion_id: Label
    description: MediumText
    evidence_required: NonEmptyUniqueList[EvidenceKind]


class ResourceGrant(NonNullWireModel):
    resource: Id
    operations: NonEmptyUniqueList[Operation]
    constraints: dict[str, Any] = {}


class Budget(NonNullWireModel):
    currency: Currency | None = None
    financial_limit: Annotated[float, Field(ge=0, le=9e9)] | None = None
    model_token_limit: NonNegativeInt | None = None
    tool_call_limit: NonNegativeInt | None = None
    compute_seconds_limit: NonNegativeInt | None = None
    wall_clock_seconds_limit: NonNegativeInt | None = None
    external_side_effect_limit: NonNegativeInt | None = None

    @model_validator(mode="after")
    def _validate_has_limit(self) -> Self:
        financial_fields = {"currency", "financial_limit"}
        fields = self.model_fields_set
        require_condition(
            fields - financial_fields or financial_fields <= fields,
            "a budget needs at least one limit",
        )
        return self


class RequiredDeliverable(NonNullWireModel):
    deliverable_id: Label
    description: MediumText
    media_type: MediaType
    schema_uri: Uri = Field(alias="schema")


class RetryPolicy(NonNullWireModel):
    max_attempts: PositiveInt
    backoff: Literal["none", "fixed", "exponential"]
    max_delay: Annotated[str, Field(pattern=_DURATION_PATTERN, max_length=64)]
    retryable_failures: UniqueList[Annotated[str, Field(pattern=r"^[A-Z][A-Z0-9_]{1,127}$")]]

    @model_validator(mode="after")
    def _validate_max_delay(self) -> Self:
        require_condition(
            self.max_delay[-1] not in "PT",
            f"maxDelay {self.max_delay} is not a duration such as PT5S",
        )
        return self


class WorkContract(NonNullWireModel):
    contract_version: PositiveInt
    goal: LongText
    required_deliverables: NonEmptyList[RequiredDeliverable]
    acceptance_criteria: NonEmptyList[Criterion]
    input_artifacts: UniqueList[Hash]
    dependency_work_item_ids: UniqueList[Id]
    allowed_resources: list[ResourceGrant]
    required_capabilities: NonEmptyList[CapabilityRef]
    deadline: Timestamp
    requested_urgency: Urgency
    business_impact: MediumText
    retry_policy: RetryPolicy
    budget: Budget
    side_effect_risk: Risk
    execution_approval: Literal["not_required", "policy_required", "human_required"]
    constraints: dict[str, Any] = {}
    extensions: Extensions = {}


class SelectionBasis(NonNullWireModel):
    """Unlike in the schema, `verified_matches` is empty if the owner has vouched for none."""

    required_capabilities: NonEmptyList[CapabilityRef]
    verified_matches: list[CapabilityRef]
    authorization_eligible: bool
    availability_estimate: Timestamp
    expected_cost: Annotated[int | float, Field(ge=0)]
    reliability_evidence: list[Id]
    policy_rules_applied: NonEmptyList[ShortText]


DeclineReason = Literal[
    "capacity", "deadline", "capability", "authorization", "dependency", "budget"
]
FailurePolicy = Literal["block_parent_work_item", "fail_parent_work_item", "fail_parent_mission"]

BudgetDimension = Literal[
    "financialMicrounits",
    "modelTokens",
    "toolCalls",
    "computeSeconds",
    "wallClockSeconds",
    "externalActions",
]
BudgetAmounts = dict[BudgetDimension, int]

# A contract must require some capability, so every Agent has this one.
GENERAL_CAPABILITY = "missiondeck.general"


def parse_capability_ref(text: str) -> JsonObject:
    """Parse `id` or `id@version`. The default version is 1.0.0."""
    name, _, version = text.partition("@")
    return {"id": name, "version": version or "1.0.0"}


# A contract must set some limit. With this extension its budget is only a placeholder.
NO_BUDGET_EXTENSION = f"{ids.PREFIX}extension:no-budget"

ANY_SCHEMA_URI = f"{ids.PREFIX}schema:any"
