"""The MISSION and WorkItem arguments, and their resolution to records."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from missiondeck.errors import MissiondeckError
from missiondeck.missions.domain.records import WorkItem
from missiondeck.missions.interfaces import MissionSource, resolve_mission_id
from missiondeck.missions.protocol import ids
from missiondeck.missions.workspace import Workspace
from missiondeck_console.presentation.mission_context import MissionContext
lazy from missiondeck.agents import refs

_MAX_LISTED_NAMES = 20

mission_argument = click.argument("mission_ref", metavar="MISSION")
work_option = click.option("--work", "work_ref", metavar="NAME", help="A WorkItem of the Mission.")


@contextmanager
def open_mission(mission_ref: str) -> Iterator[tuple[Workspace, MissionContext]]:
    """Open the current directory's workspace; yield it with the Mission `mission_ref`."""
    with Workspace.find() as workspace:
        yield workspace, load_mission(workspace, mission_ref)


def load_mission(source: MissionSource, mission_ref: str) -> MissionContext:
    return MissionContext.from_source(source, resolve_mission_id(source, mission_ref))


def resolve_work_item(context: MissionContext, work_ref: str) -> WorkItem:
    """Return the WorkItem whose id or name is `work_ref`."""
    work_items = context.view.work_items
    for item in work_items:
        if work_ref in (item.id, item.name) or refs.is_work_ref(work_ref, item.id):
            return item
    listed_names = ", ".join(item.name for item in work_items[:_MAX_LISTED_NAMES]) or "none"
    if (omitted_count := len(work_items) - _MAX_LISTED_NAMES) > 0:
        listed_names += f" and {omitted_count:,} more"
    raise MissiondeckError(
        f"Mission {ids.shorten_id(context.mission.id)} has no WorkItem {work_ref}. "
        f"Its WorkItems: {listed_names}."
    )
