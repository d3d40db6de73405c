"""An Organization's key registry, and the verification of Event signatures against it."""

from datetime import datetime
from typing import Literal, NamedTuple, Self

from missiondeck.common import timestamps
from missiondeck.common.filesystem import read_bytes
from missiondeck.common.strict_json import JsonParseError, parse_json_file
from missiondeck.crypto.keys import PublicKey
from missiondeck.errors import MissiondeckError
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol.envelopes import Event
from missiondeck.missions.protocol.schema import Actor, Id, NonNullWireModel, PositiveInt, Timestamp

_PUBLIC_KEY_LENGTH = 32


class _KeyStatus(NonNullWireModel):
    sequence: PositiveInt
    recorded_at: Timestamp
    valid_until: Timestamp | None = None
    revoked_at: Timestamp | None = None


class _KeyBinding(NonNullWireModel):
    key_id: Id
    principal: Actor
    algorithm: Literal["Ed25519"]
    public_key: str
    valid_from: Timestamp
    validity_history: list[_KeyStatus]


class _Registry(NonNullWireModel):
    organization_id: Id
    bindings: list[_KeyBinding]


class _RegisteredKey(NamedTuple):
    public_key: PublicKey
    principal: Actor
    valid_from: datetime
    # Every expiry and revocation. History only shortens a key's validity, so the earliest counts.
    end_times: list[datetime]


class InvalidRegistryError(MissiondeckError):
    code = "AUTH_REQUIRED"


class KeyRegistry:
    def __init__(self, bindings: list[_KeyBinding]) -> None:
        self._keys: dict[str, _RegisteredKey] = {}
        key_ids: dict[PublicKey, str] = {}
        for binding in bindings:
            key = _parse_binding(binding)
            registered = self._keys.setdefault(binding.key_id, key._replace(end_times=[]))
            if registered._replace(end_times=key.end_times) != key:
                raise ValueError(f"{binding.key_id} names two different keys")
            if key_ids.setdefault(key.public_key, binding.key_id) != binding.key_id:
                raise ValueError(f"{binding.key_id} repeats the key of {key_ids[key.public_key]}")
            registered.end_times.extend(key.end_times)

    @classmethod
    def from_file(cls, path: str) -> Self:
        try:
            document, json_defect = parse_json_file(read_bytes(path))
            if json_defect:
                raise ValueError(json_defect)
            return cls(_Registry.parse_document(document).bindings)
        except JsonParseError as error:
            raise InvalidRegistryError(f"{path}:{error.line}: the key registry {error}.") from error
        except (CommandRejectedError, ValueError) as error:
            reason = str(error).removeprefix("_Registry: ").removesuffix(".")
            raise InvalidRegistryError(f"{path} is not a usable key registry: {reason}.") from error

    def find_signature_defect(self, event: Event) -> str | None:
        """Return why `event` is not validly signed by its Group Authority, or None if it is."""
        key_id = event.signature.key_id
        if (key := self._keys.get(key_id)) is None:
            return f"is signed with {key_id}, which is not in the registry"
        # Agents have registered keys too, and must not be able to accept their own Events.
        if key.principal != event.accepted_by or key.principal.type != "service":
            return f"is signed with {key_id}, which is not the key of a service that accepted it"
        occurred_at = timestamps.parse_timestamp(event.occurred_at)
        if occurred_at < key.valid_from or any(
            end_time <= occurred_at for end_time in key.end_times
        ):
            return f"is signed with {key_id}, which was not valid at {event.occurred_at}"
        return None if event.is_signed_by(key.public_key) else "was edited after it was signed"


def _parse_binding(binding: _KeyBinding) -> _RegisteredKey:
    try:
        public_key = PublicKey.from_base64url(binding.public_key)
    except ValueError:
        public_key = PublicKey(b"")
    if len(public_key.raw) != _PUBLIC_KEY_LENGTH:
        raise ValueError(f"the publicKey of {binding.key_id} is not 32 bytes in unpadded base64url")
    end_times = (
        end_time
        for status in binding.validity_history
        for end_time in (status.valid_until, status.revoked_at)
    )
    return _RegisteredKey(
        public_key,
        binding.principal,
        timestamps.parse_timestamp(binding.valid_from),
        [timestamps.parse_timestamp(end_time) for end_time in end_times if end_time],
    )
