"""The searchable passages of a Mission: its terms, Events and Messages."""

from collections.abc import Iterator
from functools import partial

from missiondeck.missions.domain.questions import Question
from missiondeck.missions.domain.records import Message, QuestionRecord
from missiondeck.missions.interfaces import MissionSource
from missiondeck.missions.protocol import ids
from missiondeck.missions.service.question_texts import load_question
from missiondeck.projection.rows import MissionRow, RowLink, SearchHit
from missiondeck.projection.search.index import SearchSource
lazy from missiondeck.missions.history import format_verified_event_summary

# Events are indexed in pages, so that a new Event invalidates only the last page.
_EVENTS_PER_PAGE = 1000


def build_mission_sources(source: MissionSource, row: MissionRow) -> dict[str, SearchSource]:
    search_sources = {
        row.id: SearchSource(row.revision, partial(_iter_term_passages, source, row)),
        f"{row.id} messages": SearchSource(
            row.event_count, partial(_iter_message_passages, source, row), is_persistent=False
        ),
    }
    for offset in range(0, row.event_count, _EVENTS_PER_PAGE):
        search_sources[f"{row.id} {offset}"] = SearchSource(
            min(row.event_count, offset + _EVENTS_PER_PAGE),
            partial(_iter_event_passages, source, row, offset),
        )
    return search_sources


def _build_passage(row: MissionRow, kind: str, text: str, position: int | None = None) -> SearchHit:
    return SearchHit(kind, row.title, text, RowLink("mission", row.id), position=position)


def _iter_term_passages(source: MissionSource, row: MissionRow) -> Iterator[SearchHit]:
    view = source.get_view(row.id)
    mission = view.mission
    criteria = (criterion.description for criterion in mission.criteria)
    goals = (f"{item.name}: {item.contract.goal}" for item in view.work_items)
    lines = (mission.title, mission.objective, *criteria, *goals, ids.shorten_id(mission.id))
    yield _build_passage(row, "mission", "\n".join(lines))


def _iter_event_passages(
    source: MissionSource, row: MissionRow, offset: int
) -> Iterator[SearchHit]:
    for event in source.list_events(row.id, offset, _EVENTS_PER_PAGE):
        actor_name = ids.shorten_id(event["actor"]["id"])
        summary = format_verified_event_summary(source, row.id, event)
        yield _build_passage(row, "event", f"{actor_name} {summary}", event["sequence"])


def _iter_message_passages(source: MissionSource, row: MissionRow) -> Iterator[SearchHit]:
    work_ids: list[str | None] = [None, *row.work_items]
    questions: list[Question] = []
    if source.workspace:
        with source.workspace.store.begin_read() as queries:
            used_ids = queries.list_labels(Message, ids.get_group_id(row.id))
            records = queries.list_records(QuestionRecord, ids.get_group_id(row.id))
            questions += (load_question(queries, record) for record in records)
        # The row of an archived Mission has no WorkItems, so the Conversations name them.
        mission_conversation_id = ids.build_conversation_id(row.id)
        work_ids = [
            None
            if key == mission_conversation_id
            else ids.build_work_item_id(row.id, ids.shorten_id(key))
            for key in sorted(used_ids)
        ]
    for work_id in work_ids:
        for message, text in source.list_messages(row.id, work_id, row.event_count):
            if text is not None:
                author_name = ids.shorten_id(message.author.id)
                yield _build_passage(row, "message", f"{author_name}: {text}")
    for question in questions:
        text = f"{question.asker}: {question.text}\n{question.answer or ''}"
        yield _build_passage(row, "event", text, question.sequence)
