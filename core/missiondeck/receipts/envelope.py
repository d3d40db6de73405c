"""The `pi.receipt_envelope.v1` schema. Edges and triage codes are checked elsewhere.

The schema uses `TypedDict` because validating one is much faster than instantiating a model.
Its messages become part of `ReceiptProblem.reason`, which waivers sign. Do not reword them.
"""

from typing import Annotated, Any, Literal, NotRequired, TypedDict

from pydantic import (
    AfterValidator,
    ConfigDict,
    StringConstraints,
    TypeAdapter,
    ValidationError,
    with_config,
)

from missiondeck.common.timestamps import parse_rfc3339_seconds
from missiondeck.common.validation import format_validation_error

ERROR_TYPE_MESSAGES = {
    "missing": "is required",
    "extra_forbidden": "is not a key of this format",
    "string_pattern_mismatch": "must be sha256: and 64 lowercase hex digits",
    "string_too_short": "must not be empty",
    "model_type": "must be an object",
    "dict_type": "must be an object",
}
STRICT_CONFIG = ConfigDict(strict=True, extra="forbid")

NonEmptyString = Annotated[str, StringConstraints(min_length=1)]
Sha256String = Annotated[str, StringConstraints(pattern=r"^sha256:[0-9a-f]{64}$")]


def _validate_timestamp(text: str) -> str:
    parse_rfc3339_seconds(text)
    return text


@with_config(STRICT_CONFIG)
class ParentRef(TypedDict):
    receipt_id: NonEmptyString
    expected_schema: NonEmptyString
    expected_producer: NonEmptyString
    digest: NotRequired[Sha256String | None]


@with_config(STRICT_CONFIG)
class ReceiptEnvelope(TypedDict):
    schema: Literal["pi.receipt_envelope.v1"]
    receipt_id: NonEmptyString
    producer: NonEmptyString
    payload_schema: NonEmptyString
    emitted_at: Annotated[str, AfterValidator(_validate_timestamp)]
    goal_hash: NotRequired[Sha256String | None]
    parent_refs: NotRequired[list[ParentRef]]
    triage_code: NotRequired[NonEmptyString | None]
    payload: dict[str, Any]


_ENVELOPE_VALIDATOR = TypeAdapter(ReceiptEnvelope).validator


def find_envelope_errors(document: object) -> str | None:
    """Return a message that lists how `document` violates the schema, or None if it is valid."""
    try:
        envelope: ReceiptEnvelope = _ENVELOPE_VALIDATOR.validate_python(document)
    except ValidationError as error:
        return format_validation_error(error, type_messages=ERROR_TYPE_MESSAGES)
    if envelope["payload"].get("schema") != envelope["payload_schema"]:
        return "payload.schema must equal payload_schema"
    if envelope.get("parent_refs") and envelope.get("goal_hash") is None:
        return "goal_hash is required, since there are parent_refs"
    return None
