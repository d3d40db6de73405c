"""A scripted Mission member. It only reacts to needs, so it can be a Coordinator or a Worker."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import cast

from missiondeck.agents.scheduling.needs import Need, NeedKind
from missiondeck.agents.views import MissionDetail, WorkItemDetail
from missiondeck.errors import MissiondeckError
from missiondeck.missions.briefs import WorkBrief
from missiondeck_console.demo.scenario_schema import MissionScript, ReceiptScript, WorkScript
from missiondeck_console.demo.scripted_role import ScriptedRole

logger = logging.getLogger(__name__)

# The rework of the WorkItem `csv` is named `csv-v2`.
_VERSION_SEPARATOR = "-v"
_MAX_QUOTE_LENGTH = 200


class MissionRole(ScriptedRole):
    async def run_script(self) -> None:
        while True:
            agenda = await self.agent.wait(limit=1)
            titles_by_mission = {info.mission: info.title for info in agenda.missions}
            for need in agenda.needs:
                await self.sleep_steps()
                try:
                    await self._handle_need(need, titles_by_mission[need.mission])
                except (MissiondeckError, OSError) as error:
                    # The owner can cancel work or replace the Coordinator during a step.
                    logger.info("%s failed on need %s: %s", self.agent.name, need.id, error)
                    with suppress(MissiondeckError):
                        await self.agent.ack(need.id)

    async def _handle_need(self, need: Need, mission_title: str) -> None:
        handlers: dict[NeedKind, Callable[[Need, MissionScript], Awaitable[None]]] = {
            "plan": self._plan_work,
            "assign": self._assign_work,
            "verify": self._verify_work,
            "child": self._approve_child,
            "submit": self._submit_mission,
            "proposal": self._authorize_proposal,
            "revise": self._plan_rework,
            "directive": self._answer_directive,
            "offer": self._accept_offer,
            "start": self._run_work,
        }
        scripts = self.scenario.missions.values()
        script = next((script for script in scripts if script.brief.title == mission_title), None)
        if script is None or (need.work and _get_base_name(need.work) not in script.work_items):
            await self._post_reply(need, "unscripted")
        elif handler := handlers.get(need.kind):
            await handler(need, script)
        else:
            await self.agent.ack(need.id)

    async def _plan_work(self, need: Need, script: MissionScript) -> None:
        if (await self._fetch_mission(need)).work:
            # The owner cancelled a WorkItem, and the script has no replacement for it.
            await self._submit_mission(need, script)
            return
        await self.agent.post(need.mission, script.plan_message)
        for name, work in script.work_items.items():
            await self.agent.plan(need.mission, name, work.brief, to=work.to, folder=work.folder)

    async def _assign_work(self, need: Need, script: MissionScript) -> None:
        work_ref, work = _get_work_script(need, script)
        if work.child:
            await self.agent.create_child(work_ref, self.scenario.missions[work.child].brief)
        else:
            await self.agent.offer(work_ref, to=work.to)

    async def _verify_work(self, need: Need, script: MissionScript) -> None:
        work_ref, work = _get_work_script(need, script)
        await self.agent.verify(work_ref, evidence=work.reviewer_evidence)

    async def _approve_child(self, need: Need, _: MissionScript) -> None:
        submission = await self.agent.review_child(need.mission)
        await self.agent.approve_child(need.mission, revision=submission.revision)

    async def _submit_mission(self, need: Need, script: MissionScript) -> None:
        await self.agent.post(need.mission, script.submit_message)
        await self.agent.submit_mission(need.mission)

    async def _authorize_proposal(self, need: Need, script: MissionScript) -> None:
        """Authorize the bridge's proposal to pin an edited ACP folder again."""
        base_name = next(name for name, work in script.work_items.items() if work.folder)
        name = _build_rework_name(base_name, await self._fetch_mission(need))
        await self.agent.authorize(need.mission, need.proposal or "", name)

    async def _plan_rework(self, need: Need, script: MissionScript) -> None:
        rework, mission = script.rework, await self._fetch_mission(need)
        verified_refs = [
            item.work
            for item in mission.work
            if item.state == "verified" and _get_base_name(item.work) == rework.work_name
        ]
        await self.agent.plan(
            need.mission,
            _build_rework_name(rework.work_name, mission),
            WorkBrief(goal=rework.goal),
            to=script.work_items[rework.work_name].to,
            supersedes=verified_refs[-1] if verified_refs else None,
        )
        await self._post_reply(need, "revise")

    async def _answer_directive(self, need: Need, _: MissionScript) -> None:
        mission = await self._fetch_mission(need)
        is_coordinator = mission.coordinator == self.agent.name
        blocked_refs = [
            item.work
            for item in mission.work
            if is_coordinator and item.state == "blocked" and not item.child
        ]
        for work_ref in blocked_refs:
            await self.agent.unblock(work_ref)
        await self._post_reply(need, "unblocked" if blocked_refs else "directive")

    async def _accept_offer(self, need: Need, script: MissionScript) -> None:
        work_ref, _ = _get_work_script(need, script)
        await self.agent.accept(work_ref)

    async def _run_work(self, need: Need, script: MissionScript) -> None:
        work_ref, work = _get_work_script(need, script)
        is_first_run = cast(WorkItemDetail, await self.agent.show(work_ref)).checkpoint is None
        is_rework = not work_ref.endswith(f"/{_get_base_name(work_ref)}")
        # In a shared checkout, one run would see the files of another as changes that it omitted.
        started = await self.agent.start(work_ref, worktree=True)
        run, worktree = started.run, str(started.worktree)
        await self.sleep_steps(2)
        if is_rework:
            await self._apply_rework(need, script, worktree)
        elif work.block_reason and is_first_run:
            await self.agent.block(run, reason=work.block_reason, progress=work.block_reason)
            return
        else:
            for path, text in work.files.items():
                self.write_file(f"{worktree}/{path}", text)
            await self._report_result(run, work_ref, work)
        await self.agent.submit(run, evidence=work.worker_evidence)

    async def _report_result(self, run: str, work_ref: str, work: WorkScript) -> None:
        for resource, operations in work.brief.permissions.items():
            token = (await self.agent.token(run, resource=resource, operations=operations)).token
            await self.agent.check_token(token, resource=resource, operation=operations[0])
        if work.usage:
            await self.agent.record_usage(run, usage=work.usage)
        if work.receipt:
            await self._emit_receipt(work_ref, work.receipt)
        if work.tampering:
            self.apply_edit(work.tampering)
        if work.message:
            await self.agent.post(work_ref, work.message)

    async def _apply_rework(self, need: Need, script: MissionScript, worktree: str) -> None:
        rework, feedback = script.rework, (await self._fetch_mission(need)).feedback or ""
        for edit in rework.edits:
            self.apply_edit(edit, worktree)
        note = rework.note.format(feedback=" ".join(feedback.split()))
        self.append_text(f"{worktree}/{rework.notes_file}", note)

    async def _emit_receipt(self, work_ref: str, receipt: ReceiptScript) -> None:
        mission_ref = work_ref.partition("/")[0]
        receipts = (await self.agent.receipts_list(mission=mission_ref)).receipts
        dispatch_id = [info.id for info in receipts if info.work == work_ref][-1]
        await self.agent.receipts_emit(
            payload=receipt.payload,
            mission=mission_ref,
            parents=[dispatch_id, *receipt.parents],
            receipt=receipt.id,
            out=f"receipts/{receipt.id}.json",
        )

    async def _post_reply(self, need: Need, reply_key: str) -> None:
        quote = " ".join(need.text.split())[:_MAX_QUOTE_LENGTH]
        text = self.scenario.replies[reply_key].format(text=quote)
        await self.agent.post(need.work or need.mission, text, answers=need.id)

    async def _fetch_mission(self, need: Need) -> MissionDetail:
        return cast(MissionDetail, await self.agent.show(need.mission))


def _get_work_script(need: Need, script: MissionScript) -> tuple[str, WorkScript]:
    """Return the reference and the script of the WorkItem that `need` concerns."""
    work_ref = need.work or ""
    return work_ref, script.work_items[_get_base_name(work_ref)]


def _get_base_name(work_ref: str) -> str:
    """Return `csv` for `3fa9c1d2/csv` and for its rework, `3fa9c1d2/csv-v2`."""
    return work_ref.partition("/")[2].partition(_VERSION_SEPARATOR)[0]


def _build_rework_name(base_name: str, mission: MissionDetail) -> str:
    version_count = sum(1 for item in mission.work if _get_base_name(item.work) == base_name)
    return f"{base_name}{_VERSION_SEPARATOR}{version_count + 1}"
