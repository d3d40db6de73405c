"""The `receipts triage` command."""

import sys

import click

from missiondeck.common.filesystem import (
    MAX_DOCUMENT_BYTES,
    STDIN_NAME,
    UnreadableFileError,
    read_stream,
)
from missiondeck.common.findings import get_exit_code
from missiondeck.receipts.catalog import CatalogEntry
from missiondeck.receipts.parsing.catalog_selector import CatalogSelector
from missiondeck.receipts.parsing.documents import is_utf16
from missiondeck.receipts.triage import classify
from missiondeck_console.cli.output import format_finding, json_option, print_result


@click.command("triage")
@click.option("--catalog", metavar="FILE", required=True, help="The catalog of failure codes.")
@click.option(
    "--layer", help="The part of the system that failed. Other layers' codes are skipped."
)
@json_option
def classify_signal(catalog: str, layer: str | None, as_json: bool) -> int:
    """Classify the failure signal on standard input as a code.

    A signal that matches no catalog entry gets a deterministic minted code.

    \b
    Example:
      make 2>&1 | missiondeck receipts triage --catalog failure_codes.json --layer build
    """
    selector = CatalogSelector(catalog)
    signal = read_stream(sys.stdin.buffer, MAX_DOCUMENT_BYTES)
    if is_utf16(signal):
        raise UnreadableFileError(STDIN_NAME, "is UTF-16, which no token would match; send UTF-8")
    result = classify(signal.decode("utf-8-sig", errors="replace"), selector.catalog, layer)
    entry = result.entry or CatalogEntry(result.code, layer or None)
    findings = [selector.warning] if selector.warning else []
    fields = {
        "code": result.code,
        "layer": entry.layer,
        "cause": result.cause,
        "next_command": entry.next_command,
        "recoverable": entry.recoverable,
        "token": result.token,
        "aliased_from": result.aliased_from,
    }
    lines = [f"{key:<13}{value}" for key, value in fields.items() if value is not None]
    if result.entry is None:
        lines.append("No entry matches. If this code recurs, add an entry or an alias for it.")
    document = {
        **fields,
        "minted": result.entry is None,
        "findings": [finding.to_json() for finding in findings],
    }
    print_result(as_json, document, [*map(format_finding, findings), *lines])
    return get_exit_code(findings)
