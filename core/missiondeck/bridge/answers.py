"""What the owner can answer: an open question, or a blocked WorkItem."""

from missiondeck.bridge.questions import load_open_questions, select_question
from missiondeck.errors import MissiondeckError
from missiondeck.missions.domain.questions import Question
from missiondeck.missions.domain.records import WorkItem
from missiondeck.missions.domain.view import MissionView
from missiondeck.missions.owner import Owner
from missiondeck.missions.workspace import Workspace

type AnswerSubject = Question | WorkItem


def list_answer_subjects(workspace: Workspace, view: MissionView) -> list[AnswerSubject]:
    """Return the open questions of the Mission's tree, then its other blocked WorkItems."""
    questions = load_open_questions(workspace, view.mission.id)
    asked_ids = {question.work_id for question in questions}
    blocked_items = (
        item
        for item in (view.work_items if view.mission.is_live else ())
        if item.state == "blocked" and not item.child_id and item.id not in asked_ids
    )
    return [*questions, *blocked_items]


def select_answer_subject(
    workspace: Workspace, view: MissionView, question_ref: str | None, work_id: str | None
) -> AnswerSubject:
    """Return the only subject that `question_ref` and `work_id` allow. Questions come first."""
    subjects = list_answer_subjects(workspace, view)
    questions = [
        entry
        for entry in subjects
        if isinstance(entry, Question) and work_id in (None, entry.work_id)
    ]
    items = [
        entry for entry in subjects if isinstance(entry, WorkItem) and work_id in (None, entry.id)
    ]
    if questions or question_ref is not None or not (items or work_id):
        return select_question(questions, question_ref)
    if len(items) == 1:
        return items[0]
    if items:
        names = ", ".join(item.name for item in items)
        raise MissiondeckError(
            f"Nothing was signed: {len(items):,} WorkItems are blocked. "
            f"Pass --work with one of: {names}"
        )
    raise MissiondeckError(
        f"{work_id} is not blocked and has no open question. See: missiondeck status"
    )


def list_choices(subject: AnswerSubject) -> tuple[str, ...]:
    return subject.choices if isinstance(subject, Question) else ()


def get_choice(subject: AnswerSubject, number: int) -> str:
    """Return the choice with the 1-based `number`."""
    if not 1 <= number <= len(choices := list_choices(subject)):
        raise MissiondeckError(
            f"There is no choice {number}: the question has {len(choices)}. Pass the answer's text."
        )
    return choices[number - 1]


def send_answer(owner: Owner, subject: AnswerSubject, text: str) -> None:
    if isinstance(subject, Question):
        owner.answer_question(subject, text)
    else:
        owner.unblock_work(subject, text)
