"""A workspace's public keys as a MissionWeave key registry, the format that `--registry` reads."""

from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.crypto.keys import PublicKey
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.schema import Actor
from missiondeck.missions.workspace import Workspace

# The store does not record when a key was generated, and no key can sign before it exists.
_VALID_FROM = "1970-01-01T00:00:00Z"


def build_key_registry(workspace: Workspace) -> JsonObject:
    """Return the keys of the authority, which signs Events, of the owner and of each Agent."""
    organization, (keyring, history, _) = workspace.organization, workspace.read_trust_state()
    authority = Actor(type="service", id=ids.AUTHORITY_ID)
    bindings = [
        _build_binding(organization.authority_key.public_key, authority),
        _build_binding(keyring.current, organization.owner),
    ]
    bindings += (
        _build_binding(retired.public_key, organization.owner, ("validUntil", retired.retired_at))
        for retired in (history.retired_keys if history else ())
    )
    for agent in workspace.list_agents():
        end = ("revokedAt", agent.card.issued_at) if agent.card.status == "revoked" else None
        bindings.append(_build_binding(agent.public_key, Actor(type="agent", id=agent.id), end))
    # A registry binds each key once, and an Agent can register a key that is already in use.
    unique_bindings: dict[str, JsonObject] = {}
    for binding in bindings:
        unique_bindings.setdefault(binding["keyId"], binding)
    return {"organizationId": organization.id, "bindings": list(unique_bindings.values())}


def _build_binding(
    key: PublicKey, principal: Actor, end: tuple[str, str] | None = None
) -> JsonObject:
    """`end` is the name and timestamp of the field that ends the key's validity."""
    return {
        "keyId": key.key_id,
        "principal": principal.to_wire(),
        "algorithm": "Ed25519",
        "publicKey": key.base64url,
        "validFrom": _VALID_FROM,
        "validityHistory": [{"sequence": 1, "recordedAt": end[1], end[0]: end[1]}] if end else [],
    }
