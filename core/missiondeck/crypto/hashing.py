"""SHA-256 digests in the protocol's `sha256:HEX` format."""

import hashlib


def compute_digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"
