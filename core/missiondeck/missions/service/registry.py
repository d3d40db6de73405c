"""Registering Agents with the Organization, and opening their sessions."""

from collections.abc import Iterable

from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.crypto.hashing import compute_digest
from missiondeck.crypto.keys import PublicKey
from missiondeck.missions.domain.capabilities import find_attestation
from missiondeck.missions.domain.records import AgentRecord
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.contract import (
    ANY_SCHEMA_URI,
    GENERAL_CAPABILITY,
    parse_capability_ref,
)
from missiondeck.missions.protocol.documents import (
    ATTESTATION_EXTENSION,
    REVOCATION_EXTENSION,
    AgentCard,
)
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.protocol.schema import Actor
from missiondeck.missions.service.authority import Authority, CommandBatch
from missiondeck.missions.service.signer import DocumentSigner

# An Agent that declares no maximum may run as many WorkItems as it may queue by default.
DEFAULT_MAX_CONCURRENCY = 10_000
_SELF_DECLARED_EVIDENCE_ID = f"{ids.PREFIX}evidence:self-declared"


def register_agent(
    authority: Authority,
    name: str,
    key: PublicKey,
    *,
    capabilities: Iterable[str] = (),
    description: str = "",
    max_concurrency: int = DEFAULT_MAX_CONCURRENCY,
) -> AgentRecord:
    """Issue a signed Agent Card, or the next version of one. A capability is `id[@version]`."""
    signer, agent_id = _build_service_signer(authority), ids.build_agent_id(name)
    # A system Agent's Evidence can be `executed`, so no other key may take its name.
    if (
        ids.is_system_agent(agent_id)
        and key != authority.organization.derive_key(agent_id).public_key
    ):
        raise CommandRejectedError(
            "AUTH_FORBIDDEN",
            f"The name {name} is reserved for built-in Agents. Choose another name.",
        )
    with authority.begin_batch(ids.NO_GROUP) as batch:
        registered = batch.state.get_record(AgentRecord, ids.NO_GROUP, agent_id)
        issued_at = authority.now()
        card: JsonObject = {
            "agentId": agent_id,
            "organizationId": authority.organization.id,
            "cardVersion": registered.card.card_version + 1 if registered else 1,
            "displayName": name,
            "description": description,
            "owner": authority.organization.owner.to_wire(),
            "status": "active",
            "protocolVersions": ["0.1"],
            # The schema requires an endpoint. An embedded Agent has none, and this never resolves.
            "endpoints": [{"transport": "wss", "uri": "wss://embedded.invalid"}],
            "publicKeys": [
                {
                    "keyId": key.key_id,
                    "algorithm": "Ed25519",
                    "publicKey": key.base64url,
                    "validFrom": issued_at,
                }
            ],
            "capabilities": [
                _build_capability(text) for text in (GENERAL_CAPABILITY, *capabilities)
            ],
            "maxConcurrency": max_concurrency,
            "issuedAt": issued_at,
        }
        if registered and (kept := find_attestation(registered.card, authority.keys.owner)):
            card = _add_attestation(card, kept.to_wire())
        batch.execute_command(
            signer.sign_command(
                CommandKind.REGISTER_AGENT, {"card": signer.sign_document(card, issued_at)}
            )
        )
        return batch.state.get_agent(agent_id)


def attach_attestation(
    authority: Authority, batch: CommandBatch, card: AgentCard, attestation: JsonObject
) -> None:
    """Issue the next version of `card`, with the owner's signed `attestation`."""
    signer, issued_at = _build_service_signer(authority), authority.now()
    document = _add_attestation(card.to_wire(), attestation)
    document |= {"cardVersion": card.card_version + 1, "issuedAt": issued_at}
    payload = {"card": signer.sign_document(document, issued_at)}
    batch.execute_command(signer.sign_command(CommandKind.REGISTER_AGENT, payload))


def open_session(authority: Authority, agent_id: str) -> int:
    """Fence the Agent's earlier sessions and requeue its active work. Return the new epoch."""
    session_event, *_ = authority.execute_command(
        _build_service_signer(authority).sign_command(
            CommandKind.OPEN_SESSION, {"agentId": agent_id}
        )
    )
    return int(session_event["payload"]["sessionEpoch"])


def revoke_card(authority: Authority, owner: DocumentSigner, agent_id: str, reason: str) -> None:
    """End the Agent's session, and issue a revoked Card that contains the owner's signed order."""
    signer, organization = _build_service_signer(authority), authority.organization
    with authority.begin_batch(ids.NO_GROUP) as batch:
        agent, issued_at = batch.state.get_agent(agent_id), authority.now()
        if agent.public_key == organization.derive_key(agent_id).public_key:
            raise CommandRejectedError(
                "AUTH_FORBIDDEN",
                f"{ids.shorten_id(agent_id)} is a built-in Agent. Cancel its Missions instead.",
            )
        if agent.card.status == "revoked":
            return
        order = {
            "organizationId": organization.id,
            "revokedAgentId": agent_id,
            "reason": reason,
            "issuedAt": issued_at,
        }
        signed_order = owner.sign_document(order, issued_at)
        card = agent.card.to_wire() | {
            "cardVersion": agent.card.card_version + 1,
            "status": "revoked",
            "issuedAt": issued_at,
            "extensions": {
                REVOCATION_EXTENSION: {"version": "1.0.0", "critical": False, "data": signed_order}
            },
        }
        batch.execute_command(signer.sign_command(CommandKind.OPEN_SESSION, {"agentId": agent_id}))
        batch.execute_command(
            signer.sign_command(
                CommandKind.REGISTER_AGENT, {"card": signer.sign_document(card, issued_at)}
            )
        )


def _add_attestation(card: JsonObject, attestation: JsonObject) -> JsonObject:
    def get_evidence_id(capability: JsonObject) -> str:
        ref = {"id": capability["id"], "version": capability["version"]}
        is_attested = ref in attestation["capabilities"]
        return str(attestation["attestationId"]) if is_attested else _SELF_DECLARED_EVIDENCE_ID

    extension = {"version": "1.0.0", "critical": False, "data": attestation}
    return card | {
        "capabilities": [
            capability | {"verifiedEvidence": [get_evidence_id(capability)]}
            for capability in card["capabilities"]
        ],
        "extensions": {ATTESTATION_EXTENSION: extension},
    }


def _build_capability(text: str) -> JsonObject:
    any_schema_hash = compute_digest(b"true")
    return parse_capability_ref(text) | {
        "inputSchema": ANY_SCHEMA_URI,
        "inputSchemaHash": any_schema_hash,
        "outputSchema": ANY_SCHEMA_URI,
        "outputSchemaHash": any_schema_hash,
        "constraints": {},
        "verifiedEvidence": [_SELF_DECLARED_EVIDENCE_ID],
    }


def _build_service_signer(authority: Authority) -> DocumentSigner:
    actor = Actor(type="service", id=ids.AUTHORITY_ID)
    return DocumentSigner(actor, authority.organization.authority_key, authority.now)
