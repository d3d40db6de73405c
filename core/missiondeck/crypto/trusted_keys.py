"""Pins: the owner's public key for each workspace, stored outside the workspace.

Each pin is stored under two subjects: the workspace's path, so that replacing the store does not
change the key, and its Organization's id, so that moving the project does not lose it. The path
takes precedence.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from missiondeck.common.app_dirs import get_data_directory
from missiondeck.common.versioned_file import JsonFormat
from missiondeck.crypto.keys import PublicKey
from missiondeck.crypto.pin_directory import get_pin_directory, iter_pinned_roots
from missiondeck.errors import MissiondeckError

_PIN_FORMAT = JsonFormat("Restore this pinned key from a backup.")


class PinnedKey(NamedTuple):
    key: PublicKey
    # The private key's file. None on a host that only reads or runs agents.
    key_file: Path | None
    # The only shared store to which this workspace may connect, and thus send a password.
    store_url: str | None = None
    # Pinned because under another host id, drift in its ACP folders would become waivable.
    host_id: str | None = None
    # The signed list of the keys that `key` replaced. This copy outlives a store's rollback.
    history: dict[str, Any] | None = None

    def has_retired_key(self, key: PublicKey | None) -> bool:
        match self.history:
            case {"retiredKeys": list(entries)} if key:
                return any(
                    isinstance(item, dict) and item.get("key") == key.base64url for item in entries
                )
        return False


def read_pin(subject: Path | str) -> PinnedKey | None:
    """Return the pin for `subject`, a workspace root or an Organization id, if there is one."""
    path = get_pin_path(subject)
    if (fields := _PIN_FORMAT.read(path)) is None:
        return None
    for name in ("keyFile", "store", "host"):
        if not isinstance(fields.get(name), str | None):
            raise _PIN_FORMAT.build_damage_error(path, f"'{name}' is not a string or null")
    if not isinstance(encoded_key := fields.get("publicKey"), str):
        raise _PIN_FORMAT.build_damage_error(path, "'publicKey' is not a string")
    try:
        key = PublicKey.from_base64url(encoded_key)
    except ValueError as error:
        raise _PIN_FORMAT.build_damage_error(path, "'publicKey' is not base64url") from error
    key_file = get_data_directory() / fields["keyFile"] if fields.get("keyFile") else None
    return PinnedKey(key, key_file, fields.get("store"), fields.get("host"), fields.get("history"))


def list_pinned_roots(key: PublicKey) -> dict[Path, PinnedKey]:
    """Return the pin of each workspace path for which `key` is pinned. Skip damaged pins."""
    pins = {}
    for root, _ in iter_pinned_roots():
        with suppress(MissiondeckError):
            if (pin := read_pin(root)) and pin.key == key:
                pins[Path(root)] = pin
    return pins


def require_no_conflicting_pin(subject: Path | str, key: PublicKey | None) -> None:
    """Raise if a key other than `key` is pinned. None means a key that is not generated yet."""
    pin = read_pin(subject)
    if pin and pin.key != key:
        raise MissiondeckError(
            f"Another owner key, {pin.key.fingerprint}, is pinned for {subject}. "
            f"To replace it, delete {get_pin_path(subject)} first."
        )


def write_pin(subject: Path | str, pin: PinnedKey) -> None:
    require_no_conflicting_pin(subject, pin.key)
    replace_pin(subject, pin)


def replace_pin(subject: Path | str, pin: PinnedKey) -> None:
    """Write `pin`, even over another key. The caller has verified that it replaces that key."""
    key_file = pin.key_file
    if key_file and key_file.is_relative_to(get_data_directory()):
        # Relative, so that the data directory can be moved.
        key_file = key_file.relative_to(get_data_directory())
    fields = {
        "for": str(subject),
        "publicKey": pin.key.base64url,
        "keyFile": key_file and str(key_file),
        "store": pin.store_url,
        "host": pin.host_id,
        **({"history": pin.history} if pin.history else {}),
    }
    path = get_pin_path(subject)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    _PIN_FORMAT.write(path, fields, mode=0o600, indent=2)


def get_pin_path(subject: Path | str) -> Path:
    subject_hash = hashlib.sha256(os.fsencode(subject)).hexdigest()[:32]
    return get_pin_directory() / f"{subject_hash}.json"
