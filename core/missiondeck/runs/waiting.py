"""Waiting until a Mission's runs need their owner."""

import time

from missiondeck.runs.connection import send_request
from missiondeck.runs.directory import RunDirectory
from missiondeck.runs.records import Run

_POLL_INTERVAL_SECONDS = 0.05
# A team is idle for a moment whenever one run hands work to another.
_IDLE_TIMEOUT_SECONDS = 8
_MAX_RESTART_COUNT = 3


def wait_until_owner_needed(runs: RunDirectory, mission_id: str) -> list[Run]:
    """Return the runs of `mission_id` once one waits for the owner, or none can continue.

    A supervisor that is killed meanwhile is started again.
    """
    active_time, restart_count = time.monotonic(), 0
    while True:
        team = [run for run in runs.list_runs() if run.mission_id == mission_id]
        states = {run.state for run in team} - {"finished"}
        if "interrupted" in states and restart_count < _MAX_RESTART_COUNT:
            restart_count += 1
            send_request(runs, {"action": "wake"})
        elif not states.isdisjoint({"permission", "asking", "failed", "interrupted"}):
            return team
        elif any(run.is_active for run in team):
            active_time = time.monotonic()
        elif "idle" not in states or time.monotonic() - active_time > _IDLE_TIMEOUT_SECONDS:
            return team
        time.sleep(_POLL_INTERVAL_SECONDS)
