"""The next commands of unfinished agent statuses."""

import logging

from missiondeck.errors import MissiondeckError
from missiondeck.receipts.index import ReceiptIndex
from missiondeck.receipts.records import ReceiptCopy
from missiondeck.receipts.status.next_command import build_next_command

logger = logging.getLogger(__name__)


def read_next_command(index: ReceiptIndex, copy: ReceiptCopy) -> str | None:
    """Return the next command of `copy`, a receipt or a bare status, if it is unfinished."""
    if not (copy.status and copy.status.is_unfinished):
        return None
    try:
        document = index.read_document(copy)
    except MissiondeckError as error:
        logger.debug("Cannot read the status at %s: %s", copy.location, error)
        return None
    # The file of an edited generated receipt can have any shape.
    status = document.get("payload") if copy.id and isinstance(document, dict) else document
    return build_next_command(status) if isinstance(status, dict) else None


def list_next_commands(index: ReceiptIndex) -> list[tuple[ReceiptCopy, str]]:
    """Return each unfinished status that is not answered or superseded, with its next command."""
    return [
        (copy, command)
        for copy in index.list_open_statuses()
        if (command := read_next_command(index, copy))
    ]
