"""Handlers for Messages. A Message changes only its Conversation."""

from copy import replace

from missiondeck.missions.domain.context import CommandContext
from missiondeck.missions.domain.handlers.questions import find_message_question, redact_question
from missiondeck.missions.domain.records import Message, QuestionRecord
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import commands, events, ids

MAX_MESSAGE_VERSIONS = 100


def post_message(context: CommandContext, payload: commands.PostMessagePayload) -> None:
    if context.state.get_record(Message, context.group_id, payload.message_id):
        raise CommandRejectedError(
            "INVALID_COMMAND", f"Message id {payload.message_id} is in use. Use a new one."
        )
    if payload.work_item_id:
        context.state.get_work_item(context.group_id, payload.work_item_id)
    context.text_hash_to_store = payload.content_hash
    posted = events.MessagePosted(
        conversation_id=ids.build_conversation_id(context.group_id, payload.work_item_id),
        mentions=payload.mentions,
        authority=False,
        message_id=payload.message_id,
        content_hash=payload.content_hash,
        work_item_id=payload.work_item_id,
    )
    context.emit_event(posted)


def correct_message(context: CommandContext, payload: commands.CorrectMessagePayload) -> None:
    if len(_get_amendable_message(context, payload).versions) >= MAX_MESSAGE_VERSIONS:
        raise CommandRejectedError(
            "PROTOCOL_VIOLATION",
            f"Message {payload.message_id} has reached the limit of {MAX_MESSAGE_VERSIONS} "
            "versions. Post a new Message.",
        )
    context.text_hash_to_store = payload.content_hash
    context.emit_event(
        events.MessageCorrected(
            reason=payload.reason, message_id=payload.message_id, content_hash=payload.content_hash
        )
    )


def retract_message(context: CommandContext, payload: commands.AmendMessagePayload) -> None:
    _get_amendable_message(context, payload)
    context.emit_event(
        events.MessageRetracted(reason=payload.reason, message_id=payload.message_id)
    )


def redact_message(context: CommandContext, payload: commands.AmendMessagePayload) -> None:
    """Erase the text of a Message, or of the question whose digest is `message_id`."""
    question = context.state.get_record(QuestionRecord, context.group_id, payload.message_id)
    if question is None:
        message = _get_message(context, payload)
        _erase_message(context, message, payload.reason)
        question = find_message_question(context, message)
    elif question.message_id and question.content_hash in question.stored_hashes:
        message = _get_message(context, replace(payload, message_id=question.message_id))
        _erase_message(context, message, payload.reason)
    if question:
        redact_question(context, question, payload.reason)


def _erase_message(context: CommandContext, message: Message, reason: str) -> None:
    if message.author.type == "human" and context.actor.type != "human":
        raise CommandRejectedError(
            "AUTH_FORBIDDEN", f"Only the owner may redact the owner's Message {message.id}."
        )
    if message.author != context.actor:
        context.require_coordinator_or_supervisor()
    if message.state == "redacted":
        raise CommandRejectedError(
            "INVALID_STATE_TRANSITION", f"Message {message.id} is already redacted."
        )
    context.text_hashes_to_erase = message.versions
    context.emit_event(events.MessageRedacted(reason=reason, message_id=message.id))


def _get_message(context: CommandContext, payload: commands.AmendMessagePayload) -> Message:
    if message := context.state.get_record(Message, context.group_id, payload.message_id):
        return message
    raise CommandRejectedError(
        "INVALID_COMMAND", f"This Group has no Message {payload.message_id}."
    )


def _get_amendable_message(
    context: CommandContext, payload: commands.AmendMessagePayload
) -> Message:
    message = _get_message(context, payload)
    if message.author != context.actor:
        raise CommandRejectedError(
            "AUTH_FORBIDDEN",
            f"Only its author, {ids.shorten_id(message.author.id)}, may amend "
            f"Message {message.id}. Post a reply.",
        )
    if message.state in ("retracted", "redacted"):
        raise CommandRejectedError(
            "INVALID_STATE_TRANSITION", f"Message {message.id} is {message.state}. Post a new one."
        )
    return message
