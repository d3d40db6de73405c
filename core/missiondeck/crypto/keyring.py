"""The trusted keys of one signer: the current key and the keys that it replaced."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from missiondeck.crypto.canonical_json import get_signing_bytes
from missiondeck.crypto.hashing import compute_digest
from missiondeck.crypto.keys import PublicKey
from missiondeck.crypto.signer import has_valid_signature


class TrustedKey(NamedTuple):
    key: PublicKey
    # For a retired key, the digests of the documents that it had signed. A timestamp would not
    # do, because the key's holder can backdate a document. None for a key that is not retired.
    signed_digests: frozenset[str] | None = None


@dataclass(frozen=True)
class Keyring:
    # The current key is first.
    entries: tuple[TrustedKey, ...]

    @classmethod
    def from_key(cls, key: PublicKey) -> Self:
        return cls((TrustedKey(key),))

    @classmethod
    def from_entries(cls, entries: Iterable[TrustedKey]) -> Self:
        """Merge `entries`. A key that any entry lists as retired is retired."""
        merged: dict[PublicKey, frozenset[str] | None] = {}
        for key, signed_digests in entries:
            known = merged.setdefault(key, None)
            if signed_digests is not None:
                merged[key] = signed_digests | (known or frozenset())
        merged_entries = (TrustedKey(*item) for item in merged.items())
        return cls(tuple(sorted(merged_entries, key=lambda item: item.signed_digests is not None)))

    def __contains__(self, key: PublicKey) -> bool:
        return any(entry.key == key for entry in self.entries)

    def list_active_keys(self) -> list[PublicKey]:
        """Return the keys that are not retired. A workspace has one; a file may have several."""
        return [entry.key for entry in self.entries if entry.signed_digests is None]

    @property
    def current(self) -> PublicKey:
        """The only key that may sign a new document."""
        return self.entries[0].key

    def find_signer(
        self, document: Mapping[str, Any], signed_at: str, signing_bytes: bytes | None = None
    ) -> PublicKey | None:
        """Return the trusted key that signed the schema-valid `document`, or None.

        `signed_at` is the document's own timestamp. Pass `signing_bytes` if already computed.
        """
        for key, signed_digests in self.entries:
            if has_valid_signature(document, key, signed_at, signing_bytes) and (
                signed_digests is None
                or compute_digest(signing_bytes or get_signing_bytes(document)) in signed_digests
            ):
                return key
        return None
