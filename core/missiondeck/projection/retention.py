"""Selects the Missions to archive by age."""

from missiondeck.common import timestamps
from missiondeck.missions.amounts import InvalidAmountError, find_duration_seconds
from missiondeck.missions.archival import read_archives
from missiondeck.missions.interfaces import get_readable_views
from missiondeck.missions.workspace import Workspace
from missiondeck.projection.indexers.landings import LandingTracker


def list_archivable_ids(workspace: Workspace, min_age: str) -> list[str]:
    """Return the root Missions that the owner closed at least the duration `min_age` ago.

    One that failed, or whose commit is not merged, has an inbox row and so is left out.
    """
    if (seconds := find_duration_seconds(min_age)) is None:
        raise InvalidAmountError(f"{min_age[:100]!r} is not a duration. Write it as 30d or 12h.")
    cutoff = timestamps.add_seconds(workspace.now(), -seconds)
    versions = workspace.get_mission_versions()
    mission_ids = sorted(versions.keys() - read_archives(workspace, versions).keys())
    views = list(get_readable_views(workspace, mission_ids).values())
    unmerged_ids = {row.subject for row in LandingTracker(workspace).list_merge_rows(views)}
    return [
        mission.id
        for mission in (view.mission for view in views)
        if mission.parent_id is None
        and mission.state in ("approved", "cancelled")
        and mission.state_changed_at <= cutoff
        and mission.id not in unmerged_ids
    ]
