"""The read model of one Mission, common to workspaces and SDK deployments."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from missiondeck.missions.domain.approvals import ApprovalStatus
from missiondeck.missions.domain.evidence import (
    GradedEvidence,
    WorkerIndex,
    build_worker_index,
    count_self_reported_criteria,
    grade_evidence,
)
from missiondeck.missions.domain.questions import Question
from missiondeck.missions.domain.records import (
    Membership,
    Message,
    Mission,
    Proposal,
    WorkItem,
)
from missiondeck.missions.domain.rework import list_effective_work


@dataclass(frozen=True)
class MissionView:
    """A consistent snapshot. If `approval_status` is forged, `mission.state` is not approved."""

    mission: Mission
    work_items: tuple[WorkItem, ...]
    members: tuple[Membership, ...]
    proposals: tuple[Proposal, ...]
    event_count: int
    updated_at: str
    approval_status: ApprovalStatus | None = None
    # The fingerprint of the key that verified the Approval.
    fingerprint: str | None = None
    # One sentence for each time that the owner's key was replaced without its endorsement.
    key_notices: tuple[str, ...] = ()
    # Queued WorkItems that cannot start until the owner approves their execution.
    awaiting_execution: frozenset[str] = frozenset()
    # The workers that only the Events name, in a Mission that release 0.1 stored.
    unrecorded_workers: WorkerIndex = field(default_factory=dict, compare=False)

    @cached_property
    def workers(self) -> WorkerIndex:
        return build_worker_index(self.work_items, self.unrecorded_workers)

    def list_evidence(self, item: WorkItem) -> list[GradedEvidence]:
        return [grade_evidence(entry, self.workers[item.id]) for entry in item.evidence]

    def count_self_reported_criteria(self) -> int:
        effective_work = list_effective_work(self.work_items)
        evidence = (entry for item in effective_work for entry in self.list_evidence(item))
        return count_self_reported_criteria(self.mission.criteria, evidence)

    # Open and answered, oldest first.
    questions: tuple[Question, ...] = ()


class MessageWithText(NamedTuple):
    message: Message
    # None if the Message is redacted, or if the stored text does not match its signed hash.
    text: str | None
