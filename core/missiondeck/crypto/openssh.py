"""The unencrypted header of an OpenSSH private key file, which `cryptography` does not expose."""

import re
from base64 import b64decode
from io import BytesIO
from typing import NamedTuple

from missiondeck.crypto.keys import PublicKey

BEGIN_MARKER = b"-----BEGIN OPENSSH PRIVATE KEY-----"
_ARMOR = re.compile(BEGIN_MARKER + rb"([^-]*)-----END OPENSSH PRIVATE KEY-----")
_MAGIC = b"openssh-key-v1\0"


class KeyFileHeader(NamedTuple):
    cipher: str
    kdf_rounds: int
    key_type: str
    # None unless `key_type` is ssh-ed25519.
    public_key: PublicKey | None


def parse_key_header(content: bytes) -> KeyFileHeader:
    """Parse the header of the key file `content`. Raise `ValueError` if it is malformed."""
    if not (match := _ARMOR.search(content)):
        raise ValueError("its base64 text or its END line is incomplete")
    stream = BytesIO(b64decode(match[1]))
    if stream.read(len(_MAGIC)) != _MAGIC:
        raise ValueError("it does not start with openssh-key-v1")
    cipher, _kdf_name, kdf_options = (_read_string(stream) for _ in range(3))
    stream.read(4)  # The number of keys.
    public_blob = BytesIO(_read_string(stream))
    _read_string(stream)  # The private section, to detect truncation.
    key_type = _read_string(public_blob).decode()
    public_key = PublicKey(_read_string(public_blob)) if key_type == "ssh-ed25519" else None
    return KeyFileHeader(cipher.decode(), int.from_bytes(kdf_options[-4:]), key_type, public_key)


def _read_string(stream: BytesIO) -> bytes:
    prefix = stream.read(4)
    value = stream.read(length := int.from_bytes(prefix))
    if len(prefix) < 4 or len(value) < length:
        raise ValueError("it is truncated")
    return value
