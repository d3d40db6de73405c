"""The order of the inbox: by the cost of leaving each row waiting."""

import math

from missiondeck.projection.rows import InboxRow, InboxSection

# The cost of one row of normal urgency that blocks no other work. Ties are broken in this order.
WEIGHTS_BY_KIND: dict[str, float] = {
    # Until these are resolved, no other row can be trusted.
    **dict.fromkeys(("forged", "tampered", "key"), math.inf),
    # An agent waits for a decision.
    **dict.fromkeys(("permission", "execution", "needs_human"), 8),
    # Work has stopped.
    **dict.fromkeys(("fault", "terminated", "failed", "blocked", "budget", "lapsed"), 6),
    # Finished work waits to ship.
    **dict.fromkeys(("merge", "approve", "drifted"), 4),
    # Records are unreliable.
    **dict.fromkeys(("invalid", "untrusted", "unproven"), 3),
    # These may resolve unaided.
    **dict.fromkeys(("offline", "overdue", "unfinished", "stalled"), 2),
    "notice": 0.1,
    **dict.fromkeys(("running", "stopped", "completed"), 0),
}
# Critical work precedes normal work whatever their kinds and dependants.
_FACTORS_BY_URGENCY = {"routine": 0.25, "normal": 1, "high": 4, "critical": 64}
_KIND_RANKS = {kind: rank for rank, kind in enumerate(WEIGHTS_BY_KIND)}
_SECTION_RANKS: dict[InboxSection, int] = {"needs_you": 0, "running": 1, "done": 2, "hidden": 3}


def compute_waiting_cost(row: InboxRow) -> float:
    """Return the relative cost of leaving `row`. It excludes age, so time reorders no rows."""
    dependant_factor = 1 + math.log2(1 + row.dependant_count) / 2
    return WEIGHTS_BY_KIND[row.kind] * _FACTORS_BY_URGENCY[row.urgency] * dependant_factor


def get_sort_key(row: InboxRow) -> tuple[int, float, int, float, str, str]:
    if row.kind == "running":
        time_rank = 0.0  # Sort by title only, so that progress does not reorder the rows.
    elif row.kind == "completed":
        time_rank = -row.since
    else:
        time_rank = row.since
    return (
        _SECTION_RANKS[row.section],
        -compute_waiting_cost(row),
        _KIND_RANKS[row.kind],
        time_rank,
        row.title,
        row.key,
    )
