"""The schema of version 2 of the review record. Once released it is frozen, as version 1 is.

It adds the Mission's terms, each WorkItem's terms, each Evidence's level and the removed files.
Its only imports are the frozen types of version 1.
"""

from typing import Any, Final, Literal, TypedDict

from missiondeck.missions.domain.review_record_v1 import (
    ArtifactV1,
    BudgetDimensionV1,
    CriterionV1,
    FolderV1,
    WorkStateV1,
)

FORMAT_V2: Final = "missiondeck.review_record.v2"


class GrantV2(TypedDict):
    resource: str
    operations: list[str]
    constraints: dict[str, Any]


class GitTermsV2(TypedDict):
    base: str | None
    target: str | None
    branch: str | None


class CheckV2(TypedDict):
    command: str
    timeout_seconds: int


class EvidenceV2(TypedDict):
    type: str
    criterion_ids: list[str]
    method: str
    result: Literal["passed", "failed", "inconclusive"]
    by: str
    artifact_hashes: list[str]
    level: Literal["executed", "reviewed", "self_reported"]


class WorkItemV2(TypedDict):
    id: str
    goal: str
    state: WorkStateV1
    holder: str | None
    superseded: bool
    reason: str | None
    folder: FolderV1 | None
    child_id: str | None
    evidence: list[EvidenceV2]
    criteria: list[CriterionV1]
    risk: Literal["none", "reversible", "external", "high_risk", "destructive"]
    permissions: list[GrantV2]
    needs_execution_approval: bool
    execution_approved: bool


class ReviewRecordV2(TypedDict):
    format: Literal["missiondeck.review_record.v2"]
    mission_id: str
    revision: int
    title: str
    objective: str
    goal_hash: str
    deadline: str
    criteria: list[CriterionV1]
    work: list[WorkItemV2]
    artifacts: list[ArtifactV1]
    removed_artifacts: list[ArtifactV1]
    currency: str
    limits: dict[BudgetDimensionV1, int]
    used: dict[BudgetDimensionV1, int]
    permissions: list[GrantV2]
    writes_need_approval: bool
    git: GitTermsV2 | None
    checks: list[CheckV2]
    setup: str | None
