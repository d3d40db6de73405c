"""`missiondeck record`."""

import click

from missiondeck.missions.interfaces import MissionSource, resolve_mission_id
from missiondeck.review.record.export import ExportFormat, export_record
from missiondeck_console.cli.output import json_option, print_result
from missiondeck_console.cli.sources import pass_source


@click.command()
@click.argument("mission")
@click.option(
    "--format",
    "export_format",
    type=click.Choice(["markdown", "html", "approval", "review-records"]),
    default="markdown",
)
@pass_source()
@json_option
def record(source: MissionSource, mission: str, export_format: ExportFormat, as_json: bool) -> None:
    """Print a self-contained record of an Approval.

    It is for a pull request or an auditor, and holds the signed Approval itself. The format
    `approval` prints that alone, for `verify`, and `review-records` prints the signed file names,
    for `verify --records`. An SDK deployment has no such record.

    \b
    Example:
      missiondeck record 3fa9c1d2 --format html > approval.html
    """
    text = export_record(source, resolve_mission_id(source, mission), export_format)
    print_result(as_json, {"format": export_format, "record": text}, text.splitlines())
