"""The owner's unread directives, which accompany every result that an Agent receives."""

from copy import replace

from missiondeck.agents.scheduling.agenda import get_cursor_topic
from missiondeck.agents.scheduling.needs import AcknowledgementCursor, GroupNeeds, Need
from missiondeck.agents.session import AgentSession
from missiondeck.missions.protocol.kinds import EventKind
from missiondeck.missions.storage.queries import Queries


def list_unread_directives(session: AgentSession) -> list[Need]:
    """Return the `directive` needs that the Agent has neither answered nor acknowledged.

    This does not update the session's queues, which would deliver new epochs and defeat fencing.
    """
    directives: list[Need] = []
    with session.lock, session.workspace.store.begin_read() as queries:
        stored_cursors = queries.list_notes(get_cursor_topic(session))
        for mission, membership in session.list_memberships(queries):
            queue = session.get_queue(mission.group_id)
            cursor = AcknowledgementCursor.from_json(stored_cursors.get(mission.group_id))
            after_sequence = max(queue.last_sequence, cursor.message_sequence)
            new_messages = _list_owner_messages(queries, mission.group_id, after_sequence)
            if not (queue.messages or new_messages):
                continue
            group = GroupNeeds(
                queries=queries,
                mission=mission,
                membership=membership,
                queue=replace(queue, messages=[*queue.messages, *new_messages]),
                work_index=session.update_work_index(queries, mission.group_id),
                cursor=cursor,
                owner_keys=session.workspace.owner_keys,
                now=session.workspace.now(),
            )
            directives += (
                need
                for _, need in group.iter_message_needs()
                if need.kind == "directive" and need.id not in cursor.need_ids
            )
    return directives


def _list_owner_messages(
    queries: Queries, group_id: str, after_sequence: int
) -> list[tuple[int, str]]:
    events = queries.list_events(group_id, after_sequence, 2**31, [EventKind.MESSAGE_POSTED])
    return [
        (event["sequence"], str(event["payload"].get("messageId")))
        for event in events
        if event["actor"].get("type") == "human"
    ]
