"""Runs as JSON and as lines of text."""

import time
from collections.abc import Iterator

from missiondeck.runs.records import Run
from missiondeck.text import format_duration


def serialize_run(run: Run) -> dict[str, object]:
    fault = run.fault
    return {
        "id": run.id,
        "mission": run.mission_id,
        "title": run.title,
        "role": run.role,
        "agent": run.agent,
        "identity": run.identity,
        "state": run.state,
        "activity": run.activity,
        "pid": run.pid,
        "sandboxed": run.is_sandboxed,
        "sandbox": run.sandbox,
        "work": run.work_id,
        "worktree": run.worktree,
        "tokens": run.usage.token_count,
        "costUsd": run.usage.cost_usd,
        "elapsedSeconds": round(run.get_elapsed_seconds(time.time()), 1),
        "plan": [{"text": text, "status": status} for text, status in run.plan],
        "requests": [
            {
                "id": request.id,
                "kind": request.kind,
                "title": request.title,
                "detail": request.detail,
            }
            for request in run.permission_requests
        ],
        "fault": fault and {"kind": fault.kind, "cause": fault.cause, "nextStep": fault.next_step},
    }


def format_run(run: Run) -> Iterator[str]:
    usage = run.usage
    facts = [
        f"Mission {run.mission_id.rpartition(':')[2]}",
        run.agent if run.role == "solo" else f"{run.agent} as {run.role}",
        format_duration(run.get_elapsed_seconds(time.time())),
        f"{usage.token_count:,} tokens",
        "no cost reported" if usage.cost_usd is None else f"${usage.cost_usd:,.2f}",
        "" if run.is_sandboxed else "unsandboxed",
    ]
    yield f"{run.id}  {run.state:<11} {run.title}"
    yield "  " + " · ".join(filter(None, facts))
    if run.activity and not run.permission_requests:
        yield f"  {run.activity}"
    if run.fault:
        yield from (f"  {run.fault.cause}", f"  {run.fault.next_step}")
    for request in run.permission_requests:
        yield f"  Permission request ({request.kind}): {request.title}"
        yield from (f"    │ {line}" for line in request.detail.split("\n"))
        yield f"  Answer: missiondeck runs allow {request.id[:12]} [--for-run], or runs deny"
