"""Labels, glyphs and styles for trust levels, agent states and hashes."""

import logging
from collections.abc import Mapping

from missiondeck.errors import MissiondeckError
from missiondeck.missions.protocol import ids
from missiondeck.receipts.generated import PRODUCER
from missiondeck.receipts.index import ReceiptIndex
from missiondeck.receipts.records import HASH_PREFIX, Receipt, Trust
from missiondeck_console.presentation.lines import Line, join_parts

logger = logging.getLogger(__name__)

TRUST_GLYPHS: dict[Trust, tuple[str, str]] = {
    "trusted": ("●", "ok"),
    "untrusted": ("○", "bad"),
    "invalid": ("✗", "bad"),
}
_STATE_STYLES = {"done": "ok", "failed": "bad", "needs_human": "warn"}
_HASH_DIGITS = 12
_GENERATED_PREFIX = f"{PRODUCER}."


def get_trust_badge(index: ReceiptIndex, receipt: Receipt) -> tuple[str, str, str]:
    """Return the glyph, label and style of the trust of `receipt`, or those of a suspect."""
    if index.is_suspect(receipt):
        return "!", "suspect", "warn"
    glyph, style = TRUST_GLYPHS[receipt.trust]
    return glyph, receipt.trust, style


def shorten_hash(text: str) -> str:
    length = len(HASH_PREFIX) + _HASH_DIGITS
    return f"{text[:length]}…" if text.startswith(HASH_PREFIX) and len(text) > length else text


def strip_generated_prefix(name: str) -> str:
    """Remove the `missiondeck.` prefix from the producer or schema `name`."""
    return name.removeprefix(_GENERATED_PREFIX)


def get_short_name(receipt: Receipt) -> str:
    """Return the name of `receipt`; for a generated one, without its `@<mission tag>` suffix."""
    return receipt.name.partition("@")[0] if is_generated(receipt) else receipt.name


def is_generated(receipt: Receipt) -> bool:
    return receipt.primary_copy.payload_schema.startswith(_GENERATED_PREFIX)


def read_work_item_label(index: ReceiptIndex, receipt: Receipt) -> str:
    """Read the WorkItem name from a generated `receipt`. Return "" if it cannot be read."""
    try:
        document = index.read_document(receipt.primary_copy)
    except MissiondeckError as error:
        logger.debug("Cannot read the receipt %r: %s", receipt.key, error)
        return ""
    # An invalid receipt can have any shape.
    payload = document.get("payload") if isinstance(document, dict) else None
    if not isinstance(payload, dict):
        return ""
    work_item_id = payload.get("work_item_id")
    return ids.shorten_id(work_item_id) if isinstance(work_item_id, str) else "the Mission"


def get_state_style(state: str) -> str:
    return _STATE_STYLES.get(state, "accent")


def format_payload_label(receipt: Receipt, work_item_label: str = "") -> tuple[str, str]:
    """Return the text and style of the agent state, else `work_item_label`, else the schema."""
    if status := receipt.primary_copy.status:
        return status.state.replace("_", " "), get_state_style(status.state)
    return (
        (work_item_label, "") if work_item_label else (receipt.primary_copy.payload_schema, "muted")
    )


def render_trust_counts(counts: Mapping[Trust, int]) -> Line:
    return join_parts(
        (f"{count:,} {trust}", "muted" if trust == "trusted" else "bad")
        for trust, count in counts.items()
        if count
    )
