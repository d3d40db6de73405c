"""Field types and base models that the protocol's documents share."""

import re
from datetime import UTC
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic.alias_generators import to_camel

from missiondeck.common import timestamps
from missiondeck.common.validation import format_validation_error
from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.crypto.keyring import Keyring
from missiondeck.crypto.keys import PublicKey
from missiondeck.crypto.signer import has_valid_signature
from missiondeck.missions.errors import CommandRejectedError, ErrorCode

_URI_PATTERN = r"^[A-Za-z][A-Za-z0-9+.-]*:(?:[A-Za-z0-9._~:/?#\[\]@!$&'()*+,;=-]|%[0-9A-Fa-f]{2})*$"
_SEMVER_PATTERN = r"^(0|[1-9][0-9]*)(\.(0|[1-9][0-9]*)){2}(-[0-9A-Za-z.-]+)?(\+[0-9A-Za-z.-]+)?$"
_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\d[Tt]\d\d:\d\d:\d\d(\.\d+)?([Zz]|[+-]\d\d:\d\d)", re.ASCII)


def _validate_timestamp(text: str) -> str:
    if not _RFC_3339.fullmatch(text):
        raise ValueError(f"{text[:40]!r} is not an RFC 3339 time such as 2030-01-31T17:00:00Z")
    try:
        timestamps.parse_timestamp(text).astimezone(UTC)
    except OverflowError as error:
        raise ValueError(f"{text} is out of range in UTC") from error
    return text


def _validate_unique_items[T](items: list[T]) -> list[T]:
    if len(set(map(repr, items))) < len(items):
        raise ValueError("should have no duplicate items")
    return items


type UniqueList[Item] = Annotated[list[Item], AfterValidator(_validate_unique_items)]
type NonEmptyList[Item] = Annotated[list[Item], Field(min_length=1)]
type NonEmptyUniqueList[Item] = Annotated[
    list[Item], Field(min_length=1), AfterValidator(_validate_unique_items)
]

Uri = Annotated[str, Field(pattern=_URI_PATTERN)]
Id = Annotated[str, Field(pattern=_URI_PATTERN, max_length=512)]
Timestamp = Annotated[str, AfterValidator(_validate_timestamp)]
NonNegativeInt = Annotated[int, Field(ge=0, lt=2**53)]
PositiveInt = Annotated[int, Field(ge=1, lt=2**53)]
Semver = Annotated[str, Field(pattern=_SEMVER_PATTERN, max_length=128)]
Base64Url = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$", min_length=2, max_length=4096)]
Hash = Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]
Label = Annotated[str, Field(pattern=r"^[a-zA-Z0-9][a-zA-Z0-9._-]{0,127}$")]
CapabilityId = Annotated[str, Field(pattern=r"^[a-z0-9]+([.-][a-z0-9]+)+$", max_length=200)]
MediaType = Annotated[str, Field(pattern=r"^[A-Za-z0-9!#$&^_.+-]+/[A-Za-z0-9!#$&^_.+-]+$")]
ShortText = Annotated[str, Field(min_length=1, max_length=200)]
MediumText = Annotated[str, Field(min_length=1, max_length=4000)]
LongText = Annotated[str, Field(min_length=1, max_length=10000)]
ProtocolVersion = Literal["0.1"]


class WireModel(BaseModel):
    """Allows no extra keys and no coercion, so `to_wire` returns the JSON that was parsed."""

    model_config = ConfigDict(
        strict=True, extra="forbid", frozen=True, alias_generator=to_camel, defer_build=True
    )

    @classmethod
    def parse_document(cls, document: object, code: ErrorCode = "SCHEMA_VALIDATION_FAILED") -> Self:
        """Validate `document`, or raise `CommandRejectedError` with `code`."""
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            raise CommandRejectedError(
                code, f"{cls.__name__}: {format_schema_error(error)}."
            ) from error

    def to_wire(self) -> JsonObject:
        return self.model_dump(by_alias=True, exclude_unset=True)


class NonNullWireModel(WireModel):
    """As in the schemas, an optional key may be absent but never null."""

    @model_validator(mode="before")
    @classmethod
    def _reject_null_values(cls, document: Any) -> Any:
        if isinstance(document, dict) and None in document.values():
            key = next(key for key, value in document.items() if value is None)
            raise ValueError(f"{key} is null; omit the key instead")
        return document


def format_schema_error(error: ValidationError) -> str:
    """Format `error` on one line, with a readable message in place of the URI pattern."""
    return format_validation_error(
        error, {_URI_PATTERN: "should be a URI, such as db:orders, or a name with no spaces"}
    )


def require_condition(condition: object, message: str) -> None:
    """Raise `ValueError` with `message` unless `condition` is true. For use in validators."""
    if not condition:
        raise ValueError(message)


class Actor(NonNullWireModel):
    type: Literal["agent", "human", "service"]
    id: Id


class Signature(NonNullWireModel):
    algorithm: Literal["Ed25519"]
    key_id: Id
    created_at: Timestamp
    value: Base64Url


class CapabilityRef(NonNullWireModel):
    id: CapabilityId
    version: Semver


class Extension(WireModel):
    version: Semver
    critical: bool
    data: Any


Extensions = dict[Id, Extension]


class SignedDocument(NonNullWireModel):
    signature: Signature

    @property
    def signed_at(self) -> str:
        """The document's timestamp, which its signature's `createdAt` must equal."""
        raise NotImplementedError

    def is_signed_by(self, key: PublicKey) -> bool:
        return has_valid_signature(self.to_wire(), key, self.signed_at)

    def find_signer(self, keyring: Keyring) -> PublicKey | None:
        return keyring.find_signer(self.to_wire(), self.signed_at)
