"""The key history: a signed list of the keys that the owner's current key replaced.

The current key signs the whole list, so a retired key cannot add a predecessor. After a rotation
the previous key signs it too, and that endorsement moves the pins of other hosts.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Annotated, Literal, Self

from pydantic import AfterValidator

from missiondeck.crypto.canonical_json import canonicalize_json
from missiondeck.crypto.keyring import Keyring, TrustedKey
from missiondeck.crypto.keys import PrivateKey, PublicKey, decode_base64url, encode_base64url
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol.schema import Hash, Id, NonEmptyList, Timestamp, WireModel

type RetirementReason = Literal["rotation", "recovery"]
type _Base64Bytes = Annotated[
    str, AfterValidator(lambda text: encode_base64url(decode_base64url(text)))
]
_SIGNATURE_FIELDS = {"signature", "endorsement"}


class RetiredKey(WireModel):
    key: _Base64Bytes
    reason: RetirementReason
    retired_at: Timestamp
    signed_digests: list[Hash]

    @property
    def public_key(self) -> PublicKey:
        return PublicKey.from_base64url(self.key)


class KeyHistory(WireModel):
    format: Literal["missiondeck.key_history.v1"]
    organization_id: Id
    key: _Base64Bytes
    # The most recent is first.
    retired_keys: NonEmptyList[RetiredKey]
    signature: _Base64Bytes
    # The previous key's signature. A recovery has none.
    endorsement: _Base64Bytes | None

    @classmethod
    def sign_history(
        cls,
        organization_id: str,
        retired_keys: Sequence[RetiredKey],
        key: PrivateKey,
        previous_key: PrivateKey | None,
    ) -> Self:
        fields = {
            "format": "missiondeck.key_history.v1",
            "organizationId": organization_id,
            "key": key.public_key.base64url,
            "retiredKeys": [retired.to_wire() for retired in retired_keys],
        }
        content = canonicalize_json(fields)
        signatures = {
            "signature": encode_base64url(key.sign_bytes(content)),
            "endorsement": previous_key and encode_base64url(previous_key.sign_bytes(content)),
        }
        return cls.parse_document(fields | signatures)

    @property
    def public_key(self) -> PublicKey:
        return PublicKey.from_base64url(self.key)

    def build_keyring(self) -> Keyring:
        retired_entries = (
            TrustedKey(retired.public_key, frozenset(retired.signed_digests))
            for retired in self.retired_keys
        )
        return Keyring((TrustedKey(self.public_key), *retired_entries))

    def has_valid_signature(self) -> bool:
        return self._is_valid(self.public_key, self.signature)

    def is_endorsed_by(self, key: PublicKey) -> bool:
        previous = self.retired_keys[0]
        return (
            (previous.public_key, previous.reason) == (key, "rotation")
            and self.endorsement is not None
            and self._is_valid(key, self.endorsement)
        )

    def _is_valid(self, key: PublicKey, signature: str) -> bool:
        content = canonicalize_json(self.model_dump(by_alias=True, exclude=_SIGNATURE_FIELDS))
        return key.is_valid_signature(content, decode_base64url(signature))


def parse_histories(documents: Iterable[object], organization_id: str) -> list[KeyHistory]:
    """Return those of `documents` that are well-formed histories of `organization_id`."""
    histories = []
    for document in documents:
        with suppress(CommandRejectedError):
            histories.append(KeyHistory.parse_document(document))
    return [history for history in histories if history.organization_id == organization_id]


def follow_rotations(
    key: PublicKey, history: KeyHistory | None, stored: Sequence[KeyHistory]
) -> KeyHistory | None:
    """Return the latest history that endorsements connect to the trusted `key`.

    `history` is the trusted history of `key`, if one is known. `stored` is untrusted.
    """
    history = history or next(
        (item for item in stored if item.public_key == key and item.has_valid_signature()), None
    )
    while True:
        successors = [item for item in stored if _is_successor(item, key, history)]
        if len(successors) != 1:  # With two, someone else has the key: neither can be trusted.
            return history
        history = successors[0]
        key = history.public_key


def _is_successor(candidate: KeyHistory, key: PublicKey, history: KeyHistory | None) -> bool:
    # A successor repeats the earlier retirements, so that a rotation cannot hide a recovery.
    if history and _list_retirements(candidate)[1:] != _list_retirements(history):
        return False
    return candidate.is_endorsed_by(key) and candidate.has_valid_signature()


def _list_retirements(history: KeyHistory) -> list[tuple[str, str]]:
    return [(retired.key, retired.reason) for retired in history.retired_keys]
