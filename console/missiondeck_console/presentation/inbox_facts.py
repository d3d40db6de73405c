"""The size, risk, urgency and cost of an inbox row, as plain text."""

import os

from missiondeck.projection.rows import ChangeSize, Cost, InboxRow
from missiondeck.text import format_count

_RISK_LABELS = {"none": "", "reversible": "", "high_risk": "high risk"}


def list_row_facts(row: InboxRow, *, is_brief: bool = False) -> list[tuple[str, str]]:
    """Return the text and style of each fact that differs from the default.

    A brief list omits the urgency, and has shorter texts.
    """
    is_waiting = row.dependant_count > 0
    facts = [
        (
            "" if is_brief or row.urgency == "normal" else _format_urgency(row.urgency),
            get_urgency_style(row.urgency),
        ),
        (f"blocks {row.dependant_count:,}" if is_waiting else "", "warn"),
        (_format_size(row.size, is_brief) if row.size else "", ""),
        (_RISK_LABELS.get(row.risk, row.risk if is_brief else f"risk: {row.risk}"), "warn"),
        (_format_cost(row.cost, is_brief) if row.cost else "", "muted"),
    ]
    return [fact for fact in facts if fact[0]]


def format_row_summary(row: InboxRow) -> str:
    """Return the reason of `row`, followed by its facts."""
    return " · ".join([row.reason, *(text for text, _ in list_row_facts(row))])


def get_project_name(row: InboxRow) -> str:
    return os.path.basename(row.project or "")


def get_urgency_style(urgency: str) -> str:
    return {"critical": "bad bold", "high": "warn bold"}.get(urgency, "muted")


def _format_urgency(urgency: str) -> str:
    return "urgent" if urgency == "high" else urgency


def _format_size(size: ChangeSize, is_brief: bool) -> str:
    files = format_count(size.file_count, "file")
    if not (size.added_line_count or size.removed_line_count):
        return files
    counts = (("+", size.added_line_count), ("−", size.removed_line_count))
    lines = " ".join(f"{sign}{count:,}" for sign, count in counts if count)
    return lines if is_brief else f"{files} {lines}"


def _format_cost(cost: Cost, is_brief: bool) -> str:
    if cost.amount:
        amount = f"{cost.amount:,.2f}"
        return f"${amount}" if cost.currency == "USD" else f"{amount} {cost.currency}"
    count = cost.token_count
    scale, suffix = next(
        (entry for entry in ((1e6, "M"), (1e3, "k")) if count >= entry[0] * 0.9995), (1, "")
    )
    return f"{count / scale:.3g}{suffix} {'tok' if is_brief else 'tokens'}"
