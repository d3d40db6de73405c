"""Handlers for Agent registration and sessions."""

from missiondeck.missions.domain.actors import get_active_agent, require_not_revoked
from missiondeck.missions.domain.context import CommandContext
from missiondeck.missions.domain.records import AgentRecord, WorkItem
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import commands, events, ids
from missiondeck.missions.protocol.documents import REVOCATION_EXTENSION, AgentCard, AgentRevocation


def register_agent(context: CommandContext, payload: commands.RegisterAgentPayload) -> None:
    card = payload.card
    ids.validate_name("Agent", card.agent_id.removeprefix(ids.build_agent_id("")))
    if not card.is_signed_by(context.keys.authority):
        raise CommandRejectedError(
            "AUTH_INVALID_SIGNATURE",
            f"The Agent Card of {card.agent_id} is not signed by the Organization's key.",
        )
    registered = context.state.get_record(AgentRecord, ids.NO_GROUP, card.agent_id)
    if registered:
        require_not_revoked(registered)
    if card.status == "revoked":
        _require_owner_revocation(context, card)
    if registered and registered.card.public_keys[0].public_key != card.public_keys[0].public_key:
        raise CommandRejectedError(
            "AUTH_FORBIDDEN",
            f"{ids.shorten_id(card.agent_id)} is registered with another key. Choose another name.",
        )
    expected_version = registered.card.card_version + 1 if registered else 1
    if card.card_version != expected_version:
        raise CommandRejectedError(
            "REVISION_CONFLICT",
            f"The Agent Card has version {card.card_version}; expected {expected_version}. "
            "Register again.",
        )
    context.emit_event(events.AgentRegistered(card=card))


def open_session(context: CommandContext, payload: commands.OpenSessionPayload) -> None:
    agent = get_active_agent(context.state, payload.agent_id, context.now)
    context.emit_event(
        events.SessionOpened(agent_id=agent.id, session_epoch=agent.session_epoch + 1)
    )
    for item in context.state.list_records(WorkItem, None, ["active"]):
        if item.holder == agent.id:
            revoke_lease(context, item, "Its holder opened a new session.")


def _require_owner_revocation(context: CommandContext, card: AgentCard) -> None:
    extension = card.extensions.get(REVOCATION_EXTENSION)
    order = AgentRevocation.parse_document(extension.data) if extension else None
    if not (
        order
        and (order.organization_id, order.revoked_agent_id) == (card.organization_id, card.agent_id)
        and order.find_signer(context.keys.owner)
    ):
        name = ids.shorten_id(card.agent_id)
        raise CommandRejectedError(
            "AUTH_FORBIDDEN", f"Only the owner may revoke {name}: missiondeck agent revoke {name}"
        )


def revoke_lease(context: CommandContext, item: WorkItem, reason: str) -> None:
    context.emit_event(events.LeaseRevoked(work_item_id=item.id, reason=reason), item.group_id)
