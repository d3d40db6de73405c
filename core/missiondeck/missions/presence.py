"""Presence: whether an Agent is online. It expires, authorizes nothing and has no Events."""

from contextlib import suppress
from typing import Literal, get_args

from missiondeck.common import timestamps
from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.missions.domain.records import AgentRecord
from missiondeck.missions.domain.state import DomainState
from missiondeck.missions.workspace import Workspace

PresenceStatus = Literal["online", "busy", "away", "draining", "offline"]

_NOTE_TOPIC = "presence"
# An Agent that uses the CLI sends no heartbeat between its commands.
_MIN_SILENCE_SECONDS = 300


def read_presence(workspace: Workspace) -> dict[str, PresenceStatus]:
    """Return the last reported status by Agent id. An expired record counts as offline."""
    with workspace.store.begin_read() as queries:
        records = queries.list_notes(_NOTE_TOPIC)
    now = workspace.now()
    return {agent_id: _get_status(record, now) for agent_id, record in records.items()}


def read_offline_times(workspace: Workspace) -> dict[str, float]:
    """Return by Agent id the Unix time at which it logged out, or from which it counts as gone."""
    with workspace.store.begin_read() as queries:
        records = queries.list_notes(_NOTE_TOPIC)
    offline_times = {}
    for agent_id, record in records.items():
        match record:
            case {"status": status, "lastHeartbeat": str(heartbeat), "expiresAt": str(expiry)}:
                silence_seconds = 0 if status == "offline" else _MIN_SILENCE_SECONDS
                with suppress(ValueError, OverflowError):  # A damaged record counts as absent.
                    offline_times[agent_id] = max(
                        timestamps.to_unix_seconds(heartbeat) + silence_seconds,
                        timestamps.to_unix_seconds(expiry),
                    )
    return offline_times


def report_presence(
    workspace: Workspace,
    agent: AgentRecord,
    session_epoch: int,
    status: PresenceStatus,
    active_count: int,
    queued_count: int,
    *,
    ttl_seconds: float,
) -> None:
    """Store a Presence Record, unless the Agent has a newer session. It names no Group."""
    now, max_slots = workspace.now(), agent.card.max_concurrency
    availability = "unavailable" if status == "offline" else "available"
    record: JsonObject = {
        "agentId": agent.id,
        "sessionEpoch": session_epoch,
        "status": status,
        "capacity": {
            "maxSlots": max_slots,
            "activeSlots": active_count,
            "availableSlots": max(0, max_slots - active_count),
            "queuedItems": queued_count,
        },
        "capabilityAvailability": [
            {
                "capability": {"id": capability.id, "version": capability.version},
                "status": availability,
            }
            for capability in agent.card.capabilities
        ],
        "lastHeartbeat": now,
        "expiresAt": timestamps.add_seconds(now, ttl_seconds),
    }
    # The Agent's own lock conflicts with a login, but not with any Mission's Commands.
    with workspace.store.begin_write(agent.id) as queries:
        if DomainState(queries).get_agent(agent.id).session_epoch == session_epoch:
            queries.put_note(_NOTE_TOPIC, agent.id, record)


def _get_status(record: object, now: str) -> PresenceStatus:
    if not isinstance(record, dict) or str(record.get("expiresAt", "")) <= now:
        return "offline"
    statuses: tuple[PresenceStatus, ...] = get_args(PresenceStatus)
    return next((status for status in statuses if status == record.get("status")), "offline")
