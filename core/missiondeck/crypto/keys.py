"""Ed25519 keys and their encodings."""

import hashlib
from base64 import b64encode, urlsafe_b64decode, urlsafe_b64encode
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from nacl.exceptions import CryptoError
from nacl.signing import SigningKey, VerifyKey

KEY_ID_PREFIX = "urn:missiondeck:key:"
_OPENSSH_HEADER = b"\0\0\0\x0bssh-ed25519\0\0\0\x20"


def encode_base64url(raw: bytes) -> str:
    return urlsafe_b64encode(raw).rstrip(b"=").decode()


def decode_base64url(text: str) -> bytes:
    """Decode `text`. Raise `ValueError` unless it is canonical, so no signature is malleable."""
    raw = urlsafe_b64decode(text + "=" * (-len(text) % 4))
    if encode_base64url(raw) != text:
        raise ValueError("not canonical, unpadded base64url")
    return raw


@dataclass(frozen=True)
class PublicKey:
    raw: bytes

    @classmethod
    def from_base64url(cls, text: str) -> Self:
        return cls(decode_base64url(text))

    @property
    def base64url(self) -> str:
        return encode_base64url(self.raw)

    @cached_property
    def key_id(self) -> str:
        return KEY_ID_PREFIX + hashlib.sha256(self.raw).hexdigest()[:32]

    @property
    def openssh_line(self) -> str:
        return f"ssh-ed25519 {b64encode(_OPENSSH_HEADER + self.raw).decode()}"

    @property
    def fingerprint(self) -> str:
        """The fingerprint in the format of `ssh-keygen -l`."""
        digest = hashlib.sha256(_OPENSSH_HEADER + self.raw).digest()
        return f"SHA256:{b64encode(digest).rstrip(b'=').decode()}"

    def is_valid_signature(self, content: bytes, signature: bytes) -> bool:
        try:
            # libsodium performs the strict curve point checks that the protocol requires.
            VerifyKey(self.raw).verify(content, signature)
        except CryptoError:
            return False
        return True


class PrivateKey:
    def __init__(self, seed: bytes) -> None:
        self._key = SigningKey(seed)
        self.public_key = PublicKey(bytes(self._key.verify_key))

    @property
    def seed(self) -> bytes:
        return bytes(self._key)

    def sign_bytes(self, content: bytes) -> bytes:
        """Return the detached signature of `content`."""
        return self._key.sign(content).signature
