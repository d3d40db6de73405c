"""`missiondeck merge`, `rework` and `tag`: what follows the approval of a commit."""

import click

from missiondeck.bridge.git.tags import get_tag_name
from missiondeck.missions.interfaces import resolve_mission_id
from missiondeck.missions.protocol import ids
from missiondeck.missions.workspace import Workspace
from missiondeck.review import merge as merging
from missiondeck_console.cli.check_progress import create_check_observer
from missiondeck_console.cli.output import json_option, print_outcome
from missiondeck_console.cli.signing import passphrase_option, unlock_owner


@click.command()
@click.argument("mission")
@click.option("--squash", is_flag=True, help="If the branch has moved, add no merge commit.")
@click.option("--into", metavar="BRANCH", help="Default: the Mission's target branch.")
@json_option
def merge(mission: str, squash: bool, into: str | None, as_json: bool) -> None:
    """Land an approved commit on its target branch.

    If the branch has moved, the Mission's checks run on the merged tree first. A conflict, a failed
    check or uncommitted work in the way changes nothing, and exits with 2. Nothing is pushed.

    \b
    Example:
      missiondeck merge 3fa9c1d2
    """
    with Workspace.find() as workspace:
        mission_id, observer = resolve_mission_id(workspace, mission), create_check_observer()
        result = merging.merge(workspace, mission_id, squash=squash, branch=into, observer=observer)
    short_id = ids.shorten_id(mission_id)
    state = "was already merged" if result.was_already_merged else "is merged"
    lines = [
        *(f"On the merged tree, {check.summary}." for check in result.checks),
        f"Mission {short_id} {state}: {result.branch} is at {result.commit[:12]}.",
        *(f"Cleanup {step}." for step in result.cleanup_steps),
        f"Push it with its tag: {merging.format_push_command(mission_id, result.branch)}",
    ]
    document = {
        "mission": mission_id,
        "branch": result.branch,
        "commit": result.commit,
        "tag": get_tag_name(mission_id),
        "alreadyMerged": result.was_already_merged,
    }
    print_outcome(as_json, document, lines)


@click.command()
@click.argument("mission")
@click.option("--message", default="", help="Further instructions for the agents.")
@passphrase_option
@json_option
def rework(mission: str, message: str, passphrase_stdin: bool, as_json: bool) -> None:
    """Send approved work that no longer merges back to its agents, as a follow-up Mission.

    \b
    Example:
      missiondeck rework 3fa9c1d2
    """
    with Workspace.find() as workspace:
        mission_id = resolve_mission_id(workspace, mission)
        merging.load_approved_commit(workspace, mission_id)  # Fail before the prompt.
        owner = unlock_owner(workspace, passphrase_stdin)
        follow_up_id = merging.create_rework(owner, mission_id, message)
    lines = [f"Created the follow-up Mission {ids.shorten_id(follow_up_id)}."]
    print_outcome(as_json, {"mission": follow_up_id}, lines)


@click.command()
@click.argument("mission")
@passphrase_option
@json_option
def tag(mission: str, passphrase_stdin: bool, as_json: bool) -> None:
    """Sign the tag of an approved commit, if `approve` was interrupted before it did.

    \b
    Example:
      missiondeck tag 3fa9c1d2
    """
    with Workspace.find() as workspace:
        mission_id = resolve_mission_id(workspace, mission)
        merging.load_approved_commit(workspace, mission_id)  # Fail before the prompt.
        name = merging.tag_approved_commit(unlock_owner(workspace, passphrase_stdin), mission_id)
    print_outcome(as_json, {"mission": mission_id, "tag": name}, [f"Signed the tag {name}."])
