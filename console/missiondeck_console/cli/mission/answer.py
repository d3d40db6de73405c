"""The `mission answer` command."""

import click

from missiondeck.missions.domain.records import WorkItem
from missiondeck.missions.protocol import ids
from missiondeck_console.cli.mission.arguments import (
    mission_argument,
    open_mission,
    resolve_work_item,
    work_option,
)
from missiondeck_console.cli.mission.output import to_plain_lines
from missiondeck_console.cli.output import json_option, print_outcome
from missiondeck_console.cli.signing import passphrase_option, unlock_owner
lazy from missiondeck.bridge.answers import get_choice, select_answer_subject, send_answer
lazy from missiondeck_console.presentation.mission_questions import format_answer_subject


@click.command("answer")
@mission_argument
@click.argument("text", required=False)
@click.option(
    "--choice", type=click.IntRange(1), metavar="N", help="Answer with choice N instead of TEXT."
)
@click.option(
    "--question",
    "question_ref",
    metavar="ID",
    help="The question's digest or receipt id. Required if several are open.",
)
@work_option
@passphrase_option
@json_option
def answer_question(
    mission_ref: str,
    text: str | None,
    choice: int | None,
    question_ref: str | None,
    work_ref: str | None,
    passphrase_stdin: bool,
    as_json: bool,
) -> int:
    """Sign TEXT as the answer to an open question, or to a blocked WorkItem, which it unblocks.

    The question is printed before the passphrase prompt. The agent that asked receives the answer.

    \b
    Examples:
      missiondeck mission answer 3fa9c1d2 "Legal approved it." --question 5b0e7c41
      missiondeck mission answer 3fa9c1d2 "Use the staging key." --work deploy
    """
    if (text is None) == (choice is None):
        raise click.UsageError("Pass either TEXT or --choice N.")
    with open_mission(mission_ref) as (workspace, context):
        work_id = resolve_work_item(context, work_ref).id if work_ref else None
        subject = select_answer_subject(workspace, context.view, question_ref, work_id)
        text = text if choice is None else get_choice(subject, choice)
        click.echo("\n".join(to_plain_lines(format_answer_subject(subject))), err=True)
        send_answer(unlock_owner(workspace, passphrase_stdin), subject, text or "")
    document: dict[str, object] = {"mission": ids.get_mission_id(subject.group_id), "answer": text}
    if isinstance(subject, WorkItem):
        print_outcome(as_json, document | {"work": subject.id}, [f"Unblocked {subject.name}."])
    else:
        document |= {"question": subject.id, "receipt": subject.receipt_id}
        print_outcome(as_json, document, [f"Answered question {subject.short_id}."])
    return 0
