"""The Python API for agents: every operation is a coroutine method of `Agent`.

async with Agent.login("builder") as agent:
    for need in (await agent.wait()).needs:
        ...
"""

import asyncio
from typing import Literal, Self
lazy import logging

from missiondeck.agents.context import AgentContext
from missiondeck.agents.credentials import AgentCredentials
from missiondeck.agents.operations.acp import AcpOperations
from missiondeck.agents.operations.child_missions import ChildMissionOperations
from missiondeck.agents.operations.coordinator import CoordinatorOperations
from missiondeck.agents.operations.inbox import InboxOperations
from missiondeck.agents.operations.messages import MessageOperations
from missiondeck.agents.operations.queries import QueryOperations
from missiondeck.agents.operations.receipts import ReceiptOperations
from missiondeck.agents.operations.solo import SoloOperations
from missiondeck.agents.operations.worker import WorkerOperations
from missiondeck.agents.session import AgentSession
from missiondeck.common.filesystem import StrPath
from missiondeck.missions.errors import StoreUnavailableError
from missiondeck.missions.storage.retry import retry_while_unavailable
from missiondeck.missions.workspace import Workspace

OPERATIONS_BY_TOOL: dict[str, type[AgentContext]] = {
    "inbox": InboxOperations,
    "read": QueryOperations,
    "solo": SoloOperations,
    "coordinate": CoordinatorOperations,
    "work": WorkerOperations,
    "child": ChildMissionOperations,
    "message": MessageOperations,
    "acp": AcpOperations,
    "receipts": ReceiptOperations,
}


class Agent(
    InboxOperations,
    QueryOperations,
    SoloOperations,  # It includes the Coordinator's and the Worker's.
    ChildMissionOperations,
    MessageOperations,
    AcpOperations,
    ReceiptOperations,
):
    """An agent's client, used as an async context manager.

    The constructors' `where` is an open Workspace or a directory. Relative paths in operations are
    resolved against that directory.
    """

    _login_mode: Literal["eager", "lazy", "persistent"] | None = None

    @classmethod
    def login(cls, name: str, where: StrPath | Workspace = ".", *, lazily: bool = False) -> Self:
        """Open a session for `name`, which ends its previous one. Register `name` if it is new.

        With `lazily`, the session opens only when the Agent first waits or acts in a Mission.
        """
        agent = cls(
            where, name, lambda workspace: AgentSession.open(_ensure_registered(workspace, name))
        )
        agent._login_mode = "lazy" if lazily else "eager"
        return agent

    @classmethod
    def resume(cls, name: str, where: StrPath | Workspace = ".", epoch: int | None = None) -> Self:
        """Resume the persistent session of `name`, which command-line calls share.

        If `epoch` is given, operations fail unless it is the epoch of that session.
        """
        agent = cls(
            where,
            name,
            lambda workspace: AgentSession.resume(AgentCredentials(workspace, name), epoch),
        )
        agent._login_mode = "persistent"
        return agent

    @classmethod
    def open_read_only(cls, where: StrPath | Workspace = ".") -> Self:
        """Return a client without an identity, which can read every Mission and write nothing."""
        return cls(where, None, None)

    async def __aenter__(self) -> Self:
        if self._login_mode == "eager" and self.has_workspace:
            await asyncio.to_thread(retry_while_unavailable, lambda: self.session)
        elif self._login_mode == "lazy" and self.has_workspace:
            # No retry: an MCP server must start immediately, and the login also registers.
            try:
                await asyncio.to_thread(_ensure_registered, self.workspace, self._require_name())
            except StoreUnavailableError as error:
                logging.getLogger(__name__).info("Deferred registering %s: %s", self.name, error)
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            if self._session and self._login_mode == "persistent":
                self._session.save_queues()
            elif self._session:
                self._session.send_heartbeat(is_closing=True)
        finally:
            if self._workspace and self._owns_workspace:
                self._workspace.close()


def _ensure_registered(workspace: Workspace, name: str) -> AgentCredentials:
    credentials = AgentCredentials(workspace, name)
    if credentials.find_agent_record() is None:
        credentials.register_agent()
    return credentials
