"""The rule that a workspace and a workspace nested in it have the same owner key.

Otherwise an agent could create a workspace under its own key inside the owner's project, and its
Approvals would be shown as verified to an owner who works in that subdirectory.
"""

from collections.abc import Iterable
from pathlib import Path

from missiondeck.crypto.keys import PublicKey
from missiondeck.crypto.trusted_keys import PinnedKey, get_pin_path, read_pin
from missiondeck.missions.keys.trust import parse_pinned_history


def find_nesting_conflict(root: Path, key: PublicKey | None, others: Iterable[Path]) -> str | None:
    """Describe the first of the directories `others` for which a key other than `key` is pinned.

    A `key` of None is one that is not generated yet.
    """
    for other in others:
        if other != root and (pin := read_pin(other)) and not _is_same_owner(root, key, pin):
            return (
                f"{root} overlaps the workspace at {other}, which has another owner key, "
                f"{pin.key.fingerprint}. Use that key, or move one of the two. If that workspace "
                f"no longer exists, delete {get_pin_path(other)}."
            )
    return None


def _is_same_owner(root: Path, key: PublicKey | None, other_pin: PinnedKey) -> bool:
    """Accept a key that replaced the other: a rotation updates one workspace at a time."""
    if other_pin.key == key:
        return True
    pin = read_pin(root)
    if pin is None or pin.key != key:
        return False
    # Whoever holds a key can list any other as retired, so a new key needs the endorsement.
    history = parse_pinned_history(root, pin)
    return other_pin.has_retired_key(key) or bool(history and history.is_endorsed_by(other_pin.key))
