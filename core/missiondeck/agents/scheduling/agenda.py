"""An Agent's needs across all its Groups, and their acknowledgement."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from missiondeck.agents import refs
from missiondeck.agents.priority import (
    MAX_WEIGHT,
    GroupBacklog,
    compute_weight,
    interleave_by_weight,
)
from missiondeck.agents.scheduling.needs import AcknowledgementCursor, GroupNeeds, Need
from missiondeck.agents.session import AgentSession
from missiondeck.agents.views import MissionInfo
from missiondeck.missions.domain.records import WorkItem
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.service.admission import list_runs_at_capacity
from missiondeck.missions.storage.queries import Queries


@dataclass(frozen=True)
class Agenda:
    needs: list[Need]
    # The Agent's live Missions. If there are none, the Agent can stop waiting.
    missions: list[MissionInfo]
    # Whether `limit` left needs out.
    truncated: bool


def read_agenda(session: AgentSession, limit: int) -> Agenda:
    """Return up to `limit` needs, in the order in which the Scheduler serves them.

    Also renew the Agent's expired Coordinator leases and send a heartbeat.
    """
    with session.lock, session.workspace.store.begin_read() as queries:
        groups, agent = _load_groups(session, queries), session.require_current_epoch(queries)
        has_free_slot = not list_runs_at_capacity(queries, agent, session.workspace.now())
        backlogs = [
            GroupBacklog(_iter_weighted_needs(group, has_free_slot), group.queue.turn_times)
            for group in groups
        ]
        needs = list(islice(interleave_by_weight(backlogs), limit + 1))
    for group in groups:
        if group.is_coordinator and group.mission.coordinator.expires_at <= group.now:
            renewal = CommandKind.RENEW_COORDINATOR
            session.send_commands(group.mission.id, (renewal, {}), as_coordinator=True)
    session.send_heartbeat(check_load=True)
    missions = [MissionInfo.from_record(group.mission, group.membership) for group in groups]
    return Agenda(needs[:limit], missions, truncated=len(needs) > limit)


def acknowledge_need(session: AgentSession, need_id: str) -> None:
    """Hide the need `need_id`, and advance the Group's cursor past acknowledged Messages."""
    mission_id = refs.get_need_mission_id(need_id)
    store = session.workspace.store
    with session.lock, store.begin_write(ids.get_root_tag(mission_id)) as queries:
        groups = _load_groups(session, queries)
        group = next((group for group in groups if group.mission.id == mission_id), None)
        if group is None:
            raise CommandRejectedError(
                "MEMBERSHIP_REQUIRED",
                f"The need {need_id} is not in one of your live Missions. Call `next` to list "
                "your needs.",
            )
        cursor = _advance_cursor(group, need_id)
        queries.put_note(get_cursor_topic(session), group.mission.group_id, cursor.to_json())
    # Drop the Messages only after the commit, so that a failed write loses none.
    with session.lock:
        group.queue.drop_messages(cursor.message_sequence)


def _advance_cursor(group: GroupNeeds, need_id: str) -> AcknowledgementCursor:
    acknowledged_ids = {*group.cursor.need_ids, need_id}
    pending_sequences = (
        sequence for sequence, need in group.iter_message_needs() if need.id not in acknowledged_ids
    )
    message_sequence = next(pending_sequences, group.queue.last_sequence + 1) - 1
    # To bound the cursor's size, keep only the ids that still hide a need.
    current_ids = {need.id for need in group.iter_state_needs()}
    for sequence, _ in group.queue.messages:
        if sequence > message_sequence:
            current_ids.update(group.build_message_need_ids(sequence))
    return AcknowledgementCursor(message_sequence, frozenset(acknowledged_ids & current_ids))


def _load_groups(session: AgentSession, queries: Queries) -> list[GroupNeeds]:
    session.require_current_epoch(queries)
    stored_cursors = queries.list_notes(get_cursor_topic(session))
    return [
        GroupNeeds(
            queries=queries,
            mission=mission,
            membership=membership,
            queue=session.update_queue(queries, mission.group_id),
            work_index=session.update_work_index(queries, mission.group_id),
            cursor=AcknowledgementCursor.from_json(stored_cursors.get(mission.group_id)),
            owner_keys=session.workspace.owner_keys,
            now=session.workspace.now(),
        )
        for mission, membership in session.list_memberships(queries)
    ]


def _iter_weighted_needs(group: GroupNeeds, has_free_slot: bool) -> Iterator[tuple[Need, int]]:
    for need in group.iter_needs():
        if need.id not in group.cursor.need_ids and (has_free_slot or need.kind != "start"):
            yield need, _compute_need_weight(group, need)


def _compute_need_weight(group: GroupNeeds, need: Need) -> int:
    if need.kind in ("directive", "answer"):
        return MAX_WEIGHT
    mission = group.mission
    if need.work and (
        item := group.queries.get_record(WorkItem, mission.group_id, refs.parse_work_ref(need.work))
    ):
        return compute_weight(item.contract.requested_urgency, item.deadline, group.now)
    return compute_weight("normal", mission.deadline, group.now)


def get_cursor_topic(session: AgentSession) -> str:
    """Return the stored name of the notes that hold the Agent's cursors."""
    return f"cursors of {session.agent_id}"
