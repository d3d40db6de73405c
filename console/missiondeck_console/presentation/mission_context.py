"""A Mission's view plus the related data that the CLI and the console need to format it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from missiondeck.common import timestamps
from missiondeck.missions.domain.records import Mission, WorkItem
from missiondeck.missions.domain.view import MissionView
from missiondeck.missions.history import History
from missiondeck.missions.interfaces import MissionSource, get_readable_views
from missiondeck.missions.presence import PresenceStatus, read_presence
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.references import ChangeSourceRef
from missiondeck.missions.workspace import Workspace


@dataclass(frozen=True)
class MissionContext:
    source: MissionSource
    view: MissionView
    now: str
    """The timestamp that leases and deadlines are compared with."""
    related_missions: Mapping[str, MissionView]
    """Its parent, its children and the Mission that it follows, by id."""
    presence: Mapping[str, PresenceStatus]

    @classmethod
    def from_source(cls, source: MissionSource, mission_id: str) -> Self:
        view = source.get_view(mission_id)
        linked_ids = {view.mission.parent_id, view.mission.follow_up_of}
        linked_ids |= {item.child_id for item in view.work_items}
        linked_ids |= set(source.list_child_ids(mission_id))
        related_ids = [
            other_id
            for other_id in source.get_mission_versions()
            if other_id in linked_ids or ids.get_parent_id(other_id) == mission_id
        ]
        presence = read_presence(source.workspace) if source.workspace else {}
        return cls(
            source,
            view,
            timestamps.get_current_timestamp(),
            get_readable_views(source, related_ids),
            presence,
        )

    def replay_to(self, history: History, sequence: int) -> Self:
        """Return the state after Event `sequence`, without related Missions or Presence."""
        if (past_view := history.get_view_at(self.view, sequence)) is self.view:
            return self
        return replace(
            self, view=past_view, now=past_view.updated_at, related_missions={}, presence={}
        )

    @property
    def mission(self) -> Mission:
        return self.view.mission

    @property
    def workspace(self) -> Workspace | None:
        """The workspace, or None for an SDK deployment."""
        return self.source.workspace

    @property
    def children(self) -> list[MissionView]:
        return [
            view
            for view in self.related_missions.values()
            if view.mission.parent_id == self.mission.id
        ]

    def find_work_item(self, work_id: str | None) -> WorkItem | None:
        return next((item for item in self.view.work_items if item.id == work_id), None)

    def get_local_path(self, folder: ChangeSourceRef) -> str | None:
        """Return the path of the ACP folder `folder`, or None if it is in another checkout."""
        path = self.source.get_local_folder(folder)
        return str(path) if path else None
