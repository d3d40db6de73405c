"""The `receipts list`, `handoffs`, `observations` and `codes` commands."""

from collections.abc import Iterator
from itertools import groupby

import click

from missiondeck.receipts.index import Handoff, ReceiptIndex
from missiondeck.receipts.queries.code_usage import CodeUsage, list_code_usage
from missiondeck.receipts.queries.filters import GoalGroup, ReceiptFilter
from missiondeck.receipts.records import OBSERVATION_CAVEAT, TRUST_LEVELS, VerdictObservation
from missiondeck.text import format_count
from missiondeck_console.cli.output import json_option, print_result
from missiondeck_console.cli.receipts.common import (
    catalog_option,
    load_project_index,
    project_option,
    serialize_receipt,
)


@click.command("list")
@click.option("--goal", metavar="HASH", help="Filter by goal hash.")
@click.option("--trust", type=click.Choice(TRUST_LEVELS), help="Filter by trust level.")
@click.option("--producer", metavar="NAME", help="Filter by producer.")
@click.option("--schema", metavar="NAME", help="Filter by payload schema.")
@project_option
@catalog_option
@json_option
def list_receipts(
    paths: tuple[str, ...], catalog: str | None, as_json: bool, **filters: str | None
) -> int:
    """List receipts by goal, oldest first.

    \b
    Example:
      missiondeck receipts list --trust untrusted
    """
    index = load_project_index(paths, catalog)
    groups = ReceiptFilter(**filters).group_by_goal(index)
    receipts = [serialize_receipt(index, receipt) for group in groups for receipt in group.receipts]
    lines = [line for group in groups for line in _format_goal_group(index, group)]
    print_result(as_json, {"receipts": receipts}, lines or ["No receipts."])
    return 0


@click.command("handoffs")
@project_option
@catalog_option
@json_option
def list_handoffs(paths: tuple[str, ...], catalog: str | None, as_json: bool) -> int:
    """Count the edges between each pair of producers, by payload schema.

    \b
    Example:
      missiondeck receipts handoffs --in runs/
    """
    handoffs = load_project_index(paths, catalog).list_handoffs()
    document = {"handoffs": [handoff.to_json() for handoff in handoffs]}
    lines = list(map(_format_handoff, handoffs))
    print_result(as_json, document, lines or ["No receipt cites another."])
    return 0


@click.command("observations")
@click.option("--schema", metavar="NAME", help="Filter by schema.")
@click.option("--verdict", metavar="VERDICT", help="Filter by verdict.")
@project_option
@json_option
def list_observations(
    paths: tuple[str, ...], schema: str | None, verdict: str | None, as_json: bool
) -> int:
    """List the documents without an envelope that have a schema and a terminal verdict.

    \b
    Example:
      missiondeck receipts observations --verdict BLOCKED
    """
    observations = [
        item
        for item in load_project_index(paths, None, with_observations=True).list_observations()
        if schema in (None, item.schema) and verdict in (None, item.verdict)
    ]
    document = {"observations": [item.to_json() for item in observations]}
    print_result(as_json, document, _format_observations(observations))
    return 0


@click.command("codes")
@project_option
@catalog_option
@json_option
def list_codes(paths: tuple[str, ...], catalog: str | None, as_json: bool) -> int:
    """List the triage codes in use.

    Recurring minted codes come first, with a suggested catalog entry and alias.

    \b
    Example:
      missiondeck receipts codes --in runs/
    """
    usages = list_code_usage(load_project_index(paths, catalog))
    document = {"codes": [usage.to_json() for usage in usages]}
    lines = [line for usage in usages for line in _format_code_usage(usage)]
    print_result(as_json, document, lines or ["No receipt has a triage code."])
    return 0


def _format_goal_group(index: ReceiptIndex, group: GoalGroup) -> Iterator[str]:
    yield group.goal_hash or "no goal"
    name_width = min(40, max(len(receipt.name) for receipt in group.receipts))
    producer_width = min(24, max(len(receipt.primary_copy.producer) for receipt in group.receipts))
    for receipt in group.receipts:
        copy = receipt.primary_copy
        label = "suspect" if index.is_suspect(receipt) else receipt.trust
        yield (
            f"  {label:<11}{receipt.name:<{name_width}}"
            f"  {copy.producer:<{producer_width}}  {copy.payload_schema}"
        ).rstrip()


def _format_observations(observations: list[VerdictObservation]) -> Iterator[str]:
    for schema, group in groupby(observations, lambda item: item.schema):
        yield schema
        yield from (f"  {item.verdict:<24}  {item.location}" for item in group)
    yield f"{format_count(len(observations), 'observation')}. {OBSERVATION_CAVEAT}"


def _format_handoff(handoff: Handoff) -> str:
    line = (
        f"{handoff.parent_producer} → {handoff.child_producer}: {handoff.payload_schema}, "
        f"{format_count(handoff.edge_count, 'edge')}"
    )
    return f"{line}, {handoff.broken_count:,} broken" if handoff.broken_count else line


def _format_code_usage(usage: CodeUsage) -> Iterator[str]:
    yield f"{usage.code}: {usage.status}, in {format_count(usage.receipt_count, 'receipt')}"
    fields = {
        "alias of": usage.alias_of,
        "cause": usage.cause,
        "token": usage.token,
        "next": usage.next_command,
        "add to codes": usage.entry_to_add,
        "or to aliases": usage.alias_to_add,
    }
    yield from (f"  {label:<15}{value}" for label, value in fields.items() if value)
