"""`missiondeck watch`: print one line per change until interrupted."""

import asyncio
import gc
import time
from collections.abc import Sequence

import click

from missiondeck.common.event_loop import PipeWakeupEventLoop
from missiondeck.common.settings import load_settings
from missiondeck.missions.sdk.address import SourceOptions
from missiondeck.projection.deck import Deck
from missiondeck.projection.rows import Snapshot
from missiondeck.projection.watch.changes import SnapshotChange, diff_snapshots
from missiondeck_console.cli.output import print_json, print_lines
from missiondeck_console.cli.sources import add_source_options


@click.command("watch")
@click.argument("paths", nargs=-1, type=click.Path())
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object on each line.")
@add_source_options("registry")
def watch_project(paths: tuple[str, ...], options: SourceOptions, as_json: bool) -> int:
    """Print what is under PATHS, then `ready`, then each change, until interrupted.

    In JSON, `change` is added, changed, removed or ready; `type` is inbox, mission,
    collaboration, receipts or problem; `row` is as in `status --json`; and `alert` is true
    once, when something begins to need you.

    \b
    Example:
      missiondeck watch --json | jq -c 'select(.alert) | .row'
    """
    asyncio.run(_print_changes(paths, options, as_json), loop_factory=PipeWakeupEventLoop)
    return 0


async def _print_changes(paths: Sequence[str], options: SourceOptions, as_json: bool) -> None:
    previous_snapshot: Snapshot | None = None
    async with Deck(paths, load_settings(), is_visit=False, options=options) as deck:
        async for snapshot in deck.snapshots():
            if snapshot.progress is not None:
                continue
            if previous_snapshot is None:
                gc.freeze()  # The index is long-lived, so exclude it from later collections.
            for change in diff_snapshots(previous_snapshot, snapshot):
                if as_json:
                    print_json(change.to_json())
                else:
                    print_lines([_format_change(change)])
            previous_snapshot = snapshot


def _format_change(change: SnapshotChange) -> str:
    parts = (time.strftime("%H:%M:%S"), f"{change.operation:<7}", change.row_type, change.summary)
    return " ".join(filter(None, parts)).rstrip()
