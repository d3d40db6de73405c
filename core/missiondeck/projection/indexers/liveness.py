"""Find the active Missions that have a supervised run, and those whose Agents are all offline."""

from collections.abc import Iterator, Sequence

from missiondeck.bridge.mission_goals import get_root_mission_id
from missiondeck.common import timestamps
from missiondeck.missions.domain.view import MissionView
from missiondeck.missions.presence import read_offline_times
from missiondeck.missions.protocol import ids
from missiondeck.missions.workspace import Workspace
from missiondeck.projection.rows import MissionRow
from missiondeck.runs.directory import RunDirectory


class LivenessReader:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._runs = RunDirectory.from_workspace(workspace)

    def add_liveness(
        self, rows: Sequence[MissionRow], views: Sequence[MissionView]
    ) -> Iterator[MissionRow]:
        """Yield each of `rows`, which are in the order of `views`, with its liveness fields."""
        if all(row.state != "active" for row in rows):
            yield from rows
            return
        supervised_ids = {
            get_root_mission_id(run.mission_id) for run in self._runs.list_runs() if run.is_active
        }
        offline_times = read_offline_times(self._workspace)
        now = timestamps.to_unix_seconds(self._workspace.now())
        for row, view in zip(rows, views, strict=True):
            if row.state != "active":
                yield row
            elif get_root_mission_id(row.id) in supervised_ids:
                yield row._replace(has_live_run=True)
            else:
                agent_ids = _list_awaited_agents(view)
                offline_at = max((offline_times.get(name, 0) for name in agent_ids), default=now)
                # A future time changes with every heartbeat, so it stays out of the row.
                if offline_at >= now or any(map(ids.is_system_agent, agent_ids)):
                    yield row
                else:
                    yield row._replace(
                        offline_agents=tuple(map(ids.shorten_id, agent_ids)),
                        agents_offline_at=offline_at,
                    )


def _list_awaited_agents(view: MissionView) -> list[str]:
    """Return the Agents of which at least one must act for the Mission to progress."""
    states = {item.id: item.state for item in view.work_items}
    agent_ids: set[str | None] = set()
    for item in view.work_items:
        if item.state == "submitted":
            agent_ids.add(view.mission.coordinator.agent_id)
        elif item.state == "offered":
            agent_ids.update(item.candidates)
        elif item.state in ("queued", "active") and all(
            states.get(work_id) == "verified" for work_id in item.depends_on
        ):
            agent_ids.add(item.holder)
    return sorted(filter(None, agent_ids)) or [view.mission.coordinator.agent_id]
