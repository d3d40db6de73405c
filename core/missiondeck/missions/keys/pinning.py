"""Pinning a key that the user specified, for a store whose key may have been replaced since."""

from pathlib import Path

from missiondeck.crypto.keyring import Keyring
from missiondeck.crypto.keys import PublicKey
from missiondeck.crypto.trusted_keys import PinnedKey, read_pin, require_no_conflicting_pin
from missiondeck.missions.keys.history import KeyHistory, follow_rotations
from missiondeck.missions.keys.trust import apply_history, parse_pinned_history
from missiondeck.missions.owner_key import SigningKeyError
from missiondeck.missions.service.organization import Organization


def resolve_pin(
    root: Path, organization: Organization, pin: PinnedKey, stored: list[KeyHistory]
) -> PinnedKey:
    """Return `pin`, moved to the latest endorsed key. `stored` is the store's key histories.

    Raise if it conflicts with the store or with an existing pin.
    """
    key, history = pin.key, None
    existing_pins = {
        subject: existing for subject in (root, organization.id) if (existing := read_pin(subject))
    }
    for subject, existing in existing_pins.items():
        # This machine may know of a rotation that the store, such as a backup, predates.
        if (known := parse_pinned_history(subject, existing)) and key in known.build_keyring():
            key, history = known.public_key, known
    history = follow_rotations(key, history, stored)
    keyring = history.build_keyring() if history else Keyring.from_key(key)
    if organization.claimed_owner_key not in keyring:
        raise SigningKeyError(
            f"This workspace names the owner key {organization.claimed_owner_key.fingerprint}, "
            f"not {pin.key.fingerprint}. Check which key and which workspace you mean."
        )
    for subject, existing in existing_pins.items():
        followed = follow_rotations(existing.key, parse_pinned_history(subject, existing), stored)
        latest_key = followed.public_key if followed else existing.key
        if latest_key != keyring.current and not _is_recovered_from(latest_key, history):
            require_no_conflicting_pin(subject, keyring.current)
    return apply_history(pin, history) if history else pin


def _is_recovered_from(key: PublicKey, history: KeyHistory | None) -> bool:
    """Return whether `history` admits that a recovery replaced `key`, which keeps that visible."""
    return history is not None and any(
        (retired.public_key, retired.reason) == (key, "recovery")
        for retired in history.retired_keys
    )
