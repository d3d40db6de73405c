"""The `receipts catalog` command."""

import json

import click

from missiondeck.receipts.generated import export_builtin_catalog
from missiondeck_console.cli.output import json_option, print_json, write_output


@click.command("catalog")
@click.option("--merge", "base_path", metavar="FILE", help="Add them to a copy of this catalog.")
@json_option
def print_catalog(base_path: str | None, as_json: bool) -> int:
    """Print the catalog entries of the missiondeck_* codes, as a failure_codes.json.

    Other validators need them to accept the receipts that Missions generate.

    \b
    Example:
      missiondeck receipts catalog --merge failure_codes.json > merged.json
    """
    document = export_builtin_catalog(base_path)
    if as_json:
        print_json(document)
    else:
        write_output([json.dumps(document, indent=2), "\n"])  # It is ASCII, so it is sanitized.
    return 0
