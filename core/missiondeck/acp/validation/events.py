"""Parsing and field validation of one line of events.jsonl."""

from datetime import MAXYEAR, MINYEAR, datetime
from typing import Any, NamedTuple

from missiondeck.acp.constants import format_value
from missiondeck.common.timestamps import format_timestamp
from missiondeck.errors import MissiondeckError

PRIMARY_ROLE = "primary"
SUPPORTING_ROLE = "supporting"
DELIVERABLE_EVENTS = frozenset({"deliverable_drafted", "deliverable_revised", "deliverable_frozen"})

_DUPLICATE_HINT = "; if two writers raced, run `missiondeck acp repair --duplicates`"


class InvalidLogEventError(MissiondeckError):
    """An event is malformed, or is not allowed at its position in the log."""

    code = "EVENT_REFUSED"

    def __init__(self, rule: str, message: str) -> None:
        super().__init__(message)
        self.rule = rule


class AcpEvent(NamedTuple):
    seq: int
    sender: str
    name: str
    at: datetime
    summary: str
    reply_to: int | None
    doc: str | None
    role: str | None
    sha256: str | None
    line: int

    def to_json(self) -> dict[str, object]:
        """Return the event with the key names of events.jsonl."""
        return {
            "seq": self.seq,
            "from": self.sender,
            "event": self.name,
            "at": format_acp_timestamp(self.at),
            "summary": self.summary,
            "reply_to": self.reply_to,
            "doc": self.doc,
            "role": self.role,
            "sha256": self.sha256,
        }


def format_acp_timestamp(timestamp: datetime) -> str:
    """Format `timestamp` in UTC with whole seconds."""
    if MINYEAR < timestamp.year < MAXYEAR:
        return format_timestamp(timestamp, timespec="seconds")
    # In the first and last year, conversion to UTC can overflow.
    return timestamp.isoformat(timespec="seconds").replace("+00:00", "Z")


def parse_event(record: dict[str, Any], previous: AcpEvent | None, line: int) -> AcpEvent:
    """Return the event in `record`. Raise `InvalidLogEventError` unless it follows `previous`."""
    get_field = record.get
    seq = get_field("seq")
    sender = get_field("from")
    name = get_field("event")
    summary = get_field("summary")
    expected_seq = previous.seq + 1 if previous else 1
    if type(seq) is not int or seq != expected_seq:
        hint = _DUPLICATE_HINT if type(seq) is int and 0 < seq < expected_seq else ""
        raise InvalidLogEventError(
            "event-seq", f"seq must be {expected_seq}, not {format_value(seq)}{hint}"
        )
    if type(sender) is not str or type(name) is not str or type(summary) is not str:
        key = next(key for key in ("from", "event", "summary") if type(get_field(key)) is not str)
        raise InvalidLogEventError(
            "event-field", f"`{key}` must be a string, not {format_value(get_field(key))}"
        )

    try:
        timestamp = datetime.fromisoformat(record["at"])
    except KeyError, TypeError, ValueError:
        timestamp = None
    if timestamp is None or timestamp.tzinfo is None:
        raise InvalidLogEventError(
            "event-time", f"`at` must be ISO-8601 with a zone, not {format_value(get_field('at'))}"
        )
    if previous and timestamp < previous.at:
        raise InvalidLogEventError(
            "event-time",
            f"`at` {timestamp.isoformat()} must not be earlier than that of seq {previous.seq} "
            f"({previous.at.isoformat()})",
        )

    reply_to = get_field("reply_to")
    if name == "initialized":
        if reply_to is not None:
            raise InvalidLogEventError(
                "event-reply", f"initialized takes no reply_to, but has {format_value(reply_to)}"
            )
    elif type(reply_to) is not int or not 0 < reply_to < seq:
        raise InvalidLogEventError(
            "event-reply", f"reply_to must be an earlier seq, not {format_value(reply_to)}"
        )

    doc, role, sha256 = get_field("doc"), None, None
    if name in DELIVERABLE_EVENTS:
        role, sha256 = get_field("role"), get_field("sha256")
    return AcpEvent(
        seq,
        sender,
        name,
        timestamp,
        summary,
        reply_to,
        doc if type(doc) is str else None,
        role if type(role) is str else None,
        sha256 if type(sha256) is str else None,
        line,
    )
