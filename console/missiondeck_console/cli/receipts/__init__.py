"""The `missiondeck receipts` command group."""

import click

from missiondeck_console.cli.receipts.catalog import print_catalog
from missiondeck_console.cli.receipts.check import check_receipts
from missiondeck_console.cli.receipts.emit import emit_receipt
from missiondeck_console.cli.receipts.reports import (
    list_codes,
    list_handoffs,
    list_observations,
    list_receipts,
)
from missiondeck_console.cli.receipts.show import show_receipt
from missiondeck_console.cli.receipts.triage import classify_signal
from missiondeck_console.cli.receipts.validate import validate_structure

_COMMANDS = [
    check_receipts,
    validate_structure,
    list_receipts,
    show_receipt,
    list_handoffs,
    list_observations,
    list_codes,
    print_catalog,
    classify_signal,
    emit_receipt,
]


@click.group(commands=_COMMANDS)
def receipts() -> None:
    """Check, read and write receipt envelopes.

    \b
    Examples:
      missiondeck receipts check runs/
      missiondeck receipts show accept-7
    """
