"""The row and the goal of an archived Mission, which need none of its records or Events."""

from collections.abc import Hashable, Mapping
from operator import attrgetter
from typing import NamedTuple

from missiondeck.common import timestamps
from missiondeck.missions.archival import read_archives
from missiondeck.missions.domain.records import GroupArchive
from missiondeck.missions.protocol import ids
from missiondeck.missions.workspace import Workspace
from missiondeck.projection.rows import MissionRow
from missiondeck.receipts.goals import MissionGoal


class ArchivedMissions(NamedTuple):
    rows: Mapping[str, MissionRow] = frozendict()  # By Mission id.
    goals: tuple[MissionGoal, ...] = ()


def summarize_archives(
    workspace: Workspace, versions: Mapping[str, Hashable], owner_key: str | None
) -> ArchivedMissions:
    archives = sorted(read_archives(workspace, versions).values(), key=attrgetter("ended_at", "id"))
    return ArchivedMissions(
        {archive.id: _build_row(workspace, archive, owner_key) for archive in archives},
        tuple(_build_goal(workspace, archive) for archive in archives),
    )


def _build_row(workspace: Workspace, archive: GroupArchive, owner_key: str | None) -> MissionRow:
    folders = filter(None, map(workspace.get_local_folder, archive.change_sources))
    return MissionRow(
        id=archive.id,
        title=archive.title,
        parent_id=ids.get_parent_id(archive.id),
        # Its Approval is not verified here, so the row does not claim one.
        state="archived",
        approval=None,
        fingerprint=None,
        revision=archive.revision,
        submitted_revision=None,
        event_count=archive.last_sequence,
        work_items={},
        goal_hash=archive.goal_hash,
        folders=tuple(map(str, folders)),
        updated_at=timestamps.to_unix_seconds(archive.ended_at),
        source=workspace.name,
        owner_key=owner_key,
    )


def _build_goal(workspace: Workspace, archive: GroupArchive) -> MissionGoal:
    return MissionGoal(
        goal_hash=archive.goal_hash,
        project_root=str(workspace.root),
        non_members=(),
        recorded_origins=archive.question_origins,
        is_closed=True,
        awaits_review=False,
        is_archived=True,
    )
