"""The link between a Mission and the receipts that carry its goal hash."""

from collections.abc import Collection, Iterable
from pathlib import Path

from missiondeck.common.timestamps import to_unix_seconds
from missiondeck.missions.domain.records import AgentRecord, Mission
from missiondeck.missions.domain.view import MissionView
from missiondeck.missions.interfaces import get_readable_views
from missiondeck.missions.protocol import ids
from missiondeck.missions.workspace import Workspace
from missiondeck.receipts.goals import MissionGoal


def get_root_mission_id(mission_id: str) -> str:
    while parent_id := ids.get_parent_id(mission_id):
        mission_id = parent_id
    return mission_id


def is_closed_by_owner(root: Mission) -> bool:
    """Return whether the owner has signed the end of `root`. An Agent can only make it fail."""
    return root.state in ("approved", "cancelled")


def build_mission_goal(
    view: MissionView, root: Mission, agents: Collection[AgentRecord], project_root: Path
) -> MissionGoal:
    """Describe the goal of `view`, a Mission in the tree of `root`."""
    # Ended Memberships count, so that removing a member does not discard its warnings.
    member_ids = {member.id for member in view.members}
    return MissionGoal(
        goal_hash=view.mission.goal_hash,
        project_root=str(project_root),
        non_members=tuple(
            (ids.shorten_id(agent.id), int(to_unix_seconds(agent.card.public_keys[0].valid_from)))
            for agent in agents
            if agent.id not in member_ids
        ),
        recorded_origins=tuple(question.origin for question in view.questions),
        is_closed=is_closed_by_owner(root),
        awaits_review=root.is_live and view.mission.state not in ("cancelled", "failed"),
    )


def read_mission_goals(workspace: Workspace, views: Iterable[MissionView]) -> list[MissionGoal]:
    agents = workspace.list_agents()
    with workspace.authority.read_state() as state:
        return [
            build_mission_goal(
                view,
                state.get_mission(get_root_mission_id(view.mission.id)),
                agents,
                workspace.root,
            )
            for view in views
        ]


def read_tree_views(workspace: Workspace, known_views: list[MissionView]) -> list[MissionView]:
    """Return `known_views`, then all other descendants of the first, including ended ones."""
    known_ids = {view.mission.id for view in known_views}
    mission_id = known_views[0].mission.id
    with workspace.store.begin_read() as queries:
        other_ids = sorted(set(queries.list_descendant_ids(mission_id)) - known_ids)
    return [*known_views, *get_readable_views(workspace, other_ids).values()]
