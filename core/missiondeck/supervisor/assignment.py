"""Creating the runs that no command starts: a team's Workers, and a follow-up's."""

import os
import time
from collections.abc import Iterator

from missiondeck.missions.domain.records import Mission, WorkItem
from missiondeck.missions.protocol import ids
from missiondeck.runs.records import Run, RunProgress
from missiondeck.supervisor.context import MissionRecords


def iter_new_worker_runs(
    lead: Run, team: list[Run], records: MissionRecords, now: str
) -> Iterator[Run]:
    """Yield a run for each ready WorkItem that has none, while one of its Workers is free."""
    assigned_ids = {run.work_id for run in team}
    busy_names = {
        run.identity
        for run in team
        if (item := records.find_item(run.work_id)) and _is_awaiting_worker(item)
    }
    for item in records.list_unresolved_work():
        if item.id in assigned_ids or not _is_ready(item, records, now):
            continue
        candidates = set(map(ids.shorten_id, item.candidates)).intersection(lead.worker_programs)
        free_names = (name for name in lead.worker_programs if name not in busy_names)
        if name := next(
            (name for name in free_names if name in candidates or not candidates), None
        ):
            busy_names.add(name)
            run_id, created_at = os.urandom(4).hex(), time.time()
            yield Run(
                id=run_id,
                mission_id=lead.mission_id,
                title=f"{lead.title}: {item.name}",
                role="worker",
                identity=name,
                program=lead.worker_programs[name],
                conversation=run_id,
                created_at=created_at,
                state_changed_at=created_at,
                allows_all=lead.allows_all,
                work_id=item.id,
                sandbox=lead.sandbox,
            )


def build_follow_up_run(previous: Run, mission: Mission) -> Run:
    """Return a run for `mission` that continues the conversation of `previous`."""
    usage, progress, now = previous.usage, previous.progress, time.time()
    cost_offset = None
    if usage.cost_usd is not None and usage.cost_usd != progress.cost_offset_usd:
        cost_offset = (progress.cost_offset_usd or 0) - usage.cost_usd
    return Run(
        id=os.urandom(4).hex(),
        mission_id=mission.id,
        title=mission.title,
        role=previous.role,
        identity=previous.identity,
        program=previous.program,
        conversation=previous.conversation,
        created_at=now,
        state_changed_at=now,
        allows_all=previous.allows_all,
        worker_programs=previous.worker_programs,
        work_id=previous.work_id,
        sandbox=previous.sandbox,
        progress=RunProgress(
            token_offset=progress.token_offset - usage.token_count, cost_offset_usd=cost_offset
        ),
    )


def _is_awaiting_worker(item: WorkItem) -> bool:
    has_attempts = item.failures < item.contract.retry_policy.max_attempts
    return item.state in ("open", "offered", "queued", "active", "failed") and has_attempts


def _is_ready(item: WorkItem, records: MissionRecords, now: str) -> bool:
    dependencies = map(records.find_item, item.depends_on)
    return (
        _is_awaiting_worker(item)
        and not (item.change_source or item.has_live_holder(now))
        and all(dependency and dependency.state == "verified" for dependency in dependencies)
    )
