"""The line above the console's footer, which names the next step of the demo's first Mission."""

from missiondeck.projection.rows import MissionRow, Snapshot
from missiondeck_console.presentation.lines import Line, make_line
from missiondeck_console.presentation.location import Location

GUIDED_SCRIPT = "discounts"

_STEP_COUNT = 5
# The supervisor's name for the WorkItem that follows the first change request.
_REWORK_NAME = "change-2"


def format_next_step(mission_id: str, snapshot: Snapshot, location: Location) -> Line:
    """Return one line that fits in 80 columns."""
    mission = next((row for row in snapshot.missions if row.id == mission_id), None)
    row_kinds = {
        row.kind
        for row in snapshot.inbox
        if mission_id in (row.subject, row.link and row.link.target)
    }
    number, text = _select_step(mission, row_kinds, location)
    # Keys are in backticks, so they are the parts with an odd index.
    parts = ((part, "key" if index % 2 else "") for index, part in enumerate(text.split("`")))
    return make_line((f"Demo {number}/{_STEP_COUNT}  ", "accent bold"), *parts)


def _select_step(
    mission: MissionRow | None, row_kinds: set[str], location: Location
) -> tuple[int, str]:
    if mission is None:
        return 1, "The agents are starting."
    is_reviewing = location[:2] == ("review", mission.id)
    is_reworked = any(work_id.endswith(_REWORK_NAME) for work_id in mission.work_items)
    select = f"{'Select' if location.kind == 'inbox' else 'Press `1`, select'} “{mission.title}”"
    match mission.state:
        case "active" if "permission" in row_kinds:
            return 1, f"{select}; `space` answers its request."
        case "active":
            number = 3 if is_reworked else 2 if "verified" in mission.work_items.values() else 1
            return number, f"An agent is working on “{mission.title}”. `5` shows it."
        case "awaiting_approval" if not is_reviewing:
            number, subject = (3, "fix") if is_reworked else (2, "diff")
            return number, f"{select}; `enter` shows the {subject}."
        case "awaiting_approval" if not is_reworked:
            return 2, "Line 11 can go negative. `↓` to it, `c` comments, then `R` sends that."
        case "awaiting_approval":
            return 3, "This is what changed since your comment. `A` approves it."
        case "approved" | "checking" if "merge" in row_kinds:
            return 4, "`M` merges it into main." if is_reviewing else f"{select}; `M` merges it."
        case "approved" if is_reviewing:
            return 5, "`V` verifies main, as CI would. The inbox (`1`) has more to try."
    return 5, "The inbox (`1`) has more to try: a team, ACP folders and receipts."
