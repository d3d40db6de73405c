"""Reducers for the archival of a Group. The Mission's own record does not change."""

from missiondeck.missions.domain.records import GroupArchive, QuestionRecord, WorkItem
from missiondeck.missions.domain.state import DomainState
from missiondeck.missions.protocol import events
from missiondeck.missions.protocol.events import DomainEvent


def apply_snapshot_created(state: DomainState, event: DomainEvent[events.SnapshotCreated]) -> None:
    """Change no record: the snapshot is a blob, which only its Event names."""


def apply_group_archived(state: DomainState, event: DomainEvent[events.GroupArchived]) -> None:
    mission = state.get_mission(event.group_id)
    previous = state.get_record(GroupArchive, event.group_id, mission.id)
    items = state.list_records(WorkItem, event.group_id)
    links = (mission.change_source, *(item.change_source for item in items))
    questions = state.list_records(QuestionRecord, event.group_id)
    archive = GroupArchive(
        id=mission.id,
        group_id=event.group_id,
        sequence=previous.sequence if previous else event.sequence,
        last_sequence=event.sequence,
        title=mission.title,
        revision=mission.revision,
        goal_hash=mission.goal_hash,
        ended_at=mission.state_changed_at,
        change_sources=tuple(dict.fromkeys(filter(None, links))),
        question_origins=tuple(question.origin for question in questions),
    )
    state.put_record(archive)
