"""Carrying out a WorkItem, as a team's Worker or as a solo run that the supervisor coordinates."""

import asyncio
import logging
import os
from collections.abc import Callable
from itertools import count
from typing import override

from missiondeck.agents.refs import format_work_ref
from missiondeck.bridge.git.check_report import ExecutedCheck
from missiondeck.bridge.git.checks import CheckObserver, run_mission_checks
from missiondeck.bridge.git.packages import open_project
from missiondeck.bridge.git.worktrees import (
    WorkItemWorktree,
    get_workspace_directory,
    prepare_worktree,
)
from missiondeck.errors import MissiondeckError
from missiondeck.git.paths import format_path
from missiondeck.git.private import MergeConflictError
from missiondeck.git.snapshot import UnstorablePathError
from missiondeck.missions.briefs import WorkBrief
from missiondeck.missions.domain.records import Mission, WorkItem
from missiondeck.missions.domain.rework import list_effective_work
from missiondeck.runs.records import RunState
from missiondeck.sandbox.check_runner import SETUP_TIMEOUT_SECONDS, CheckOptions, run_process
from missiondeck.supervisor import prompts
from missiondeck.supervisor.agent_client.confinement import wrap_setup_command
from missiondeck.supervisor.changes import WorktreeSnapshot, commit_snapshot
from missiondeck.supervisor.context import (
    MissionRecords,
    RunFaultError,
    SupervisorContext,
    run_cancellable,
)
from missiondeck.supervisor.handle import RunHandle
from missiondeck.supervisor.lease import WorkLease
from missiondeck.supervisor.run_loop import RunLoop
from missiondeck.text import format_excerpt

logger = logging.getLogger(__name__)

# Also the interval of Presence heartbeats and of charges during a long turn.
RENEWAL_INTERVAL_SECONDS = 60.0

_MAX_GOAL_LENGTH = 10_000
_MAX_SUMMARY_LENGTH = 3000
_SETUP_LOG_TAIL_BYTES = 8000


class WorkerLoop(RunLoop):
    def __init__(self, context: SupervisorContext, handle: RunHandle) -> None:
        super().__init__(context, handle)
        self._lease: WorkLease | None = None
        self._failed_tree: str | None = None

    @override
    async def take_step(self, records: MissionRecords) -> RunState | None:
        item = records.find_item(self.handle.run.work_id)
        if item is None or item.state in ("verified", "cancelled"):
            return "finished"
        if item.state == "failed":
            if item.failures >= item.contract.retry_policy.max_attempts:
                return "idle"
            rejection = f"The Coordinator rejected your result:\n\n{item.reason}"
            if rejection not in self.handle.progress.pending_prompts:
                self.handle.add_prompt(rejection)
                self.handle.update_progress(failed_check_count=0)
                await self.handle.save_run()  # A new offer clears the reason.
        elif item.state in ("submitted", "blocked"):
            return "idle"
        return await self.take_work_step(records, item)

    async def take_work_step(self, records: MissionRecords, item: WorkItem) -> RunState | None:
        handle = self.handle
        if handle.progress.is_asking:
            return "asking"
        worktree = await self._prepare_worktree(item)
        self._lease = lease = WorkLease(self.context, handle, item.id)
        if not await lease.acquire_lease():
            return "idle"
        renewal_task = asyncio.create_task(self._renew_periodically(lease))
        try:
            await self._run_setup(records.mission)
            progress = handle.progress
            needs_turn = progress.pending_prompts or not progress.has_contract
            if needs_turn and not progress.submits_without_turn:
                await self.run_turn(records, self._format_contract(records.mission, item, worktree))
            else:
                await self._check_and_submit(records.mission, lease, worktree)
        finally:
            renewal_task.cancel()
        return None

    @override
    async def charge_usage(self) -> None:
        if self._lease:
            await self._lease.charge_usage()

    @override
    async def release_work(self) -> None:
        try:
            if self._lease:
                await self._lease.release_lease()
        except (MissiondeckError, OSError) as error:  # The lease expires, or is used on resuming.
            logger.info("Cannot release the lease of run %s: %s", self.handle.run.id, error)

    async def _renew_periodically(self, lease: WorkLease) -> None:
        while True:
            await asyncio.sleep(RENEWAL_INTERVAL_SECONDS)
            try:
                await asyncio.shield(lease.charge_usage())
                await asyncio.to_thread(self.agent.session.send_heartbeat)
            except (MissiondeckError, OSError) as error:  # The next step reports a lasting error.
                logger.info("Cannot renew the lease of run %s: %s", self.handle.run.id, error)

    async def _prepare_worktree(self, item: WorkItem) -> WorkItemWorktree:
        handle, previous_id = self.handle, self.handle.run.work_id
        if not handle.run.is_active:
            handle.set_state("starting")
        if handle.run.worktree and not await asyncio.to_thread(os.path.isdir, handle.run.worktree):
            handle.update_progress(prepared_worktree=None)
        # Agents find a conversation by its directory, so a later WorkItem keeps the same path.
        worktree = await asyncio.to_thread(prepare_worktree, self.workspace, item, previous_id)
        handle.update_run(
            work_id=item.id, worktree=str(get_workspace_directory(self.workspace, worktree))
        )
        return worktree

    async def _run_setup(self, mission: Mission) -> None:
        handle = self.handle
        if (
            not (command := mission.setup)
            or handle.progress.prepared_worktree == handle.run.worktree
        ):
            return
        handle.set_state("starting", command)
        options = self.turns.build_options()

        def run_command(is_cancelled: Callable[[], bool]) -> tuple[int | None, bytes]:
            limits = CheckOptions(timeout_seconds=SETUP_TIMEOUT_SECONDS, is_cancelled=is_cancelled)
            return run_process(wrap_setup_command(command, options), limits)

        exit_code, log = await run_cancellable(run_command)
        log_tail = log[-_SETUP_LOG_TAIL_BYTES:].decode(errors="replace").strip()
        handle.write_notice(f"Set-up: {command}\n{log_tail}".strip())
        if exit_code != 0:
            outcome = f"failed with exit code {exit_code}"
            if exit_code is None:
                outcome = f"timed out after {SETUP_TIMEOUT_SECONDS} s"
            last_line = format_excerpt(log_tail.rpartition("\n")[2], 200) or "no output"
            raise RunFaultError(
                "setup",
                f"The set-up command `{command}` {outcome}: {last_line}",
                f"See `missiondeck runs logs {handle.run.id}`. Fix the cause, then run: "
                f"missiondeck runs resume {handle.run.id}",
            )
        handle.update_progress(prepared_worktree=handle.run.worktree)

    def _format_contract(self, mission: Mission, item: WorkItem, worktree: WorkItemWorktree) -> str:
        conflict_paths = list(map(format_path, worktree.conflict_paths))
        return prompts.format_work_contract(mission, item, self.handle.run, conflict_paths)

    async def _check_and_submit(
        self, mission: Mission, lease: WorkLease, worktree: WorkItemWorktree
    ) -> None:
        handle, is_solo = self.handle, self.handle.run.role == "solo"
        requires_change = is_solo and handle.progress.requires_change
        unsent_prompts = handle.progress.pending_prompts

        def check_worktree(observer: CheckObserver) -> tuple[WorktreeSnapshot, list[ExecutedCheck]]:
            with open_project(self.workspace.root) as private:
                snapshot = commit_snapshot(private, worktree)
                if requires_change and not snapshot.is_changed:
                    return snapshot, []
                commit = snapshot.commit
                return snapshot, run_mission_checks(
                    self.workspace, private, mission, commit, observer
                )

        try:
            snapshot, checks = await self.run_checks(check_worktree)
        except UnstorablePathError as error:
            self._count_unproductive_turn("unstorable_path", str(error))
            handle.add_prompt(str(error))
            return
        if requires_change and not snapshot.is_changed:
            self._handle_no_changes(mission)
            return
        # A Worker that changed nothing after a failure has left it to the rest of the team.
        if is_solo or snapshot.tree != self._failed_tree:
            advice = "Fix the cause." if is_solo else f"Fix the cause. {prompts.PARTIAL_WORK_NOTE}"
            if self.return_failures(checks, advice):
                self._failed_tree = snapshot.tree
        if handle.progress.pending_prompts != unsent_prompts:
            return
        await lease.charge_usage()
        if not (run_ref := await lease.acquire_lease()):
            return
        summary = handle.progress.last_message.strip()[-_MAX_SUMMARY_LENGTH:]
        outcomes = "; ".join(check.summary for check in checks)[:900]
        evidence = "\n".join(filter(None, [summary or "The agent gave no summary.", outcomes]))
        try:
            await self.agent.submit(run_ref, evidence=evidence)
        except MergeConflictError as error:
            self._count_unproductive_turn("conflict", str(error))
            handle.add_prompt(str(error))
            return
        remaining_prompts = handle.progress.pending_prompts[len(unsent_prompts) :]
        handle.update_progress(requires_change=False, pending_prompts=remaining_prompts)

    def _handle_no_changes(self, mission: Mission) -> None:
        handle = self.handle
        reply = format_excerpt(handle.progress.last_message.strip(), 1000) or "nothing"
        if mission.change_request and handle.progress.unproductive_turn_count:
            # The earlier result stands, so resuming without a message submits it again.
            handle.update_progress(requires_change=False)
        self._count_unproductive_turn(
            "no_changes", f"{handle.run.agent} changed no file. It said: {reply}"
        )
        handle.add_prompt(prompts.NO_CHANGES)

    def _count_unproductive_turn(self, kind: str, cause: str) -> None:
        """Raise a fault unless this is the first such turn since the owner intervened."""
        handle = self.handle
        if handle.progress.unproductive_turn_count or handle.progress.submits_without_turn:
            next_step = f"Tell it more: missiondeck runs resume {handle.run.id} --message TEXT"
            if kind == "no_changes" and not handle.progress.requires_change:
                next_step += ". Without a message, the earlier result is submitted again."
            raise RunFaultError(kind, cause, next_step)
        handle.update_progress(unproductive_turn_count=1)


class SoloLoop(WorkerLoop):
    """Also takes the Coordinator's steps, so that the model spends no call on them."""

    @override
    async def take_step(self, records: MissionRecords) -> RunState | None:
        pending_prompts = self.handle.progress.pending_prompts
        if records.mission.state == "awaiting_approval":
            if not pending_prompts:
                return "submitted"
            await self.agent.withdraw(records.tag, reason="The owner sent a message.")
        elif unresolved := records.list_unresolved_work():
            if unresolved[0].state != "submitted":
                return await self.take_work_step(records, unresolved[0])
            # The same Agent verifies, so that this counts as self-reported, as it is.
            evidence = "The agent reported the work as done. No other Agent has reviewed it."
            await self.agent.verify(format_work_ref(unresolved[0].id), evidence=evidence)
        elif pending_prompts or not list_effective_work(records.list_agent_work()):
            await self._plan_work(records)
        else:
            await self.submit_mission()
        return None

    async def _plan_work(self, records: MissionRecords) -> None:
        mission, used_names = records.mission, {item.name for item in records.items}
        name = next(name for number in count(1) if (name := f"change-{number}") not in used_names)
        previous = next(reversed(list_effective_work(records.list_agent_work())), None)
        requests = map(prompts.remove_input_heading, self.handle.progress.pending_prompts)
        goal = "\n\n".join(requests) if previous else mission.objective
        brief = WorkBrief(
            goal=goal[:_MAX_GOAL_LENGTH],
            covers=[criterion.criterion_id for criterion in mission.criteria],
            risk="reversible",
        )
        identity = self.handle.run.identity
        supersedes = previous.name if previous else None
        await self.agent.plan(records.tag, name, brief, to=[identity], supersedes=supersedes)
