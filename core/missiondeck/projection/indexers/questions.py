"""Derive the goals of a workspace's Missions, and the inbox rows of their open questions."""

from collections.abc import Sequence

from missiondeck.bridge.mission_goals import build_mission_goal, get_root_mission_id
from missiondeck.common import timestamps
from missiondeck.missions.domain.questions import Question
from missiondeck.missions.domain.records import Mission
from missiondeck.missions.domain.view import MissionView
from missiondeck.missions.interfaces import MissionSource
from missiondeck.projection.rows import InboxRow, RowLink
from missiondeck.receipts.goals import MissionGoal
lazy from missiondeck.bridge.questions import format_question


def read_goals_and_questions(
    source: MissionSource, views: Sequence[MissionView]
) -> tuple[tuple[MissionGoal, ...], list[InboxRow]]:
    """Return the goal of each of `views`, and a row for each question that awaits the owner."""
    if (workspace := source.workspace) is None:
        return (), []
    agents = workspace.list_agents()
    missions_by_id = {view.mission.id: view.mission for view in views}
    goals = []
    rows: list[InboxRow] = []
    for view in views:
        root = missions_by_id.get(get_root_mission_id(view.mission.id), view.mission)
        goals.append(goal := build_mission_goal(view, root, agents, workspace.root))
        if not goal.is_closed:
            rows += (
                _build_question_row(view.mission, question)
                for question in view.questions
                if question.answer is None
            )
    return tuple(goals), rows


def _build_question_row(mission: Mission, question: Question) -> InboxRow:
    return InboxRow(
        key=f"mission:{mission.id}:needs_human:{question.id}",
        kind="needs_human",
        title=mission.title,
        # The subject of the status's own row, which this one replaces without a second alert.
        subject=question.receipt_id or mission.id,
        reason=format_question(question),
        since=timestamps.to_unix_seconds(question.asked_at),
        link=RowLink("mission", mission.id),
        version=question.id,
        work_id=question.work_id,
    )
