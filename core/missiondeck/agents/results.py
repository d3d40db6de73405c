"""The base type of Command results, and the JSON form of results and errors."""

from dataclasses import asdict, dataclass
from typing import Any, Self, get_args

from pydantic.alias_generators import to_camel

from missiondeck.agents.refs import format_work_ref
from missiondeck.common.timestamps import get_current_timestamp
from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.errors import MissiondeckError
from missiondeck.missions.errors import ErrorCode, LimitReachedError, StoreUnavailableError
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.event_summary import format_event_summary

# The limit in the protocol's error schema.
_MAX_ERROR_MESSAGE_LENGTH = 2000
_PROTOCOL_ERROR_CODES = frozenset({*get_args(ErrorCode), "INTERNAL_ERROR"})


@dataclass(frozen=True)
class CommandResult:
    """The target of an accepted Command, and a one-line summary of each resulting Event."""

    mission: str
    work: str | None
    events: list[str]

    @classmethod
    def from_events(cls, target_id: str, events: list[JsonObject], **subclass_fields: Any) -> Self:
        is_work_item = target_id.startswith(f"{ids.PREFIX}work:")
        return cls(
            mission=ids.get_tag(target_id),
            work=format_work_ref(target_id) if is_work_item else None,
            events=list(map(format_event_summary, events)),
            **subclass_fields,
        )


def get_result_key(field_name: str) -> str:
    """Return the JSON key of the result field `field_name`. Both names are released."""
    return to_camel(field_name)


def serialize_result(result: Any) -> JsonObject:
    """Return the result dataclass `result` as JSON, without the fields that are None."""
    return asdict(
        result,
        dict_factory=lambda fields: {
            get_result_key(name): value for name, value in fields if value is not None
        },
    )


def serialize_error(error: MissiondeckError | OSError) -> JsonObject:
    """Return `error` as the protocol's error document.

    A code that the protocol does not define becomes INVALID_COMMAND, and is kept in `details`.
    """
    code = error.code if isinstance(error, MissiondeckError) else "INTERNAL_ERROR"
    document: JsonObject = {
        "code": code,
        "message": str(error)[:_MAX_ERROR_MESSAGE_LENGTH],
        "retryable": isinstance(error, StoreUnavailableError | LimitReachedError),
        "occurredAt": get_current_timestamp(),
    }
    if isinstance(error, LimitReachedError) and error.retry_after_seconds:
        document["retryAfterMs"] = error.retry_after_seconds * 1000
    if code not in _PROTOCOL_ERROR_CODES:
        document |= {"code": "INVALID_COMMAND", "details": {"cause": code}}
    return document
