"""Starting, stopping and finishing runs as their Missions change."""

import asyncio
import errno
import logging
import os
import time
from collections.abc import Hashable, Iterable
from functools import partial

from missiondeck.errors import MissiondeckError
from missiondeck.missions.domain.records import LIVE_MISSION_STATES, Mission
from missiondeck.missions.errors import CommandRejectedError, StoreUnavailableError
from missiondeck.missions.protocol import ids
from missiondeck.runs.control import mark_stopped
from missiondeck.runs.records import Run, RunFault, RunRole
from missiondeck.supervisor.assignment import build_follow_up_run, iter_new_worker_runs
from missiondeck.supervisor.context import MissionRecords, RunFaultError, SupervisorContext
from missiondeck.supervisor.coordinator_loop import CoordinatorLoop, delete_checkout
from missiondeck.supervisor.handle import RunHandle
from missiondeck.supervisor.lease import WorkLease
from missiondeck.supervisor.owner_input import collect_owner_input
from missiondeck.supervisor.run_loop import RunLoop
from missiondeck.supervisor.usage import find_spent_budget
from missiondeck.supervisor.work_loop import SoloLoop, WorkerLoop

logger = logging.getLogger(__name__)

_LOOP_TYPES: dict[RunRole, type[RunLoop]] = {
    "solo": SoloLoop,
    "coordinator": CoordinatorLoop,
    "worker": WorkerLoop,
}
# The system's, and SQLite's. Errors from git and the store carry only the text.
_DISK_FULL_TEXTS = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "disk is full")


class Scheduler:
    def __init__(self, context: SupervisorContext) -> None:
        self._context = context
        self._polled_versions: dict[str, Hashable] = {}
        self._known_mission_ids: set[str] = set()
        self.wake_event = asyncio.Event()
        # Held while runs are started or stopped.
        self.lock = asyncio.Lock()

    @property
    def has_tasks(self) -> bool:
        return any(handle.task for handle in self._context.handles.values())

    def load_runs(self) -> None:
        """Add the records that are new to this process."""
        for run in self._context.runs.list_stored_runs():
            if run.id not in self._context.handles and run.mission_id:
                handle = self._context.add_run(run)
                # These describe processes that ended with the previous supervisor.
                handle.update_run(pid=None, turn_started_at=None, permission_requests=())
                if run.is_active:
                    handle.set_state("queued")

    def request_poll(self, mission_id: str) -> None:
        self._polled_versions.pop(mission_id, None)
        self.wake_event.set()

    async def poll_missions(self) -> None:
        """Bring the runs of each changed Mission up to date."""
        context = self._context
        versions = await asyncio.to_thread(context.workspace.get_mission_versions)
        if not self._known_mission_ids.issuperset(versions):
            for mission in await asyncio.to_thread(self._list_live_missions):
                if mission.follow_up_of and not context.list_team(mission.id):
                    await self._continue_in_follow_up(mission.id)
            self._known_mission_ids.update(versions)
        # Active runs first, so that a new one does not wait for a long list of submitted ones.
        runs = sorted(
            (handle.run for handle in context.handles.values()), key=lambda run: not run.is_active
        )
        for mission_id in dict.fromkeys(run.mission_id for run in runs if run.state != "finished"):
            version = versions.get(mission_id, "missing")
            if self._polled_versions.get(mission_id) == version:
                continue
            self._polled_versions[mission_id] = version
            try:
                async with self.lock:
                    await self._poll_mission(await context.read_mission(mission_id))
            except StoreUnavailableError:
                self._polled_versions.pop(mission_id, None)
                raise
            except Exception as error:  # The other Missions must continue.
                await self._fail_team(mission_id, error)

    async def stop_runs(self, handles: Iterable[RunHandle]) -> None:
        handles = list(handles)
        await self.cancel_tasks(handles)
        for handle in handles:
            handle.run = mark_stopped(handle.run)
            handle.write_notice("Stopped. The work so far is kept.")
        for handle in handles:
            await handle.save_run()

    async def cancel_tasks(self, handles: Iterable[RunHandle]) -> None:
        """End the processes of `handles`, and leave their states as they are."""
        tasks = [handle.task for handle in handles if handle.task]
        for task in tasks:
            if not task.cancelling():  # A second cancellation would interrupt the clean-up.
                task.cancel()
        if tasks:
            await asyncio.wait(tasks)

    def _list_live_missions(self) -> list[Mission]:
        try:
            with self._context.workspace.authority.read_state() as state:
                return state.list_records(Mission, None, LIVE_MISSION_STATES)
        except StoreUnavailableError:
            raise
        except MissiondeckError as error:  # A damaged Mission must not stop the others' runs.
            logger.info("Cannot list the Missions: %s", error)
            return []

    async def _continue_in_follow_up(self, mission_id: str) -> None:
        """Give a new Mission a run if it follows up a supervised one, with the same Coordinator."""
        context = self._context
        try:
            mission = (await context.read_mission(mission_id)).mission
        except StoreUnavailableError:
            raise
        except MissiondeckError as error:
            logger.info("Skipped %s: %s", mission_id, error)
            return
        previous = context.find_lead(mission.follow_up_of or "")
        if previous and mission.coordinator.agent_id == ids.build_agent_id(previous.run.identity):
            async with self.lock:
                await self._finish_runs(context.list_team(previous.run.mission_id))
                await self._create_run(build_follow_up_run(previous.run, mission), previous)

    async def _poll_mission(self, records: MissionRecords) -> None:
        context, mission = self._context, records.mission
        team, lead = context.list_team(mission.id), context.find_lead(mission.id)
        coordinator_name = ids.shorten_id(mission.coordinator.agent_id)
        if not mission.is_live or lead is None or lead.run.identity != coordinator_name:
            if mission.is_live:
                await self._release_work(team)
            await self._finish_runs(team)
            return
        for handle in team:
            await self._poll_run(handle, records)
        if lead.run.role == "coordinator" and not lead.is_paused:
            runs, now = [handle.run for handle in team], context.workspace.now()
            for run in iter_new_worker_runs(lead.run, runs, records, now):
                await self._create_run(run, lead)
        for handle in context.list_team(mission.id):
            handle.is_stale = True
            if not (handle.task or handle.is_paused or handle.run.state == "finished"):
                handle.task = asyncio.create_task(self._execute_run(handle))
                handle.task.add_done_callback(partial(self._clear_task, handle))

    async def _poll_run(self, handle: RunHandle, records: MissionRecords) -> None:
        if handle.run.state == "finished":
            return
        if (fault := handle.run.fault) and fault.kind == "budget":
            team = (other.run for other in self._context.list_team(records.mission.id))
            if not find_spent_budget(handle.run, team, records):  # The owner has extended it.
                handle.unpause()
        item = records.find_item(handle.run.work_id)
        if handle.run.role == "worker" and (not item or item.state in ("verified", "cancelled")):
            await self._finish_runs([handle])
        elif item and item.state == "cancelled":
            await self.stop_runs([handle])
            handle.update_run(work_id=None)
            handle.update_progress(has_contract=False, requires_change=True)
        elif handle.task or handle.is_paused:  # Otherwise its new task does this.
            await collect_owner_input(self._context, handle)

    async def _create_run(self, run: Run, origin: RunHandle) -> None:
        await asyncio.to_thread(self._context.runs.write_run, run)
        self._context.add_run(run).environment = origin.environment

    async def _execute_run(self, handle: RunHandle) -> None:
        try:
            while handle.is_stale:
                handle.is_stale = False
                state = await _LOOP_TYPES[handle.run.role](self._context, handle).advance_run()
                if state == "finished":
                    self.request_poll(handle.run.mission_id)
                elif not handle.is_stale:
                    handle.set_state(state)
                    await handle.save_run()
        except Exception as error:
            self._record_fault(handle, error)

    def _clear_task(self, handle: RunHandle, _: object) -> None:
        handle.task = None
        self.wake_event.set()
        if handle.is_stale and not handle.is_paused:  # A poll saw the task just before it ended.
            self.request_poll(handle.run.mission_id)

    async def _finish_runs(self, handles: Iterable[RunHandle]) -> None:
        handles = [handle for handle in handles if handle.run.state != "finished"]
        await self.cancel_tasks(handles)
        for handle in handles:
            if handle.run.role == "coordinator":
                await asyncio.to_thread(delete_checkout, self._context, handle.run)
            handle.update_run(fault=None)
            handle.set_state("finished")
            await handle.save_run()

    async def _release_work(self, team: list[RunHandle]) -> None:
        """Pass the unfinished WorkItems of `team` to the Coordinator that has replaced its own."""
        await self.cancel_tasks(team)
        reason = "Its run ended when the Coordinator was replaced. Its worktree is kept."
        for handle in team:
            if handle.run.work_id and handle.run.state != "finished":
                try:
                    await WorkLease(self._context, handle, handle.run.work_id).fail_held_work(
                        reason
                    )
                except CommandRejectedError as error:  # Its lease then expires.
                    logger.info("Cannot release the work of run %s: %s", handle.run.id, error)

    async def _fail_team(self, mission_id: str, error: Exception) -> None:
        async with self.lock:
            team = self._context.list_team(mission_id)
            await self.cancel_tasks(team)
            for handle in team:
                if not handle.is_paused and handle.run.state != "finished":
                    self._record_fault(handle, error)

    def _record_fault(self, handle: RunHandle, error: Exception) -> None:
        logger.info("Run %s failed", handle.run.id, exc_info=error)
        fault = _build_fault(handle.run, error)
        self._context.discard_agent(handle.run.identity)
        handle.update_run(state="failed", state_changed_at=time.time(), activity="", fault=fault)
        handle.write_notice(f"{fault.cause} {fault.next_step}")


def _build_fault(run: Run, error: Exception) -> RunFault:
    if isinstance(error, RunFaultError):
        return error.fault
    resume_step = f"then run: missiondeck runs resume {run.id}"
    if any(text in str(error) for text in _DISK_FULL_TEXTS):
        return RunFault(
            "disk_full", f"The disk is full: {error}", f"Free some space, {resume_step}"
        )
    if isinstance(error, MissiondeckError | OSError):
        return RunFault("error", str(error), f"Fix the cause, {resume_step}")
    cause = f"Internal error in missiondeck: {error!r}."
    return RunFault("internal", cause, f"Please report it, {resume_step}")
