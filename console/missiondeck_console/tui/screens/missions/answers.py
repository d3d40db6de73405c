"""The form that signs the owner's answer to a question."""

import asyncio
from collections.abc import Callable

from missiondeck.bridge.answers import (
    AnswerSubject,
    get_choice,
    list_answer_subjects,
    list_choices,
    send_answer,
)
from missiondeck.bridge.questions import format_question
from missiondeck.errors import MissiondeckError
from missiondeck.missions.domain.questions import Question
from missiondeck.missions.interfaces import MissionSource
from missiondeck.missions.owner import Owner
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.text import format_excerpt
from missiondeck_console.presentation.lines import BLANK_LINE, make_field, make_line
from missiondeck_console.presentation.mission_questions import format_answer_subject
from missiondeck_console.tui.context import ConsoleContext
from missiondeck_console.tui.screens.missions.signing import (
    SigningContext,
    WorkspaceSigningForm,
    require_writable_workspace,
)
from missiondeck_console.tui.widgets.dialog import choose_option
from missiondeck_console.tui.widgets.form import FormField, FormValues
from missiondeck_console.tui.widgets.numbered_choice import NumberedChoiceDialog

_ANSWER_FIELD = FormField("answer", "Answer", kind="text")


async def answer_question(
    signing_context: SigningContext,
    get_source: Callable[[str], MissionSource],
    mission_id: str,
    on_answered: Callable[[], None] | None = None,
    row_key: str | None = None,
) -> None:
    """Sign an answer to an open question or a blocked WorkItem of `mission_id`.

    `row_key` is the key of the inbox row that selects it.
    """
    context = signing_context.context
    source = await asyncio.to_thread(get_source, mission_id)
    workspace = require_writable_workspace(signing_context, source, mission_id)
    subjects = await asyncio.to_thread(
        lambda: list_answer_subjects(workspace, workspace.get_view(mission_id))
    )
    if row_key:
        subjects = [subject for subject in subjects if row_key.endswith(subject.id)]
    if (subject := await _choose_subject(context, subjects)) is None:
        return
    title = "Answer this question" if isinstance(subject, Question) else "Answer and unblock"
    body, choice = format_answer_subject(subject), None
    if choices := list_choices(subject):
        dialog = NumberedChoiceDialog(f"{title}: press its number", body, len(choices))
        if (number := await context.dialogs.show_dialog(dialog)) is None:
            return
        if number:
            choice = get_choice(subject, number)
            body = [make_field("answer", (choice, "strong")), BLANK_LINE, *body]

    def send_command(owner: Owner, values: FormValues) -> None:
        send_answer(owner, subject, choice or values[_ANSWER_FIELD.name])

    form = WorkspaceSigningForm(
        signing_context, workspace, CommandKind.ANSWER_QUESTION, send_command
    )
    if await form.show_form(title, "answer", body, [] if choice else [_ANSWER_FIELD]):
        context.notifier.show_message("Answered.")
        if on_answered:
            on_answered()


async def _choose_subject(
    context: ConsoleContext, subjects: list[AnswerSubject]
) -> AnswerSubject | None:
    if not subjects:
        raise MissiondeckError(
            "There is no open question or blocked WorkItem to answer. Post a directive instead."
        )
    if len(subjects) == 1:
        return subjects[0]
    options = [(make_line(_format_option(subject)), subject) for subject in subjects]
    return await choose_option(context, "Answer which question?", options)


def _format_option(subject: AnswerSubject) -> str:
    if isinstance(subject, Question):
        return format_question(subject)
    return f"{subject.name} is blocked: {format_excerpt(subject.reason or '')}"
