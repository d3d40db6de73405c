"""The `mission extend` command."""

import click

from missiondeck_console.cli.mission.arguments import (
    mission_argument,
    open_mission,
    resolve_work_item,
    work_option,
)
from missiondeck_console.cli.mission.output import to_plain_lines
from missiondeck_console.cli.output import json_option, print_outcome
from missiondeck_console.cli.signing import passphrase_option, unlock_owner
lazy from missiondeck.missions.extension import extend_limits, parse_extension
lazy from missiondeck_console.presentation.mission_limits import format_extension


@click.command("extend")
@mission_argument
@work_option
@click.option(
    "--deadline", default="", metavar="TIME", help="A duration to add (2h), a time, or none."
)
@click.option(
    "--budget",
    multiple=True,
    metavar="AMOUNT",
    help="An amount to add: '$5', 500k (tokens), 2h or toolCalls=100. Repeatable.",
)
@passphrase_option
@json_option
def extend_mission(
    mission_ref: str,
    work_ref: str | None,
    deadline: str,
    budget: tuple[str, ...],
    passphrase_stdin: bool,
    as_json: bool,
) -> int:
    """Extend the deadline or raise the budget of a Mission, or of one WorkItem.

    Its ancestors are extended as far as necessary. Raising the budget of a blocked WorkItem
    unblocks it.

    \b
    Examples:
      missiondeck mission extend 3fa9c1d2 --deadline 2h
      missiondeck mission extend 3fa9c1d2 --work build --budget '$5' --budget 500k
    """
    with open_mission(mission_ref) as (workspace, context):
        target = context.mission if work_ref is None else resolve_work_item(context, work_ref)
        extension = parse_extension(target, context.now, deadline=deadline, budget=budget)
        click.echo("\n".join(to_plain_lines(format_extension(context, extension))), err=True)
        summaries = extend_limits(unlock_owner(workspace, passphrase_stdin), extension)
    document = {
        "mission": extension.mission_id,
        "work": extension.work_id,
        "deadline": extension.deadline,
        "budgetIncrease": extension.budget_increase,
        "events": summaries,
    }
    lines = summaries + [
        f"{item.name} has used its own budget. To raise that, pass --work {item.name}."
        for item in context.view.work_items
        if work_ref is None
        and item.state in ("queued", "active", "blocked")
        and extension.budget_increase.keys() & item.ledger.exhausted_dimensions
    ]
    print_outcome(as_json, document, lines)
    return 0
