"""`missiondeck status`."""

import click

from missiondeck.missions.sdk.address import SourceOptions
from missiondeck_console.cli.output import json_option
from missiondeck_console.cli.sources import add_source_options
from missiondeck_console.cli.status_report import print_status


@click.command("status")
@click.argument("paths", nargs=-1, type=click.Path())
@click.option("--line", "as_line", is_flag=True, help="Print one line, for a tmux bar or a prompt.")
@add_source_options("artifacts", "registry")
@json_option
def show_status(
    paths: tuple[str, ...], as_line: bool, options: SourceOptions, as_json: bool
) -> int:
    """Show what needs you and what is running under PATHS.

    \b
    Examples:
      missiondeck status
      missiondeck status ~/code/shop --json
      tmux set -g status-right '#(missiondeck status --line ~/code/shop)'
    """
    return print_status(paths, options, as_line=as_line, as_json=as_json)
