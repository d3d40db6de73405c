"""`missiondeck agent revoke`."""

import click

from missiondeck_console.cli.output import json_option, print_outcome, print_warning
from missiondeck_console.cli.signing import passphrase_option, unlock_owner
lazy from missiondeck.agents.refs import format_work_ref
lazy from missiondeck.missions.protocol import ids
lazy from missiondeck.missions.revocation import revoke_agent
lazy from missiondeck.missions.workspace import Workspace


@click.command("revoke")
@click.argument("name")
@click.option("--reason", default="", help="Why, for the record.")
@passphrase_option
@json_option
def revoke(name: str, reason: str, passphrase_stdin: bool, as_json: bool) -> int:
    """Revoke an Agent permanently, as the owner: end its sessions and reopen its work.

    \b
    Example:
      missiondeck agent revoke builder --reason "Its key was leaked"
    """
    with Workspace.find() as workspace:
        result = revoke_agent(unlock_owner(workspace, passphrase_stdin), name, reason)
    reopened = list(map(format_work_ref, result.reopened_work_ids))
    coordinated = list(map(ids.shorten_id, result.coordinated_mission_ids))
    errors = {ids.shorten_id(key): error for key, error in result.errors_by_mission_id.items()}
    lines = [
        f"Revoked {name}. Its sessions and tokens have ended.",
        *(f"Reopened {work} for another Worker." for work in reopened),
        *(
            f"It coordinates {mission}. Run: missiondeck mission coordinator {mission} AGENT"
            for mission in coordinated
        ),
    ]
    document = {"agent": name, "reopened": reopened, "coordinates": coordinated, "errors": errors}
    print_outcome(as_json, document, lines)
    for mission, error in errors.items():
        print_warning(f"{name} is still a member of {mission}. {error}")
    return 1 if errors else 0
