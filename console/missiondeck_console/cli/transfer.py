"""`missiondeck export` and `import`: backups, and moving a workspace between stores."""

from pathlib import Path

import click

from missiondeck.errors import convert_to_incomplete
from missiondeck.missions.backup import export_workspace, import_workspace
from missiondeck.missions.storage.archive import ArchiveSummary
from missiondeck.missions.workspace import Workspace
from missiondeck.text import format_count
from missiondeck_console.cli.output import json_option, print_outcome, print_warning
from missiondeck_console.cli.workspace import (
    FILE_PATH,
    add_owner_key_options,
    print_workspace,
    read_owner_key_options,
    store_option,
)


@click.command()
@click.argument("file", type=FILE_PATH)
@json_option
def export(file: Path, as_json: bool) -> int:
    """Write the whole workspace to FILE, as one snapshot. Agents can keep working.

    FILE holds the key that signs Events, so keep it private. It does not hold the owner's key.

    \b
    Example:
      missiondeck export ~/backups/shop.zip
    """
    with Workspace.find() as workspace:
        summary = export_workspace(workspace, file)
    document = {"file": str(file.absolute()), **_serialize_summary(summary)}
    print_outcome(as_json, document, [f"Exported {_format_contents(summary)} to {file}."])
    return _report_altered_artifacts(summary)


@click.command("import")
@click.argument("file", type=FILE_PATH)
@store_option
@add_owner_key_options
@json_option
def import_(
    file: Path,
    store: str | None,
    public_file: Path | None,
    key_file: Path | None,
    passphrase_stdin: bool,
    as_json: bool,
) -> int:
    """Create a workspace in this directory from an export. Never overwrites one.

    The owner's key is the one already pinned on this machine, unless you give it.

    \b
    Example:
      missiondeck import ~/backups/shop.zip --store postgresql://deck@db.example.com/shop
    """
    key = read_owner_key_options(public_file, key_file, passphrase_stdin)
    summary = import_workspace(".", file, key=key, store=store)
    with (
        convert_to_incomplete(
            f"{file} was imported, but the workspace cannot be opened", "Run: missiondeck audit"
        ),
        Workspace.find() as workspace,
    ):
        headline = f"Imported {_format_contents(summary)} into {workspace.root}."
        print_workspace(workspace, as_json, headline, _serialize_summary(summary))
    return _report_altered_artifacts(summary)


def _serialize_summary(summary: ArchiveSummary) -> dict[str, object]:
    return {
        "events": summary.event_count,
        "artifacts": summary.artifact_count,
        "altered": summary.altered_hashes,
    }


def _format_contents(summary: ArchiveSummary) -> str:
    events = format_count(summary.event_count, "Event")
    return f"{events} and {format_count(summary.artifact_count, 'Artifact')}"


def _report_altered_artifacts(summary: ArchiveSummary) -> int:
    for content_hash in summary.altered_hashes:
        print_warning(f"{content_hash} has been altered. Run: missiondeck audit")
    return 1 if summary.altered_hashes else 0
