"""`missiondeck review`, `approve` and `request-changes`."""

import click

from missiondeck.errors import MissiondeckError, convert_to_incomplete
from missiondeck.missions.interfaces import MissionOwner, MissionSource, resolve_mission_id
from missiondeck.missions.protocol import ids
from missiondeck.review import poll
from missiondeck_console.cli.output import (
    json_option,
    print_json,
    print_lines,
    print_outcome,
    print_warning,
)
from missiondeck_console.cli.signing import passphrase_option, read_passphrase
from missiondeck_console.cli.sources import pass_source
lazy from missiondeck.acp.folder import read_folder
lazy from missiondeck.acp.templates import render_all_prompts
lazy from missiondeck.bridge.approval_copies import get_approval_path, restore_approval_copies
lazy from missiondeck.bridge.git.tags import get_tag_name, read_stored_tag
lazy from missiondeck.missions.sources import unlock_owner
lazy from missiondeck.missions.workspace import Workspace
lazy from missiondeck.review import signoff
lazy from missiondeck.review.comments import format_feedback, parse_comment_argument
lazy from missiondeck.review.files import list_review_files
lazy from missiondeck_console.presentation.review_report import format_report
lazy from missiondeck_console.presentation.review_terms import serialize_record_terms

_revision_option = click.option(
    "--revision", type=int, required=True, help="The revision that you reviewed."
)


@click.command()
@click.argument("mission")
@click.option("--diff", "include_diff", is_flag=True, help="Also print the change as a diff.")
@click.option(
    "--since-request",
    "is_incremental",
    is_flag=True,
    help="Print the diff since your last change request, instead of against the base commit.",
)
@pass_source("artifacts", "registry")
@json_option
def review(
    source: MissionSource, mission: str, include_diff: bool, is_incremental: bool, as_json: bool
) -> None:
    """Poll a Mission for go or no-go, and list what you would sign.

    MISSION is an id, a short id or a title. The exit code is 0 whatever the verdict.

    \b
    Examples:
      missiondeck review 3fa9c1d2
      missiondeck review mission:auth --source authority.sqlite
    """
    result = poll.review(source, resolve_mission_id(source, mission))
    if source.workspace and result.view.approval_status == "verified":
        _restore_copies(source.workspace, result.view.mission.id)
    if as_json:
        print_json(_serialize_review(result))
    else:
        include_diff = include_diff or is_incremental
        print_lines(format_report(result, include_diff=include_diff, is_incremental=is_incremental))


@click.command()
@click.argument("mission")
@_revision_option
@click.option(
    "--artifact",
    "hashes",
    metavar="HASH",
    multiple=True,
    help="An Artifact that you reviewed. Repeat it for each one.",
)
@click.option("--digest", metavar="HASH", help="The digest of all the Artifacts, from `review`.")
@click.option("--waive", metavar="ID=REASON", multiple=True, help="Waive a no-go.")
@click.option("--comment", default="", help="Signed with the Approval.")
@pass_source("artifacts", "key")
@passphrase_option
@json_option
def approve(
    source: MissionSource,
    mission: str,
    revision: int,
    hashes: tuple[str, ...],
    digest: str | None,
    waive: tuple[str, ...],
    comment: str,
    passphrase_stdin: bool,
    as_json: bool,
) -> None:
    """Sign one revision and one set of Artifacts.

    Neither has a default: `review` prints the command for what it showed you.

    \b
    Example:
      missiondeck approve 3fa9c1d2 --revision 14 --digest sha256:9f2c…
    """
    if bool(hashes) == bool(digest):
        raise click.UsageError("Pass either '--digest', or '--artifact' for each Artifact.")
    hashes = (digest,) if digest else hashes
    waivers = {check_id: reason for check_id, _, reason in (text.partition("=") for text in waive)}
    mission_id = resolve_mission_id(source, mission)
    owner = _prompt_for_owner(source, passphrase_stdin)
    approval = signoff.approve(owner, mission_id, revision, hashes, waivers, comment)
    lines = [f"Approved Mission {ids.shorten_id(mission_id)} at revision {revision}."]
    if workspace := source.workspace:
        if _restore_copies(workspace, mission_id):
            path = get_approval_path(workspace, mission_id)
            lines.append(f"The Approval is in {path}. To verify it: missiondeck verify --help")
        if read_stored_tag(workspace, mission_id):
            short_id = ids.shorten_id(mission_id)
            lines.append(
                f"Signed the tag {get_tag_name(mission_id)}. Next: missiondeck merge {short_id}"
            )
    else:
        lines.append(
            "The SDK has recorded it. It stores no human's key, so it shows as unverified."
        )
    print_outcome(as_json, approval, lines)


@click.command("request-changes")
@click.argument("mission")
@_revision_option
@click.option("--message", help="What must change. Required without --comment.")
@click.option(
    "--comment",
    "comment_arguments",
    metavar="PATH:LINE=TEXT",
    multiple=True,
    help="A comment, sent with the quoted line. LINE may be FIRST-LAST. Repeat it for each one.",
)
@pass_source("artifacts", "key")
@passphrase_option
@json_option
def request_changes(
    source: MissionSource,
    mission: str,
    revision: int,
    message: str | None,
    comment_arguments: tuple[str, ...],
    passphrase_stdin: bool,
    as_json: bool,
) -> None:
    """Return a submitted Mission to its agents. An adopted folder gets a new round.

    \b
    Examples:
      missiondeck request-changes 3fa9c1d2 --revision 14 --message "Keep files for 24 hours."
      missiondeck request-changes 3fa9c1d2 --revision 14 --comment "cli.py:499=Name the program."
    """
    if message is None and not comment_arguments:
        raise click.UsageError("Missing option '--message' or '--comment'.")
    mission_id, message = resolve_mission_id(source, mission), message or ""
    if comment_arguments:
        files = list_review_files(poll.review(source, mission_id, is_read_only=True)).files
        comments = [parse_comment_argument(argument, files) for argument in comment_arguments]
        message = format_feedback(message, comments)
    owner = _prompt_for_owner(source, passphrase_stdin)
    round_path = signoff.request_changes(owner, mission_id, revision, message)
    with convert_to_incomplete(
        "The change request is recorded, but its result cannot be read",
        "See: missiondeck status",
        mission=mission_id,
    ):
        reopened = source.get_view(mission_id).mission
        prompts = render_all_prompts(read_folder(round_path)) if round_path else {}
    lines = [
        f"Mission {ids.shorten_id(mission_id)} is active again, at revision {reopened.revision}."
    ]
    if round_path:
        lines.append(f"It continues in {round_path}, which no agent has joined. Restart them:")
        lines += [line for prompt in prompts.values() for line in ("", *prompt.splitlines())]
    document = {
        "mission": mission_id,
        "state": reopened.state,
        "revision": reopened.revision,
        "folder": round_path and str(round_path),
        "prompts": prompts,
    }
    print_outcome(as_json, document, lines)


def _restore_copies(workspace: Workspace, mission_id: str) -> bool:
    """Return whether the files of the Approval exist. Warn if they cannot be written."""
    try:
        restore_approval_copies(workspace, mission_id)
    except (MissiondeckError, OSError) as error:
        print_warning(
            f"The store holds the Approval, but its copy cannot be written: {error}. "
            "Fix the cause, then run: missiondeck sync"
        )
        return False
    return get_approval_path(workspace, mission_id).is_file()


def _prompt_for_owner(source: MissionSource, passphrase_stdin: bool) -> MissionOwner:
    source.get_signing_key_file()  # Fail before the prompt if there is no key to unlock.
    return unlock_owner(source, read_passphrase(passphrase_stdin))


def _serialize_review(result: poll.Review) -> dict[str, object]:
    changes, blobs = poll.list_changes_since_request(result), result.source.blobs
    return {
        "mission": result.view.mission.id,
        "title": result.record.title,
        "objective": result.record.objective,
        "goalHash": result.record.goal_hash,
        "state": result.view.mission.state,
        "approval": result.view.approval_status,
        "revision": result.revision,
        "digest": result.digest,
        "go": result.go,
        "git": (manifest := result.manifest)
        and {
            "base": manifest.base,
            "commit": manifest.commit,
            "tree": manifest.tree,
            "changes": [
                {"path": change.path, "status": change.status, "oldPath": change.old_path}
                for change in manifest.changes
            ],
        },
        "checks": [
            {
                "id": check.id,
                "name": check.name,
                "go": check.go,
                "detail": check.detail,
                "causes": [
                    {"text": cause.text, "kind": cause.kind, "target": cause.target}
                    for cause in check.causes
                ],
                "waivable": check.waivable,
                "observations": [observation.text for observation in check.observations],
            }
            for check in result.checks
        ],
        "limits": result.limitations,
        **serialize_record_terms(result.record),
        "artifacts": [
            {
                "hash": ref.hash,
                "name": ref.name,
                "size": ref.size,
                "path": str(blobs.path(ref.hash)),
            }
            for ref in result.artifacts
        ],
        "changes": changes
        and [{"name": change.name, "status": change.status} for change in changes],
    }
