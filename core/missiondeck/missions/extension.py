"""The owner's extension of a deadline or a budget."""

from collections.abc import Sequence
from typing import NamedTuple

from missiondeck.common import timestamps
from missiondeck.missions.amounts import InvalidAmountError, find_duration_seconds, parse_budget
from missiondeck.missions.domain.records import Mission, WorkItem
from missiondeck.missions.owner import Owner
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.contract import BudgetAmounts
from missiondeck.missions.protocol.event_summary import format_event_summary
from missiondeck.missions.protocol.kinds import CommandKind


class LimitExtension(NamedTuple):
    mission_id: str
    work_id: str | None
    deadline: str | None
    budget_increase: BudgetAmounts


def parse_extension(
    target: Mission | WorkItem, now: str, *, deadline: str = "", budget: Sequence[str] = ()
) -> LimitExtension:
    """Parse typed amounts. A duration counts from the later of `target`'s deadline and `now`."""
    if not (deadline or budget):
        raise InvalidAmountError(
            "There is nothing to extend. Give a deadline such as 2h, or a budget such as $5."
        )
    increase = parse_budget(budget)
    if zero_dimensions := [dimension for dimension, amount in increase.items() if not amount]:
        raise InvalidAmountError(f"The increase of {zero_dimensions[0]} is 0. Give at least 1.")
    return LimitExtension(
        ids.get_mission_id(target.id),
        target.id if isinstance(target, WorkItem) else None,
        _parse_deadline(deadline, max(target.deadline, now)) if deadline else None,
        increase,
    )


def extend_limits(owner: Owner, extension: LimitExtension) -> list[str]:
    """Sign `extension`, and return a summary of each resulting Event."""
    payload = {
        "workItemId": extension.work_id,
        "deadline": extension.deadline,
        "budgetIncrease": extension.budget_increase or None,
    }
    events = owner.execute_command(CommandKind.EXTEND_LIMITS, extension.mission_id, payload)
    return [f"{ids.get_tag(event['groupId'])}: {format_event_summary(event)}" for event in events]


def _parse_deadline(text: str, start: str) -> str:
    if text.strip().lower() == "none":
        return timestamps.NEVER
    if (seconds := find_duration_seconds(text)) is not None:
        try:
            return timestamps.add_seconds(start, seconds)
        except OverflowError:  # `start` is NEVER, which the authority reports.
            return timestamps.NEVER
    try:
        if (moment := timestamps.parse_timestamp(text.strip())).tzinfo:
            return timestamps.format_timestamp(moment)
    except ValueError, OverflowError:
        pass
    raise InvalidAmountError(
        f"{text[:100]!r} is not a deadline. Write a duration such as 2h, a time with its zone "
        "such as 2030-01-31T17:00Z, or none."
    )
