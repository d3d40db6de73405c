"""Who may hide an inbox row, and the owner's signature on a snooze or dismissal."""

import json
from functools import lru_cache

from missiondeck.errors import MissiondeckError
from missiondeck.projection.rows import HidePolicy, InboxRow, MissionRow
lazy from missiondeck.crypto.keys import PrivateKey, PublicKey, decode_base64url, encode_base64url

# The action that resolves each kind of row that cannot be hidden.
_RESOLUTIONS_BY_KIND = {
    "forged": "Run: missiondeck audit",
    "tampered": "Run: missiondeck audit",
    "needs_human": "Run: missiondeck mission answer",
}
# Only the owner can resolve these, so only the owner may hide them.
_OWNER_KINDS = ("approve", "drifted", "execution", "terminated", "budget")
_SIGNATURE_DOMAIN = "missiondeck inbox mark"


class ProtectedRowError(MissiondeckError):
    code = "AUTH_FORBIDDEN"


def apply_hide_policy(row: InboxRow, mission: MissionRow | None) -> InboxRow:
    """Return `row` with the policy for its kind. `mission` is the Mission that it concerns."""
    policy = _select_hide_policy(row.kind, mission)
    owner_key = mission.owner_key if mission else None
    # A closed Mission stores no new question, so `mission answer` cannot resolve a status's row.
    is_closed = mission is not None and mission.state not in ("active", "awaiting_approval")
    if row.kind == "needs_human" and row.goal_hash and is_closed and owner_key:
        policy = "owner"
    return row if policy == "anyone" else row._replace(hide_policy=policy, owner_key=owner_key)


def require_hideable(row: InboxRow) -> None:
    if row.hide_policy == "nobody":
        reason = _RESOLUTIONS_BY_KIND.get(row.kind, "No owner key is pinned for its source here.")
        raise ProtectedRowError(
            f"The {row.kind} row of {row.title} cannot be hidden; it stays until it is resolved. "
            f"{reason}"
        )


def sign_mark(row: InboxRow, expires_at: float | None, key: PrivateKey | None) -> str | None:
    """Return the signature that hiding `row` needs, or None if it needs none."""
    require_hideable(row)
    if row.hide_policy == "anyone":
        return None
    if key is None or key.public_key.base64url != row.owner_key:
        raise ProtectedRowError(
            f"Only the owner can hide the {row.kind} row of {row.title}. Pass the owner's key."
        )
    return encode_base64url(key.sign_bytes(_encode_mark(row.key, row.version, expires_at)))


def is_mark_authorized(row: InboxRow, expires_at: float | None, signatures: str) -> bool:
    """Return whether the mark hides `row`. `signatures` are separated by spaces."""
    if row.hide_policy == "owner" and row.owner_key:
        return _has_signature(
            row.owner_key, _encode_mark(row.key, row.version, expires_at), signatures
        )
    return row.hide_policy == "anyone"


def add_successor_signature(
    mark: tuple[str, str, float | None], signatures: str, retired_key: PublicKey, key: PrivateKey
) -> str:
    """Return `signatures`, plus that of `key` if `retired_key` signed `mark`.

    `mark` is the row's key, its version and the expiry.
    """
    content = _encode_mark(*mark)
    if not _has_signature(retired_key.base64url, content, signatures):
        return signatures
    return " ".join(dict.fromkeys([*signatures.split(), encode_base64url(key.sign_bytes(content))]))


def _select_hide_policy(kind: str, mission: MissionRow | None) -> HidePolicy:
    if mission is None:
        # A vanished Mission has no row. A receipt outside any Mission has no owner.
        return "nobody" if kind == "tampered" else "anyone"
    if kind in _RESOLUTIONS_BY_KIND:
        return "nobody"
    if kind not in _OWNER_KINDS:
        return "anyone"
    if mission.owner_key:
        return "owner"
    # No key could sign the mark, and no action resolves a termination.
    return "anyone" if kind == "terminated" else "nobody"


def _encode_mark(row_key: str, version: str, expires_at: float | None) -> bytes:
    """Return the signed bytes. They are a JSON array, so they are no protocol document."""
    return json.dumps([_SIGNATURE_DOMAIN, row_key, version, expires_at]).encode()


def _has_signature(owner_key: str, content: bytes, signatures: str) -> bool:
    return any(_verify_signature(owner_key, content, entry) for entry in signatures.split())


@lru_cache(maxsize=5_000)
def _verify_signature(owner_key: str, content: bytes, signature: str) -> bool:
    try:
        signature_bytes = decode_base64url(signature)
    except ValueError:
        return False
    return PublicKey.from_base64url(owner_key).is_valid_signature(content, signature_bytes)
