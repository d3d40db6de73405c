"""Which owner keys a workspace trusts: its pin, moved forward by each endorsed rotation."""

from pathlib import Path
from typing import NamedTuple
lazy import logging

from missiondeck.common.versioned_file import DamagedFileError
from missiondeck.crypto.keyring import Keyring
from missiondeck.crypto.trusted_keys import PinnedKey, get_pin_path, read_pin, replace_pin
from missiondeck.missions.errors import CommandRejectedError, StoreError, StoreUnavailableError
from missiondeck.missions.service.organization import Organization
from missiondeck.missions.storage.queries import Queries
lazy from missiondeck.missions.keys.history import KeyHistory, follow_rotations, parse_histories

HISTORY_TOPIC = "owner_keys"
OWNER_KEY_SETTING = "owner_key"


class TrustState(NamedTuple):
    keyring: Keyring
    history: KeyHistory | None
    # A history in the store that replaces the current key without an accepted endorsement.
    unaccepted_history: KeyHistory | None


class OwnerTrust:
    """Thread-safe: each update replaces `state` whole."""

    def __init__(self, root: Path, organization: Organization, pin: PinnedKey | None) -> None:
        self._root = root
        self._organization = organization
        self.pin = pin
        # Keys that the user specified. They take the place of the pin, and are never saved.
        self.explicit_keys: Keyring | None = None
        self.state: TrustState | None = None

    def read_state(self, queries: Queries) -> TrustState:
        """Return the trusted keys as of the transaction `queries`, and save a moved pin."""
        state, stored_key = self.state, queries.read_settings().get(OWNER_KEY_SETTING)
        if state is None or stored_key != state.keyring.current.base64url:
            if state and self.pin:  # Another process may have replaced the pin.
                self.pin = read_pin(self._root) or self.pin
            state = self.state = self._resolve_state(
                read_histories(queries, self._organization.id), stored_key
            )
        return state

    def _resolve_state(self, stored: list[KeyHistory], stored_key: str | None) -> TrustState:
        if self.explicit_keys:
            keyring, history = _extend_keyring(self.explicit_keys, stored)
        else:
            key = self.pin.key if self.pin else self._organization.claimed_owner_key
            history = parse_pinned_history(self._root, self.pin)
            if stored:
                history = follow_rotations(key, history, stored)
            keyring = history.build_keyring() if history else Keyring.from_key(key)
            if self.pin and history and (history.public_key != key or not self.pin.history):
                self._advance_pin(self.pin, history)
        unaccepted = (
            item for item in stored if item.key == stored_key and item.public_key not in keyring
        )
        return TrustState(keyring, history, next(unaccepted, None))

    def _advance_pin(self, pin: PinnedKey, history: KeyHistory) -> None:
        self.pin = apply_history(pin, history)
        try:
            write_replaced_pins(self._root, self._organization.id, self.pin)
        except OSError as error:  # The next process follows the rotation again.
            logging.getLogger(__name__).info("Cannot update the pin of %s: %s", self._root, error)


def read_histories(queries: Queries, organization_id: str) -> list[KeyHistory]:
    """Return the store's key histories, unverified."""
    try:
        documents = queries.list_notes(HISTORY_TOPIC).values()
    except StoreUnavailableError:
        raise
    except StoreError:  # The pin stays as it is, and `audit` reports a key that differs.
        return []
    return parse_histories(documents, organization_id) if documents else []


def write_history(queries: Queries, history: KeyHistory) -> None:
    queries.put_note(HISTORY_TOPIC, history.key, history.to_wire())
    queries.put_settings({OWNER_KEY_SETTING: history.key})


def parse_pinned_history(subject: Path | str, pin: PinnedKey | None) -> KeyHistory | None:
    if pin is None or pin.history is None:
        return None
    try:
        history = KeyHistory.parse_document(pin.history)
    except CommandRejectedError as error:
        raise DamagedFileError(
            f"{get_pin_path(subject)} is damaged: {error} Restore this pinned key from a backup."
        ) from error
    return history if history.public_key == pin.key else None


def apply_history(pin: PinnedKey, history: KeyHistory) -> PinnedKey:
    return pin._replace(key=history.public_key, history=history.to_wire())


def write_replaced_pins(root: Path, organization_id: str, pin: PinnedKey) -> None:
    """Write `pin` for `root`, and for its Organization unless that has an unrelated key."""
    history = parse_pinned_history(root, pin)
    keyring = history.build_keyring() if history else Keyring.from_key(pin.key)
    existing = read_pin(organization_id)
    # The path is last: it takes precedence, so a crash in between repeats both writes.
    if existing is None or existing.key in keyring:
        key_file = pin.key_file or (existing.key_file if existing else None)
        replace_pin(organization_id, pin._replace(key_file=key_file, store_url=None, host_id=None))
    replace_pin(root, pin)


def _extend_keyring(
    keyring: Keyring, stored: list[KeyHistory]
) -> tuple[Keyring, KeyHistory | None]:
    """Add the predecessors and endorsed successors of each key in `keyring` that is not retired."""
    active_keys = keyring.list_active_keys()
    histories = [
        history
        for key in active_keys
        if stored and (history := follow_rotations(key, None, stored))
    ]
    entries = [entry for history in histories for entry in history.build_keyring().entries]
    latest = max(histories, key=lambda history: len(history.retired_keys), default=None)
    return Keyring.from_entries([*entries, *keyring.entries]), latest
