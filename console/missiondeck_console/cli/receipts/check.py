"""The `receipts check` command."""

import gc
import os
import sys
from collections.abc import Iterator

import click

from missiondeck.common.filesystem import STDIN_NAME
from missiondeck.common.findings import Finding, get_exit_code
from missiondeck.receipts.folder import check_has_receipts, scan, scan_stream
from missiondeck.receipts.index import ReceiptIndex
from missiondeck.receipts.queries.statuses import list_next_commands
from missiondeck.receipts.records import SUSPECT_REASON, Receipt
from missiondeck.text import format_count, format_excerpt
from missiondeck_console.cli.output import format_finding, json_option, print_json, print_lines
from missiondeck_console.cli.receipts.common import catalog_option, serialize_edge_statuses


@click.command("check")
@click.argument("path")
@catalog_option
@json_option
def check_receipts(path: str, catalog: str | None, as_json: bool) -> int:
    """Validate the receipts in PATH, and resolve their chains.

    PATH is a file, a directory, or - for standard input. Exits 2 if any receipt is invalid or
    untrusted, or if a file or standard input has no receipt or status; else 1 if there is a
    warning.

    \b
    Example:
      missiondeck receipts check runs/ --catalog failure_codes.json
    """
    gc.disable()  # The index lives until the process exits, so collections would free nothing.
    index = scan_stream(sys.stdin.buffer, catalog) if path == "-" else scan(path, catalog)
    findings = index.list_findings()
    if path == "-" or not os.path.isdir(path):
        findings += check_has_receipts(index, STDIN_NAME if path == "-" else path)
    if as_json:
        print_json(_serialize_report(index, findings))
    else:
        print_lines(_format_report(index, findings))
    return get_exit_code(findings)


def _serialize_report(index: ReceiptIndex, findings: list[Finding]) -> dict[str, object]:
    return {
        "receipts": [_serialize_trust(index, receipt) for receipt in index.list_receipts()],
        "counts": index.counts(),
        "findings": [finding.to_json() for finding in findings],
        "next_commands": [
            {"id": copy.id, "file": copy.source, "line": copy.line, "command": command}
            for copy, command in list_next_commands(index)
        ],
        "observations": index.count_observations(),
    }


def _serialize_trust(index: ReceiptIndex, receipt: Receipt) -> dict[str, object]:
    copy = receipt.primary_copy
    return {
        "id": copy.id,
        "trust": receipt.trust,
        "edges": serialize_edge_statuses(receipt),
        "file": copy.source,
        "line": copy.line,
        **({"suspect": True} if index.is_suspect(receipt) else {}),
    }


def _format_report(index: ReceiptIndex, findings: list[Finding]) -> Iterator[str]:
    yield from map(format_finding, findings)
    for receipt in index.list_suspects():
        name = format_excerpt(receipt.name)
        yield f"{receipt.primary_copy.location}: {name} is the suspect: {SUSPECT_REASON}"
    for copy, command in list_next_commands(index):
        yield f"{copy.location}: next command, not run: {command}"
    if observation_count := index.count_observations():
        yield (
            f"{format_count(observation_count, 'document')} with a verdict but no envelope: "
            "see `missiondeck receipts observations`"
        )
    counts = ", ".join(f"{count:,} {trust}" for trust, count in index.counts().items())
    yield f"{format_count(len(index), 'receipt')}: {counts}"
