"""Storing the `needs_human` statuses under a Mission's goal as questions to its owner.

A status is a file that any agent can edit or delete. A question is an Event, and only the owner's
signed answer closes it.
"""

import logging
from collections.abc import Iterable, Sequence

from missiondeck.bridge.mission_goals import read_mission_goals, read_tree_views
from missiondeck.bridge.mission_receipts import scan_project_receipts
from missiondeck.common import timestamps
from missiondeck.errors import MissiondeckError
from missiondeck.missions.domain.questions import (
    Question,
    QuestionContent,
    compute_question_digest,
    filter_questions,
)
from missiondeck.missions.domain.records import (
    LIVE_MISSION_STATES,
    Mission,
    QuestionRecord,
)
from missiondeck.missions.domain.view import MissionView
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.interfaces import get_readable_views
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.protocol.schema import Actor
from missiondeck.missions.service.question_texts import hash_question_content, load_question
from missiondeck.missions.service.signer import DocumentSigner
from missiondeck.missions.workspace import Workspace
from missiondeck.receipts import spool
from missiondeck.receipts.assessment import GoalAssessment
from missiondeck.receipts.index import ReceiptIndex
from missiondeck.text import format_excerpt

logger = logging.getLogger(__name__)

_MAX_NAME_LENGTH = 200
_MAX_SUMMARY_LENGTH = 200


def record_emitted_question(workspace: Workspace, receipt: bytes) -> None:
    """Store `receipt` as a question, if it is a `needs_human` under a Mission's goal.

    If the store refuses, the receipt stays spooled, and the next review or sync stores it.
    """
    if not spool.parse_question_receipt(receipt):
        return
    index = ReceiptIndex()
    index.set_json_source("<emitted>", receipt)
    try:
        record_questions(workspace, index)
    except MissiondeckError:
        logger.info("Cannot store an emitted question yet", exc_info=True)
        spool.spool_question(receipt)


def record_project_questions(workspace: Workspace) -> list[Question]:
    """Scan the project, and store the questions that are new. Return those."""
    with workspace.authority.read_state() as state:
        missions = state.list_records(Mission, None, LIVE_MISSION_STATES)
    index = scan_project_receipts(workspace, [mission.id for mission in missions])
    return record_questions(workspace, index)


def record_questions(workspace: Workspace, index: ReceiptIndex) -> list[Question]:
    """Store the questions in `index` that are new, and return them."""
    goal_hashes = index.list_question_goal_hashes()
    with workspace.authority.read_state() as state:
        missions = state.list_records(Mission, None) if goal_hashes else []
    mission_ids = [mission.id for mission in missions if mission.goal_hash in goal_hashes]
    views = list(get_readable_views(workspace, mission_ids).values())
    assessments = index.assess_goals(read_mission_goals(workspace, views))
    recorded = []
    for view, assessment in zip(views, assessments, strict=True):
        questions = build_questions(view.mission, assessment)
        _store_questions(workspace, view, questions)
        recorded += questions
    return recorded


def collect_open_questions(
    workspace: Workspace,
    views: Sequence[MissionView],
    assessments: Sequence[GoalAssessment],
    *,
    is_read_only: bool = False,
) -> list[Question]:
    """Return the open questions of `views`, including those that only `assessments` have.

    Those are stored, unless `is_read_only`. One that cannot be stored is still returned.
    """
    open_questions = []
    for view, assessment in zip(views, assessments, strict=True):
        new_questions = build_questions(view.mission, assessment)
        try:
            if not is_read_only:
                _store_questions(workspace, view, new_questions)
        except MissiondeckError, OSError:
            logger.info("Cannot store the questions of %s", view.mission.id, exc_info=True)
        open_questions += [*_list_unanswered(view), *new_questions]
    return open_questions


def load_open_questions(workspace: Workspace, mission_id: str) -> list[Question]:
    """Return the stored, open questions of `mission_id` and its descendants, after a scan."""
    views = read_tree_views(workspace, [workspace.get_view(mission_id)])
    index = scan_project_receipts(workspace, [view.mission.id for view in views])
    collect_open_questions(
        workspace, views, index.assess_goals(read_mission_goals(workspace, views))
    )
    with workspace.store.begin_read() as queries:
        records = [
            record
            for view in views
            for record in queries.list_records(QuestionRecord, view.mission.group_id, ["open"])
        ]
        return [load_question(queries, record) for record in records]


def select_question(questions: Sequence[Question], reference: str | None) -> Question:
    """Return the only one of `questions` that `reference` names, or the only one if it is None.

    `reference` is a receipt id, a digest, or at least the first 8 hex digits of a digest.
    """
    if not questions:
        raise MissiondeckError("No question of this Mission is open. See: missiondeck status")
    matches = questions if reference is None else filter_questions(questions, reference)
    if len(matches) == 1:
        return matches[0]
    if reference is None:
        cause = f"{len(questions):,} questions are open"
    else:
        cause = f"{format_excerpt(reference)!r} matches {len(matches):,} open questions"
    choices = "; ".join(f"{entry.short_id} ({format_question(entry)})" for entry in questions)
    raise MissiondeckError(f"Nothing was signed: {cause}. Pass --question with one of: {choices}")


def build_questions(mission: Mission, assessment: GoalAssessment) -> list[Question]:
    """Return the records that the questions of `assessment` have once they are stored."""
    questions = {}
    for problem in assessment.questions:
        copy = problem.receipt_copy
        request, origin = copy.status and copy.status.question, copy.question_origin
        assert request and origin  # `assessment.questions` has only `needs_human` statuses.
        asker = format_excerpt(copy.producer, _MAX_NAME_LENGTH)
        content = QuestionContent(text=request.action, reason=request.reason)
        _, content_hash = _hash_status_content(mission.id, asker, origin, content)
        digest = compute_question_digest(mission.id, asker, content_hash, origin)
        questions[digest] = Question(
            id=digest,
            group_id=mission.group_id,
            sequence=0,
            asker=asker,
            content_hash=content_hash,
            text=request.action,
            reason=request.reason,
            origin=origin,
            receipt_id=copy.id and format_excerpt(copy.id, _MAX_NAME_LENGTH),
            asked_at=timestamps.get_current_timestamp(),
        )
    return list(questions.values())


def format_question(question: Question) -> str:
    """Return one line with the asker, the receipt id and the text of `question`."""
    text = format_excerpt(question.text, _MAX_SUMMARY_LENGTH)
    return ": ".join(filter(None, (question.asker, question.receipt_id, text)))


def _hash_status_content(
    mission_id: str, asker: str, origin: str, content: QuestionContent
) -> tuple[str, str]:
    """Return the salted text and its hash, which are the same each time the status is read."""
    return hash_question_content(content, seed=f"{mission_id} {asker} {origin}")


def _list_unanswered(view: MissionView) -> list[Question]:
    return [question for question in view.questions if question.answer is None]


def _store_questions(workspace: Workspace, view: MissionView, questions: list[Question]) -> None:
    """Store `questions`, and remove the spooled copy of each stored question of `view`."""
    rejections = _send_questions(workspace, view.mission.group_id, questions) if questions else {}
    stored_origins = {
        question.origin
        for question in (*view.questions, *questions)
        if question.id not in rejections
    }
    if stored_origins:
        spool.remove_spooled_questions(view.mission.goal_hash, stored_origins)
    for error in rejections.values():
        raise error


def _send_questions(
    workspace: Workspace, group_id: str, questions: Iterable[Question]
) -> dict[str, CommandRejectedError]:
    """Record `questions` in one transaction. Return the rejections by question id."""
    actor = Actor(type="service", id=ids.AUTHORITY_ID)
    signer = DocumentSigner(actor, workspace.organization.authority_key, workspace.now)
    rejections = {}
    with workspace.authority.begin_batch(group_id) as batch:
        for question in questions:
            if batch.state.get_record(QuestionRecord, group_id, question.id):
                continue  # Another process has recorded it.
            salted_text, content_hash = _hash_status_content(
                ids.get_mission_id(group_id), question.asker, question.origin, question
            )
            payload = {
                "asker": question.asker,
                "contentHash": content_hash,
                "origin": question.origin,
                "receiptId": question.receipt_id,
            }
            try:
                batch.execute_command(
                    signer.sign_command(CommandKind.RECORD_QUESTION, payload, group_id), salted_text
                )
            except CommandRejectedError as error:
                rejections[question.id] = error
    return rejections
