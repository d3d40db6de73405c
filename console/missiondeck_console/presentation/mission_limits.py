"""The deadline and budget of a Mission or a WorkItem, and an extension of them."""

from missiondeck.common.timestamps import NEVER
from missiondeck.missions.domain.budget import format_amount
from missiondeck.missions.domain.records import UNFINISHED_WORK_STATES, Mission, WorkItem
from missiondeck.missions.domain.view import MissionView
from missiondeck.missions.protocol import ids
from missiondeck_console.presentation import mission_labels
from missiondeck_console.presentation.lines import Line, make_field, make_line
from missiondeck_console.presentation.mission_context import MissionContext
lazy from missiondeck.missions.extension import LimitExtension


def has_limits(view: MissionView) -> bool:
    """Return whether there is a deadline or a budget, other than the default of 0 actions."""
    records: tuple[Mission | WorkItem, ...] = (view.mission, *view.work_items)
    return any(record.deadline != NEVER or any(record.ledger.limits.values()) for record in records)


def format_limits(context: MissionContext, target: Mission | WorkItem) -> list[Line]:
    """Return the limits that apply to `target`. A WorkItem has its Mission's where it has none."""
    mission, ledger = context.mission, target.ledger
    used = mission.ledger.used | {key: ledger.used.get(key, 0) for key in ledger.limits}
    is_live = isinstance(target, Mission) or target.state in UNFINISHED_WORK_STATES
    limits = mission.ledger.limits | ledger.limits
    return [
        _format_subject(context, target.id if isinstance(target, WorkItem) else None),
        *mission_labels.format_deadline(target.deadline, context.now, is_live=is_live),
        *mission_labels.format_budget(limits, used, mission.currency),
    ]


def format_extension(context: MissionContext, extension: LimitExtension) -> list[Line]:
    lines = [_format_subject(context, extension.work_id)]
    if extension.deadline == NEVER:
        lines.append(make_field("deadline", "none"))
    elif extension.deadline:
        lines += mission_labels.format_deadline(extension.deadline, context.now, is_live=True)
    for dimension, amount in extension.budget_increase.items():
        increase = format_amount(dimension, amount, context.mission.currency)
        lines.append(make_field(mission_labels.BUDGET_LABELS[dimension], f"+{increase}"))
    return lines


def _format_subject(context: MissionContext, work_id: str | None) -> Line:
    work_suffix = f" › {ids.shorten_id(work_id)}" if work_id else ""
    return make_line((context.mission.title + work_suffix, "accent"))
