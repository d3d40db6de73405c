"""The result types that describe Missions and WorkItems to an Agent."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from missiondeck.agents.refs import format_proposal_ref, format_work_ref
from missiondeck.common.timestamps import NEVER
from missiondeck.missions.domain.evidence import EvidenceLevel, GradedEvidence
from missiondeck.missions.domain.records import (
    Membership,
    Mission,
    MissionState,
    WorkItem,
    WorkState,
)
from missiondeck.missions.domain.view import MissionView
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.contract import BudgetAmounts, Criterion, ResourceGrant
from missiondeck.missions.protocol.references import ArtifactRef, Role
from missiondeck.missions.storage.interface import BlobStore


@dataclass(frozen=True)
class MissionInfo:
    mission: str
    title: str
    state: MissionState
    # The calling Agent's roles; None for a read-only client.
    roles: tuple[Role, ...] | None

    @classmethod
    def from_record(cls, mission: Mission, membership: Membership | None) -> Self:
        roles = membership.roles if membership else None
        return cls(ids.get_tag(mission.id), mission.title, mission.state, roles)


@dataclass(frozen=True)
class ArtifactInfo:
    name: str
    hash: str
    size: int | None
    work: str | None
    # The stored copy, which is what gets reviewed. The project's file may have changed since.
    path: str

    @classmethod
    def from_ref(cls, ref: ArtifactRef, blobs: BlobStore) -> Self:
        work = ref.work_id and format_work_ref(ref.work_id)
        return cls(ref.name, ref.hash, ref.size, work, str(blobs.path(ref.hash)))


@dataclass(frozen=True)
class EvidenceInfo:
    by: str
    result: str
    method: str
    self_reported: bool
    level: EvidenceLevel


@dataclass(frozen=True)
class CriterionInfo:
    id: str
    description: str
    evidence: list[EvidenceInfo]

    @classmethod
    def from_criterion(cls, criterion: Criterion, summaries: Iterable[GradedEvidence]) -> Self:
        """Describe `criterion` with the entries of `summaries` that refer to it."""
        evidence = [
            EvidenceInfo(
                by=ids.shorten_id(summary.author_id),
                result=summary.result,
                method=summary.method,
                self_reported=summary.self_reported,
                level=summary.level,
            )
            for summary in summaries
            if criterion.criterion_id in summary.criterion_ids
        ]
        return cls(criterion.criterion_id, criterion.description, evidence)


@dataclass(frozen=True)
class WorkItemInfo:
    work: str
    state: WorkState
    goal: str
    holder: str | None
    depends_on: list[str]
    reason: str | None
    child: str | None
    folder: str | None
    supersedes: str | None

    @classmethod
    def from_record(cls, item: WorkItem) -> Self:
        return cls(
            work=format_work_ref(item.id),
            state=item.state,
            goal=item.contract.goal,
            holder=item.holder and ids.shorten_id(item.holder),
            depends_on=list(map(ids.shorten_id, item.depends_on)),
            reason=item.reason,
            child=item.child_id and ids.get_tag(item.child_id),
            folder=item.change_source.path if item.change_source else None,
            supersedes=item.supersedes and ids.shorten_id(item.supersedes),
        )


@dataclass(frozen=True)
class WorkItemDetail:
    item: WorkItemInfo
    criteria: list[CriterionInfo]
    inputs: list[str]
    artifacts: list[ArtifactInfo]
    checkpoint: str | None
    risk: str
    needs_execution_approval: bool
    permissions: dict[str, list[str]]
    budget_left: BudgetAmounts
    deadline: str | None

    @classmethod
    def from_record(cls, item: WorkItem, evidence: list[GradedEvidence], blobs: BlobStore) -> Self:
        contract = item.contract
        return cls(
            item=WorkItemInfo.from_record(item),
            criteria=[
                CriterionInfo.from_criterion(criterion, evidence)
                for criterion in contract.acceptance_criteria
            ],
            inputs=list(contract.input_artifacts),
            artifacts=[ArtifactInfo.from_ref(ref, blobs) for ref in item.artifacts],
            checkpoint=item.checkpoint,
            risk=contract.side_effect_risk,
            needs_execution_approval=item.needs_approval,
            permissions=_group_by_resource(contract.allowed_resources),
            budget_left=item.ledger.remaining,
            deadline=_to_optional_deadline(item.deadline),
        )


@dataclass(frozen=True)
class MissionDetail:
    mission: str
    title: str
    state: MissionState
    revision: int
    objective: str
    criteria: dict[str, str]
    goal_hash: str
    coordinator: str
    members: dict[str, tuple[Role, ...]]
    work: list[WorkItemInfo]
    proposals: dict[str, str]
    awaiting_execution_approval: list[str]
    feedback: str | None
    permissions: dict[str, list[str]]
    budget_free: BudgetAmounts
    deadline: str | None

    @classmethod
    def from_view(cls, view: MissionView) -> Self:
        mission = view.mission
        return cls(
            mission=ids.get_tag(mission.id),
            title=mission.title,
            state=mission.state,
            revision=mission.revision,
            objective=mission.objective,
            criteria={
                criterion.criterion_id: criterion.description for criterion in mission.criteria
            },
            goal_hash=mission.goal_hash,
            coordinator=ids.shorten_id(mission.coordinator.agent_id),
            members={
                ids.shorten_id(member.id): member.roles
                for member in view.members
                if member.state != "ended"
            },
            work=list(map(WorkItemInfo.from_record, view.work_items)),
            proposals={
                format_proposal_ref(proposal.id): proposal.contract.goal
                for proposal in view.proposals
            },
            awaiting_execution_approval=sorted(map(format_work_ref, view.awaiting_execution)),
            feedback=mission.change_request.feedback if mission.change_request else None,
            permissions=_group_by_resource(mission.permissions),
            budget_free=mission.ledger.unreserved,
            deadline=_to_optional_deadline(mission.deadline),
        )


def _group_by_resource(grants: Iterable[ResourceGrant]) -> dict[str, list[str]]:
    return {grant.resource: list(grant.operations) for grant in grants}


def _to_optional_deadline(deadline: str) -> str | None:
    return None if deadline == NEVER else deadline
