"""`missiondeck search`: one search over Missions, events, Messages, documents and receipts."""

import asyncio
import os
from collections.abc import Iterator, Sequence

import click

from missiondeck.common.event_loop import PipeWakeupEventLoop
from missiondeck.projection.deck import Deck
from missiondeck.projection.rows import ScanProblem, SearchHit
from missiondeck.projection.serialization import problem_to_json, search_hit_to_json
from missiondeck_console.cli.output import json_option, print_result


@click.command("search")
@click.argument("text")
@click.argument("paths", nargs=-1, type=click.Path())
@click.option("--limit", default=50, show_default=True, type=click.IntRange(1, 100_000))
@json_option
def search_project(text: str, paths: tuple[str, ...], limit: int, as_json: bool) -> int:
    """Find the Missions, events, Messages, documents and receipts with every word of TEXT.

    Case and accents are ignored, and each word matches as a prefix.

    \b
    Example:
      missiondeck search "retry budget" ~/code/shop
    """
    hits, problems = asyncio.run(
        _find_hits(text, paths, limit + 1), loop_factory=PipeWakeupEventLoop
    )
    is_truncated, hits = len(hits) > limit, hits[:limit]
    document = {
        "hits": [search_hit_to_json(hit) for hit in hits],
        "truncated": is_truncated,
        "problems": [problem_to_json(problem) for problem in problems],
    }
    lines = list(_format_hits(hits))
    lines += (f"Not searched: {problem.subject}: {problem.message}" for problem in problems)
    if is_truncated:
        lines.append(f"More than {limit:,} passages match. Raise --limit, or add a word.")
    print_result(as_json, document, lines)
    return 0


async def _find_hits(
    text: str, paths: Sequence[str], limit: int
) -> tuple[list[SearchHit], list[ScanProblem]]:
    """Return up to `limit` hits, and the problems that kept something from being searched."""
    async with Deck(paths, should_poll=False) as deck:
        snapshot = await asyncio.to_thread(deck.read_snapshot)
        offline_rows = (row for row in snapshot.inbox if row.kind == "offline")
        problems = [
            *snapshot.problems,
            *(ScanProblem(row.subject, row.reason) for row in offline_rows),
        ]
        return await deck.search(text, limit), problems


def _format_hits(hits: list[SearchHit]) -> Iterator[str]:
    if not hits:
        yield "Nothing matches."
    for hit in hits:
        location = (hit.file or hit.link.target).removeprefix(os.getcwd() + os.sep)
        if hit.position is not None:
            location += f":{hit.position}" if hit.file else f" seq {hit.position}"
        yield f"{hit.kind:<9}{location}  {hit.title}"
        yield f"{'':<9}{hit.excerpt}"
