"""The owner's requests to the supervisor. Each blocks until it has taken effect."""

import logging
import time
from collections.abc import Mapping
from typing import Any

from missiondeck.errors import MissiondeckError
from missiondeck.runs.connection import (
    SupervisorError,
    build_supervisor_environment,
    send_notification,
    send_request,
    try_lock_supervisor,
)
from missiondeck.runs.directory import RunDirectory
from missiondeck.runs.records import PermissionAnswer, Run

logger = logging.getLogger(__name__)

MAX_MESSAGE_LENGTH = 100_000

_POLL_INTERVAL_SECONDS = 0.02
_EXIT_TIMEOUT_SECONDS = 30


def wake_supervisor(runs: RunDirectory, mission_id: str | None = None) -> None:
    """Have the supervisor read the store, if a run (of `mission_id`) may have work to do."""
    try:
        if any(
            run.mission_id == mission_id if mission_id else run.state != "finished"
            for run in runs.list_stored_runs()
        ):
            send_notification(runs, {"action": "wake"})
    except (MissiondeckError, OSError) as error:  # The caller's Command is already stored.
        logger.info("Cannot wake the supervisor of %s: %s", runs.root, error)


def resume_run(
    runs: RunDirectory, run_id: str, message: str = "", program: Mapping[str, Any] | None = None
) -> None:
    """Continue a run, with `message` as its next prompt, and with the agent `program` if given."""
    if len(message) > MAX_MESSAGE_LENGTH:
        raise SupervisorError(
            f"The message has {len(message):,} characters; the limit is {MAX_MESSAGE_LENGTH:,}. "
            "Shorten it."
        )
    request = {
        "action": "resume",
        "run": runs.get_run(run_id).id,
        "message": message.strip(),
        "program": program,
        "environment": build_supervisor_environment(),
    }
    send_request(runs, request)


def answer_permission(runs: RunDirectory, request_id: str, answer: PermissionAnswer) -> None:
    """Answer a permission request. Only the first answer counts; a later one raises."""
    request = {"action": "answer", "request": request_id, "answer": answer}
    if not send_request(runs, request, spawn=False):
        raise SupervisorError(
            f"Permission request {request_id} ended with its supervisor. "
            "Resume the run, and the agent asks again."
        )


def stop_run(runs: RunDirectory, run_id: str) -> None:
    """End a run's processes and keep its work. Stopping a Coordinator stops its team."""
    _stop_runs(runs, runs.get_run(run_id).id)


def stop_all_runs(runs: RunDirectory) -> None:
    """Stop every run, and wait until the supervisor has exited."""
    if not runs.path.exists():
        return
    _stop_runs(runs, None)
    deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
    while runs.is_supervisor_running():
        if time.monotonic() > deadline:
            raise SupervisorError(
                f"The supervisor did not exit in {_EXIT_TIMEOUT_SECONDS} s. See {runs.log_path}."
            )
        time.sleep(_POLL_INTERVAL_SECONDS)


def select_runs_to_stop(all_runs: list[Run], run_id: str | None) -> list[Run]:
    """Return the working runs that stopping `run_id`, or all runs for None, affects."""
    team_ids = {run.mission_id for run in all_runs if run.id == run_id and run.role != "worker"}
    return [
        run
        for run in all_runs
        if (run_id in (None, run.id) or run.mission_id in team_ids)
        and run.mission_id  # A damaged record has none, and must not be overwritten.
        and (run.is_active or run.state == "idle" or (run.state == "failed" and run.id == run_id))
    ]


def mark_stopped(run: Run) -> Run:
    return run._replace(
        state="stopped",
        state_changed_at=time.time(),
        pid=None,
        activity="",
        turn_started_at=None,
        permission_requests=(),
        fault=None,
    )


def _stop_runs(runs: RunDirectory, run_id: str | None) -> None:
    # A new supervisor would first resume the interrupted runs, so edit their records instead.
    while not send_request(runs, {"action": "stop", "run": run_id}, spawn=False):
        if lock_file := try_lock_supervisor(runs):
            with lock_file:
                runs.delete_temporary_directories()
                for run in select_runs_to_stop(runs.list_stored_runs(), run_id):
                    runs.write_run(mark_stopped(run))
            return
