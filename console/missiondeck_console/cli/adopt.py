"""`missiondeck adopt` and `sync`: git branches and ACP folders as Missions."""

from collections.abc import Iterable, Iterator
from functools import partial

import click

from missiondeck.bridge.approval_copies import restore_approval_copies
from missiondeck.bridge.mission_receipts import MissionReceiptGenerator
from missiondeck.errors import MissiondeckError, convert_to_incomplete
from missiondeck.missions.protocol import ids
from missiondeck.missions.workspace import Workspace
from missiondeck_console.cli.check_progress import create_check_observer
from missiondeck_console.cli.git_options import base_option, check_option
from missiondeck_console.cli.output import json_option, print_outcome, print_warning
from missiondeck_console.cli.signing import passphrase_option, unlock_owner
lazy from missiondeck.bridge import adopt as adoption
lazy from missiondeck.bridge import follow
lazy from missiondeck.bridge.git.branches import adopt_branch, require_adoptable_branch


@click.command()
@click.argument("folder", type=click.Path(), required=False)
@click.option("--branch", metavar="REF", help="Adopt this branch instead of a folder.")
@base_option
@check_option
@passphrase_option
@json_option
def adopt(
    folder: str | None,
    branch: str | None,
    base: str | None,
    checks: tuple[str, ...],
    passphrase_stdin: bool,
    as_json: bool,
) -> None:
    """Create a Mission for a git branch or an ACP folder, so that you can approve it.

    A branch is submitted as one commit once its checks have run, and again whenever it moves.

    A folder's gates become the definition of done. Once the folder is completed and valid, its
    files are pinned and the Mission is submitted. The folder is never written to.

    \b
    Examples:
      missiondeck adopt --branch add-exports --check "pytest -q"
      missiondeck adopt .acp/customer-exports
    """
    if (folder is None) == (branch is None) or (folder is not None and (base or checks)):
        raise click.UsageError("Pass either FOLDER, or --branch with any --base and --check.")
    with Workspace.find() as workspace:
        if folder is not None:
            adoption.require_adoptable_folder(workspace, folder)
            mission_id = adoption.adopt(unlock_owner(workspace, passphrase_stdin), folder)
        else:
            assert branch is not None
            adoptable = require_adoptable_branch(workspace, branch, base)
            owner = unlock_owner(workspace, passphrase_stdin)
            mission_id = adopt_branch(owner, adoptable, checks, create_check_observer())
        with convert_to_incomplete(
            f"Mission {ids.shorten_id(mission_id)} was created, but cannot be read",
            "See: missiondeck status",
            mission=mission_id,
        ):
            mission = workspace.get_view(mission_id).mission
    short_id = ids.shorten_id(mission_id)
    next_step = (
        f"It is submitted at revision {mission.revision}. Next: missiondeck review {short_id}"
        if mission.submission
        else "Once it is completed and valid, `missiondeck sync` or an open console submits it."
    )
    document = {"mission": mission_id, "state": mission.state, "revision": mission.revision}
    print_outcome(
        as_json, document, [f"Adopted {folder or branch} as Mission {short_id}.", next_step]
    )


@click.command()
@json_option
def sync(as_json: bool) -> int:
    """Synchronise Missions with their git branches and ACP folders.

    Submits a branch that has moved or a folder that has completed, withdraws the submission of a
    folder that has changed, deletes finished worktrees, and restores tags, receipts and Approvals.
    An open console does this automatically.

    \b
    Example:
      missiondeck sync
    """
    with Workspace.find() as workspace:
        mission_ids = list(workspace.get_mission_versions())
        results = follow.sync(workspace, observer=create_check_observer())
        copy_errors = list(_write_copies(workspace, mission_ids))
    for message in copy_errors:
        print_warning(message)
    lines = [
        f"{ids.shorten_id(result.mission_id)}: {result.error or '; '.join(result.steps)}"
        for result in results
    ]
    missions = [
        {"id": result.mission_id, "steps": result.steps, "error": result.error}
        for result in results
    ]
    print_outcome(
        as_json,
        {"missions": missions},
        lines or ["Every Mission is up to date." if copy_errors else "Everything is up to date."],
    )
    has_errors = any(result.error for result in results)
    if has_errors and not any(result.steps for result in results):
        return 2
    return 1 if has_errors or copy_errors else 0


def _write_copies(workspace: Workspace, mission_ids: Iterable[str]) -> Iterator[str]:
    """Write the missing files in `.missiondeck/`, and yield a message for each failure."""
    generator = MissionReceiptGenerator(workspace)
    for mission_id in mission_ids:
        for write_files in (partial(restore_approval_copies, workspace), generator.write_files):
            try:
                write_files(mission_id)
            except (MissiondeckError, OSError) as error:
                yield (
                    f"A file of Mission {ids.shorten_id(mission_id)} cannot be written: {error}. "
                    "Fix the cause, then run: missiondeck sync"
                )
