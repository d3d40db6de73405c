"""Holding a WorkItem's lease on behalf of a run."""

import asyncio

from missiondeck.agents.refs import format_work_ref
from missiondeck.common import timestamps
from missiondeck.missions.domain.approvals import can_execute
from missiondeck.missions.domain.records import WorkItem
from missiondeck.missions.protocol import ids
from missiondeck.supervisor.context import SupervisorContext
from missiondeck.supervisor.handle import RunHandle
from missiondeck.supervisor.owner_input import read_needs
from missiondeck.supervisor.usage import compute_charge

LEASE_SECONDS = 3600

# Offer, accept, start, and the final read.
_MAX_STEP_COUNT = 4


class WorkLease:
    def __init__(self, context: SupervisorContext, handle: RunHandle, work_id: str) -> None:
        self.work_id = work_id
        self._context, self._handle = context, handle
        self._agent = context.get_agent(handle.run.identity)
        self._lock = asyncio.Lock()

    async def acquire_lease(self) -> str | None:
        """Take or renew the lease, even after it has expired, and return the `run` reference.

        Return None if the WorkItem has ended, has another holder, or needs an execution approval.
        """
        async with self._lock:
            work_ref, name = format_work_ref(self.work_id), self._handle.run.identity
            agent_id, workspace = ids.build_agent_id(name), self._context.workspace
            for _ in range(_MAX_STEP_COUNT):
                records = await self._context.read_mission(self._handle.run.mission_id)
                item, now = records.find_item(self.work_id), workspace.now()
                if not item or item.state in ("blocked", "submitted", "verified", "cancelled"):
                    break
                if agent_id in item.candidates and (item.offer_expires_at or "") > now:
                    await self._agent.accept(work_ref)
                elif item.state == "failed" or not item.has_live_holder(now):
                    coordinator_name = ids.shorten_id(records.mission.coordinator.agent_id)
                    await self._context.get_agent(coordinator_name).offer(work_ref, to=[name])
                elif item.holder != agent_id:
                    break
                elif item.state == "active":
                    return await self._renew_lease(item, now)
                elif can_execute(item, workspace.owner_keys, now):
                    return (await self._agent.start(work_ref, seconds=LEASE_SECONDS)).run
                else:
                    break
            return None

    async def charge_usage(self) -> None:
        if run_ref := await self.acquire_lease():
            async with self._lock:
                records = await self._context.read_mission(self._handle.run.mission_id)
                if charge := compute_charge(
                    self._handle.run, records, records.find_item(self.work_id)
                ):
                    await self._agent.record_usage(run_ref, usage=charge)

    async def release_lease(self) -> None:
        """Return the WorkItem to the queue if it is active, so that it does not show as running."""
        records = await self._context.read_mission(self._handle.run.mission_id)
        if (item := records.find_item(self.work_id)) and item.state == "active":
            await self.charge_usage()
            if run_ref := await self.acquire_lease():
                await self._agent.checkpoint(run_ref, progress="The files are in its worktree.")

    async def fail_held_work(self, reason: str) -> None:
        """Mark the WorkItem as failed if the run holds it, so that it can be offered again."""
        run, now = self._handle.run, self._context.workspace.now()
        records = await self._context.read_mission(run.mission_id)
        item = records.find_item(self.work_id)
        if item and item.holder == ids.build_agent_id(run.identity) and item.has_live_holder(now):
            await read_needs(self._context, run)  # Updates its Membership epoch.
            if item.state != "failed" and (run_ref := await self.acquire_lease()):
                await self._agent.fail(run_ref, reason=reason)

    async def _renew_lease(self, item: WorkItem, now: str) -> str:
        run_ref = await asyncio.to_thread(self._agent.session.read_run_ref, item.id)
        if item.lease and item.lease.expires_at < timestamps.add_seconds(now, LEASE_SECONDS / 2):
            await self._agent.renew(run_ref, seconds=LEASE_SECONDS)
        return run_ref
