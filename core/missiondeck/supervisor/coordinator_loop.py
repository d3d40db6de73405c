"""A team's Coordinator: the coding agent plans and reviews, and the supervisor does the rest."""

import asyncio
import logging
import os
import shutil
from pathlib import Path
from typing import override

from missiondeck.agents.refs import parse_work_ref
from missiondeck.agents.scheduling.needs import Need
from missiondeck.bridge.git.integration import integrate_results
from missiondeck.bridge.git.lineage import is_integration, merge_results
from missiondeck.bridge.git.packages import open_project
from missiondeck.errors import MissiondeckError
from missiondeck.git.private import MergeConflictError
from missiondeck.git.repository import ProjectRepository
from missiondeck.git.worktrees import add_worktree, remove_worktree
from missiondeck.missions.domain.records import Mission, WorkItem
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.runs.records import Run, RunState
from missiondeck.supervisor import prompts
from missiondeck.supervisor.changes import read_result_diff
from missiondeck.supervisor.context import MissionRecords, RunFaultError, SupervisorContext
from missiondeck.supervisor.owner_input import read_needs
from missiondeck.supervisor.run_loop import RunLoop
from missiondeck.supervisor.usage import compute_charge
from missiondeck.text import format_excerpt

logger = logging.getLogger(__name__)

MAX_UNPRODUCTIVE_TURN_COUNT = 3

_MAX_INLINE_DIFF_BYTES = 40_000
# The supervisor resolves the others: it assigns work, delivers the owner's input, and submits.
_MODEL_NEED_KINDS = frozenset(
    {"plan", "revise", "verify", "blocked", "failed", "stranded", "proposal", "mention"}
)


class CoordinatorLoop(RunLoop):
    @override
    async def take_step(self, records: MissionRecords) -> RunState | None:
        handle = self.handle
        if handle.progress.is_asking:
            return "asking"
        needs = await self._read_model_needs(records)
        if needs or handle.progress.pending_prompts:
            await self._resolve_needs(records, needs)
        elif records.mission.state == "awaiting_approval":
            return "submitted"
        elif records.list_unresolved_work():
            return "idle"
        else:
            await self._check_and_submit(records)
        return None

    @override
    async def charge_usage(self) -> None:
        records = await self.context.read_mission(self.handle.run.mission_id)
        # A charge would withdraw a submission, so it waits until the Mission is active again.
        if records.mission.state == "active" and (
            charge := compute_charge(self.handle.run, records, None)
        ):
            draft = (CommandKind.RECORD_COORDINATOR_USAGE, {"usageDelta": charge})
            send_commands = self.agent.session.send_commands
            await asyncio.to_thread(send_commands, records.mission.id, draft, as_coordinator=True)

    @override
    async def release_work(self) -> None:
        try:
            await self.charge_usage()
        except (MissiondeckError, OSError) as error:  # The next charge includes this usage.
            logger.info("Cannot charge the usage of run %s: %s", self.handle.run.id, error)

    async def _read_model_needs(self, records: MissionRecords) -> list[Need]:
        needs = await read_needs(self.context, self.handle.run)
        return [need for need in needs if _is_model_need(need, records)]

    async def _resolve_needs(self, records: MissionRecords, needs: list[Need]) -> None:
        handle = self.handle
        if not handle.run.is_active:
            handle.set_state("starting")
        checkout = await asyncio.to_thread(self._prepare_checkout, records.mission)
        handle.update_run(worktree=str(checkout))
        texts = [
            await asyncio.to_thread(self._format_need, need, records, checkout) for need in needs
        ]
        if needs and handle.progress.unproductive_turn_count:
            texts.insert(0, prompts.NO_PROGRESS)
        contract = prompts.format_coordinator_contract(records.mission, handle.run)
        if not await self.run_turn(records, contract, texts) or handle.progress.is_asking:
            return
        records = await self.context.read_mission(records.mission.id)
        open_ids = {need.id for need in await self._read_model_needs(records)}
        is_productive = not needs or any(need.id not in open_ids for need in needs)
        turn_count = 0 if is_productive else handle.progress.unproductive_turn_count + 1
        handle.update_progress(unproductive_turn_count=turn_count)
        if turn_count >= MAX_UNPRODUCTIVE_TURN_COUNT:
            reply = format_excerpt(handle.progress.last_message.strip(), 1000) or "nothing"
            raise RunFaultError(
                "no_progress",
                f"The Coordinator left the need `{needs[0].kind}` open for {turn_count} turns. "
                f"It said: {reply}",
                f"Tell it more: missiondeck runs resume {handle.run.id} --message TEXT",
            )

    async def _check_and_submit(self, records: MissionRecords) -> None:
        integration = await self.run_checks(
            lambda observer: integrate_results(self.workspace, records.mission, observer)
        )
        names = ", ".join(item.name for item in integration.inputs) if integration else ""
        advice = (
            f"This is the merged work. `plan` a WorkItem that fixes it, with depends_on: {names}"
        )
        if integration and self.return_failures(integration.checks, advice):
            return
        await self.charge_usage()
        try:
            await self.submit_mission()
        except MergeConflictError:  # It leaves a need.
            self.handle.write_notice(
                (integration and integration.conflict) or "The results conflict."
            )

    def _prepare_checkout(self, mission: Mission) -> Path:
        path = _get_checkout_path(self.context, self.handle.run)
        if self.handle.run.worktree != str(path) or not path.is_dir():
            base = mission.git.base if mission.git else None
            with open_project(self.workspace.root) as private:
                commit = merge_results(self.workspace.blobs, private, base, ()).commit
                if commit != base:
                    private.export_objects(commit)
                remove_worktree(private.project, path)
                add_worktree(private, path, commit)
        return path

    def _format_need(self, need: Need, records: MissionRecords, checkout: Path) -> str:
        item = records.find_item(need.work and parse_work_ref(need.work))
        if item is None or need.kind != "verify":
            return prompts.format_need(need)
        reports = "\n".join(evidence.method for evidence in item.evidence)
        patch = read_result_diff(self.workspace, item)
        if len(patch) > _MAX_INLINE_DIFF_BYTES:
            # A new name and an exclusive create, because the agent can put links in this directory.
            path = checkout / f"{item.name}-{os.urandom(4).hex()}.patch"
            with path.open("xb") as file:
                file.write(patch)
            change = f"Its patch is in the file {path.name}."
        else:
            change = (
                f"Its patch:\n\n{patch.decode(errors='replace')}"
                if patch
                else "It changed nothing."
            )
        return prompts.format_need(need, f"Its Worker reports:\n{reports}\n\n{change}")


def delete_checkout(context: SupervisorContext, run: Run) -> None:
    """Delete the Coordinator's copy of the base commit."""
    path = _get_checkout_path(context, run)
    if path.parent.exists() and (project := ProjectRepository.find(context.workspace.root)):
        remove_worktree(project, path)
        shutil.rmtree(path.parent)


def _get_checkout_path(context: SupervisorContext, run: Run) -> Path:
    directory = context.runs.path.resolve() / "checkouts" / run.identity
    return directory / (context.workspace.root.name or "project")


def _is_model_need(need: Need, records: MissionRecords) -> bool:
    if need.kind not in _MODEL_NEED_KINDS:
        return False
    if need.work is None:
        return True
    item: WorkItem | None = records.find_item(parse_work_ref(need.work))
    if item is None or (need.kind == "verify" and item.state != "submitted"):
        return False  # It is newer than `records`, and is taken at the next step.
    if is_integration(item):
        # A conflict counts until work is planned after it. The next submission cancels the rest.
        return need.kind == "blocked" and item is records.items[-1]
    return need.kind != "failed" or item.failures >= item.contract.retry_policy.max_attempts
