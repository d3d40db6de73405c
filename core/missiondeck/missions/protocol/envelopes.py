"""The envelopes of Commands and Events, and the constraints between their fields."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator
from pydantic_core import PydanticSerializationError, to_json

from missiondeck.common import timestamps
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol.kinds import CommandKind, EventKind
from missiondeck.missions.protocol.schema import (
    Actor,
    Extensions,
    Hash,
    Id,
    NonNegativeInt,
    NonNullWireModel,
    PositiveInt,
    ProtocolVersion,
    SignedDocument,
    Timestamp,
    require_condition,
)

MAX_COMMAND_BYTES = 1024 * 1024
MAX_CLOCK_SKEW_SECONDS = 300


def validate_command_size(command: Mapping[str, Any]) -> None:
    """Reject an oversized `command`. This is far cheaper than signing or verifying it."""
    try:
        size = len(to_json(command))
    except PydanticSerializationError as error:
        raise CommandRejectedError(
            "PROTOCOL_VIOLATION", f"The Command cannot be encoded as JSON: {error}."
        ) from error
    if size > MAX_COMMAND_BYTES:
        raise CommandRejectedError(
            "PROTOCOL_VIOLATION",
            f"The Command has {size:,} bytes; the limit is 1 MB. Publish an Artifact instead.",
        )


ORGANIZATION_COMMANDS = frozenset({CommandKind.REGISTER_AGENT, CommandKind.OPEN_SESSION})
ORGANIZATION_EVENTS = frozenset({EventKind.AGENT_REGISTERED, EventKind.SESSION_OPENED})
ROOT_CREATION_COMMANDS = frozenset({CommandKind.CREATE_MISSION, CommandKind.CREATE_FOLLOW_UP})

_COORDINATOR_COMMANDS = frozenset(
    {
        CommandKind.RENEW_COORDINATOR,
        CommandKind.SUBMIT_MISSION,
        CommandKind.CREATE_CHILD,
        CommandKind.ACCEPT_RESULT,
        "membership.grant_delegation",
    }
)
# Kinds that the protocol defines and this authority does not implement. They still parse.
_UNIMPLEMENTED_COMMANDS = ("membership.grant_delegation", "policy.grant_cooperation_override")
_UNIMPLEMENTED_EVENTS = (
    "membership.delegation.granted",
    "policy.cooperation_override.granted",
)
_EXTENSION_KIND = re.compile(r"ext(\.[a-z0-9][a-z0-9_-]*){3,}")


def _build_kind_validator(*kinds: str) -> AfterValidator:
    valid_kinds = frozenset(kinds)

    def validate_kind(kind: str) -> str:
        require_condition(
            kind in valid_kinds or _EXTENSION_KIND.fullmatch(kind), f"unknown kind {kind!r}"
        )
        return kind

    return AfterValidator(validate_kind)


_CommandKindName = Annotated[
    str, Field(max_length=160), _build_kind_validator(*CommandKind, *_UNIMPLEMENTED_COMMANDS)
]
_EventKindName = Annotated[
    str, Field(max_length=160), _build_kind_validator(*EventKind, *_UNIMPLEMENTED_EVENTS)
]


class Command(SignedDocument):
    protocol_version: ProtocolVersion
    action_id: Id
    actor: Actor
    kind: _CommandKindName
    group_id: Id | None = None
    session_epoch: PositiveInt | None = None
    membership_epoch: PositiveInt | None = None
    coordinator_epoch: PositiveInt | None = None
    conversation_id: Id | None = None
    work_item_id: Id | None = None
    cooperation_override_grant_id: Id | None = None
    expected_revision: NonNegativeInt | None = None
    correlation_id: Id
    caused_by_event_id: Id | None = None
    issued_at: Timestamp
    payload: dict[str, Any]
    extensions: Extensions | None = None

    @property
    def signed_at(self) -> str:
        return self.issued_at

    @model_validator(mode="after")
    def _validate_actor_and_epochs(self) -> Self:
        actor_type, kind = self.actor.type, self.kind
        has_role_epoch = self.membership_epoch or self.coordinator_epoch
        require_condition(
            bool(self.session_epoch) == (actor_type == "agent"),
            "sessionEpoch is required for an Agent, and allowed for no other actor",
        )
        if kind in ORGANIZATION_COMMANDS:
            require_condition(
                actor_type == "service" and not self.group_id,
                f"{kind} requires a service actor and no groupId",
            )
        elif actor_type != "service" or not kind.startswith("ext."):
            require_condition(self.group_id, "groupId is required")
        if kind in ROOT_CREATION_COMMANDS:
            require_condition(
                actor_type == "human" and not has_role_epoch,
                f"{kind} allows only a human actor, with no epochs",
            )
        elif actor_type == "service":
            require_condition(not has_role_epoch, "a service actor must send no epochs")
        else:
            require_condition(self.membership_epoch, "membershipEpoch is required")
        if kind in _COORDINATOR_COMMANDS or (
            kind == CommandKind.TERMINATE_MISSION and actor_type != "service"
        ):
            require_condition(
                actor_type == "agent" and self.coordinator_epoch,
                f"{kind} allows only a Coordinator, with its coordinatorEpoch",
            )
        return self


def find_clock_skew(command: Command, now: str) -> float | None:
    """Return the seconds between `command`'s issue and `now`, if they exceed the limit."""
    skew = abs(timestamps.to_unix_seconds(now) - timestamps.to_unix_seconds(command.issued_at))
    return skew if skew > MAX_CLOCK_SKEW_SECONDS else None


class EventCause(NonNullWireModel):
    type: Annotated[str, Field(pattern=r"^(command|event|timer|policy)$")]
    id: Id


class Event(SignedDocument):
    protocol_version: ProtocolVersion
    event_id: Id
    group_id: Id | None = None
    sequence: PositiveInt | None = None
    aggregate_revision: NonNegativeInt | None = None
    kind: _EventKindName
    actor: Actor
    cause: EventCause
    correlation_id: Id
    conversation_id: Id | None = None
    work_item_id: Id | None = None
    occurred_at: Timestamp
    payload: dict[str, Any]
    accepted_by: Actor
    command_hash: Hash | None = None
    extensions: Extensions | None = None

    @property
    def signed_at(self) -> str:
        return self.occurred_at

    @model_validator(mode="after")
    def _validate_group_position(self) -> Self:
        position = (self.group_id, self.sequence, self.aggregate_revision)
        if self.kind in ORGANIZATION_EVENTS:
            require_condition(
                self.actor.type == "service" and position == (None,) * 3,
                f"{self.kind} requires a service actor and no Group position",
            )
        else:
            require_condition(
                None not in position, "groupId, sequence and aggregateRevision are required"
            )
        return self
