"""Builds the document of each review record version from the Mission state.

Keep the builders of older versions: a pending submission is rebuilt in the format in which it was
submitted, and must give the same bytes.
"""

from collections.abc import Callable, Collection, Iterable

from missiondeck.missions.domain.evidence import GradedEvidence, build_worker_index, grade_evidence
from missiondeck.missions.domain.records import Mission, WorkItem
from missiondeck.missions.domain.review_record_v1 import (
    BUDGET_DIMENSIONS_V1,
    FORMAT_V1,
    ArtifactV1,
    BudgetDimensionV1,
    CriterionV1,
    EvidenceV1,
    FolderV1,
    ReviewRecordV1,
    WorkItemV1,
)
from missiondeck.missions.domain.review_record_v2 import (
    FORMAT_V2,
    EvidenceV2,
    GrantV2,
    ReviewRecordV2,
    WorkItemV2,
)
from missiondeck.missions.domain.rework import (
    list_effective_artifacts,
    list_effective_work,
    list_removed_artifacts,
)
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.contract import BudgetAmounts, Criterion, ResourceGrant
from missiondeck.missions.protocol.references import ArtifactRef, EvidenceSummary

type ReviewDocument = ReviewRecordV1 | ReviewRecordV2
type _DocumentBuilder = Callable[[Mission, list[WorkItem], Collection[str]], ReviewDocument]

# The Artifacts that describe or check a commit. The list determines the bytes of a record.
_COMMIT_MEDIA_TYPES_V2 = (
    "application/vnd.missiondeck.git-manifest+json",
    "application/x-git-packed-objects",
    "application/vnd.missiondeck.check-report+json",
    "application/vnd.missiondeck.check-log",
)


def _build_document_v1(
    mission: Mission, work_items: list[WorkItem], hashes: Collection[str]
) -> ReviewRecordV1:
    effective_work = {item.id: item for item in list_effective_work(work_items)}
    return {
        "format": FORMAT_V1,
        "mission_id": mission.id,
        "revision": mission.revision,
        "title": mission.title,
        "objective": mission.objective,
        "goal_hash": mission.goal_hash,
        "deadline": mission.deadline,
        "criteria": _encode_criteria_v1(mission.criteria),
        "work": [
            _encode_work_item_v1(item, is_effective=item.id in effective_work)
            for item in work_items
        ],
        "artifacts": [
            _encode_artifact_v1(artifact)
            for item in effective_work.values()
            for artifact in item.artifacts
            if artifact.hash in hashes
        ],
        "currency": mission.currency,
        "limits": _encode_amounts_v1(mission.ledger.limits),
        "used": _encode_amounts_v1(mission.ledger.used),
    }


def _list_integrated_artifacts(
    work_items: list[WorkItem], hashes: Collection[str]
) -> set[ArtifactRef]:
    """Return the Artifacts of the commits that a commit in `hashes` was merged from."""
    items_by_id = {item.id: item for item in work_items}
    return {
        ref
        for item in list_effective_work(work_items)
        if item.holder == ids.CHECK_RUNNER_ID and any(ref.hash in hashes for ref in item.artifacts)
        for work_id in item.depends_on
        if work_id in items_by_id
        for ref in items_by_id[work_id].artifacts
    }


def _build_document_v2(
    mission: Mission, work_items: list[WorkItem], hashes: Collection[str]
) -> ReviewRecordV2:
    effective_ids = {item.id for item in list_effective_work(work_items)}
    workers, git = build_worker_index(work_items), mission.git
    artifacts = list_effective_artifacts(work_items)
    # A file that the submission leaves out is missing from the result, as a removed one is.
    integrated = _list_integrated_artifacts(work_items, hashes)
    omitted = [ref for ref in artifacts if ref.hash not in hashes and ref not in integrated]
    if any(ref.producer == ids.CHECK_RUNNER_ID and ref.hash in hashes for ref in artifacts):
        # The integrated commit replaces the commit of each WorkItem, so those are not missing.
        omitted = [ref for ref in omitted if ref.media_type not in _COMMIT_MEDIA_TYPES_V2]
    removed = list_removed_artifacts(work_items, artifacts) + omitted
    return {
        "format": FORMAT_V2,
        "mission_id": mission.id,
        "revision": mission.revision,
        "title": mission.title,
        "objective": mission.objective,
        "goal_hash": mission.goal_hash,
        "deadline": mission.deadline,
        "criteria": _encode_criteria_v1(mission.criteria),
        "work": [
            _encode_work_item_v2(item, workers[item.id], is_effective=item.id in effective_ids)
            for item in work_items
        ],
        "artifacts": [_encode_artifact_v1(ref) for ref in artifacts if ref.hash in hashes],
        "removed_artifacts": list(map(_encode_artifact_v1, removed)),
        "currency": mission.currency,
        "limits": _encode_amounts_v1(mission.ledger.limits),
        "used": _encode_amounts_v1(mission.ledger.used),
        "permissions": list(map(_encode_grant_v2, mission.permissions)),
        "writes_need_approval": mission.writes_need_approval,
        "git": {"base": git.base, "target": git.target, "branch": git.branch} if git else None,
        "checks": [
            {"command": check.command, "timeout_seconds": check.timeout_seconds}
            for check in mission.checks
        ],
        "setup": mission.setup,
    }


# Newest first.
DOCUMENT_BUILDERS: dict[str, _DocumentBuilder] = {
    FORMAT_V2: _build_document_v2,
    FORMAT_V1: _build_document_v1,
}


def _encode_criteria_v1(criteria: Iterable[Criterion]) -> list[CriterionV1]:
    return [
        {
            "criterionId": criterion.criterion_id,
            "description": criterion.description,
            "evidenceRequired": list(criterion.evidence_required),
        }
        for criterion in criteria
    ]


def _encode_amounts_v1(amounts: BudgetAmounts) -> dict[BudgetDimensionV1, int]:
    return {name: amounts[name] for name in BUDGET_DIMENSIONS_V1 if name in amounts}


def _encode_folder_v1(item: WorkItem) -> FolderV1 | None:
    link = item.change_source
    return {"path": link.path, "host": link.host} if link else None


def _encode_work_item_v1(item: WorkItem, *, is_effective: bool) -> WorkItemV1:
    return {
        "id": item.id,
        "goal": item.contract.goal,
        "state": item.state,
        "holder": item.holder,
        "superseded": item.state == "verified" and not is_effective,
        "reason": item.reason,
        "folder": _encode_folder_v1(item),
        "child_id": item.child_id,
        "evidence": list(map(_encode_evidence_v1, item.evidence)) if is_effective else [],
    }


def _encode_work_item_v2(
    item: WorkItem, worker_ids: Collection[str], *, is_effective: bool
) -> WorkItemV2:
    contract, evidence = item.contract, item.evidence if is_effective else ()
    return {
        "id": item.id,
        "goal": contract.goal,
        "state": item.state,
        "holder": item.holder,
        "superseded": item.state == "verified" and not is_effective,
        "reason": item.reason,
        "folder": _encode_folder_v1(item),
        "child_id": item.child_id,
        "evidence": [_encode_evidence_v2(grade_evidence(entry, worker_ids)) for entry in evidence],
        "criteria": _encode_criteria_v1(contract.acceptance_criteria),
        "risk": contract.side_effect_risk,
        "permissions": list(map(_encode_grant_v2, contract.allowed_resources)),
        "needs_execution_approval": item.needs_approval,
        "execution_approved": item.execution_approval is not None,
    }


def _encode_evidence_v1(evidence: EvidenceSummary) -> EvidenceV1:
    return {
        "type": evidence.type,
        "criterion_ids": list(evidence.criterion_ids),
        "method": evidence.method,
        "result": evidence.result,
        "by": evidence.author_id,
        "artifact_hashes": list(evidence.artifact_hashes),
        "self_reported": evidence.self_reported,
    }


def _encode_evidence_v2(evidence: GradedEvidence) -> EvidenceV2:
    return {
        "type": evidence.type,
        "criterion_ids": list(evidence.criterion_ids),
        "method": evidence.method,
        "result": evidence.result,
        "by": evidence.author_id,
        "artifact_hashes": list(evidence.artifact_hashes),
        "level": evidence.level,
    }


def _encode_grant_v2(grant: ResourceGrant) -> GrantV2:
    return {
        "resource": grant.resource,
        "operations": list(grant.operations),
        "constraints": grant.constraints,
    }


def _encode_artifact_v1(artifact: ArtifactRef) -> ArtifactV1:
    return {
        "hash": artifact.hash,
        "name": artifact.name,
        "media_type": artifact.media_type,
        "size": artifact.size,
        "work_id": artifact.work_id,
        "producer": artifact.producer,
    }
