"""Document signatures: Ed25519 over the RFC 8785 form of a JSON document."""

from collections.abc import Mapping
from typing import Any

from missiondeck.crypto.canonical_json import CanonicalJsonError, JsonObject, get_signing_bytes
from missiondeck.crypto.keys import (
    KEY_ID_PREFIX,
    PrivateKey,
    PublicKey,
    decode_base64url,
    encode_base64url,
)


def sign_document(document: Mapping[str, Any], key: PrivateKey, signed_at: str) -> JsonObject:
    """Return `document` with a `signature`. `signed_at` must be the document's own timestamp."""
    signature = {
        "algorithm": "Ed25519",
        "keyId": key.public_key.key_id,
        "createdAt": signed_at,
        "value": encode_base64url(key.sign_bytes(get_signing_bytes(document))),
    }
    return {**document, "signature": signature}


def has_valid_signature(
    document: Mapping[str, Any], key: PublicKey, signed_at: str, signing_bytes: bytes | None = None
) -> bool:
    """Return whether `key` signed the schema-valid `document`, whose timestamp is `signed_at`.

    Pass `signing_bytes` if they are already computed.
    """
    signature = document["signature"]
    key_id = signature["keyId"]
    if key_id.startswith(KEY_ID_PREFIX) and key_id != key.key_id:
        return False
    if signature["createdAt"] != signed_at or not signed_at.endswith("Z"):
        return False
    try:
        signature_bytes = decode_base64url(signature["value"])
        content = signing_bytes or get_signing_bytes(document)
    except ValueError, CanonicalJsonError:
        return False
    return key.is_valid_signature(content, signature_bytes)
