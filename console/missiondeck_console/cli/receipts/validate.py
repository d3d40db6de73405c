"""The `receipts validate` command."""

import sys

import click

from missiondeck.common.filesystem import STDIN_NAME
from missiondeck.common.findings import get_exit_code
from missiondeck.receipts.folder import check_has_receipts, scan, scan_stream
from missiondeck_console.cli.output import format_finding, json_option, print_result
from missiondeck_console.cli.receipts.common import catalog_option

_SUMMARY_BY_EXIT_CODE = {
    0: "The structure is valid. Parents were not resolved.",
    1: "The structure is valid, with warnings. Parents were not resolved.",
    2: "The structure is invalid.",
}


@click.command("validate")
@click.argument("path")
@catalog_option
@json_option
def validate_structure(path: str, catalog: str | None, as_json: bool) -> int:
    """Check only the structure of the envelope in PATH, without looking for its parents.

    PATH is a file, or - for standard input. Exits 2 if an envelope is malformed or there is none,
    else 1 if there is a warning.

    \b
    Example:
      missiondeck receipts validate handoff.json
    """
    index = scan_stream(sys.stdin.buffer, catalog) if path == "-" else scan(path, catalog)
    findings = [
        *index.list_structure_findings(),
        *check_has_receipts(index, STDIN_NAME if path == "-" else path),
    ]
    exit_code = get_exit_code(findings)
    document = {"valid": exit_code < 2, "findings": [finding.to_json() for finding in findings]}
    lines = [*map(format_finding, findings), _SUMMARY_BY_EXIT_CODE[exit_code]]
    print_result(as_json, document, lines)
    return exit_code
