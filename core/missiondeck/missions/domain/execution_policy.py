"""The rule that decides whether a WorkItem needs the owner's execution approval."""

from collections.abc import Iterable

from missiondeck.missions.domain.records import Mission
from missiondeck.missions.protocol.contract import ResourceGrant, WorkContract

# Stored WorkItems are verified against this rule, so editing either set is a format change.
# Operation names are free text: every name that is not listed here counts as a write.
READ_ONLY_OPERATIONS = frozenset({"read", "get", "head", "list", "view", "search", "describe"})
_RISKS_NEEDING_APPROVAL = frozenset({"external", "high_risk", "destructive"})


def needs_execution_approval(mission: Mission, contract: WorkContract) -> bool:
    """Return whether work under `contract` needs approval. Only immutable terms are read."""
    return (
        mission.needs_execution_approval
        or contract.execution_approval != "not_required"
        or contract.side_effect_risk in _RISKS_NEEDING_APPROVAL
        or (mission.writes_need_approval and bool(list_writes(contract.allowed_resources)))
    )


def list_writes(grants: Iterable[ResourceGrant]) -> list[str]:
    """Describe each operation in `grants` that is not known to be read-only."""
    return [
        f"{operation} on {grant.resource}"
        for grant in grants
        for operation in grant.operations
        if operation not in READ_ONLY_OPERATIONS
    ]
