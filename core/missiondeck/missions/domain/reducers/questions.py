"""Reducers for questions to the owner."""

from copy import replace

from missiondeck.missions.domain.records import QuestionRecord
from missiondeck.missions.domain.state import DomainState
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import events, ids
from missiondeck.missions.protocol.events import DomainEvent


def apply_question_raised(state: DomainState, event: DomainEvent[events.QuestionRaised]) -> None:
    payload = event.payload
    question = QuestionRecord(
        id=payload.question_digest,
        group_id=event.group_id,
        sequence=event.sequence,
        asker=payload.asker,
        content_hash=payload.content_hash,
        origin=payload.origin,
        receipt_id=payload.receipt_id,
        message_id=payload.message_id,
        work_id=payload.work_item_id,
        asked_at=event.occurred_at,
    )
    state.put_record(question)


def apply_question_answered(
    state: DomainState, event: DomainEvent[events.QuestionAnswered]
) -> None:
    question = _get_question(state, event.group_id, event.payload.question_digest)
    state.put_record(replace(question, answer_hash=event.payload.content_hash))


def apply_question_redacted(
    state: DomainState, event: DomainEvent[events.QuestionRedacted]
) -> None:
    question = _get_question(state, event.group_id, event.payload.question_digest)
    erased_hashes = (*question.erased_hashes, *event.payload.content_hashes)
    redacted_by = ids.shorten_id(event.actor.id)
    state.put_record(replace(question, erased_hashes=erased_hashes, redacted_by=redacted_by))


def _get_question(state: DomainState, group_id: str, digest: str) -> QuestionRecord:
    if question := state.get_record(QuestionRecord, group_id, digest):
        return question
    raise CommandRejectedError("INVALID_COMMAND", f"This Group has no question {digest}.")
