"""The review record: the text that the owner reviews, stored as an Artifact so that it is signed.

A record's bytes depend only on its versioned document, whose schema shares no type with the Mission
state. To add a version, define its schema in a new module, add its builder to
`review_record_builders` and update `CURRENT_FORMAT`.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Annotated, NamedTuple

from pydantic import Field, TypeAdapter

from missiondeck.crypto.canonical_json import canonicalize_json
from missiondeck.crypto.hashing import compute_digest
from missiondeck.missions.domain.evidence import (
    GradedEvidence,
    WorkerIndex,
    count_self_reported_criteria,
    grade_evidence,
)
from missiondeck.missions.domain.records import Mission, WorkItem, WorkState
from missiondeck.missions.domain.review_record_builders import DOCUMENT_BUILDERS, ReviewDocument
from missiondeck.missions.domain.review_record_v1 import (
    ArtifactV1,
    CriterionV1,
    EvidenceV1,
    WorkItemV1,
)
from missiondeck.missions.domain.review_record_v2 import (
    FORMAT_V2,
    EvidenceV2,
    GrantV2,
    ReviewRecordV2,
    WorkItemV2,
)
from missiondeck.missions.domain.rework import list_effective_work as list_effective_work
from missiondeck.missions.protocol.contract import BudgetAmounts, Criterion, ResourceGrant, Risk
from missiondeck.missions.protocol.references import ArtifactRef, EvidenceSummary
from missiondeck.missions.protocol.terms import CheckCommand, GitTerms

REVIEW_RECORD_NAME = "review-record.json"
CURRENT_FORMAT: str = FORMAT_V2


class ReviewedWorkTerms(NamedTuple):
    criteria: tuple[Criterion, ...]
    risk: Risk
    permissions: tuple[ResourceGrant, ...]
    needs_execution_approval: bool
    is_execution_approved: bool


class ReviewedWorkItem(NamedTuple):
    id: str
    goal: str
    state: WorkState
    holder: str | None
    is_superseded: bool
    reason: str | None
    child_id: str | None
    evidence: tuple[GradedEvidence, ...]
    # None in a version 1 record.
    terms: ReviewedWorkTerms | None

    @property
    def execution_label(self) -> str:
        """Whether the owner approved the execution, or nothing if no approval was needed."""
        if self.terms is None or not self.terms.needs_execution_approval:
            return ""
        if self.child_id:
            return "execution approvals are in the child Mission"
        return (
            "execution approved" if self.terms.is_execution_approved else "execution not approved"
        )


@dataclass(frozen=True)
class ReviewRecord:
    """Read-only access to `document`, in the types that the rest of the code uses."""

    document: ReviewDocument
    # Workers that `document` may not name, from `MissionView.workers`. They only lower a level.
    workers: WorkerIndex = field(default_factory=dict, compare=False)

    def to_bytes(self) -> bytes:
        return canonicalize_json(self.document)

    @property
    def format(self) -> str:
        return self.document["format"]

    @property
    def mission_id(self) -> str:
        return self.document["mission_id"]

    @property
    def revision(self) -> int:
        return self.document["revision"]

    @property
    def title(self) -> str:
        return self.document["title"]

    @property
    def objective(self) -> str:
        return self.document["objective"]

    @property
    def goal_hash(self) -> str:
        return self.document["goal_hash"]

    @property
    def currency(self) -> str:
        return self.document["currency"]

    @property
    def limits(self) -> BudgetAmounts:
        return self.document["limits"]

    @property
    def used(self) -> BudgetAmounts:
        return self.document["used"]

    @cached_property
    def criteria(self) -> tuple[Criterion, ...]:
        return _decode_criteria_v1(self.document["criteria"])

    @cached_property
    def work(self) -> tuple[ReviewedWorkItem, ...]:
        if document := self._document_v2:
            return tuple(
                _decode_work_item(item, self.workers.get(item["id"], ()), _decode_terms_v2(item))
                for item in document["work"]
            )
        # Version 1 has no levels, and its flag is false for a holder that cited a file.
        return tuple(
            _decode_work_item(item, {item["holder"] or "", *self.workers.get(item["id"], ())}, None)
            for item in self.document["work"]
        )

    @cached_property
    def artifacts(self) -> tuple[ArtifactRef, ...]:
        return tuple(map(_decode_artifact_v1, self.document["artifacts"]))

    @cached_property
    def removed_artifacts(self) -> tuple[ArtifactRef, ...]:
        """The files that an earlier result had, and that this submission does not."""
        document = self._document_v2
        return tuple(map(_decode_artifact_v1, document["removed_artifacts"])) if document else ()

    @property
    def permissions(self) -> tuple[ResourceGrant, ...]:
        document = self._document_v2
        return _decode_grants_v2(document["permissions"]) if document else ()

    @property
    def writes_need_approval(self) -> bool:
        return self._document_v2 is not None and self._document_v2["writes_need_approval"]

    @property
    def git(self) -> GitTerms | None:
        terms = self._document_v2["git"] if self._document_v2 else None
        return GitTerms.model_construct(**terms) if terms else None

    @property
    def checks(self) -> tuple[CheckCommand, ...]:
        checks = self._document_v2["checks"] if self._document_v2 else []
        return tuple(CheckCommand.model_construct(**check) for check in checks)

    @property
    def setup(self) -> str | None:
        return self._document_v2["setup"] if self._document_v2 else None

    @property
    def _document_v2(self) -> ReviewRecordV2 | None:
        return self.document if self.document["format"] == "missiondeck.review_record.v2" else None

    def list_evidence(self, criterion: Criterion) -> list[GradedEvidence]:
        """Return the Evidence that names `criterion`."""
        return [
            evidence
            for work_item in self.work
            for evidence in work_item.evidence
            if criterion.criterion_id in evidence.criterion_ids
        ]

    def count_self_reported_criteria(self) -> int:
        evidence = (entry for item in self.work for entry in item.evidence)
        return count_self_reported_criteria(self.criteria, evidence)


def build_review_record(
    mission: Mission,
    work_items: list[WorkItem],
    hashes: Collection[str],
    record_format: str = CURRENT_FORMAT,
) -> ReviewRecord:
    """Build the record of `mission`, listing the effective work's Artifacts named in `hashes`."""
    return ReviewRecord(DOCUMENT_BUILDERS[record_format](mission, work_items, hashes))


def rebuild_submitted_record(mission: Mission, work_items: list[WorkItem]) -> ReviewRecord | None:
    """Rebuild the record in its submitted format. Return None if the state no longer matches it."""
    if (submission := mission.submission) is None:
        return None
    hashes = set(submission.hashes)
    for record_format in DOCUMENT_BUILDERS:
        record = build_review_record(mission, work_items, hashes, record_format)
        if hashes == {compute_digest(record.to_bytes()), *(ref.hash for ref in record.artifacts)}:
            return record
    return None


def parse_review_record(content: bytes) -> ReviewRecord:
    """Parse the stored `content`. Raise `ValidationError` unless it is a review record."""
    return ReviewRecord(_get_adapter().validate_json(content))


@cache
def _get_adapter() -> TypeAdapter[ReviewDocument]:
    # Built on first use: most commands import this module and never parse a record.
    return TypeAdapter(Annotated[ReviewDocument, Field(discriminator="format")])


def _decode_criteria_v1(documents: Iterable[CriterionV1]) -> tuple[Criterion, ...]:
    return tuple(
        Criterion.model_construct(
            criterion_id=criterion["criterionId"],
            description=criterion["description"],
            evidence_required=criterion["evidenceRequired"],
        )
        for criterion in documents
    )


def _decode_grants_v2(documents: Iterable[GrantV2]) -> tuple[ResourceGrant, ...]:
    return tuple(ResourceGrant.model_construct(**grant) for grant in documents)


def _decode_terms_v2(document: WorkItemV2) -> ReviewedWorkTerms:
    return ReviewedWorkTerms(
        criteria=_decode_criteria_v1(document["criteria"]),
        risk=document["risk"],
        permissions=_decode_grants_v2(document["permissions"]),
        needs_execution_approval=document["needs_execution_approval"],
        is_execution_approved=document["execution_approved"],
    )


def _decode_work_item(
    document: WorkItemV1 | WorkItemV2, worker_ids: Collection[str], terms: ReviewedWorkTerms | None
) -> ReviewedWorkItem:
    return ReviewedWorkItem(
        id=document["id"],
        goal=document["goal"],
        state=document["state"],
        holder=document["holder"],
        is_superseded=document["superseded"],
        reason=document["reason"],
        child_id=document["child_id"],
        evidence=tuple(
            grade_evidence(_decode_evidence(entry), worker_ids) for entry in document["evidence"]
        ),
        terms=terms,
    )


def _decode_evidence(document: EvidenceV1 | EvidenceV2) -> EvidenceSummary:
    return EvidenceSummary(
        type=document["type"],
        criterion_ids=tuple(document["criterion_ids"]),
        method=document["method"],
        result=document["result"],
        author_id=document["by"],
        artifact_hashes=tuple(document["artifact_hashes"]),
        self_reported=bool(document.get("self_reported"))
        or document.get("level") == "self_reported",
    )


def _decode_artifact_v1(document: ArtifactV1) -> ArtifactRef:
    return ArtifactRef(
        hash=document["hash"],
        name=document["name"],
        media_type=document["media_type"],
        size=document["size"],
        work_id=document["work_id"],
        producer=document["producer"],
    )
