"""The `mission` commands that need no passphrase and do not change the Mission."""

import click

from missiondeck.missions.domain.graph import WorkGraph
from missiondeck.missions.domain.view import MessageWithText, MissionView
from missiondeck.missions.interfaces import MissionSource, get_readable_views
from missiondeck.missions.protocol import ids
from missiondeck_console.cli.mission.arguments import (
    load_mission,
    mission_argument,
    resolve_work_item,
    work_option,
)
from missiondeck_console.cli.mission.output import (
    serialize_mission,
    serialize_mission_summary,
    serialize_record,
    to_plain_lines,
)
from missiondeck_console.cli.output import json_option, print_result
from missiondeck_console.cli.sources import pass_source
from missiondeck_console.presentation import mission_messages
from missiondeck_console.presentation.mission_labels import format_local_time, format_mission_state
lazy from missiondeck.missions.history import History, HistoryEntry
lazy from missiondeck_console.presentation.mission_overview import format_mission
lazy from missiondeck_console.presentation.mission_work import format_work_item


@click.command("list")
@pass_source("artifacts", "registry")
@json_option
def list_missions(source: MissionSource, as_json: bool) -> int:
    """List the workspace's Missions, with each child under its parent.

    \b
    Example:
      missiondeck mission list
    """
    mission_ids = sorted(source.get_mission_versions())
    views_by_id = get_readable_views(source, mission_ids)
    unreadable_ids = [mission_id for mission_id in mission_ids if mission_id not in views_by_id]
    lines = [
        *map(_format_mission_row, views_by_id.values()),
        *(f"{mission_id} cannot be read. See: missiondeck check" for mission_id in unreadable_ids),
    ]
    document = {
        "missions": list(map(serialize_mission_summary, views_by_id.values())),
        "unreadable": unreadable_ids,
    }
    lines = lines or ["No Missions yet. See: missiondeck mission create --help"]
    print_result(as_json, document, lines)
    return 0


@click.command("show")
@mission_argument
@work_option
@click.option("--at", "sequence", type=int, metavar="SEQ", help="Show the state after this Event.")
@pass_source("artifacts", "registry")
@json_option
def show_mission(
    source: MissionSource,
    mission_ref: str,
    work_ref: str | None,
    sequence: int | None,
    as_json: bool,
) -> int:
    """Show a Mission's state, WorkItem graph, budget and members, or one WorkItem.

    \b
    Examples:
      missiondeck mission show 3fa9c1d2
      missiondeck mission show 3fa9c1d2 --work migrate --at 12
    """
    context = load_mission(source, mission_ref)
    if sequence is not None:
        context = context.replay_to(History(source, context.mission.id), sequence)
    if work_ref:
        item = resolve_work_item(context, work_ref)
        document, lines = serialize_record(item), format_work_item(context, item)
    else:
        document, lines = serialize_mission(context), format_mission(context)
    print_result(as_json, document, to_plain_lines(lines))
    return 0


@click.command("events")
@mission_argument
@click.option(
    "--after",
    "after_sequence",
    default=0,
    type=click.IntRange(0, 2**31),
    metavar="SEQ",
    help="List only Events after this sequence number.",
)
@pass_source("artifacts", "registry")
@json_option
def list_events(source: MissionSource, mission_ref: str, after_sequence: int, as_json: bool) -> int:
    """List a Mission's Events. In a workspace, --json prints the signed documents.

    \b
    Example:
      missiondeck mission events 3fa9c1d2 --after 20
    """
    mission_id = load_mission(source, mission_ref).mission.id
    documents = source.list_events(mission_id, after_sequence)
    entries = (HistoryEntry.from_event(source, mission_id, document) for document in documents)
    print_result(as_json, {"events": documents}, map(_format_event_row, entries))
    return 0


@click.command("messages")
@mission_argument
@pass_source("artifacts", "registry")
@json_option
def list_messages(source: MissionSource, mission_ref: str, as_json: bool) -> int:
    """List all Messages in each of a Mission's Conversations.

    \b
    Example:
      missiondeck mission messages 3fa9c1d2
    """
    documents, lines = [], []
    for work_id, entries in mission_messages.iter_conversations(load_mission(source, mission_ref)):
        for entry in entries:
            extra_fields = {"workItemId": work_id, "text": entry.text, "authority": False}
            documents.append(serialize_record(entry.message) | extra_fields)
            lines += _format_message(work_id, entry)
    print_result(as_json, {"messages": documents}, [*lines, mission_messages.NO_AUTHORITY_NOTICE])
    return 0


def _format_mission_row(view: MissionView) -> str:
    short_id = ids.shorten_id(view.mission.id)
    state_label, _ = format_mission_state(view)
    verified_count, planned_count = WorkGraph(view.work_items).progress
    progress = f"{verified_count}/{planned_count}"
    indent = "  " * short_id.count(".")
    return f"{short_id:<14} {state_label:<18} {progress:>5}  {indent}{view.mission.title}"


def _format_event_row(entry: HistoryEntry) -> str:
    local_time = format_local_time(entry.occurred_at)
    return f"{entry.sequence:>4}  {local_time}  {entry.actor} {entry.summary}"


def _format_message(work_id: str | None, entry: MessageWithText) -> list[str]:
    work_suffix = f" on {ids.shorten_id(work_id)}" if work_id else ""
    byline, *text_lines = to_plain_lines(
        [mission_messages.format_byline(entry), *mission_messages.format_message_text(entry)]
    )
    return [f"{ids.shorten_id(entry.message.id)}{work_suffix}  {byline}", *text_lines, ""]
