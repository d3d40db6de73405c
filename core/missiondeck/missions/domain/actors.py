"""Looks up the key of an actor, and whether an Agent may act."""

from typing import NamedTuple

from missiondeck.common import timestamps
from missiondeck.crypto.keyring import Keyring
from missiondeck.crypto.keys import PublicKey
from missiondeck.missions.domain.records import AgentRecord
from missiondeck.missions.domain.state import DomainState
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.schema import Actor


class VerificationKeys(NamedTuple):
    owner: Keyring
    authority: PublicKey


def get_actor_key(state: DomainState, actor: Actor, keys: VerificationKeys) -> PublicKey:
    """Return the key with which `actor` must sign a new document."""
    if actor.type == "agent":
        return state.get_agent(actor.id).public_key
    return keys.owner.current if actor.type == "human" else keys.authority


def get_actor_keyring(state: DomainState, actor: Actor, keys: VerificationKeys) -> Keyring:
    """Return the keys that verify a stored document of `actor`."""
    if actor.type == "human":
        return keys.owner
    return Keyring.from_key(get_actor_key(state, actor, keys))


def get_active_agent(state: DomainState, agent_id: str, now: str) -> AgentRecord:
    """Return the Agent `agent_id`. Raise if its Agent Card is revoked or expired at `now`."""
    agent = state.get_agent(agent_id)
    require_not_revoked(agent)
    valid_until = agent.card.valid_until
    if valid_until and timestamps.normalize_timestamp(valid_until) <= now:
        raise CommandRejectedError(
            "AUTH_FORBIDDEN",
            f"The Agent Card of {ids.shorten_id(agent_id)} expired at {valid_until}. "
            "Register the Agent again.",
        )
    return agent


def require_not_revoked(agent: AgentRecord) -> None:
    if agent.card.status == "revoked":
        raise CommandRejectedError(
            "AUTH_FORBIDDEN",
            f"The Agent Card of {ids.shorten_id(agent.id)} is revoked: the owner ended its access "
            f"at {agent.card.issued_at}. This Agent must stop.",
        )
