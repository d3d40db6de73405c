"""The output of `missiondeck status`. A status bar calls it often, so it does not load click."""

import gc
import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from missiondeck.common.settings import load_settings
from missiondeck.missions.sdk.address import SourceOptions
from missiondeck.projection.coverage import format_coverage_warning, list_coverage_gaps
from missiondeck.projection.deck import Deck
from missiondeck.projection.rows import InboxRow, Snapshot
from missiondeck.text import format_count, format_duration
from missiondeck_console.cli.output import print_json, print_lines
from missiondeck_console.presentation.inbox_facts import format_row_summary
lazy from missiondeck.projection.serialization import snapshot_to_json

_SECTION_HEADINGS = {"needs_you": "Needs you", "running": "Running", "done": "Completed"}


def print_status(
    paths: Sequence[str], options: SourceOptions | None, *, as_line: bool, as_json: bool
) -> int:
    gc.disable()  # This command creates few cycles, and collection takes a tenth of its time.
    deck = Deck(paths, load_settings(), should_poll=as_json or not as_line, options=options)
    try:
        snapshot = deck.read_snapshot()
    finally:
        deck.close_sources()
    if as_json:
        print_json(snapshot_to_json(snapshot))
    else:
        print_lines([_format_summary_line(snapshot)] if as_line else _format_snapshot(snapshot))
    gc.freeze()  # The collection at exit would free nothing.
    return 0


def _format_summary_line(snapshot: Snapshot) -> str:
    """Return counts only, because tmux and shells would expand an agent's `#(…)` or `$(…)`."""
    kind_counts = Counter(
        row.kind
        for row in snapshot.inbox
        if row.section in ("needs_you", "running") and row.kind != "offline"
    )
    parts = [f"{count} {kind.replace('_', ' ')}" for kind, count in kind_counts.items()]
    return " · ".join(parts + list_coverage_gaps(snapshot)) or "all quiet"


def _format_snapshot(snapshot: Snapshot) -> Iterator[str]:
    for problem in snapshot.problems:
        yield f"problem: {problem.subject}: {problem.message}"
    if warning := format_coverage_warning(snapshot):
        yield from (f"{warning} See: missiondeck check", "")
    has_protocol_data = snapshot.folders or snapshot.missions or any(snapshot.receipts)
    if not (has_protocol_data or snapshot.inbox or snapshot.observation_count):
        if not warning:
            yield "No Missions, ACP folders or receipts here."
            yield "Pass the path of a project, or try 'missiondeck demo'."
        return
    if not (snapshot.attention_rows or warning):
        yield from ("Nothing needs you.", "")
    for section, rows in groupby(snapshot.inbox, lambda row: row.section):
        if section == "hidden":
            yield f"{len(list(rows)):,} snoozed or dismissed."
        else:
            yield _SECTION_HEADINGS[section]
            for row in rows:
                yield from _format_inbox_row(row)
        yield ""
    receipts = snapshot.receipts
    totals = (
        f"{format_count(len(snapshot.missions), 'Mission')}, "
        f"{format_count(len(snapshot.folders), 'collaboration')}, "
        f"{format_count(sum(receipts), 'receipt')}"
    )
    trust_details = f" ({receipts.untrusted:,} untrusted, {receipts.invalid:,} invalid)"
    yield totals + (trust_details if receipts.untrusted or receipts.invalid else "")
    if snapshot.observation_count:
        count_text = format_count(snapshot.observation_count, "observation")
        yield f"{count_text}, not verified. See: missiondeck receipts observations"


def _format_inbox_row(row: InboxRow) -> Iterator[str]:
    age = format_duration(time.time() - row.since) + (", new" if row.is_new else "")
    yield f"  {row.kind.replace('_', ' ').upper():<12}{row.title}  ({age})"
    yield f"  {'':<12}{format_row_summary(row)}"
    yield f"  {'':<12}{row.subject.removeprefix(os.getcwd() + os.sep)}"
