"""Builds the selection basis of an offer: the facts on which each candidate was chosen."""

from collections.abc import Sequence

from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.missions.domain.capabilities import has_capability, list_verified_capabilities
from missiondeck.missions.domain.execution_policy import needs_execution_approval
from missiondeck.missions.domain.records import AgentRecord, WorkItem
from missiondeck.missions.domain.state import DomainState
from missiondeck.missions.protocol.contract import WorkContract
from missiondeck.missions.service.admission import list_runs_at_capacity
from missiondeck.missions.service.authority import Authority
from missiondeck.missions.storage.queries import Queries

_RELIABILITY_SAMPLE_SIZE = 10


def build_offer_payload(
    authority: Authority,
    queries: Queries,
    work_id: str,
    contract: WorkContract,
    agent_ids: Sequence[str],
) -> JsonObject:
    """Return a `work.offer` payload with each candidate's basis, which names no other Group."""
    mission = DomainState(queries).get_mission(work_id)
    owner_keys, now = authority.read_keys(queries).owner, authority.now()
    recent_items = [
        item
        for state in ("verified", "failed")
        for item in queries.list_latest_records(
            WorkItem, mission.group_id, state, _RELIABILITY_SAMPLE_SIZE
        )
        if item.contract.required_capabilities == contract.required_capabilities
    ]
    required, bases = contract.required_capabilities, {}
    for agent in map(DomainState(queries).get_agent, agent_ids):
        verified = list_verified_capabilities(agent.card, owner_keys)
        matches = [capability for capability in required if has_capability(verified, capability)]
        rules = ["verified-capabilities" if matches == required else "self-declared-capabilities"]
        if needs_execution_approval(mission, contract):
            rules.append("execution-approval")
        bases[agent.id] = {
            "requiredCapabilities": [capability.to_wire() for capability in required],
            "verifiedMatches": [capability.to_wire() for capability in matches],
            "authorizationEligible": agent.card.status != "revoked",
            "availabilityEstimate": _estimate_availability(queries, agent, now),
            "expectedCost": contract.budget.financial_limit or 0,
            "reliabilityEvidence": [item.id for item in recent_items if item.holder == agent.id],
            "policyRulesApplied": rules,
        }
    return {"workItemId": work_id, "candidateAgentIds": list(agent_ids), "selectionBases": bases}


def _estimate_availability(queries: Queries, agent: AgentRecord, now: str) -> str:
    """Return `now`, or the first expiry of a lease if `agent` has no free slot."""
    runs = list_runs_at_capacity(queries, agent, now)
    return min((item.lease.expires_at for item in runs if item.lease), default=now)
