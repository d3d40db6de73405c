"""A question to the owner with its texts, and the digest that identifies it."""

from collections.abc import Callable, Iterable
from typing import Self

from pydantic import ValidationError

from missiondeck.crypto.canonical_json import canonicalize_json
from missiondeck.crypto.hashing import compute_digest
from missiondeck.missions.domain.records import QuestionRecord
from missiondeck.missions.domain.state import DomainState
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.references import StoredModel

# Returns the verified text for a content hash, or None if there is none.
type TextReader = Callable[[str], str | None]

# The console selects a choice with one digit.
MAX_CHOICE_COUNT = 9

_MIN_DIGEST_PREFIX_LENGTH = 8


class QuestionContent(StoredModel):
    """What the owner reads. Its JSON is the stored text of a question."""

    text: str
    reason: str | None = None
    choices: tuple[str, ...] = ()


class Question(QuestionRecord, QuestionContent):
    """A record with its texts, which are stored separately. An erased text has a placeholder."""

    answer: str | None = None

    @classmethod
    def from_record(cls, record: QuestionRecord, read_text: TextReader) -> Self:
        placeholder = f"(redacted by {record.redacted_by})" if record.redacted_by else "(missing)"
        content = QuestionContent(text=placeholder)
        if (text := read_text(record.content_hash)) is not None:
            content = QuestionContent(text=text) if record.message_id else _parse_content(text)
        answer = record.answer_hash and (read_text(record.answer_hash) or placeholder)
        return cls.model_construct(**dict(record), **dict(content), answer=answer)


def compute_question_digest(mission_id: str, asker: str, content_hash: str, origin: str) -> str:
    """Return the id of a question. An answer signs it, so it covers all that the owner reads."""
    fields = {
        "missionId": mission_id,
        "asker": asker,
        "contentHash": content_hash,
        "origin": origin,
    }
    return compute_digest(canonicalize_json(fields))


def filter_questions[Q: QuestionRecord](questions: Iterable[Q], reference: str) -> list[Q]:
    """Return those with the receipt id or digest `reference`. 8 hex digits of a digest suffice."""
    digits = reference.removeprefix("sha256:")
    prefix = f"sha256:{digits}" if len(digits) >= _MIN_DIGEST_PREFIX_LENGTH else None
    return [
        question
        for question in questions
        if reference == question.receipt_id or (prefix and question.id.startswith(prefix))
    ]


def resolve_redaction_target(state: DomainState, mission_id: str, reference: str) -> str:
    """Return the id of the question or Message of `mission_id` that `reference` names."""
    questions = state.list_records(QuestionRecord, ids.get_group_id(mission_id))
    if len(matches := filter_questions(questions, reference)) == 1:
        return matches[0].id
    return reference if ":" in reference else f"{ids.PREFIX}message:{reference}"


def _parse_content(text: str) -> QuestionContent:
    try:
        return QuestionContent.model_validate_json(text)
    except ValidationError:  # The authority stores any text that matches the signed hash.
        return QuestionContent(text=text)
