"""The base class of all operations: a directory, its workspace and an optional Agent session."""

import os
import threading
from collections.abc import Callable
from pathlib import Path

from missiondeck.agents.credentials import AgentCredentials
from missiondeck.agents.results import CommandResult
from missiondeck.agents.session import AgentSession, CommandDraft, build_non_member_error
from missiondeck.common.filesystem import StrPath
from missiondeck.missions.domain.records import Membership, Mission, WorkItem
from missiondeck.missions.domain.state import DomainState
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import ids
from missiondeck.missions.storage.project_paths import ProjectPath, resolve_worktree_path
from missiondeck.missions.storage.workspace_directory import find_workspace_root
from missiondeck.missions.workspace import Workspace
lazy from missiondeck.bridge.mission_receipts import (
    try_write_receipt_files,
)


class AgentContext:
    """Opens the workspace and the session on first use; ACP and receipt operations need neither.

    A `target_id` parameter is the id of a Mission or of one of its WorkItems.
    """

    def __init__(
        self,
        location: StrPath | Workspace,
        name: str | None,
        open_session: Callable[[Workspace], AgentSession] | None,
    ) -> None:
        self.name = name and ids.get_agent_name(name)
        self._workspace: Workspace | None
        if isinstance(location, str | os.PathLike):
            self.directory, self._workspace = Path(location).resolve(), None
        else:
            self.directory, self._workspace = location.worktree_root, location
        self._owns_workspace = self._workspace is None
        self._open_session = open_session
        self._session: AgentSession | None = None
        self._initialization_lock = threading.RLock()

    @property
    def has_workspace(self) -> bool:
        return self._workspace is not None or find_workspace_root(self.directory) is not None

    @property
    def workspace(self) -> Workspace:
        with self._initialization_lock:
            self._workspace = self._workspace or Workspace.find(self.directory)
            return self._workspace

    @property
    def session(self) -> AgentSession:
        if self._open_session is None:
            raise _build_anonymous_error()
        with self._initialization_lock:
            self._session = self._session or self._open_session(self.workspace)
            return self._session

    def find_session_for_reading(self) -> AgentSession | None:
        """Return the Agent's session without logging in. One that is not open cannot act."""
        if self._session or self.name is None or not self.has_workspace:
            return self._session
        return AgentSession(AgentCredentials(self.workspace, self.name), epoch=0)

    @property
    def _project_root(self) -> Path:
        return self.workspace.root if self.has_workspace else self.directory

    def _require_name(self) -> str:
        if self.name is None:
            raise _build_anonymous_error()
        return self.name

    def _resolve_path(self, path: str) -> Path:
        """Resolve `path` against the directory. Raise if the result is outside the project."""
        return self._resolve_project_path(path).path

    def _resolve_project_path(self, path: str) -> ProjectPath:
        return resolve_worktree_path(self._project_root, self.directory / path)

    def _get_readable_mission(self, target_id: str) -> tuple[Mission, Membership | None]:
        """Return the Mission and the caller's Membership. Raise unless the caller may read it.

        An Agent needs a Membership that has not ended. A read-only client may read any Mission.
        """
        with self.workspace.authority.read_state() as state:
            mission = state.get_mission(target_id)
            membership = self._get_membership(state, mission) if self.name else None
        if membership and membership.state == "ended":
            raise build_non_member_error(self._require_name(), target_id)
        return mission, membership

    def _get_mission(self, target_id: str) -> Mission:
        """Return the Mission for building a Command. The authority checks the permissions."""
        with self.workspace.authority.read_state() as state:
            mission = state.get_mission(target_id)
            self._get_membership(state, mission)
        return mission

    def _get_work_item(self, work_id: str) -> WorkItem:
        with self.workspace.authority.read_state() as state:
            mission = state.get_mission(work_id)
            self._get_membership(state, mission)
            return state.get_work_item(mission.group_id, work_id)

    def _get_membership(self, state: DomainState, mission: Mission) -> Membership:
        # Avoids `self.session`: a read must not log in, which would end another session.
        name = self._require_name()
        if membership := state.get_record(Membership, mission.group_id, ids.build_agent_id(name)):
            return membership
        raise build_non_member_error(name, mission.id)

    def _send_commands(
        self, target_id: str, *drafts: CommandDraft, as_coordinator: bool = False
    ) -> CommandResult:
        events = self.session.send_commands(target_id, *drafts, as_coordinator=as_coordinator)
        return CommandResult.from_events(target_id, events)

    def _send_privileged_command(self, target_id: str, draft: CommandDraft) -> CommandResult:
        """Send `draft` as the Mission's owner if the Agent owns it, otherwise as Coordinator."""
        is_owner = self._get_mission(target_id).owner.id == self.session.agent_id
        return self._send_commands(target_id, draft, as_coordinator=not is_owner)

    def _write_mission_receipts(self, mission_id: str) -> None:
        try_write_receipt_files(self.workspace, mission_id)


def _build_anonymous_error() -> CommandRejectedError:
    return CommandRejectedError(
        "AUTH_REQUIRED",
        "This operation requires an Agent, but the client is read-only. Log in with an Agent name.",
    )
