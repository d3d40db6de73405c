"""The schema of version 1 of the review record. It is frozen.

An Approval signs the hash of a record, and the authority rebuilds the record to compare hashes. Any
change to these keys or values would make every pending submission impossible to approve. This
module therefore shares no type with the Mission state. Add new data in a new version's module.
"""

from typing import Final, Literal, TypedDict, get_args

FORMAT_V1: Final = "missiondeck.review_record.v1"

BudgetDimensionV1 = Literal[
    "financialMicrounits",
    "modelTokens",
    "toolCalls",
    "computeSeconds",
    "wallClockSeconds",
    "externalActions",
]
BUDGET_DIMENSIONS_V1: tuple[BudgetDimensionV1, ...] = get_args(BudgetDimensionV1)
WorkStateV1 = Literal[
    "open", "offered", "queued", "active", "blocked", "submitted", "verified", "failed", "cancelled"
]


class CriterionV1(TypedDict):
    criterionId: str
    description: str
    evidenceRequired: list[str]


class ArtifactV1(TypedDict):
    hash: str
    name: str
    media_type: str
    size: int | None
    work_id: str | None
    producer: str | None


class EvidenceV1(TypedDict):
    type: str
    criterion_ids: list[str]
    method: str
    result: Literal["passed", "failed", "inconclusive"]
    by: str
    artifact_hashes: list[str]
    self_reported: bool


class FolderV1(TypedDict):
    path: str
    host: str


class WorkItemV1(TypedDict):
    id: str
    goal: str
    state: WorkStateV1
    holder: str | None
    superseded: bool
    reason: str | None
    folder: FolderV1 | None
    child_id: str | None
    evidence: list[EvidenceV1]


class ReviewRecordV1(TypedDict):
    format: Literal["missiondeck.review_record.v1"]
    mission_id: str
    revision: int
    title: str
    objective: str
    goal_hash: str
    deadline: str
    criteria: list[CriterionV1]
    work: list[WorkItemV1]
    artifacts: list[ArtifactV1]
    currency: str
    limits: dict[BudgetDimensionV1, int]
    used: dict[BudgetDimensionV1, int]
