"""The dependency graph of a Mission's WorkItems: order, progress, blockers, critical path."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from missiondeck.missions.domain.records import UNRESOLVED_WORK_STATES, WorkItem


class WorkGraph:
    def __init__(self, work_items: Sequence[WorkItem]) -> None:
        self._items = {item.id: item for item in work_items}
        self.depth_by_id: dict[str, int] = {}
        # By unresolved WorkItem id, the length of the longest unresolved path that ends there.
        self._path_lengths: dict[str, int] = {}
        for item in self._sort_topologically():
            dependencies = self.list_dependencies(item)
            self.depth_by_id[item.id] = 1 + max(
                (self.depth_by_id.get(dependency.id, -1) for dependency in dependencies), default=-1
            )
            if item.state in UNRESOLVED_WORK_STATES:
                self._path_lengths[item.id] = 1 + max(
                    (self._path_lengths.get(dependency.id, 0) for dependency in dependencies),
                    default=0,
                )

    @property
    def topological_order(self) -> list[WorkItem]:
        """The WorkItems, with dependencies before their dependants."""
        return sorted(self._items.values(), key=lambda item: self.depth_by_id[item.id])

    @property
    def progress(self) -> tuple[int, int]:
        """The number of verified WorkItems, and the number that are not cancelled."""
        states = [item.state for item in self._items.values()]
        return states.count("verified"), len(states) - states.count("cancelled")

    @property
    def critical_path(self) -> list[WorkItem]:
        """The longest path of unresolved WorkItems, in execution order."""
        path: list[WorkItem] = []
        candidate_ids = list(self._path_lengths)
        while candidate_ids:
            path.append(self._items[max(candidate_ids, key=self._path_lengths.__getitem__)])
            length = self._path_lengths[path[-1].id]
            candidate_ids = [
                work_id
                for work_id in path[-1].depends_on
                if 0 < self._path_lengths.get(work_id, 0) < length
            ]
        return path[::-1]

    def list_dependencies(self, item: WorkItem) -> list[WorkItem]:
        return [self._items[work_id] for work_id in item.depends_on if work_id in self._items]

    def list_blockers(self, item: WorkItem) -> list[WorkItem]:
        """Return the unverified dependencies of `item`, if it is unresolved."""
        if item.state not in UNRESOLVED_WORK_STATES:
            return []
        return [
            dependency
            for dependency in self.list_dependencies(item)
            if dependency.state != "verified"
        ]

    def _sort_topologically(self) -> list[WorkItem]:
        edges = {item.id: item.depends_on for item in self._items.values()}
        try:
            order = list(TopologicalSorter(edges).static_order())
        except CycleError:  # The handlers reject cycles, but a damaged store may have one.
            order = list(edges)
        return [self._items[work_id] for work_id in order if work_id in self._items]
