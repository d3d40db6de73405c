"""The supervisor process of one workspace, from its start until it is idle."""

import asyncio
import logging
import shutil
import signal
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

from missiondeck.bridge.git.checks import CheckObserver
from missiondeck.common.filesystem import MEGABYTE
from missiondeck.errors import MissiondeckError
from missiondeck.missions.domain.records import LIVE_MISSION_STATES, Mission
from missiondeck.missions.workspace import Workspace
from missiondeck.runs.directory import RunDirectory
from missiondeck.supervisor.agent_client.client import load_protocol_library
from missiondeck.supervisor.context import SupervisorContext, run_cancellable
from missiondeck.supervisor.handle import reserve_disk_space
from missiondeck.supervisor.requests import RequestHandler
from missiondeck.supervisor.scheduler import Scheduler
lazy from missiondeck.bridge.follow import sync

logger = logging.getLogger(__name__)

IDLE_TIMEOUT_SECONDS = 10
MAX_FINISHED_RUN_COUNT = 200

_SYNC_INTERVAL_SECONDS = 30
# The owner's Commands also wake the supervisor directly, so the store needs no faster polling.
_MONITOR_INTERVAL_SECONDS = 0.25
# Checks hold a thread each, and must not starve the store's operations.
_MAX_THREAD_COUNT = 64
_MAX_REQUEST_BYTES = 4 * MEGABYTE


async def run_supervisor(workspace: Workspace, listener: socket.socket) -> bool:
    """Serve until idle or stopped. Return False if a signal interrupted the runs."""
    loop, main_task = asyncio.get_running_loop(), asyncio.current_task()
    assert main_task
    loop.set_default_executor(ThreadPoolExecutor(_MAX_THREAD_COUNT))
    for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        loop.add_signal_handler(signal_number, main_task.cancel)
    loop.run_in_executor(None, load_protocol_library)  # While the first worktree is created.
    context = SupervisorContext(workspace)
    scheduler = Scheduler(context)
    handler = RequestHandler(context, scheduler)
    delete_expired_runs(context.runs)
    reserve_disk_space(context.runs)
    scheduler.load_runs()
    server = await asyncio.start_unix_server(
        handler.serve_connection, sock=listener, limit=_MAX_REQUEST_BYTES, cleanup_socket=False
    )
    exit_event = threading.Event()
    monitor_arguments = (workspace, lambda: loop.call_soon_threadsafe(scheduler.wake_event.set))
    monitor_task = asyncio.create_task(
        asyncio.to_thread(_monitor_store, *monitor_arguments, exit_event)
    )
    try:
        await _poll_until_idle(context, scheduler, handler)
    except asyncio.CancelledError:
        return False
    finally:
        handler.is_exiting = True
        exit_event.set()
        await scheduler.cancel_tasks(context.handles.values())
        for handle in context.handles.values():
            with suppress(OSError):
                await handle.save_run()
        server.close()
        await server.wait_closed()
        await monitor_task
    return True


async def _poll_until_idle(
    context: SupervisorContext, scheduler: Scheduler, handler: RequestHandler
) -> None:
    busy_time = sync_time = time.monotonic()
    sync_task: asyncio.Task[None] | None = None
    try:
        while not handler.is_exiting:
            scheduler.wake_event.clear()
            try:
                await scheduler.poll_missions()
            except (MissiondeckError, OSError) as error:
                logger.info("Cannot read the store: %s", error)
            now = time.monotonic()
            is_syncing = sync_task is not None and not sync_task.done()
            if now - sync_time >= _SYNC_INTERVAL_SECONDS and not is_syncing and scheduler.has_tasks:
                sync_time, sync_task = now, asyncio.create_task(_sync_other_missions(context))
            was_woken = scheduler.wake_event.is_set()
            if scheduler.has_tasks or handler.connection_count or is_syncing or was_woken:
                busy_time = now
            elif now - busy_time >= IDLE_TIMEOUT_SECONDS:
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(scheduler.wake_event.wait(), IDLE_TIMEOUT_SECONDS / 2)
    finally:
        if sync_task:
            sync_task.cancel()
            await asyncio.wait([sync_task])


async def _sync_other_missions(context: SupervisorContext) -> None:
    """Follow the adopted branches and folders, as the console does while it is open."""
    supervised_ids = {handle.run.mission_id for handle in context.handles.values()}

    def sync_missions(is_cancelled: Callable[[], bool]) -> None:
        with context.workspace.authority.read_state() as state:
            missions = state.list_records(Mission, None, LIVE_MISSION_STATES)
        if other_ids := [mission.id for mission in missions if mission.id not in supervised_ids]:
            for result in sync(
                context.workspace, other_ids, CheckObserver(is_cancelled=is_cancelled)
            ):
                logger.debug("Synced: %s", result)

    try:
        await run_cancellable(sync_missions)
    except (MissiondeckError, OSError) as error:
        logger.info("Cannot sync: %s", error)


def _monitor_store(
    workspace: Workspace, on_change: Callable[[], object], exit_event: threading.Event
) -> None:
    with closing(workspace.open_change_monitor()) as monitor:
        on_change()  # A commit may have come before the monitor was open.
        while not exit_event.wait(_MONITOR_INTERVAL_SECONDS):
            if monitor.wait_for_change(0):
                on_change()


def delete_expired_runs(runs: RunDirectory) -> None:
    """Delete the oldest finished runs, with their transcripts."""
    all_runs = runs.list_stored_runs()
    live_ids = {run.mission_id for run in all_runs if run.state != "finished"}
    finished = [run for run in all_runs if run.mission_id not in live_ids]
    expired = finished[:-MAX_FINISHED_RUN_COUNT]
    # A hand-over leaves earlier conversations, whose names start with the same run id.
    kept_prefixes = {run.conversation[:8] for run in all_runs if run not in expired}
    for run in expired:
        if run.conversation[:8] not in kept_prefixes:
            for path in runs.conversations_path.glob(f"{run.conversation[:8]}*"):
                shutil.rmtree(path, ignore_errors=True)
        runs.delete_run(run)
