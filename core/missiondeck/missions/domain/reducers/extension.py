"""Reducers for extended deadlines and budgets. A signed contract is never changed."""

from copy import replace

from missiondeck.missions.domain.records import WorkItem
from missiondeck.missions.domain.reducers.work import update_work_item
from missiondeck.missions.domain.state import DomainState
from missiondeck.missions.protocol import events
from missiondeck.missions.protocol.events import DomainEvent


def apply_mission_extended(state: DomainState, event: DomainEvent[events.MissionExtended]) -> None:
    mission, payload = state.get_mission(event.group_id), event.payload
    ledger = replace(mission.ledger, limits=mission.ledger.limits | (payload.budget or {}))
    state.put_record(replace(mission, ledger=ledger, deadline=payload.deadline or mission.deadline))
    if payload.deadline:
        # A WorkItem that was planned without its own deadline has the Mission's.
        for item in state.list_records(WorkItem, event.group_id):
            if item.deadline == mission.deadline:
                state.put_record(replace(item, extended_deadline=payload.deadline))


def apply_work_extended(state: DomainState, event: DomainEvent[events.WorkExtended]) -> None:
    mission, payload = state.get_mission(event.group_id), event.payload
    item = state.get_work_item(event.group_id, payload.work_item_id)
    limits, new_limits = item.ledger.limits, payload.budget or {}
    increase = {key: limit - limits.get(key, 0) for key, limit in new_limits.items()}
    state.put_record(replace(mission, ledger=mission.ledger.reserve_amounts(increase)))
    update_work_item(
        state,
        event,
        ledger=replace(item.ledger, limits=limits | new_limits),
        extended_deadline=payload.deadline or item.extended_deadline,
    )
