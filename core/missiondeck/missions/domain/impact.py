"""The urgency and risk of a Mission, and the work that waits while a part of it is stopped."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, get_args

from missiondeck.missions.domain.records import UNRESOLVED_WORK_STATES, WorkItem
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.contract import Risk, Urgency

_URGENCIES: tuple[Urgency, ...] = get_args(Urgency)
_RISKS: tuple[Risk, ...] = get_args(Risk)


class Impact(NamedTuple):
    urgency: Urgency
    # The number of unresolved WorkItems that depend on the stopped work, directly or not.
    dependant_count: int = 0

    def add_parent(self, parent: Impact) -> Impact:
        """Return this impact in a child Mission, whose parent WorkItem has the impact `parent`."""
        urgency = max(self.urgency, parent.urgency, key=_URGENCIES.index)
        return Impact(urgency, self.dependant_count + parent.dependant_count)


class DependantIndex:
    def __init__(self, work_items: Sequence[WorkItem]) -> None:
        self._items = {item.id: item for item in work_items}
        self._dependants: dict[str, list[WorkItem]] = defaultdict(list)
        for item in work_items:
            for work_id in item.depends_on if item.state in UNRESOLVED_WORK_STATES else ():
                self._dependants[work_id].append(item)

    def compute_impact(self, work_id: str) -> Impact:
        """Return the impact of `work_id`, which inherits the urgency of its dependants."""
        dependants: dict[str, WorkItem] = {}
        pending_ids = [work_id]
        while pending_ids:
            for item in self._dependants.get(pending_ids.pop(), ()):
                if item.id not in dependants:
                    dependants[item.id] = item
                    pending_ids.append(item.id)
        own_items = [self._items[work_id]] if work_id in self._items else []
        return Impact(_get_max_urgency([*own_items, *dependants.values()]), len(dependants))


def get_mission_urgency(work_items: Sequence[WorkItem]) -> Urgency:
    """Return the highest urgency of the work that was not cancelled."""
    # An integration by missiondeck itself has the default urgency, which is nobody's request.
    return _get_max_urgency(item for item in work_items if _is_agent_work(item))


def get_mission_risk(work_items: Sequence[WorkItem]) -> Risk:
    """Return the highest side-effect risk of the work that was not cancelled."""
    risks = (item.contract.side_effect_risk for item in work_items if item.state != "cancelled")
    return max(risks, key=_RISKS.index, default="none")


def _is_agent_work(item: WorkItem) -> bool:
    return item.state != "cancelled" and item.holder != ids.CHECK_RUNNER_ID


def _get_max_urgency(work_items: Iterable[WorkItem]) -> Urgency:
    urgencies = (item.contract.requested_urgency for item in work_items)
    return max(urgencies, key=_URGENCIES.index, default="normal")
