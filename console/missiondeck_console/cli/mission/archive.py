"""The `mission archive` command."""

import sys

import click

from missiondeck.errors import MissiondeckError
from missiondeck.missions.interfaces import resolve_mission_id
from missiondeck.missions.protocol import ids
from missiondeck.missions.workspace import Workspace
from missiondeck.text import format_count, to_single_line
from missiondeck_console.cli.output import json_option, print_outcome
from missiondeck_console.cli.signing import passphrase_option, unlock_owner
lazy from missiondeck.missions.archival import archive_mission
lazy from missiondeck.projection.retention import list_archivable_ids


@click.command("archive")
@click.argument("mission_refs", metavar="[MISSION]...", nargs=-1)
@click.option(
    "--older-than",
    metavar="DURATION",
    help="Archive all that you approved or cancelled at least this long ago, such as 30d.",
)
@passphrase_option
@json_option
def archive_missions(
    mission_refs: tuple[str, ...], older_than: str | None, passphrase_stdin: bool, as_json: bool
) -> int:
    """Archive ended Missions, so that the console and `status` no longer read them.

    Nothing is deleted: `mission show`, `review`, `search`, `check` and `audit` still cover them.

    \b
    Examples:
      missiondeck mission archive 3fa9c1d2
      missiondeck mission archive --older-than 30d
    """
    if bool(mission_refs) == (older_than is not None):
        raise click.UsageError("Pass either MISSION or --older-than.", click.get_current_context())
    archived_ids, errors = [], {}
    with Workspace.find() as workspace:
        if older_than is None:
            mission_ids = [resolve_mission_id(workspace, ref) for ref in mission_refs]
        else:
            mission_ids = list_archivable_ids(workspace, older_than)
        if mission_ids:
            owner = unlock_owner(workspace, passphrase_stdin)
        for mission_id in dict.fromkeys(mission_ids):
            try:
                archive_mission(owner, mission_id)
                archived_ids.append(mission_id)
            except MissiondeckError as error:
                errors[mission_id] = error
    if errors and not archived_ids:
        raise next(iter(errors.values()))
    document = {"archived": archived_ids, "errors": {key: str(errors[key]) for key in errors}}
    print_outcome(as_json, document, [f"Archived {format_count(len(archived_ids), 'Mission')}."])
    for mission_id, failure in errors.items():
        message = f"warning: {ids.shorten_id(mission_id)} was not archived. {failure}"
        print(to_single_line(message), file=sys.stderr)
    return 1 if errors else 0
