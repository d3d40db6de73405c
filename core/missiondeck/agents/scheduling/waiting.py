"""Waiting for a commit to the store, and for the owner's answer."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
lazy import logging

from missiondeck.agents import refs
from missiondeck.agents.scheduling.needs import Need
from missiondeck.agents.session import AgentSession
from missiondeck.common import timestamps
from missiondeck.common.timestamps import SECONDS_PER_HOUR
from missiondeck.missions.domain.records import QuestionRecord, WorkItem
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.workspace import Workspace

# Leases expire and ACP folders complete without a commit to the store.
_POLL_INTERVAL_SECONDS = 1
_LEASE_RENEWAL_MARGIN_SECONDS = 600
# The needs that only tell an Agent to proceed with its own work.
_DEFERRABLE_KINDS = frozenset({"continue", "plan", "revise", "blocked", "submit"})


async def poll_until[Result](
    workspace: Workspace,
    read_result: Callable[[], Awaitable[Result]],
    is_ready: Callable[[Result], object],
    timeout: float,
) -> Result:
    """Call `read_result` after each commit, until `is_ready` or `timeout` seconds have passed."""
    deadline = time.monotonic() + timeout
    if is_ready(result := await read_result()) or not timeout:
        return result  # Avoids opening the change monitor's connection.
    # With one worker thread, the monitor is closed only after a cancelled wait has returned.
    loop, executor = asyncio.get_running_loop(), ThreadPoolExecutor(1)
    monitor = await loop.run_in_executor(executor, workspace.open_change_monitor)
    try:
        while not is_ready(result := await read_result()):
            if (remaining_seconds := deadline - time.monotonic()) <= 0:
                break
            interval = min(remaining_seconds, _POLL_INTERVAL_SECONDS)
            await loop.run_in_executor(executor, monitor.wait_for_change, interval)
    finally:
        executor.submit(monitor.close)
        executor.shutdown(wait=False)
    return result


def defer_unanswered_needs(session: AgentSession, needs: list[Need]) -> list[Need]:
    """Return `needs` without those that wait for an answer to the Agent. Keep their runs alive."""
    if not any(need.kind in _DEFERRABLE_KINDS for need in needs):
        return needs
    with session.workspace.store.begin_read() as queries:
        questions = queries.list_records(QuestionRecord, None, ["open"])
    deferred_keys = {
        (ids.get_tag(question.group_id), kind)
        for question in questions
        if question.asker == session.credentials.name
        # A mention or a receipt need not expect a reply, so it does not delay the next step.
        for kind in (_DEFERRABLE_KINDS if question.is_from_ask else ["continue"])
    }
    for need in needs:
        if need.run and (need.mission, need.kind) in deferred_keys:
            _renew_expiring_lease(session, need.run)
    return [need for need in needs if (need.mission, need.kind) not in deferred_keys]


def _renew_expiring_lease(session: AgentSession, run_ref: str) -> None:
    work_id, start_sequence = refs.parse_run_ref(run_ref)
    with session.workspace.store.begin_read() as queries:
        item = queries.get_record(WorkItem, ids.get_group_id(work_id), work_id)
    threshold = timestamps.add_seconds(session.workspace.now(), _LEASE_RENEWAL_MARGIN_SECONDS)
    if item and item.lease and item.lease.expires_at < threshold:
        lease_fields = session.get_lease_fields(work_id, start_sequence)
        payload = lease_fields | {"leaseSeconds": SECONDS_PER_HOUR}
        try:
            session.send_commands(work_id, (CommandKind.RENEW_LEASE, payload))
        except CommandRejectedError as error:  # The run has ended, which a need reports.
            logging.getLogger(__name__).info("Lease of %s not renewed: %s", run_ref, error)
