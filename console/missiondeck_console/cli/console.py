"""`missiondeck open`: the console."""

import gc
import sys

import click

from missiondeck.errors import MissiondeckError
from missiondeck.missions.sdk.address import SourceOptions
from missiondeck_console.cli.sources import add_source_options
lazy from missiondeck_console.tui.launch import run_console


@click.command("open")
@click.argument("paths", nargs=-1, type=click.Path(), metavar="[PATH]...")
@click.option("--read-only", is_flag=True, help="Hide every action that writes or signs.")
@click.option("--theme", metavar="NAME", help="dark, light, high-contrast, terminal or your own.")
@add_source_options("artifacts", "registry", "key")
def open_console(
    paths: tuple[str, ...], read_only: bool, theme: str | None, options: SourceOptions
) -> int:
    """Open the console on the given paths, or on this directory.

    A PATH is a directory to search, one ACP folder, a receipt file, a MissionWeave SDK
    database (a file or a PostgreSQL URL) or a JSONL file of its Events.

    \b
    Examples:
      missiondeck ~/code/shop ~/code/billing
      missiondeck open --read-only --theme light
    """
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        raise MissiondeckError("The console needs a terminal. In a script, use missiondeck status.")
    # Imports create only long-lived objects, so collecting during them would delay start-up.
    gc.disable()
    launch_console = run_console  # This first use of the name imports the TUI.
    gc.freeze()
    gc.enable()
    return launch_console(paths or (".",), read_only=read_only, theme=theme, options=options)
