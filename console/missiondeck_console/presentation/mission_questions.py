"""Questions to the owner, and their answers."""

from collections.abc import Sequence

from missiondeck.common import timestamps
from missiondeck.missions.domain.questions import Question
from missiondeck.missions.domain.records import WorkItem
from missiondeck.missions.protocol import ids
from missiondeck_console.presentation.lines import Line, join_parts, make_age, make_line
from missiondeck_console.presentation.mission_labels import format_quote, format_section

_MAX_ANSWERED_QUESTIONS = 3


def format_question_text(question: Question) -> list[Line]:
    """Return all of `question` that an answer signs."""
    byline = join_parts(
        [
            (f"{question.asker or 'an agent'} asks", "strong"),
            (question.receipt_id or "", "muted"),
            (question.short_id, "code"),
        ]
    )
    return [
        make_line(byline, right=make_age(timestamps.to_unix_seconds(question.asked_at))),
        *format_quote(question.text),
        *(format_quote(f"Reason: {question.reason}", "muted") if question.reason else ()),
        *(
            make_line((f"{number} ", "key"), choice, wrap_indent=2)
            for number, choice in enumerate(question.choices, 1)
        ),
    ]


def format_answer_subject(subject: Question | WorkItem) -> list[Line]:
    """Return the text of a question, or the reason for which a WorkItem is blocked."""
    if isinstance(subject, Question):
        return format_question_text(subject)
    byline = f"{ids.shorten_id(subject.holder or 'an agent')} is blocked on {subject.name}"
    return [make_line((byline, "strong")), *format_quote(subject.reason or "")]


def format_open_questions(questions: Sequence[Question]) -> list[Line]:
    lines = [
        line
        for question in questions
        if question.answer is None
        for line in format_question_text(question)
    ]
    return format_section("Open questions", lines)


def format_answered_questions(questions: Sequence[Question]) -> list[Line]:
    """Return a section with the latest answered questions."""
    answered = [question for question in questions if question.answer is not None]
    lines = []
    for question in answered[-_MAX_ANSWERED_QUESTIONS:]:
        lines += [*format_question_text(question), make_line(("the owner answered", "ok"))]
        lines += format_quote(question.answer or "")
    is_truncated = len(answered) > _MAX_ANSWERED_QUESTIONS
    note = f"the last {_MAX_ANSWERED_QUESTIONS} of {len(answered):,}" if is_truncated else ""
    return format_section("Answered questions", lines, note)
