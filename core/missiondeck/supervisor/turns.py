"""The turns of one run's coding agent: its process, updates, permission requests and retries."""

import asyncio
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from missiondeck.common.settings import load_settings
from missiondeck.missions.protocol import ids
from missiondeck.runs.records import PendingPermission, PermissionAnswer
from missiondeck.supervisor import prompts
from missiondeck.supervisor.agent_client.client import AgentClient, ClientOptions
from missiondeck.supervisor.agent_client.faults import AgentFaultError
from missiondeck.supervisor.agent_client.presets import AgentProgram
from missiondeck.supervisor.agent_client.updates import (
    AgentUpdate,
    PermissionRequest,
    PlanUpdate,
    ToolCallUpdate,
    TurnResult,
    Usage,
    UsageUpdate,
)
from missiondeck.supervisor.context import RunFaultError, SupervisorContext
from missiondeck.supervisor.handle import RunHandle
from missiondeck.supervisor.usage import find_spent_budget
from missiondeck.text import format_excerpt

# Each limit counts from the owner's last intervention.
MAX_TURN_COUNT = 100
RETRY_DELAYS_SECONDS = (0.5, 2)
RATE_LIMIT_DELAYS_SECONDS = (5, 20)

_BUDGET_POLL_SECONDS = 1
_MAX_MESSAGE_LENGTH = 20_000
_MAX_ACTIVITY_LENGTH = 500
_MAX_PLAN_LENGTH = 100
# The record holds each request in full, and has a size limit.
_MAX_PERMISSION_CHARACTERS = 500_000


class AgentTurns:
    """Starts the agent for the first turn. The caller must call `close`."""

    def __init__(self, context: SupervisorContext, handle: RunHandle) -> None:
        self._context, self._handle = context, handle
        self._client: AgentClient | None = None
        self._has_slot = False
        self._tool_call_ids: set[str] = set()

    def build_options(self) -> ClientOptions:
        run, workspace = self._handle.run, self._context.workspace
        mcp_command: Sequence[str] = ()
        if run.role == "coordinator":
            program = (sys.executable, "-P", "-m", "missiondeck_console.mcp.supervised")
            mcp_command = (*program, run.identity, str(workspace.root))
        key_file = workspace.pin and workspace.pin.key_file
        return ClientOptions(
            program=AgentProgram.from_document(dict(run.program)),
            worktree=Path(run.worktree or ""),
            project_root=workspace.root,
            store_directory=workspace.store_directory,
            directory=self._context.runs.get_conversation_path(run),
            hidden_paths=(self._context.runs.path, *filter(None, [key_file])),
            mcp_command=tuple(mcp_command),
            temporary_prefix=self._context.runs.temporary_prefix,
            allow_all=run.allows_all,
            environment=self._handle.environment,
            idle_timeout_seconds=load_settings().stall_seconds,
        )

    async def run_turn(self, contract: str, extra_prompts: Sequence[str] = ()) -> bool:
        """Send the pending prompts. Return False if the turn was cut short, and must be repeated.

        `contract` is sent first if the conversation does not have it.
        """
        handle = self._handle
        self._require_remaining_turn()
        try:
            client = await self._ensure_client()
            sent_prompts = handle.progress.pending_prompts
            result = await self._send_prompt(client, self._build_prompt(contract, extra_prompts))
        except AgentFaultError as error:
            await self._wait_before_retry(error)
            return False
        if result.stop_reason == "cancelled":
            if not client.is_running:
                await self.close()
            return False
        handle.update_progress(
            pending_prompts=handle.progress.pending_prompts[len(sent_prompts) :],
            has_contract=True,
            is_turn_unfinished=False,
            is_reply_pending=result.stop_reason == "end_turn",
            fault_count=0,
            last_message=result.message[-_MAX_MESSAGE_LENGTH:].encode(errors="replace").decode(),
        )
        if result.stop_reason == "refusal":
            raise RunFaultError(
                "refused",
                f"{handle.run.agent} refused: {format_excerpt(result.message, 500)}",
                f"Rephrase the request: missiondeck runs resume {handle.run.id} --message TEXT",
            )
        if result.stop_reason != "end_turn":
            handle.add_prompt(prompts.TRUNCATED_TURN)
        await handle.save_run()
        return result.stop_reason == "end_turn"

    async def close(self) -> None:
        """End the agent's process tree. A later turn resumes the conversation."""
        client, self._client = self._client, None
        try:
            if client:
                await client.stop()
                self._handle.update_run(pid=None)
        finally:
            if self._has_slot:
                self._has_slot = False
                self._context.agent_slots.release()

    def _find_spent_budget(self) -> str | None:
        run = self._handle.run
        team = (handle.run for handle in self._context.list_team(run.mission_id))
        return find_spent_budget(run, team, self._context.latest_records[run.mission_id])

    def _require_remaining_turn(self) -> None:
        run = self._handle.run
        resume_command = f"missiondeck runs resume {run.id}"
        if spent_budget := self._find_spent_budget():
            tag = ids.get_tag(run.mission_id)
            next_step = f"To continue: missiondeck mission extend {tag} --budget AMOUNT"
            if run.role == "solo":
                next_step += f". To submit the work so far: {resume_command}"
            raise RunFaultError("budget", f"The budget is spent: {spent_budget}.", next_step)
        if run.progress.turn_count >= MAX_TURN_COUNT:
            raise RunFaultError(
                "turn_limit",
                f"{run.agent} has taken the limit of {MAX_TURN_COUNT} turns without finishing.",
                f"Read `missiondeck runs logs {run.id}`. To continue, run: {resume_command}",
            )

    async def _ensure_client(self) -> AgentClient:
        if self._client and self._client.is_running:
            return self._client
        await self.close()
        handle, slots = self._handle, self._context.agent_slots
        if slots.locked():
            handle.set_state("queued", "waiting for one of `max_concurrent_runs` to end")
        self._has_slot = await slots.acquire()
        handle.set_state("starting")
        self._client = client = AgentClient(
            self.build_options(), on_update=self._apply_update, on_permission=self._ask_permission
        )
        await client.start()
        handle.update_run(pid=client.pid, sandbox=client.sandbox)
        self._apply_usage(client.usage)
        if not client.is_resumed:
            handle.update_progress(has_contract=False)
        return client

    def _build_prompt(self, contract: str, extra_prompts: Sequence[str]) -> str:
        progress = self._handle.progress
        paragraphs = [prompts.INTERRUPTED_TURN] if progress.is_turn_unfinished else []
        if not progress.has_contract:
            earlier = [
                text for text in progress.owner_messages if text not in progress.pending_prompts
            ]
            paragraphs = [contract, *earlier, *paragraphs]
        return "\n\n".join([*paragraphs, *progress.pending_prompts, *extra_prompts])

    async def _send_prompt(self, client: AgentClient, text: str) -> TurnResult:
        handle = self._handle
        handle.interrupt_event.clear()
        handle.update_progress(is_turn_unfinished=True, turn_count=handle.progress.turn_count + 1)
        handle.update_run(turn_started_at=time.time())
        handle.set_state("running")
        prompt_task = asyncio.create_task(client.prompt(text))
        cancel_task = asyncio.create_task(self._cancel_when_interrupted(client))
        try:
            return await asyncio.shield(prompt_task)
        except asyncio.CancelledError:
            await client.stop()
            with suppress(AgentFaultError):
                await prompt_task
            raise
        finally:
            cancel_task.cancel()
            self._tool_call_ids.clear()
            self._apply_usage(client.usage)
            active_seconds = handle.run.get_elapsed_seconds(time.time())
            usage = handle.run.usage._replace(active_seconds=active_seconds)
            handle.update_run(usage=usage, turn_started_at=None, activity="")

    async def _cancel_when_interrupted(self, client: AgentClient) -> None:
        # Time and the other runs of a team spend the budget without an update from this agent.
        mission = self._context.latest_records[self._handle.run.mission_id].mission
        has_limits = bool(mission.ledger.limits) or self._handle.run.role == "worker"
        event = self._handle.interrupt_event
        while not event.is_set() and not self._find_spent_budget():
            with suppress(TimeoutError):
                await asyncio.wait_for(event.wait(), _BUDGET_POLL_SECONDS if has_limits else None)
        await client.cancel()

    async def _wait_before_retry(self, error: AgentFaultError) -> None:
        """Wait until the turn may be repeated, or raise `error` as the run's fault."""
        handle = self._handle
        await self.close()
        delays = RATE_LIMIT_DELAYS_SECONDS if error.kind == "rate_limited" else RETRY_DELAYS_SECONDS
        fault_count = handle.progress.fault_count
        if not error.is_retryable or fault_count >= len(delays):
            next_step = f"{error.next_step} Then run: missiondeck runs resume {handle.run.id}"
            raise RunFaultError(error.kind, error.cause, next_step) from error
        handle.update_progress(fault_count=fault_count + 1)
        activity = f"retry {fault_count + 1} of {len(delays)} in {delays[fault_count]} s"
        handle.set_state("queued", f"{activity}: {format_excerpt(error.cause)}")
        handle.write_notice(activity)
        await asyncio.sleep(delays[fault_count])

    def _apply_update(self, update: AgentUpdate) -> None:
        handle = self._handle
        match update:
            case ToolCallUpdate():
                is_open = update.status in ("pending", "in_progress")
                handle.update_run(activity=update.title[:_MAX_ACTIVITY_LENGTH] if is_open else "")
                if update.id not in self._tool_call_ids:
                    self._tool_call_ids.add(update.id)
                    usage = handle.run.usage
                    handle.update_run(
                        usage=usage._replace(tool_call_count=usage.tool_call_count + 1)
                    )
            case PlanUpdate():
                entries = update.entries[:_MAX_PLAN_LENGTH]
                plan = tuple((entry.text[:_MAX_ACTIVITY_LENGTH], entry.status) for entry in entries)
                handle.update_run(plan=plan)
            case UsageUpdate():
                self._apply_usage(update.total)

    def _apply_usage(self, total: Usage) -> None:
        handle, progress = self._handle, self._handle.progress
        costs = [cost for cost in (progress.cost_offset_usd, total.cost_usd) if cost is not None]
        usage = handle.run.usage._replace(
            token_count=max(0, progress.token_offset + total.token_count),
            cost_usd=max(0, sum(costs)) if costs else None,
        )
        handle.update_run(usage=usage)

    async def _ask_permission(self, request: PermissionRequest) -> PermissionAnswer:
        handle = self._handle
        pending = PendingPermission(
            request.id, request.kind, request.title, request.detail, time.time()
        )
        requests = (*handle.run.permission_requests, pending)
        if sum(len(entry.title + entry.detail) for entry in requests) > _MAX_PERMISSION_CHARACTERS:
            limit = f"{_MAX_PERMISSION_CHARACTERS:,} characters"
            handle.write_notice(f"Denied a request that is too long to show; the limit is {limit}.")
            return "deny"
        future = handle.permission_futures[request.id] = asyncio.Future[PermissionAnswer]()
        handle.update_run(permission_requests=requests)
        handle.set_state("permission", handle.run.activity)
        try:
            return await future
        finally:
            remove_permission_request(handle, request.id)


def remove_permission_request(handle: RunHandle, request_id: str) -> None:
    handle.permission_futures.pop(request_id, None)
    remaining = tuple(entry for entry in handle.run.permission_requests if entry.id != request_id)
    handle.update_run(permission_requests=remaining)
    if not remaining and handle.run.state == "permission":
        handle.set_state("running", handle.run.activity)
