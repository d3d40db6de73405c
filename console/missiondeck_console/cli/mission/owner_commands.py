"""The `mission` commands that the owner signs."""

import copy
import sys

import click

from missiondeck.errors import MissiondeckError
from missiondeck.missions.domain.questions import resolve_redaction_target
from missiondeck.missions.domain.records import WorkItem
from missiondeck.missions.interfaces import resolve_mission_id
from missiondeck.missions.protocol import ids
from missiondeck.missions.workspace import Workspace
from missiondeck_console.cli.brief_options import add_brief_options
from missiondeck_console.cli.git_options import base_option, check_option
from missiondeck_console.cli.mission.arguments import (
    mission_argument,
    open_mission,
    resolve_work_item,
    work_option,
)
from missiondeck_console.cli.mission.output import to_plain_lines
from missiondeck_console.cli.output import json_option, print_outcome
from missiondeck_console.cli.signing import passphrase_option, unlock_owner
lazy from missiondeck.missions.briefs import MissionBrief
lazy from missiondeck.missions.git_terms import resolve_git_terms
lazy from missiondeck_console.presentation.mission_work import format_execution_terms

_reason_option = click.option("--reason", required=True, help="The reason, which agents can read.")


@click.command("create")
@click.argument("file", required=False, type=click.Path())
@click.option("--objective", help="The goal of the Mission.")
@click.option("--coordinator", metavar="AGENT", help="A registered Agent.")
@add_brief_options
@base_option
@check_option
@passphrase_option
@json_option
def create_mission(
    file: str | None,
    budget: tuple[str, ...],
    permit: tuple[str, ...],
    base: str | None,
    checks: tuple[str, ...],
    follow_up: str | None,
    passphrase_stdin: bool,
    as_json: bool,
    **brief_fields: object,
) -> int:
    """Create a root Mission, from a TOML FILE or from options.

    \b
    Examples:
      missiondeck mission create mission.toml
      missiondeck mission create --objective "Ship exports" \\
          --done "Exports match the UI" --coordinator lead
    """
    has_brief_options = any((budget, permit, checks, *brief_fields.values()))
    if bool(file) == has_brief_options:
        raise click.UsageError(
            "Pass either a TOML file, or --objective, --done and --coordinator.",
            click.get_current_context(),
        )
    if file:
        brief = MissionBrief.from_toml(file)
    else:
        brief = MissionBrief.from_options(budget, permit, checks=checks, **brief_fields)
    with Workspace.find() as workspace:
        if base is not None:
            brief = copy.replace(brief, git=resolve_git_terms(workspace.worktree_root, base))
        predecessor_id = None if follow_up is None else resolve_mission_id(workspace, follow_up)
        owner = unlock_owner(workspace, passphrase_stdin)
        mission_id = owner.create_mission(brief, follow_up_of=predecessor_id)
    lines = [f"Created Mission {ids.shorten_id(mission_id)}."]
    print_outcome(as_json, {"mission": mission_id}, lines)
    return 0


@click.command("say")
@mission_argument
@click.argument("text")
@work_option
@passphrase_option
@json_option
def post_directive(
    mission_ref: str, text: str, work_ref: str | None, passphrase_stdin: bool, as_json: bool
) -> int:
    """Post a directive. Like any Message, it does not authorize anything.

    \b
    Example:
      missiondeck mission say 3fa9c1d2 "Do not change the billing tables."
    """
    with open_mission(mission_ref) as (workspace, context):
        work_id = None if work_ref is None else resolve_work_item(context, work_ref).id
        owner = unlock_owner(workspace, passphrase_stdin)
        message_id = owner.post_message(context.mission.id, text, work_id)
    print_outcome(as_json, {"message": message_id}, [f"Posted {ids.shorten_id(message_id)}."])
    return 0


@click.command("redact")
@mission_argument
@click.argument("message")
@_reason_option
@passphrase_option
@json_option
def redact_message(
    mission_ref: str, message: str, reason: str, passphrase_stdin: bool, as_json: bool
) -> int:
    """Permanently delete the text of a Message, or of a question and its answer.

    MESSAGE is an id from `mission messages`, or a question's id from `mission show`.

    \b
    Example:
      missiondeck mission redact 3fa9c1d2 5b0e7c41d9a2f3861c07e5d4 --reason "A leaked token"
    """
    with open_mission(mission_ref) as (workspace, context):
        with workspace.authority.read_state() as state:
            message_id = resolve_redaction_target(state, context.mission.id, message)
        owner = unlock_owner(workspace, passphrase_stdin)
        owner.redact_message(context.mission.id, message_id, reason)
    print_outcome(as_json, {"redacted": message_id}, ["Redacted."])
    return 0


@click.command("grant")
@mission_argument
@click.argument("work_ref", metavar="WORK")
@click.option(
    "--minutes",
    default=60,
    show_default=True,
    type=click.IntRange(1, 1_000_000),
    help="Lifetime of the approval.",
)
@click.option(
    "--epoch",
    type=int,
    help="The ownership epoch that you reviewed. Required unless stdin is a terminal.",
)
@passphrase_option
@json_option
def grant_execution(
    mission_ref: str,
    work_ref: str,
    minutes: int,
    epoch: int | None,
    passphrase_stdin: bool,
    as_json: bool,
) -> int:
    """Grant a time-limited execution approval to the current holder of the WorkItem WORK.

    The holder, contract, resources and risk are printed before the passphrase prompt.

    \b
    Example:
      missiondeck mission grant 3fa9c1d2 migrate --minutes 30
    """
    with open_mission(mission_ref) as (workspace, context):
        item = resolve_work_item(context, work_ref)
        click.echo("\n".join(to_plain_lines(format_execution_terms(context, item))), err=True)
        _require_reviewed_epoch(item, epoch)
        owner = unlock_owner(workspace, passphrase_stdin)
        approval = owner.grant_execution(context.mission, item, seconds=minutes * 60)
    lines = [f"{ids.shorten_id(item.holder or '')} may now run {item.name}."]
    print_outcome(as_json, approval, lines)
    return 0


@click.command("coordinator")
@mission_argument
@click.argument("agent")
@passphrase_option
@json_option
def replace_coordinator(mission_ref: str, agent: str, passphrase_stdin: bool, as_json: bool) -> int:
    """Assign AGENT as Coordinator. The previous Coordinator is fenced immediately.

    \b
    Example:
      missiondeck mission coordinator 3fa9c1d2 planner
    """
    with open_mission(mission_ref) as (workspace, context):
        unlock_owner(workspace, passphrase_stdin).replace_coordinator(context.mission.id, agent)
    lines = [f"{agent} now coordinates {context.mission.title}."]
    print_outcome(as_json, {"coordinator": ids.build_agent_id(agent)}, lines)
    return 0


@click.command("cancel")
@mission_argument
@work_option
@_reason_option
@passphrase_option
@json_option
def cancel_mission(
    mission_ref: str, work_ref: str | None, reason: str, passphrase_stdin: bool, as_json: bool
) -> int:
    """Cancel a Mission with its unfinished work and children, or one WorkItem.

    \b
    Example:
      missiondeck mission cancel 3fa9c1d2 --work migrate --reason "Not this quarter"
    """
    with open_mission(mission_ref) as (workspace, context):
        # An empty --work must fail, not cancel the whole Mission.
        item = None if work_ref is None else resolve_work_item(context, work_ref)
        owner = unlock_owner(workspace, passphrase_stdin)
        if item:
            owner.cancel_work_item(item.id, reason)
        else:
            owner.cancel_mission(context.mission.id, reason)
    cancelled_id = (item or context.mission).id
    lines = [f"Cancelled {ids.shorten_id(cancelled_id)}."]
    print_outcome(as_json, {"cancelled": cancelled_id}, lines)
    return 0


def _require_reviewed_epoch(item: WorkItem, epoch: int | None) -> None:
    """Raise unless `epoch` is `item`'s ownership epoch, or is None on a terminal.

    A piped passphrase is supplied before the terms are printed, so `epoch` must identify them.
    """
    if epoch == item.ownership_epoch or (epoch is None and sys.stdin.isatty()):
        return
    cause = "--epoch is missing" if epoch is None else f"--epoch {epoch} is not current"
    raise MissiondeckError(
        f"Nothing was signed: {cause}. To approve the terms above, "
        f"pass --epoch {item.ownership_epoch}."
    )
