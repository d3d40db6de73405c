"""An Agent's capabilities. It declares them, and only the owner's signature verifies one."""

import re
from collections.abc import Iterable

from missiondeck.crypto.keyring import Keyring
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol.contract import GENERAL_CAPABILITY
from missiondeck.missions.protocol.documents import (
    ATTESTATION_EXTENSION,
    AgentCard,
    Capability,
    CapabilityAttestation,
)
from missiondeck.missions.protocol.schema import CapabilityRef


def find_attestation(card: AgentCard, owner_keys: Keyring) -> CapabilityAttestation | None:
    """Return the attestation in `card`, if the owner signed it for this Agent and its key."""
    if (extension := card.extensions.get(ATTESTATION_EXTENSION)) is None:
        return None
    try:
        attestation = CapabilityAttestation.parse_document(extension.data)
    except CommandRejectedError:
        return None
    subject = (attestation.organization_id, attestation.agent_id, attestation.public_key)
    is_for_card = subject == (card.organization_id, card.agent_id, card.public_keys[0].public_key)
    return attestation if is_for_card and attestation.find_signer(owner_keys) else None


def list_verified_capabilities(card: AgentCard, owner_keys: Keyring) -> list[CapabilityRef]:
    """Return the attested capabilities that `card` declares, and the one that every Agent has."""
    attestation = find_attestation(card, owner_keys)
    attested = attestation.capabilities if attestation else []
    declared = (CapabilityRef(id=entry.id, version=entry.version) for entry in card.capabilities)
    return [ref for ref in declared if ref in attested or ref.id == GENERAL_CAPABILITY]


def has_capability(
    available: Iterable[Capability | CapabilityRef], required: CapabilityRef
) -> bool:
    versions = {capability.id: _parse_version(capability.version) for capability in available}
    return versions.get(required.id, ()) >= _parse_version(required.version)


def format_capability(capability: Capability | CapabilityRef) -> str:
    return f"{capability.id}@{capability.version}"


def _parse_version(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", version)[:3])
