"""Evidence levels. A level is derived from the author and the workers, and no record stores it."""

from collections.abc import Collection, Iterable, Mapping
from typing import Literal

from missiondeck.missions.domain.records import WorkItem
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.contract import Criterion
from missiondeck.missions.protocol.references import EvidenceSummary

EvidenceLevel = Literal["executed", "reviewed", "self_reported"]
# The ids of the Agents that worked on each WorkItem, by WorkItem id.
type WorkerIndex = Mapping[str, Collection[str]]

_EXECUTOR_IDS = (ids.CHECK_RUNNER_ID, ids.ACP_WORKER_ID)


class GradedEvidence(EvidenceSummary):
    """Evidence as it is shown. `self_reported` agrees with `level`, unlike the stored flag."""

    level: EvidenceLevel

    @property
    def level_label(self) -> str:
        return self.level.replace("_", "-")

    @property
    def summary(self) -> str:
        author = ids.shorten_id(self.author_id)
        return f"{self.result} ({author}, {self.level_label}): {self.method}"


def grade_evidence(evidence: EvidenceSummary, worker_ids: Collection[str]) -> GradedEvidence:
    """Return `evidence` with its level, given the `worker_ids` of its WorkItem."""
    author_id = evidence.author_id
    level: EvidenceLevel
    if evidence.self_reported:
        level = "self_reported"
    elif author_id in _EXECUTOR_IDS:
        level = "executed"
    elif author_id in worker_ids or ids.is_system_agent(author_id):
        level = "self_reported"  # A system Agent only relays a result; it reviews nothing.
    else:
        level = "reviewed"
    derived_fields = {"level": level, "self_reported": level == "self_reported"}
    return GradedEvidence.model_validate(vars(evidence) | derived_fields)


def get_worker_ids(item: WorkItem) -> set[str]:
    """Return the Agents that held `item` in any attempt, or worked in one of its children."""
    producer_ids = (ref.producer for ref in item.artifacts)
    return set(filter(None, (item.holder, *item.holder_ids, *item.child_worker_ids, *producer_ids)))


def list_child_worker_ids(parent_item: WorkItem, child_items: Iterable[WorkItem]) -> list[str]:
    """Return the workers of `child_items` and of the earlier children of `parent_item`."""
    return sorted(set(parent_item.child_worker_ids).union(*map(get_worker_ids, child_items)))


def build_worker_index(
    work_items: Iterable[WorkItem], unrecorded_workers: WorkerIndex | None = None
) -> WorkerIndex:
    """Index the workers of `work_items`, each including those of the items that it supersedes.

    `work_items` must be in creation order, in which a superseded item precedes its successor.
    """
    index: dict[str, set[str]] = {}
    for item in work_items:
        index[item.id] = get_worker_ids(item).union(
            (unrecorded_workers or {}).get(item.id, ()), index.get(item.supersedes or "", ())
        )
    return index


def count_self_reported_criteria(
    criteria: Iterable[Criterion], evidence: Iterable[GradedEvidence]
) -> int:
    """Count the `criteria` that have passing `evidence`, all of which is self-reported."""
    self_reported_ids: set[str] = set()
    independent_ids: set[str] = set()
    for entry in evidence:
        if entry.result == "passed":
            criterion_ids = self_reported_ids if entry.self_reported else independent_ids
            criterion_ids.update(entry.criterion_ids)
    self_reported_ids -= independent_ids
    return sum(criterion.criterion_id in self_reported_ids for criterion in criteria)
