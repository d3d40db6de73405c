"""The owner's attestation of an Agent's capabilities."""

from collections.abc import Sequence

from missiondeck.missions.domain.actors import get_active_agent
from missiondeck.missions.domain.capabilities import format_capability, list_verified_capabilities
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.owner import Owner
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.contract import GENERAL_CAPABILITY
from missiondeck.missions.protocol.documents import AgentCard
from missiondeck.missions.service import registry


def attest_capabilities(
    owner: Owner, name: str, capabilities: Sequence[str], *, is_withdrawal: bool = False
) -> list[str]:
    """Vouch for the declared `capabilities` of Agent `name`. Return all that are now verified."""
    workspace = owner.workspace
    with workspace.authority.begin_batch(ids.NO_GROUP) as batch:
        card = get_active_agent(batch.state, ids.build_agent_id(name), workspace.now()).card
        named = {_resolve_capability(card, text) for text in capabilities}
        verified = {*map(format_capability, list_verified_capabilities(card, workspace.owner_keys))}
        verified = verified - named if is_withdrawal else verified | named
        attested = [
            entry
            for entry in card.capabilities
            if format_capability(entry) in verified and entry.id != GENERAL_CAPABILITY
        ]
        issued_at = workspace.now()
        attestation = {
            "attestationId": ids.generate_id("attestation"),
            "organizationId": card.organization_id,
            "agentId": card.agent_id,
            "publicKey": card.public_keys[0].public_key,
            "capabilities": [{"id": entry.id, "version": entry.version} for entry in attested],
            "issuedAt": issued_at,
        }
        signed = owner.signer.sign_document(attestation, issued_at)
        registry.attach_attestation(workspace.authority, batch, card, signed)
    return list(map(format_capability, attested))


def _resolve_capability(card: AgentCard, text: str) -> str:
    """Return `id@version` of the capability in `card` that `text` names."""
    declared = [entry for entry in card.capabilities if entry.id != GENERAL_CAPABILITY]
    for entry in declared:
        if text in (entry.id, format_capability(entry)):
            return format_capability(entry)
    name = ids.shorten_id(card.agent_id)
    raise CommandRejectedError(
        "INVALID_COMMAND",
        f"{name} does not declare {text[:200]}. "
        f"It declares: {', '.join(map(format_capability, declared)) or 'nothing'}. "
        f"To declare it, run: missiondeck agent register {name} --capability ID",
    )
