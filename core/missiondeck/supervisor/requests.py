"""The supervisor's side of the control socket."""

import asyncio
import json
import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from missiondeck.errors import MissiondeckError
from missiondeck.runs.connection import SupervisorError
from missiondeck.runs.control import select_runs_to_stop
from missiondeck.runs.records import PermissionAnswer
from missiondeck.supervisor.context import SupervisorContext
from missiondeck.supervisor.handle import RunHandle, reserve_disk_space
from missiondeck.supervisor.owner_input import collect_owner_input, unpause_team
from missiondeck.supervisor.prompts import format_owner_input
from missiondeck.supervisor.scheduler import Scheduler
from missiondeck.supervisor.turns import remove_permission_request
from missiondeck.supervisor.usage import find_spent_budget

logger = logging.getLogger(__name__)

_READ_TIMEOUT_SECONDS = 10


class RequestHandler:
    def __init__(self, context: SupervisorContext, scheduler: Scheduler) -> None:
        self._context, self._scheduler = context, scheduler
        self.connection_count = 0
        # Once set, requests get no response, and their senders start the next supervisor.
        self.is_exiting = False

    async def serve_connection(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self.connection_count += 1
        try:
            line = await asyncio.wait_for(reader.readline(), _READ_TIMEOUT_SECONDS)
            if not self.is_exiting:
                writer.write(json.dumps(await self._build_response(line)).encode() + b"\n")
                await writer.drain()
        except (OSError, ValueError) as error:
            logger.info("Dropped a connection: %r", error)
        finally:
            self.connection_count -= 1
            self._scheduler.wake_event.set()
            writer.close()

    async def _build_response(self, line: bytes) -> dict[str, str]:
        try:
            await self._handle_request(json.loads(line))
        except (MissiondeckError, OSError) as error:
            return {"error": str(error)}
        return {}

    async def _handle_request(self, request: Any) -> None:
        self._scheduler.load_runs()
        match request:
            case {"action": "wake"}:
                pass
            case {"action": "start", "run": str(run_id), "environment": dict(environment)}:
                self._apply_environment(self._get_handle(run_id), environment)
            case {"action": "resume", "run": str(run_id), "message": str(message)}:
                handle = self._get_handle(run_id)
                self._apply_environment(handle, request["environment"])
                async with self._scheduler.lock:
                    await self._resume_run(handle, message, request["program"])
            case {"action": "stop", "run": None | str() as run_id}:
                async with self._scheduler.lock:
                    await self._stop_runs(run_id)
            case {
                "action": "answer",
                "request": str(request_id),
                "answer": "allow_once" | "allow_run" | "deny",
            }:
                await self._answer_permission(request_id, request["answer"])
            case _:
                raise SupervisorError(
                    "The running supervisor does not know this request; it may be an older "
                    "version. Run: missiondeck runs stop --all"
                )

    def _get_handle(self, run_id: str) -> RunHandle:
        if run_id not in self._context.handles:
            raise SupervisorError(
                f"Run {run_id} has no readable record. See: missiondeck runs list"
            )
        return self._context.handles[run_id]

    def _apply_environment(self, handle: RunHandle, environment: dict[str, str]) -> None:
        """Use the caller's API keys and PATH, which may be newer than this process's."""
        for other in self._context.list_team(handle.run.mission_id):
            other.environment = environment
        with suppress(ValueError, OSError):
            os.environ.update(environment)  # Checks read it from there.
        self._scheduler.request_poll(handle.run.mission_id)

    async def _resume_run(
        self, handle: RunHandle, message: str, program: Mapping[str, Any] | None
    ) -> None:
        run = handle.run
        if run.state == "finished":
            raise SupervisorError(f"Run {run.id} has finished. Start another: missiondeck run TEXT")
        if message and run.role == "worker" and run.state == "idle":
            raise SupervisorError(
                f"Run {run.id} is waiting, and cannot take a turn. Message its Coordinator instead."
            )
        if program:
            await self._scheduler.cancel_tasks([handle])
            self._hand_over(handle, program)
        if message:
            text = message.encode(errors="replace").decode()
            handle.add_owner_prompt(format_owner_input("directive", text))
        if run.state == "submitted":  # So that the caller sees a new change request as work.
            await collect_owner_input(self._context, handle)
        if run.fault and run.fault.kind == "disk_full":
            reserve_disk_space(self._context.runs)
        unpause_team(self._context, handle)
        if (
            run.fault
            and run.fault.kind == "budget"
            and run.role == "solo"
            and not (message or program)
        ):
            records = await self._context.read_mission(run.mission_id)
            handle.update_progress(
                submits_without_turn=bool(find_spent_budget(run, [run], records))
            )
        self._scheduler.request_poll(run.mission_id)
        for other in self._context.list_team(run.mission_id):
            await other.save_run()

    def _hand_over(self, handle: RunHandle, program: Mapping[str, Any]) -> None:
        """Give the worktree to a new conversation of `program`."""
        run = handle.run
        handle.update_run(program=program, conversation=f"{run.id}-{os.urandom(2).hex()}", plan=())
        handle.update_progress(
            has_contract=False,
            is_turn_unfinished=run.progress.has_contract or run.progress.is_turn_unfinished,
            token_offset=run.usage.token_count,
            cost_offset_usd=run.usage.cost_usd,
        )
        handle.write_notice(f"Handed over from {run.agent} to {handle.run.agent}.")

    async def _stop_runs(self, run_id: str | None) -> None:
        handles = self._context.handles
        selected = select_runs_to_stop([handle.run for handle in handles.values()], run_id)
        if run_id is None:
            self.is_exiting = True
            await self._scheduler.cancel_tasks(handles.values())
        await self._scheduler.stop_runs(handles[run.id] for run in selected)

    async def _answer_permission(self, request_id: str, answer: PermissionAnswer) -> None:
        for handle in self._context.handles.values():
            if (future := handle.permission_futures.get(request_id)) and not future.done():
                future.set_result(answer)
                remove_permission_request(handle, request_id)
                with suppress(OSError):  # The answer has taken effect.
                    await handle.save_run()
                return
        raise SupervisorError(
            f"Permission request {request_id} was already answered, or its turn has ended. "
            "Nothing was changed. See: missiondeck runs list"
        )
