"""Add the urgency and the blocked dependants to the inbox rows of a source's Missions."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache

from missiondeck.missions.domain.impact import DependantIndex, Impact, get_mission_urgency
from missiondeck.missions.domain.view import MissionView
from missiondeck.projection.rows import InboxRow


def add_impacts(rows: Iterable[InboxRow], views: Mapping[str, MissionView]) -> Iterator[InboxRow]:
    """Yield each of `rows` with its impact. `views` is keyed by Mission id."""

    @cache
    def get_index(mission_id: str) -> DependantIndex:
        return DependantIndex(views[mission_id].work_items)

    for row in rows:
        if not (view := views.get(row.mission_id or "")):
            yield row
            continue
        impact = (
            get_index(view.mission.id).compute_impact(row.work_id)
            if row.work_id
            else Impact(get_mission_urgency(view.work_items))
        )
        mission, visited_ids = view.mission, {view.mission.id}
        # An SDK's database can contain a cycle of parents.
        while (parent := views.get(mission.parent_id or "")) and (
            parent.mission.id not in visited_ids
        ):
            parent_index = get_index(parent.mission.id)
            impact = impact.add_parent(parent_index.compute_impact(mission.parent_work_id or ""))
            mission = parent.mission
            visited_ids.add(mission.id)
        yield row._replace(urgency=impact.urgency, dependant_count=impact.dependant_count)
