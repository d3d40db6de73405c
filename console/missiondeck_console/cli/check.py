"""`missiondeck check`: validate everything, for CI."""

import os
from collections import Counter
from collections.abc import Iterator

import click

from missiondeck.common.findings import get_exit_code
from missiondeck.missions.sdk.address import SourceOptions
from missiondeck.projection.check import ValidationReport, check_paths
from missiondeck.text import format_count
from missiondeck_console.cli.acp.findings import load_settings_or_defaults
from missiondeck_console.cli.output import format_finding, json_option, print_result
from missiondeck_console.cli.sources import add_source_options


@click.command("check")
@click.argument("paths", nargs=-1, type=click.Path())
@click.option(
    "--owner-key",
    "key_files",
    multiple=True,
    metavar="PUBFILE",
    type=click.Path(),
    help="Verify Approvals with these public keys, in place of the pinned key. Repeatable.",
)
@add_source_options("artifacts", "registry")
@json_option
def check_project(
    paths: tuple[str, ...], key_files: tuple[str, ...], options: SourceOptions, as_json: bool
) -> int:
    """Validate everything under PATHS without the cache. Exits 2 on an error, 1 on a warning.

    \b
    Examples:
      missiondeck check .acp receipts --json
      missiondeck check --owner-key owner.pub
    """
    report = check_paths(paths, options, load_settings_or_defaults(), owner_key_files=key_files)
    document = {
        "findings": [finding.to_json() for finding in report.findings],
        "checked": {
            "missions": report.mission_count,
            "collaborations": report.folder_count,
            "receipts": report.receipt_count,
        },
    }
    print_result(as_json, document, _format_report(report))
    return get_exit_code(report.findings)


def _format_report(report: ValidationReport) -> Iterator[str]:
    cwd_prefix = os.getcwd() + os.sep
    for finding in report.findings:
        yield format_finding(finding).removeprefix(cwd_prefix)
    severity_counts = Counter(finding.severity for finding in report.findings)
    verdict = ", ".join(format_count(count, name) for name, count in severity_counts.items())
    collaborations = format_count(report.folder_count, "collaboration")
    counts = f"{collaborations} and {format_count(report.receipt_count, 'receipt')}"
    if report.mission_count:
        counts = f"{format_count(report.mission_count, 'Mission')}, {counts}"
    yield f"Checked {counts}: {verdict or 'no findings'}."
