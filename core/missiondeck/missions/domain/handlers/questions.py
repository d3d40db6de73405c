"""Handlers for questions to the owner. Only the owner's signed answer closes a question."""

from missiondeck.missions.domain.context import CommandContext
from missiondeck.missions.domain.handlers.planning import emit_work_unblocked
from missiondeck.missions.domain.questions import compute_question_digest
from missiondeck.missions.domain.records import Message, QuestionRecord
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import commands, events, ids


def ask_question(context: CommandContext, payload: commands.AskQuestionPayload) -> None:
    """Raise a question from the sending member."""
    if payload.work_item_id:
        context.state.get_work_item(context.group_id, payload.work_item_id)
    if payload.message_id:
        _require_own_message(context, payload.message_id, payload.content_hash)
    else:
        context.text_hash_to_store = payload.content_hash
    _raise_question(
        context,
        ids.shorten_id(context.actor.id),
        payload.content_hash,
        payload.message_id or context.command.action_id,
        message_id=payload.message_id,
        work_item_id=payload.work_item_id,
    )


def record_question(context: CommandContext, payload: commands.RecordQuestionPayload) -> None:
    """Raise a question that missiondeck found in an agent status."""
    if context.actor.type != "service":
        raise CommandRejectedError(
            "AUTH_FORBIDDEN",
            f"Only the authority may send {context.command.kind}, not "
            f"{ids.shorten_id(context.actor.id)}. Emit a needs_human status instead.",
        )
    context.text_hash_to_store = payload.content_hash
    _raise_question(
        context, payload.asker, payload.content_hash, payload.origin, receipt_id=payload.receipt_id
    )


def answer_question(context: CommandContext, payload: commands.AnswerQuestionPayload) -> None:
    if context.actor.type != "human":
        raise CommandRejectedError(
            "AUTH_FORBIDDEN",
            f"Only the human owner may answer a question, not {ids.shorten_id(context.actor.id)}.",
        )
    digest = payload.question_digest
    question = context.state.get_record(QuestionRecord, context.group_id, digest)
    if question is None:
        raise CommandRejectedError(
            "INVALID_COMMAND", f"This Mission has no question {digest}. Review it again."
        )
    if not question.is_open:
        raise CommandRejectedError(
            "INVALID_STATE_TRANSITION",
            f"Question {question.short_id} is already answered. Post a directive to add to it.",
        )
    context.text_hash_to_store = payload.content_hash
    context.emit_event(
        events.QuestionAnswered(question_digest=digest, content_hash=payload.content_hash)
    )
    if question.work_id and context.mission.is_live:
        item = context.state.get_work_item(context.group_id, question.work_id)
        if item.state == "blocked" and not item.child_id:
            emit_work_unblocked(context, item)


def find_message_question(context: CommandContext, message: Message) -> QuestionRecord | None:
    """Return the question that `message` raised by mentioning the owner, if any."""
    asker = ids.shorten_id(message.author.id)
    digest = compute_question_digest(context.mission.id, asker, message.versions[0], message.id)
    return context.state.get_record(QuestionRecord, context.group_id, digest)


def redact_question(context: CommandContext, question: QuestionRecord, reason: str) -> None:
    """Erase the question's text and, if the owner sends this, the answer's. It stays open."""
    hashes = question.stored_hashes
    if context.actor.type != "human":
        # The producer of a receipt is not authenticated, so no Agent counts as its asker.
        is_asker = (question.is_from_ask or question.message_id) and (
            ids.build_agent_id(question.asker) == context.actor.id
        )
        if not is_asker:
            raise CommandRejectedError(
                "AUTH_FORBIDDEN",
                f"Only the owner, or the Agent that asked it with `ask` or `post`, may redact "
                f"question {question.short_id}. Ask the owner.",
            )
        hashes = tuple(key for key in hashes if key == question.content_hash)
    if not hashes:
        raise CommandRejectedError(
            "INVALID_STATE_TRANSITION", f"Question {question.short_id} is already redacted."
        )
    context.text_hashes_to_erase += hashes
    context.emit_event(
        events.QuestionRedacted(
            question_digest=question.id, content_hashes=[*hashes], reason=reason
        )
    )


def _require_own_message(context: CommandContext, message_id: str, content_hash: str) -> None:
    message = context.state.get_record(Message, context.group_id, message_id)
    expected = (context.actor, "posted", (content_hash,))
    if message is None or (message.author, message.state, message.versions) != expected:
        raise CommandRejectedError(
            "INVALID_COMMAND",
            f"{message_id} is not an unamended Message of yours with contentHash {content_hash}. "
            "Omit messageId, and send the text.",
        )


def _raise_question(
    context: CommandContext, asker: str, content_hash: str, origin: str, **links: str | None
) -> None:
    digest = compute_question_digest(context.mission.id, asker, content_hash, origin)
    if context.state.get_record(QuestionRecord, context.group_id, digest):
        raise CommandRejectedError("INVALID_COMMAND", f"Question {digest} is already recorded.")
    context.emit_event(
        events.QuestionRaised(
            question_digest=digest, asker=asker, content_hash=content_hash, origin=origin, **links
        )
    )
