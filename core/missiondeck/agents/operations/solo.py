"""The `solo` tool: a whole Mission as one WorkItem that its Coordinator executes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from missiondeck.agents import refs
from missiondeck.agents.catalog import expose_operation, run_in_thread
from missiondeck.agents.operations.coordinator import CoordinatorOperations, SubmissionResult
from missiondeck.agents.operations.worker import (
    EvidenceText,
    FilePaths,
    ProofPaths,
    RemovedPaths,
    UsesWorktree,
    WorkerOperations,
)
from missiondeck.agents.refs import MissionRef, RunRef
from missiondeck.agents.scheduling.directives import list_unread_directives
from missiondeck.missions.briefs import WorkBrief
from missiondeck.missions.domain.records import UNRESOLVED_WORK_STATES, Mission, WorkItem
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.contract import Risk
lazy from missiondeck.bridge.git.worktrees import find_worktree, get_workspace_directory

_WORK_NAME_PREFIX = "solo-"


@dataclass(frozen=True)
class BeginResult:
    mission: str
    work: str
    run: str
    objective: str
    criteria: dict[str, str]
    # The owner's last change request.
    feedback: str | None
    # The commands that `finish` runs on the result.
    checks: list[str] | None
    checkpoint: str | None
    worktree: str | None
    advice: str


class SoloOperations(CoordinatorOperations, WorkerOperations):
    """Do a Mission that you coordinate by yourself: `begin`, edit the files, then `finish`."""

    @expose_operation("begin")
    async def begin(
        self,
        mission: MissionRef,
        *,
        worktree: UsesWorktree = False,
        risk: Annotated[
            Risk, Field(description="From `external` up, the owner must approve execution.")
        ] = "none",
    ) -> BeginResult:
        """Start or resume a run that covers the whole Mission, or its rework, and get its terms."""
        record, items = await self._read_solo_work(refs.parse_mission_ref(mission))
        item = items[-1] if items and items[-1].state in UNRESOLVED_WORK_STATES else None
        work = refs.format_work_ref(item.id) if item else await self._plan_solo(record, items, risk)
        run, worktree_path = await self._find_live_run(item) if item else (None, None)
        if run is None:
            await self._acquire_work(work)
            started = await self.start(work, worktree=worktree)
            run, worktree_path = started.run, started.worktree
        return BeginResult(
            mission=ids.get_tag(record.id),
            work=work,
            run=run,
            objective=record.objective,
            criteria={entry.criterion_id: entry.description for entry in record.criteria},
            feedback=record.change_request.feedback if record.change_request else None,
            checks=[check.command for check in record.checks] or None,
            checkpoint=item.checkpoint if item else None,
            worktree=worktree_path,
            advice="Do the work in `worktree`, then `finish` this `run`."
            if worktree_path
            else "Do the work, then `finish` this `run` with each file that you changed.",
        )

    @expose_operation("finish")
    async def finish(
        self,
        run: RunRef,
        *,
        evidence: EvidenceText,
        files: FilePaths = (),
        proof: ProofPaths = (),
        remove: RemovedPaths = (),
    ) -> SubmissionResult:
        """Submit the result to the owner. If one of its `checks` fails, `begin` again to fix it."""
        item = await self._read_finishable_work(run)
        work = refs.format_work_ref(item.id)
        # Each step commits, so a repeated call continues after the last one that did.
        if item.state not in ("submitted", "verified"):
            await self.submit(run, evidence=evidence, files=files, proof=proof, remove=remove)
        elif files or proof or remove:
            raise CommandRejectedError(
                "INVALID_STATE_TRANSITION",
                f"The files of {work} are already {item.state}. Call `finish` without paths to "
                "send them to the owner, and then `begin` to change them.",
            )
        if item.state != "verified":
            await self.verify(work, evidence=evidence)
        return await self.submit_mission(ids.get_tag(item.id))

    @run_in_thread
    def _read_solo_work(self, mission_id: str) -> tuple[Mission, list[WorkItem]]:
        """Return the Mission and the WorkItems of `begin`. Raise if other work is unresolved."""
        _ = self.session  # A login requeues the Agent's runs, so it must precede the read.
        mission = self._get_mission(mission_id)
        with self.workspace.authority.read_state() as state:
            items = state.list_records(WorkItem, mission.group_id)
        for item in items:
            if item.state in UNRESOLVED_WORK_STATES and not _is_solo_work(item):
                raise CommandRejectedError(
                    "INVALID_STATE_TRANSITION",
                    f"{refs.format_work_ref(item.id)} is {item.state}, and `begin` requires a "
                    "Mission without other unfinished work. Call `next`, and follow its advice.",
                )
        return mission, list(filter(_is_solo_work, items))

    async def _plan_solo(self, mission: Mission, items: Sequence[WorkItem], risk: Risk) -> str:
        covered_ids = [criterion.criterion_id for criterion in mission.criteria]
        brief = WorkBrief(goal=mission.title, covers=covered_ids, risk=risk)
        verified_names = [item.name for item in items if item.state == "verified"]
        name = f"{_WORK_NAME_PREFIX}{max(map(_get_round_number, items), default=0) + 1}"
        await self.plan(
            mission.id, name, brief, supersedes=verified_names[-1] if verified_names else None
        )
        return refs.format_work_ref(ids.build_work_item_id(mission.id, name))

    @run_in_thread
    def _find_live_run(self, item: WorkItem) -> tuple[str | None, str | None]:
        """Return the Agent's current run of `item` and its worktree, or None for each."""
        session = self.session
        is_live = item.state == "active" and item.has_live_holder(self.workspace.now())
        if not (is_live and item.holder == session.agent_id):
            return None, None
        worktree = self._get_mission(item.id).git and find_worktree(self.workspace, item.id)
        directory = str(get_workspace_directory(self.workspace, worktree)) if worktree else None
        return session.read_run_ref(item.id), directory

    async def _acquire_work(self, work: str) -> None:
        """Make the Agent the holder of `work`, in the state from which it can start."""
        item = await run_in_thread(self._get_work_item)(refs.parse_work_ref(work))
        if item.state == "blocked":
            await self.unblock(work)
            item = await run_in_thread(self._get_work_item)(item.id)
        is_held = item.holder == self.session.agent_id and item.has_live_holder(
            self.workspace.now()
        )
        if not (is_held and item.state == "queued"):
            await self.offer(work, to=[self._require_name()])
            await self.accept(work)

    @run_in_thread
    def _read_finishable_work(self, run: str) -> WorkItem:
        """Return the WorkItem of `run`. Raise if the Agent cannot or should not submit yet."""
        item = self._get_work_item(self._get_lease_fields(run)["workItemId"])
        mission_tag = ids.get_tag(item.id)
        if self._get_mission(item.id).coordinator.agent_id != self.session.agent_id:
            raise CommandRejectedError(
                "AUTH_FORBIDDEN",
                f"Only the Coordinator of Mission {mission_tag} can `finish`. Call `submit`.",
            )
        for need in list_unread_directives(self.session):
            if need.mission == mission_tag:
                raise CommandRejectedError(
                    "INVALID_STATE_TRANSITION",
                    f"Nothing was submitted. Act on the owner's directive {need.id}, `ack` it, "
                    f"and `finish` again if that is still right. It says: {need.text}",
                )
        return item


def _is_solo_work(item: WorkItem) -> bool:
    return _get_round_number(item) > 0


def _get_round_number(item: WorkItem) -> int:
    """Return N for the name `solo-N`, and 0 for any other."""
    suffix = item.name.removeprefix(_WORK_NAME_PREFIX)
    return int(suffix) if suffix != item.name and suffix.isdecimal() else 0
