"""Files of the owner's public keys: one OpenSSH line for each key.

The comment of a retired key lists the digests that it had signed, and it verifies only those.
"""

import re
from collections.abc import Iterable, Iterator

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import load_ssh_public_key

from missiondeck.common.filesystem import StrPath, read_bytes
from missiondeck.crypto.keyring import Keyring, TrustedKey
from missiondeck.crypto.keys import PublicKey
from missiondeck.errors import MissiondeckError

_RETIRED_PREFIX = "missiondeck-retired="
_RETIRED_COMMENT = re.compile(rf"\s{_RETIRED_PREFIX}(\S*)")
_KEY_TYPE = "ssh-ed25519"


class PublicKeyFileError(MissiondeckError):
    code = "AUTH_REQUIRED"


def read_keyring(paths: Iterable[StrPath]) -> Keyring:
    """Read every key in the files `paths`, as `missiondeck key` or `key export` prints them."""
    return Keyring.from_entries(entry for path in paths for entry in _read_entries(path))


def format_keyring(keyring: Keyring) -> Iterator[str]:
    for key, signed_digests in keyring.entries:
        if signed_digests is None:
            yield key.openssh_line
        else:
            yield f"{key.openssh_line} {_RETIRED_PREFIX}{','.join(sorted(signed_digests))}"


def _read_entries(path: StrPath) -> list[TrustedKey]:
    lines = read_bytes(path).decode("utf-8-sig", errors="replace").splitlines()
    entries = [
        _parse_entry(line, f"{path}:{line_number}")
        for line_number, line in enumerate(map(str.strip, lines), 1)
        if line and not line.startswith("#")
    ]
    if not entries:
        raise PublicKeyFileError(
            f"{path} is not an OpenSSH public key file: it has no key. Use `missiondeck key`."
        )
    return entries


def _parse_entry(line: str, location: str) -> TrustedKey:
    try:
        key = load_ssh_public_key(line.encode())
    except (ValueError, UnsupportedAlgorithm) as error:
        raise PublicKeyFileError(
            f"{location} is not an OpenSSH public key. Use `missiondeck key`."
        ) from error
    # An sk-ssh-ed25519 key loads as Ed25519, but its signatures have another format.
    if not isinstance(key, Ed25519PublicKey) or line.split()[0] != _KEY_TYPE:
        raise PublicKeyFileError(
            f"{location} is not an Ed25519 key: its type is {line.split()[0]}; "
            f"expected {_KEY_TYPE}. Use `missiondeck key`."
        )
    retired = _RETIRED_COMMENT.search(line)
    signed_digests = frozenset(filter(None, retired[1].split(","))) if retired else None
    return TrustedKey(PublicKey(key.public_bytes_raw()), signed_digests)
