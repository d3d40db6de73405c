"""What all the runs of a supervisor share."""

import asyncio
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from missiondeck.agents.agent import Agent
from missiondeck.bridge.git.lineage import is_integration
from missiondeck.common.settings import load_settings
from missiondeck.errors import MissiondeckError
from missiondeck.missions.domain.records import UNRESOLVED_WORK_STATES, Mission, WorkItem
from missiondeck.missions.domain.state import DomainState
from missiondeck.missions.protocol import ids
from missiondeck.missions.workspace import Workspace
from missiondeck.runs.directory import RunDirectory
from missiondeck.runs.records import Run, RunFault
from missiondeck.supervisor.handle import RunHandle


class RunFaultError(MissiondeckError):
    """A run cannot continue without its owner."""

    def __init__(self, kind: str, cause: str, next_step: str) -> None:
        super().__init__(f"{cause} {next_step}")
        self.fault = RunFault(kind, cause, next_step)


class MissionRecords(NamedTuple):
    mission: Mission
    items: list[WorkItem]

    @property
    def tag(self) -> str:
        return ids.get_tag(self.mission.id)

    def find_item(self, work_id: str | None) -> WorkItem | None:
        return next((item for item in self.items if item.id == work_id), None)

    def list_agent_work(self) -> list[WorkItem]:
        """Return the WorkItems other than those in which missiondeck builds a submission."""
        return [item for item in self.items if not is_integration(item)]

    def list_unresolved_work(self) -> list[WorkItem]:
        return [item for item in self.list_agent_work() if item.state in UNRESOLVED_WORK_STATES]


class SupervisorContext:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.runs = RunDirectory.from_workspace(workspace)
        self.handles: dict[str, RunHandle] = {}
        self.agent_slots = asyncio.Semaphore(load_settings().max_concurrent_runs)
        self.check_slots = asyncio.Semaphore(max(2, os.process_cpu_count() or 1))
        # The result of the last `read_mission`, by Mission id.
        self.latest_records: dict[str, MissionRecords] = {}
        self._agents: dict[str, Agent] = {}

    def add_run(self, run: Run) -> RunHandle:
        self.handles[run.id] = handle = RunHandle(self.runs, run)
        return handle

    def list_team(self, mission_id: str) -> list[RunHandle]:
        return [handle for handle in self.handles.values() if handle.run.mission_id == mission_id]

    def find_lead(self, mission_id: str) -> RunHandle | None:
        """Return the run whose Agent is the Coordinator of `mission_id`."""
        team = self.list_team(mission_id)
        return next((handle for handle in team if handle.run.role != "worker"), None)

    def get_agent(self, name: str) -> Agent:
        """Return a client of the persistent session, which a Coordinator's MCP server shares."""
        if name not in self._agents:
            self._agents[name] = Agent.resume(name, self.workspace)
        return self._agents[name]

    def discard_agent(self, name: str) -> None:
        """Have the next `get_agent` read the session again, in case a login has replaced it."""
        self._agents.pop(name, None)

    async def read_mission(self, mission_id: str) -> MissionRecords:
        """Return the state that the signed Commands lead to, whatever the stored records say."""
        records = await asyncio.to_thread(self._read_verified_records, mission_id)
        self.latest_records[mission_id] = records
        return records

    def _read_verified_records(self, mission_id: str) -> MissionRecords:
        if not self.workspace.has_trusted_key:
            raise RunFaultError(
                "untrusted",
                f"No owner key is pinned for {self.workspace.root}, so no command can be trusted.",
                "Run: missiondeck join --key FILE",
            )
        with self.workspace.verifier.begin_verification(ids.get_tag(mission_id)) as verification:
            verification.advance()
            state = DomainState(verification.verified.state)
            mission = state.get_mission(mission_id)
            return MissionRecords(mission, state.list_records(WorkItem, mission.group_id))


async def run_cancellable[Result](function: Callable[[Callable[[], bool]], Result]) -> Result:
    """Call `function(is_cancelled)` in a thread. If cancelled, wait until it has returned."""
    cancel_event = threading.Event()
    task = asyncio.create_task(asyncio.to_thread(function, cancel_event.is_set))
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        cancel_event.set()
        with suppress(Exception):
            await task
        raise
