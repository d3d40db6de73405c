"""Replacing the owner's key, by rotation or recovery, in every workspace on this machine."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic_core import from_json

from missiondeck.common.app_dirs import get_data_directory
from missiondeck.common.filesystem import lock_directory
from missiondeck.crypto.canonical_json import CanonicalJsonError, JsonObject, get_signing_bytes
from missiondeck.crypto.hashing import compute_digest
from missiondeck.crypto.keys import PrivateKey, PublicKey
from missiondeck.crypto.signer import has_valid_signature
from missiondeck.crypto.trusted_keys import PinnedKey, list_pinned_roots
from missiondeck.errors import MissiondeckError
from missiondeck.missions.keys.files import find_key_file, prepare_successor
from missiondeck.missions.keys.history import KeyHistory, RetiredKey
from missiondeck.missions.keys.trust import apply_history, write_history, write_replaced_pins
from missiondeck.missions.owner import unlock_pinned_key
from missiondeck.missions.owner_key import SigningKeyError
from missiondeck.missions.storage.queries import Queries
from missiondeck.missions.storage.workspace_directory import find_workspace_root
from missiondeck.missions.workspace import Workspace


class ReplacementResult(NamedTuple):
    key: PublicKey
    key_file: Path
    retired_key: PublicKey
    retired_key_file: Path | None
    updated_roots: list[Path]
    # Why each of these workspaces still has the retired key.
    errors_by_root: dict[Path, str]


class _Replacement(NamedTuple):
    retired_key: PublicKey
    # None in a recovery.
    endorsing_key: PrivateKey | None
    key: PrivateKey
    key_file: Path
    # Keys whose signatures are dropped.
    distrusted_keys: Collection[PublicKey]


def rotate_key(workspace: Workspace, passphrase: str, new_passphrase: str) -> ReplacementResult:
    """Replace the owner's key with a new one that it endorses. After a crash, call it again."""
    return rotate_unlocked_key(workspace, unlock_pinned_key(workspace, passphrase), new_passphrase)


def rotate_unlocked_key(
    workspace: Workspace,
    key: PrivateKey,
    new_passphrase: str,
    on_successor: Callable[[PrivateKey], None] | None = None,
) -> ReplacementResult:
    """Rotate `key`. `on_successor` receives the new key before any workspace uses it.

    It runs while the data directory is locked.
    """
    return _replace_key(workspace, key, new_passphrase, (), on_successor)


def recover_key(
    workspace: Workspace, new_passphrase: str, *, distrust: str | None = None
) -> ReplacementResult:
    """Replace a lost key, without its endorsement. The history records that permanently.

    `distrust` is a fingerprint: nothing that this key or a later one signed stays verified.
    """
    distrusted_keys = [] if distrust is None else _list_keys_since(workspace, distrust)
    return _replace_key(workspace, None, new_passphrase, distrusted_keys)


def _list_keys_since(workspace: Workspace, fingerprint: str) -> list[PublicKey]:
    """Return the owner key that has `fingerprint`, and every key that came after it."""
    keys = [entry.key for entry in workspace.read_trust_state().keyring.entries]
    for index, key in enumerate(keys):
        if key.fingerprint == fingerprint:
            return keys[: index + 1]
    raise SigningKeyError(
        f"No owner key has the fingerprint {fingerprint!r}. Choose one from: missiondeck key list"
    )


def require_pin(workspace: Workspace) -> PinnedKey:
    if pin := workspace.read_current_pin():
        return pin
    # Adopting the store's own claim would verify whatever its last writer signed.
    raise SigningKeyError(
        f"No owner key is pinned here for {workspace.root}. Check MISSIONDECK_HOME, "
        "or run: missiondeck join --owner-key PUBFILE"
    )


def _replace_key(
    workspace: Workspace,
    endorsing_key: PrivateKey | None,
    passphrase: str,
    distrusted_keys: Collection[PublicKey],
    on_successor: Callable[[PrivateKey], None] | None = None,
) -> ReplacementResult:
    require_pin(workspace)
    with lock_directory(get_data_directory()):
        pin = require_pin(workspace)
        if endorsing_key and endorsing_key.public_key != pin.key:
            raise _build_concurrent_change_error(workspace, pin.key)
        key, key_file = prepare_successor(pin.key, passphrase)
        if on_successor:
            on_successor(key)
        replacement = _Replacement(pin.key, endorsing_key, key, key_file, distrusted_keys)
        result = ReplacementResult(key.public_key, key_file, pin.key, None, [workspace.root], {})
        other_pins = list_pinned_roots(pin.key)
        other_pins.pop(workspace.root, None)
        checkouts = [
            root
            for root, other in other_pins.items()
            if pin.store_url and other.store_url == pin.store_url
        ]
        # This store changes last, so the same command and passphrases finish an interrupted run.
        for root in sorted(other_pins.keys() - checkouts):
            _replace_in_other_workspace(root, replacement, result)
        _replace_in_workspace(workspace, replacement)
        for root in checkouts:
            _replace_in_other_workspace(root, replacement, result)
    return result._replace(retired_key_file=find_key_file(pin.key, pin.key_file))


def _replace_in_other_workspace(
    root: Path, replacement: _Replacement, result: ReplacementResult
) -> None:
    try:
        if find_workspace_root(root) == root:  # Pins outlive deleted projects.
            with Workspace(root) as workspace:
                _replace_in_workspace(workspace, replacement)
            result.updated_roots.append(root)
    except (MissiondeckError, OSError) as error:
        result.errors_by_root[root] = str(error)


def _replace_in_workspace(workspace: Workspace, replacement: _Replacement) -> None:
    trust, organization = workspace.owner_trust, workspace.organization
    # The lock excludes every writer, so no signature is stored between the scan and the commit.
    with workspace.store.begin_write(None) as queries:
        keyring, history, _ = trust.read_state(queries)
        if keyring.current == replacement.retired_key:
            digests = _collect_signed_digests(queries, keyring.current, organization.owner.id)
            retired = RetiredKey.parse_document(
                {
                    "key": keyring.current.base64url,
                    "reason": "rotation" if replacement.endorsing_key else "recovery",
                    "retiredAt": workspace.now(),
                    "signedDigests": sorted(set(digests)),
                }
            )
            retired_keys = [
                item.model_copy(update={"signed_digests": []})
                if item.public_key in replacement.distrusted_keys
                else item
                for item in (retired, *(history.retired_keys if history else ()))
            ]
            history = KeyHistory.sign_history(
                organization.id,
                retired_keys,
                replacement.key,
                replacement.endorsing_key,
            )
            write_history(queries, history)
    if history is None or history.public_key != replacement.key.public_key or trust.pin is None:
        raise _build_concurrent_change_error(workspace, keyring.current)
    pin = apply_history(trust.pin, history)._replace(key_file=replacement.key_file)
    write_replaced_pins(workspace.root, organization.id, pin)
    trust.pin, trust.state = pin, None


def _collect_signed_digests(queries: Queries, key: PublicKey, owner_id: str) -> Iterator[str]:
    """Yield the digest of each stored document that `key` validly signed."""
    pattern = f"%{key.key_id}%"
    rows = queries.execute_sql(
        "SELECT body FROM commands WHERE actor_id = ? OR body LIKE ? "
        "UNION ALL SELECT body FROM notes WHERE body LIKE ? "
        "UNION ALL SELECT body FROM events WHERE body LIKE ?",
        (owner_id, pattern, pattern, pattern),
    )
    for (body,) in rows:
        with suppress(ValueError, TypeError):  # A damaged row has no signature to preserve.
            for document, signed_at in _iter_signed_documents(from_json(body)):
                with suppress(CanonicalJsonError):
                    content = get_signing_bytes(document)
                    if has_valid_signature(document, key, signed_at, content):
                        yield compute_digest(content)


def _iter_signed_documents(value: object) -> Iterator[tuple[JsonObject, str]]:
    """Yield each object in `value`, at any depth, that has a signature, with its timestamp."""
    if isinstance(value, dict):
        match value.get("signature"):
            case {"keyId": str(), "value": str(), "createdAt": str(signed_at)}:
                yield value, signed_at
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _iter_signed_documents(item)


def _build_concurrent_change_error(workspace: Workspace, key: PublicKey) -> SigningKeyError:
    return SigningKeyError(
        f"Another process changed the owner key of {workspace.root} to {key.fingerprint}. "
        "Run: missiondeck key list"
    )
