"""`missiondeck mission mark`."""

import click

from missiondeck.errors import MissiondeckError
from missiondeck.missions.interfaces import MissionSource, resolve_mission_id
from missiondeck_console.cli.mission.arguments import mission_argument
from missiondeck_console.cli.output import json_option, print_outcome, print_result
from missiondeck_console.cli.signing import passphrase_option, unlock_owner
from missiondeck_console.cli.sources import pass_source
lazy from missiondeck.crypto.keys import PrivateKey
lazy from missiondeck.review.comments import create_comment, format_feedback, group_comments
lazy from missiondeck.review.files import ReviewFile, list_review_files
lazy from missiondeck.review.marks import Comment, ReviewMarks, ViewedMark
lazy from missiondeck.review.poll import review

_GLYPHS = {"viewed": "✓", "unconfirmed": "?", "unviewed": "○"}
_UNCONFIRMED_NOTICE = "? is a mark that your key has not signed, so it does not count. Use --sign."


@click.command("mark")
@mission_argument
@click.argument("name", metavar="[FILE]", required=False)
@click.option(
    "--viewed/--not-viewed", default=None, help="The mark is cleared when the file changes."
)
@click.option("--note", help="A note for your change request. An empty value removes the note.")
@click.option("--sign", is_flag=True, help="Ask for the passphrase, so that the mark counts.")
@pass_source("artifacts", "registry")
@passphrase_option
@json_option
def mark_file(
    source: MissionSource,
    mission_ref: str,
    name: str | None,
    viewed: bool | None,
    note: str | None,
    sign: bool,
    passphrase_stdin: bool,
    as_json: bool,
) -> int:
    """Mark FILE as viewed or add a note to it, and list all marks.

    Any process can run this command. A mark or note is therefore shown as unconfirmed unless you
    sign it, with --sign or --passphrase-stdin.

    \b
    Example:
      missiondeck mission mark 3fa9c1d2 adr.md --viewed --sign --note "Name the retention period."
    """
    current = review(source, resolve_mission_id(source, mission_ref))
    marks = ReviewMarks(source, current.view.mission)
    files = [file for file in list_review_files(current).files if file.role != "dropped"]
    if (name, viewed, note) != (None, None, None):
        file = _find_file(files, name, mission_ref)
        key = _unlock_key(source, passphrase_stdin) if sign or passphrase_stdin else None
        entries: list[ViewedMark | Comment] = []
        if viewed is not None:
            entries.append(marks.set_viewed(file.change, viewed))
        if note is not None:
            entries.append(comment := create_comment(file, note))
            marks.replace_comments(_group_notes(marks, files)[file], comment)
        if key:
            marks.sign_entries(key, entries)
    documents, lines = [], []
    for file, notes in _group_notes(marks, files).items():
        state = marks.get_viewed_state(file.change)
        text = "\n".join(item.text for item in notes) or None
        documents.append(
            {
                "name": file.change.path,
                "hash": _get_hash(file),
                "viewed": state != "unviewed",
                "confirmed": state == "viewed",
                "note": text,
            }
        )
        lines.append(f"{_GLYPHS[state]} {file.label}  {text or ''}".rstrip())
    if any(document["viewed"] and not document["confirmed"] for document in documents):
        lines.append(_UNCONFIRMED_NOTICE)
    feedback = format_feedback("", marks.comments)
    print_output = print_result if (viewed, note) == (None, None) else print_outcome
    print_output(as_json, {"artifacts": documents, "feedback": feedback}, lines)
    return 0


def _find_file(files: list[ReviewFile], name: str | None, mission_ref: str) -> ReviewFile:
    matches = [
        file for file in files if name and name in (file.change.path, file.label, _get_hash(file))
    ]
    if len(matches) != 1:
        cause = f"{name} matches {len(matches)} files" if name else "FILE is missing"
        raise MissiondeckError(
            f"{cause}. Pass the name or hash of one file. "
            f"See: missiondeck mission mark {mission_ref}"
        )
    return matches[0]


def _get_hash(file: ReviewFile) -> str | None:
    return file.change.new.hash if file.change.new else None


def _group_notes(marks: ReviewMarks, files: list[ReviewFile]) -> dict[ReviewFile, list[Comment]]:
    """Map each of `files` to its comments on the whole file."""
    grouped = group_comments((item for item in marks.comments if not item.first_line), files)
    return {file: grouped.get(file.key, []) for file in files}


def _unlock_key(source: MissionSource, passphrase_stdin: bool) -> PrivateKey:
    if source.workspace is None:
        raise MissiondeckError(
            f"{source.name} has no pinned owner key, so a mark cannot be signed. Omit --sign."
        )
    return unlock_owner(source.workspace, passphrase_stdin).signer.key
