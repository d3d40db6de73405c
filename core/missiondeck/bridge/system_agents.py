"""The Agents that missiondeck runs itself."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Self

from missiondeck.missions.domain.records import AgentRecord, Membership, WorkItem
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.protocol.schema import Actor
from missiondeck.missions.service import registry
from missiondeck.missions.service.authority import CommandBatch
from missiondeck.missions.service.signer import DocumentSigner
from missiondeck.missions.workspace import Workspace

SYSTEM_COORDINATOR_ID = ids.ACP_COORDINATOR_ID
SYSTEM_WORKER_ID = ids.ACP_WORKER_ID

_DESCRIPTIONS = {
    SYSTEM_COORDINATOR_ID: "Built in. Coordinates the Mission around an adopted ACP folder.",
    SYSTEM_WORKER_ID: "Built in. Follows an ACP folder, and pins its files once it completes.",
    ids.BRANCH_COORDINATOR_ID: "Built in. Coordinates the Mission around an adopted branch.",
    ids.CONTEXT_WRITER_ID: "Built in. Signs Context Packages.",
    ids.CHECK_RUNNER_ID: "Built in. Builds the commit to review, and runs its checks.",
}


def register_system_agents(
    workspace: Workspace, agent_ids: Iterable[str] = (SYSTEM_COORDINATOR_ID, SYSTEM_WORKER_ID)
) -> None:
    """Register each of `agent_ids` and open its permanent session. This is idempotent."""
    authority = workspace.authority
    for agent_id in agent_ids:
        with authority.read_state() as state:
            existing = state.get_record(AgentRecord, ids.NO_GROUP, agent_id)
        if existing is None:
            key = workspace.organization.derive_key(agent_id).public_key
            with suppress(CommandRejectedError):  # Another process registered it.
                registry.register_agent(
                    authority, ids.shorten_id(agent_id), key, description=_DESCRIPTIONS[agent_id]
                )
        if existing is None or not existing.session_epoch:
            registry.open_session(authority, agent_id)


class SystemAgent:
    """Sends Commands with its current epochs, which it reads in the same transaction."""

    def __init__(self, workspace: Workspace, batch: CommandBatch, agent_id: str) -> None:
        self.id = agent_id
        self._batch = batch
        key = workspace.organization.derive_key(agent_id)
        self.signer = DocumentSigner(Actor(type="agent", id=agent_id), key, workspace.now)

    @property
    def record(self) -> AgentRecord:
        return self._batch.state.get_agent(self.id)

    def send_command(self, kind: CommandKind, group_id: str, payload: Mapping[str, Any]) -> None:
        state = self._batch.state
        coordinator = state.get_mission(group_id).coordinator
        member = state.get_record(Membership, group_id, self.id)
        command = self.signer.sign_command(
            kind,
            payload,
            group_id,
            session_epoch=self.record.session_epoch,
            membership_epoch=member.epoch if member else 1,
            coordinator_epoch=coordinator.epoch if coordinator.agent_id == self.id else None,
        )
        self._batch.execute_command(command)

    def send_work_command(
        self, kind: CommandKind, work_id: str, payload: Mapping[str, Any]
    ) -> None:
        """Send a Command as the holder of `work_id`, with its current epoch and lease."""
        item = self._batch.state.get_work_item(ids.get_group_id(work_id), work_id)
        self.send_command(kind, item.group_id, {**build_lease_fields(item), **payload})


def build_lease_fields(item: WorkItem) -> dict[str, Any]:
    fields: dict[str, Any] = {"workItemId": item.id, "ownershipEpoch": item.ownership_epoch}
    return fields | {"executionLeaseId": item.lease.id} if item.lease else fields


class SyncStep(NamedTuple):
    """A system Agent's next action. `description` is empty for steps that are not reported."""

    agent_id: str
    execute: Callable[[SystemAgent], None]
    description: str = ""

    @classmethod
    def from_command(
        cls,
        agent_id: str,
        kind: CommandKind,
        group_id: str,
        payload: Mapping[str, Any],
        description: str = "",
    ) -> Self:
        return cls(agent_id, lambda agent: agent.send_command(kind, group_id, payload), description)
