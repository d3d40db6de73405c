"""Turning the owner's directives, answers and change requests into a run's next prompt."""

from missiondeck.agents.refs import format_work_ref
from missiondeck.agents.scheduling.needs import Need
from missiondeck.missions.protocol import ids
from missiondeck.runs.records import Run
from missiondeck.supervisor.context import SupervisorContext
from missiondeck.supervisor.handle import RunHandle
from missiondeck.supervisor.prompts import format_owner_input

_MAX_NEED_COUNT = 1000


async def read_needs(context: SupervisorContext, run: Run) -> list[Need]:
    agenda = await context.get_agent(run.identity).next(limit=_MAX_NEED_COUNT)
    return [need for need in agenda.needs if need.mission == ids.get_tag(run.mission_id)]


async def collect_owner_input(context: SupervisorContext, handle: RunHandle) -> None:
    """Queue each new input for `handle`, and resume its team if there is any."""
    async with handle.input_lock:
        needs = [
            need for need in await read_needs(context, handle.run) if _is_input(need, handle.run)
        ]
        new_needs = [need for need in needs if need.id not in handle.progress.delivered_need_ids]
        for need in new_needs:
            handle.add_owner_prompt(format_owner_input(need.kind, need.text))
            if need.kind == "revise":
                handle.update_progress(requires_change=True)
            elif need.kind == "directive":
                handle.update_progress(requires_reply=True)
        if new_needs:
            handle.update_progress(delivered_need_ids=tuple(need.id for need in needs))
            unpause_team(context, handle)
            await handle.save_run()  # Before the acknowledgement, so that a crash loses nothing.
        for need in needs:
            if need.kind != "revise":  # It ends when a WorkItem is planned.
                await context.get_agent(handle.run.identity).ack(need.id)


def unpause_team(context: SupervisorContext, handle: RunHandle) -> None:
    """Resume `handle`, with the stopped runs that it depends on or that depend on it."""
    handle.unpause()
    for other in context.list_team(handle.run.mission_id):
        if other.run.state == "stopped" and {other.run.role, handle.run.role} != {"worker"}:
            other.unpause()


def _is_input(need: Need, run: Run) -> bool:
    if run.role != "worker":
        return need.kind in ("directive", "answer", "revise")
    if need.kind == "answer":
        return run.progress.is_asking or need.id in run.progress.delivered_need_ids
    return need.kind == "directive" and need.work == format_work_ref(run.work_id or "")
