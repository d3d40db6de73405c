"""Labels and glyphs for states, approval status, times and budgets."""

from collections.abc import Iterator
from datetime import date

from missiondeck.common import timestamps
from missiondeck.missions.domain.budget import format_amount
from missiondeck.missions.domain.evidence import GradedEvidence
from missiondeck.missions.domain.view import MissionView
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.contract import BudgetAmounts, BudgetDimension
from missiondeck_console.presentation.lines import (
    BLANK_LINE,
    Line,
    LinePart,
    join_parts,
    make_cell,
    make_field,
    make_heading,
    make_line,
)

WORK_STATE_GLYPHS = {
    "open": ("○", "muted"),
    "offered": ("○", "accent"),
    "queued": ("◔", "accent"),
    "active": ("◑", "accent"),
    "submitted": ("◕", "accent"),
    "verified": ("●", "ok"),
    "blocked": ("!", "warn"),
    "failed": ("✗", "bad"),
    "cancelled": ("–", "muted"),
}
EVIDENCE_RESULT_GLYPHS = {
    "passed": ("✓", "ok"),
    "failed": ("✗", "bad"),
    "inconclusive": ("?", "warn"),
}

_MISSION_STYLES = {
    "active": "accent",
    "awaiting_approval": "warn bold",
    "approved": "ok",
    "failed": "bad",
}
BUDGET_LABELS: dict[BudgetDimension, str] = {
    "financialMicrounits": "money",
    "modelTokens": "tokens",
    "toolCalls": "tool calls",
    "computeSeconds": "compute s",
    "wallClockSeconds": "elapsed s",
    "externalActions": "actions",
}
_GAUGE_WIDTH = 10


def format_state(state: str, approval: str | None = None) -> tuple[str, str]:
    """Return the label and style of `state`. Only a verified `approval` is labelled approved."""
    if approval == "forged":
        return "✗ FORGED", "bad bold"
    if state == "approved" and approval != "verified":
        return "? unverified", "warn"
    return state.replace("_", " "), _MISSION_STYLES.get(state, "muted")


def format_mission_state(view: MissionView) -> tuple[str, str]:
    return format_state(view.mission.state, view.approval_status)


def format_approval_status(view: MissionView, *, is_external: bool) -> list[Line]:
    """Return the verification status of the Mission's Approval, and any notice about its key."""
    return _format_signature_status(view, is_external=is_external) + [
        make_line(("! ", "warn bold"), (notice, "warn"), wrap_indent=2)
        for notice in view.key_notices
    ]


def _format_signature_status(view: MissionView, *, is_external: bool) -> list[Line]:
    if view.approval_status == "verified":
        signer = ids.shorten_id(view.mission.owner.id)
        key = (view.fingerprint or "", "code")
        return [
            make_line(("✓ ", "ok bold"), (f"Signed by {signer} with ", "ok"), key, wrap_indent=2)
        ]
    if view.approval_status == "forged":
        error = "The store claims an Approval that the owner's key did not sign."
        hint = (
            " It is not approved." if is_external else " It is not approved. Run: missiondeck audit"
        )
        return [
            make_line(
                ("✗ FORGED ", "bad bold"), (error + hint, "bad"), wrap_indent=2, style="removed"
            )
        ]
    if view.approval_status == "unverified":
        reason = (
            "the SDK says approved, but stores no human's key to check that against."
            if is_external
            else "no owner key is pinned on this machine. See: missiondeck join --help"
        )
        return [
            make_line(
                ("? ", "warn bold"),
                (f"The Approval is unverified: {reason}", "warn"),
                wrap_indent=2,
            )
        ]
    return []


def format_section(title: str, lines: list[Line], note: str = "") -> list[Line]:
    """Return `lines` under a heading, or nothing if `lines` is empty."""
    return [BLANK_LINE, make_heading(title, note), *lines] if lines else []


def format_gauge(value: int, total: int, style: str = "ok", width: int = _GAUGE_WIDTH) -> Line:
    filled_width = min(width, width * value // total) if total else 0
    return make_line(("━" * filled_width, style), ("┈" * (width - filled_width), "muted"))


def format_local_time(timestamp: str, pattern: str = "") -> str:
    """Format `timestamp` in local time. The default `pattern` omits the current year."""
    try:
        local_time = timestamps.parse_timestamp(timestamp).astimezone()
        year = "" if local_time.year == date.today().year else " %Y"
        return local_time.strftime(pattern or f"%d %b{year} %H:%M")
    except ValueError, OverflowError:
        return timestamp


def format_expiry(timestamp: str, now: str, *, past: str = "lapsed") -> tuple[str, str]:
    if timestamps.normalize_timestamp(timestamp) <= now:
        return f"{past} {format_local_time(timestamp)}", "warn"
    return f"until {format_local_time(timestamp)}", "muted"


def format_deadline(deadline: str, now: str, *, is_live: bool) -> Iterator[Line]:
    if (due := timestamps.normalize_timestamp(deadline)) != timestamps.NEVER:
        missed_label = (" missed", "warn") if is_live and due <= now else ""
        yield make_field("deadline", format_local_time(due, "%d %b %Y %H:%M"), missed_label)


def format_budget(limits: BudgetAmounts, used: BudgetAmounts, currency: str) -> list[Line]:
    lines = []
    for dimension, label in BUDGET_LABELS.items():
        spent, limit = used.get(dimension, 0), limits.get(dimension)
        amount = format_amount(dimension, spent, currency)
        if limit is not None:
            is_exhausted = 0 < limit <= spent
            limit_label = (f" of {format_amount(dimension, limit, currency)}", "muted")
            gauge = format_gauge(spent, limit, "bad" if is_exhausted else "accent")
            lines.append(
                make_field(
                    label,
                    gauge,
                    "  ",
                    amount,
                    limit_label,
                    ("  spent" if is_exhausted else "", "bad"),
                )
            )
        elif spent:
            lines.append(
                make_field(label, make_cell("no limit", _GAUGE_WIDTH, "muted"), "  ", amount)
            )
    return lines


def format_evidence(evidence: GradedEvidence, indent: int = 0) -> Line:
    """Format `evidence` with its labels first, so that the agent's text cannot displace them."""
    glyph, style = EVIDENCE_RESULT_GLYPHS[evidence.result]
    parts: list[LinePart] = [
        ("" if evidence.result == "passed" else evidence.result, style),
        (evidence.level_label, "warn" if evidence.self_reported else "ok"),
        (f"{ids.shorten_id(evidence.author_id)}, {evidence.type.replace('_', ' ')}", "muted"),
        evidence.method,
    ]
    return make_line(" " * indent, (f"{glyph} ", style), join_parts(parts), wrap_indent=indent + 2)


def format_objective(title: str, objective: str) -> list[Line]:
    """Return the objective section, without its first line if that equals `title`."""
    remainder = f"{objective}\n".removeprefix(f"{title}\n").strip()
    return format_section("Objective", format_quote(remainder) if remainder else [])


def format_quote(text: str, style: str = "") -> list[Line]:
    """Prefix each line of the untrusted `text`, so that none can imitate the program's output."""
    return [make_line(("▏ ", "rule"), (row, style), wrap_indent=2) for row in text.split("\n")]


def format_size(size: int | None) -> str:
    if size is None:
        return ""
    for unit, scale in (("GB", 1 << 30), ("MB", 1 << 20), ("KB", 1 << 10)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} B"
