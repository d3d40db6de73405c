"""The stored texts of questions. Like a Message's, they are salted, hashed and erasable."""

from functools import partial

from missiondeck.crypto.hashing import compute_digest
from missiondeck.missions.domain.questions import Question, QuestionContent
from missiondeck.missions.domain.records import QuestionRecord
from missiondeck.missions.service.signer import hash_salted_text, verify_salted_text
from missiondeck.missions.storage.queries import Queries
from missiondeck.text import visible


def hash_question_content(content: QuestionContent, seed: str | None = None) -> tuple[str, str]:
    """Return the salted text of `content` and its hash. A `seed` makes both reproducible."""
    sanitized = QuestionContent.model_construct(
        text=visible(content.text),
        reason=content.reason and visible(content.reason),
        choices=tuple(map(visible, content.choices)),
    )
    salt = seed and compute_digest(seed.encode()).partition(":")[2]
    return hash_salted_text(sanitized.model_dump_json(exclude_defaults=True), salt)


def read_verified_text(queries: Queries, content_hash: str) -> str | None:
    """Return the text stored under `content_hash`, or None if it is erased or edited."""
    return verify_salted_text(queries.get_text(content_hash), content_hash)


def load_question(queries: Queries, record: QuestionRecord) -> Question:
    return Question.from_record(record, partial(read_verified_text, queries))
