"""The WorkItems that a person wants to see: all but missiondeck's own finished integrations."""

from collections.abc import Iterable

from missiondeck.missions.domain.records import WorkItem
from missiondeck.missions.protocol import ids


def is_finished_integration(holder: str | None, state: str) -> bool:
    return holder == ids.CHECK_RUNNER_ID and state in ("verified", "cancelled")


def list_planned_work(items: Iterable[WorkItem]) -> list[WorkItem]:
    return [item for item in items if not is_finished_integration(item.holder, item.state)]
