"""The Organization: the identity, owner and secret that a store gets when it is created."""

import hashlib
import os
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from missiondeck.crypto.keys import PrivateKey, PublicKey, decode_base64url, encode_base64url
from missiondeck.missions.errors import StoreError
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.schema import Actor


@dataclass(frozen=True)
class Organization:
    id: str
    owner: Actor
    # Any writer of the store can change this, so readers trust the pinned key instead.
    claimed_owner_key: PublicKey
    secret: bytes

    @classmethod
    def generate_organization(cls, owner_name: str, owner_key: PublicKey) -> Self:
        owner = Actor.parse_document({"type": "human", "id": ids.build_human_id(owner_name)})
        return cls(ids.generate_id("organization"), owner, owner_key, os.urandom(32))

    @classmethod
    def from_settings(cls, settings: dict[str, str]) -> Self:
        """Parse a store's `settings` table, or raise `StoreError`."""
        for name in ("organization", "owner", "owner_key", "secret"):
            if not isinstance(settings.get(name), str):
                raise StoreError(
                    f"The store's settings are damaged: {name} is missing or is not text. "
                    "Restore a backup."
                )
        try:
            return cls(
                settings["organization"],
                Actor(type="human", id=settings["owner"]),
                PublicKey.from_base64url(settings["owner_key"]),
                decode_base64url(settings["secret"]),
            )
        except ValueError as error:
            raise StoreError(
                "The store's settings are damaged: owner, owner_key or secret is malformed. "
                "Restore a backup."
            ) from error

    def to_settings(self) -> dict[str, str]:
        return {
            "organization": self.id,
            "owner": self.owner.id,
            "owner_key": self.claimed_owner_key.base64url,
            "secret": encode_base64url(self.secret),
        }

    @cached_property
    def authority_key(self) -> PrivateKey:
        return self.derive_key(ids.AUTHORITY_ID)

    def derive_key(self, built_in_id: str) -> PrivateKey:
        """Derive the key of the authority or of a built-in Agent. It is equal on every host."""
        seed = hashlib.blake2b(built_in_id.encode(), key=self.secret, digest_size=32).digest()
        return PrivateKey(seed)
