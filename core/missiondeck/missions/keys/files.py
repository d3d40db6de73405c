"""Where this machine keeps the owner's private keys, during and after their replacement.

A key is found by its public half, so every intermediate state of a replacement can still sign.
"""

import os
from pathlib import Path

from missiondeck.common.app_dirs import get_data_directory
from missiondeck.common.filesystem import (
    UnreadableFileError,
    read_bytes,
    sync_directory,
    write_atomically,
)
from missiondeck.common.versioned_file import JsonFormat
from missiondeck.crypto.keys import KEY_ID_PREFIX, PrivateKey, PublicKey
lazy from missiondeck.crypto.openssh import parse_key_header
lazy from missiondeck.missions.owner_key import (
    SigningKeyError,
    generate_key,
    get_default_key_file,
    unlock_key,
    write_key,
)

_SUCCESSOR_FORMAT = JsonFormat("Delete it, then run: missiondeck key rotate")


def get_keys_directory() -> Path:
    return get_data_directory() / "keys"


def find_key_file(key: PublicKey, pinned_file: Path | None = None) -> Path | None:
    """Return the file that contains the private half of `key`, if this machine has one."""
    candidates = (pinned_file, get_default_key_file(), _get_key_path(key))
    return next((path for path in candidates if path and _read_public_half(path) == key), None)


def find_successor(key: PublicKey) -> PublicKey | None:
    """Return the latest key that was generated on this machine to replace `key`, if any."""
    chain = [key]
    while fields := _SUCCESSOR_FORMAT.read(path := _get_successor_path(chain[-1])):
        try:
            successor = PublicKey.from_base64url(str(fields.get("publicKey")))
        except ValueError as error:
            raise _SUCCESSOR_FORMAT.build_damage_error(path, "'publicKey' is invalid") from error
        if successor in chain:
            raise _SUCCESSOR_FORMAT.build_damage_error(path, "'publicKey' is an earlier key")
        chain.append(successor)
    return chain[-1] if len(chain) > 1 else None


def prepare_successor(key: PublicKey, passphrase: str) -> tuple[PrivateKey, Path]:
    """Return the key that replaces `key`, and its file. The caller holds the data directory's lock.

    An unfinished replacement is resumed, so that all workspaces get the same key.
    """
    successor_key = find_successor(key)
    if successor_key and (path := find_key_file(successor_key)):
        try:
            successor = unlock_key(path, passphrase)
        except SigningKeyError as error:
            raise SigningKeyError(
                f"An unfinished replacement chose the new key {successor_key.fingerprint}, and "
                f"the new passphrase does not unlock {path}. Enter that key's passphrase, or "
                f"delete {_get_successor_path(key)} to generate another key."
            ) from error
    else:
        successor = generate_key()
        path = _get_key_path(successor.public_key)
        write_key(path, successor, passphrase)
        sync_directory(get_data_directory())
        fields = {"publicKey": successor.public_key.base64url}
        _SUCCESSOR_FORMAT.write(_get_successor_path(key), fields, mode=0o600)
    return successor, _move_to_default_file(path, key)


def _move_to_default_file(path: Path, replaced_key: PublicKey) -> Path:
    """Make `path` the default key file, unless that has an unrelated key. Return its new path."""
    default_file = get_default_key_file()
    default_key = _read_public_half(default_file)
    if default_key not in (None, replaced_key):
        return path
    if default_file.exists():
        # Unreachable workspaces still need the replaced key, and a damaged file may be repairable.
        copy_path = _get_key_path(replaced_key, "" if default_key else f".{os.urandom(4).hex()}")
        write_atomically(copy_path, read_bytes(default_file), 0o600)
    path.replace(default_file)
    sync_directory(default_file.parent)
    return default_file


def _read_public_half(path: Path) -> PublicKey | None:
    try:
        return parse_key_header(read_bytes(path)).public_key
    except UnreadableFileError, ValueError:
        return None


def _get_key_path(key: PublicKey, suffix: str = "") -> Path:
    return get_keys_directory() / (key.key_id.removeprefix(KEY_ID_PREFIX) + suffix)


def _get_successor_path(key: PublicKey) -> Path:
    return _get_key_path(key, ".successor.json")
