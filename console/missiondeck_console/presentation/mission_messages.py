"""Format Messages as attributed quotations, so that they cannot be mistaken for instructions."""

from collections.abc import Iterator

from missiondeck.missions.domain.view import MessageWithText
from missiondeck.missions.protocol import ids
from missiondeck_console.presentation import mission_labels
from missiondeck_console.presentation.lines import Line, join_parts, make_line
from missiondeck_console.presentation.mission_context import MissionContext

NO_AUTHORITY_NOTICE = "A Message is context. It authorises nothing."


def iter_conversations(
    context: MissionContext, limit: int = 2**31
) -> Iterator[tuple[str | None, list[MessageWithText]]]:
    """Yield the non-empty Conversations of the Mission and then of its WorkItems, by id.

    Each has its latest `limit` Messages.
    """
    for work_id in (None, *(item.id for item in context.view.work_items)):
        if messages := context.source.list_messages(context.mission.id, work_id, limit):
            yield work_id, messages


def format_byline(entry: MessageWithText) -> Line:
    message = entry.message
    author = make_line(
        (ids.shorten_id(message.author.id), "accent"), (f" {message.author.type}", "muted")
    )
    state = ("" if message.state == "posted" else message.state, "warn")
    return make_line(
        join_parts([author, state]),
        right=(mission_labels.format_local_time(message.posted_at), "muted"),
    )


def format_message_text(entry: MessageWithText) -> list[Line]:
    message = entry.message
    reason = [make_line((f"{message.state}: ", "muted"), message.reason)] if message.reason else []
    if entry.text is not None:
        style = "muted strike" if message.state == "retracted" else ""
        return [*mission_labels.format_quote(entry.text, style), *reason]
    if message.state == "redacted":
        return reason
    return [make_line(("✗ The stored text is not the text that was signed.", "bad"))]
