"""OpenSSH's SSHSIG signatures for Ed25519 keys, as `ssh-keygen -Y sign` writes them."""

import hashlib
from base64 import b64decode, b64encode

from missiondeck.crypto.keys import PrivateKey, PublicKey

_MAGIC = b"SSHSIG"
_VERSION = (1).to_bytes(4)
_KEY_TYPE = b"ssh-ed25519"
_HASH_NAME = b"sha512"
_BEGIN_LINE, _END_LINE = b"-----BEGIN SSH SIGNATURE-----\n", b"-----END SSH SIGNATURE-----\n"
_LINE_LENGTH = 70
_KEY_OFFSET = len(_MAGIC + _VERSION + _KEY_TYPE) + 3 * 4  # Three length prefixes precede the key.
_KEY_BYTES, _SIGNATURE_BYTES = 32, 64


def sign_message(message: bytes, key: PrivateKey, namespace: bytes) -> bytes:
    """Return the armored signature of `message`."""
    signature = key.sign_bytes(_build_signed_data(message, namespace))
    return _format_armor(key.public_key, signature, namespace)


def find_signer(message: bytes, armor: bytes, namespace: bytes) -> PublicKey | None:
    """Return the key that signed `message`, or None if `armor` is not its valid signature."""
    try:
        blob = b64decode(armor.removeprefix(_BEGIN_LINE).removesuffix(_END_LINE))
    except ValueError:
        return None
    key = PublicKey(blob[_KEY_OFFSET : _KEY_OFFSET + _KEY_BYTES])
    signature = blob[-_SIGNATURE_BYTES:]
    # Every other field has one valid value, so encoding the signature again checks them all.
    if _format_armor(key, signature, namespace) != armor:
        return None
    return (
        key if key.is_valid_signature(_build_signed_data(message, namespace), signature) else None
    )


def _build_signed_data(message: bytes, namespace: bytes) -> bytes:
    return _MAGIC + _encode_strings(namespace, b"", _HASH_NAME, hashlib.sha512(message).digest())


def _format_armor(key: PublicKey, signature: bytes, namespace: bytes) -> bytes:
    key_blob, signature_blob = (_encode_strings(_KEY_TYPE, raw) for raw in (key.raw, signature))
    fields = _encode_strings(key_blob, namespace, b"", _HASH_NAME, signature_blob)
    text = b64encode(_MAGIC + _VERSION + fields)
    lines = (text[start : start + _LINE_LENGTH] for start in range(0, len(text), _LINE_LENGTH))
    return _BEGIN_LINE + b"\n".join(lines) + b"\n" + _END_LINE


def _encode_strings(*values: bytes) -> bytes:
    return b"".join(len(value).to_bytes(4) + value for value in values)
