"""The life cycle of one coding agent: launch, prompts, cancellation, faults and termination."""

import asyncio
import errno
import json
import time
from contextlib import suppress
from typing import Any

lazy from pydantic import ValidationError

from missiondeck.common.transcripts import TranscriptWriter
from missiondeck.sandbox.launcher import SandboxKind
from missiondeck.supervisor.agent_client.confinement import (
    get_agent_sandbox_kind,
    wrap_agent_command,
)
from missiondeck.supervisor.agent_client.faults import AgentFaultError, FaultKind, classify_error
from missiondeck.supervisor.agent_client.mcp_relay import McpRelay
from missiondeck.supervisor.agent_client.options import ClientOptions
from missiondeck.supervisor.agent_client.process import AgentProcess
from missiondeck.supervisor.agent_client.session_record import SessionRecord
from missiondeck.supervisor.agent_client.transport import AgentTransport
from missiondeck.supervisor.agent_client.updates import (
    PermissionCallback,
    TurnResult,
    UpdateCallback,
    Usage,
)
from missiondeck.text import format_duration, format_excerpt
lazy from missiondeck.supervisor.agent_client.conversation import Conversation
lazy from missiondeck.supervisor.agent_client.library import RequestError

__all__ = ["AgentClient", "ClientOptions", "load_protocol_library"]

START_TIMEOUT_SECONDS = 60
CANCEL_TIMEOUT_SECONDS = 10
# How long an agent may be silent after a line that is not JSON, which may have been its reply.
STRAY_LINE_TIMEOUT_SECONDS = 15

_STOP_TIMEOUT_SECONDS = 1
_MAX_POLL_SECONDS = 5
_MAX_EXCERPT_LENGTH = 400


def load_protocol_library() -> type[Conversation]:
    """Resolve the lazy import of the library, which takes 0.4 s. Any thread may call this."""
    return Conversation


class AgentClient:
    """One process of a coding agent. To resume a run, create a client with the same options."""

    def __init__(
        self, options: ClientOptions, on_update: UpdateCallback, on_permission: PermissionCallback
    ) -> None:
        self._options, self._on_update, self._on_permission = options, on_update, on_permission
        self._record = SessionRecord(options.directory)
        self._transcript = TranscriptWriter(options.directory)
        self._relay: McpRelay | None = None
        self._process: AgentProcess | None = None
        self._transport: AgentTransport | None = None
        self._conversation: Conversation | None = None
        self._launch: asyncio.Task[None] | None = None
        self._turn: asyncio.Task[TurnResult] | None = None
        self._shutdown: asyncio.Task[None] | None = None
        self._error: Exception | None = None
        self.sandbox: SandboxKind = get_agent_sandbox_kind()

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    @property
    def is_running(self) -> bool:
        return bool(self._process and self._process.exit_code is None and not self._shutdown)

    @property
    def is_resumed(self) -> bool:
        return self._conversation is not None and self._conversation.is_resumed

    @property
    def session_id(self) -> str | None:
        return self._conversation.session_id if self._conversation else None

    @property
    def usage(self) -> Usage:
        """The total of the run, including earlier processes."""
        return self._record.usage

    async def start(self) -> None:
        """Launch the agent and open its session. Return early if `stop` is called meanwhile."""
        assert self._launch is None, "A client starts once."
        if not self._shutdown:
            self._launch = asyncio.create_task(self._launch_process())
            session_task = asyncio.create_task(self._open_session())
            await self._supervise_task(session_task, START_TIMEOUT_SECONDS)

    async def prompt(self, text: str) -> TurnResult:
        """Run one turn. Cancelling the caller's task stops the agent."""
        assert self._turn is None or self._turn.done(), "A turn is already running."
        self._turn = asyncio.create_task(self._run_turn(text))
        result = await self._supervise_task(self._turn, self._options.idle_timeout_seconds)
        return result or TurnResult("cancelled")

    async def cancel(self) -> None:
        """End the current turn, and stop an agent that does not comply."""
        if not await self._cancel_turn(CANCEL_TIMEOUT_SECONDS):
            await asyncio.shield(self._begin_shutdown())

    async def stop(self) -> None:
        """End the agent's whole process tree."""
        try:
            # A cancelled turn still reports its usage.
            await self._cancel_turn(_STOP_TIMEOUT_SECONDS)
        finally:
            await asyncio.shield(self._begin_shutdown())

    async def _launch_process(self) -> None:
        options, is_mounted = self._options, self.sandbox == "bubblewrap"
        options.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if options.allow_all and self.sandbox == "unsandboxed":
            cause = "--allow-all needs a sandbox, and bubblewrap cannot run on this host."
            raise AgentFaultError("unsandboxed", cause)
        executable = options.program.require_installed(options.environment)
        if options.mcp_command:
            self._relay = McpRelay(options, is_mounted)
        command = await asyncio.to_thread(
            wrap_agent_command,
            [executable, *options.program.command[1:]],
            options,
            self._relay.mounts if self._relay else (),
        )
        self._process = await AgentProcess.spawn(command, has_pid_namespace=is_mounted)
        self._transport = AgentTransport(self._process, self._report_fault)

    async def _open_session(self) -> None:
        assert self._launch
        # Never cancelled, so that the shutdown knows of every process.
        await asyncio.shield(self._launch)
        conversation_type = await asyncio.to_thread(load_protocol_library)  # The agent starts, too.
        if self._shutdown:
            return
        assert self._process and self._transport
        self._conversation = conversation_type(
            self._options,
            self._transport,
            self._record,
            self._transcript,
            self._on_update,
            self._on_permission,
            self._report_error,
        )
        await self._conversation.open_session(self._relay.relay_command if self._relay else ())
        self._process.resolve_agent_pid()
        # Only a PID namespace kills the agent before it can see the end of its input and save.
        loses_cost = (
            self._options.program.preset.saves_cost_at_exit and self.sandbox == "bubblewrap"
        )
        self._record.begin_session(is_resumed=self.is_resumed, loses_cost_when_killed=loses_cost)

    async def _run_turn(self, text: str) -> TurnResult:
        if self._shutdown:
            return TurnResult("cancelled")
        assert self._conversation, "The client has not started."
        return await self._conversation.run_turn(text)

    async def _cancel_turn(self, timeout_seconds: float) -> bool:
        """Return whether no turn is running any more."""
        if self._turn and not self._turn.done() and self._conversation:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_seconds):
                    await asyncio.sleep(0)  # A turn that was just created sends its prompt first.
                    await self._conversation.cancel_turn()
                    await asyncio.wait([self._turn])
        return self._turn is None or self._turn.done()

    async def _supervise_task[Result](
        self, task: asyncio.Task[Result], timeout_seconds: float
    ) -> Result | None:
        """Return the result of `task`, or None if the client was stopped, or raise its fault."""
        try:
            await self._wait_for_task(task, timeout_seconds)
            if task.done() and not self._error:
                return task.result()
        except asyncio.CancelledError:
            self._begin_shutdown()
            raise
        except ConnectionError:
            await self._report_exit()
        except Exception as error:
            self._report_error(error)
        finally:
            task.cancel()
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.shield(self._begin_shutdown())
        if self._error:
            raise self._error
        return None

    async def _wait_for_task(self, task: asyncio.Task[Any], timeout_seconds: float) -> None:
        active_time = time.monotonic()
        while True:
            await asyncio.wait([task], timeout=min(timeout_seconds / 4, _MAX_POLL_SECONDS))
            if task.done() or self._shutdown:
                return
            conversation, transport = self._conversation, self._transport
            if self._process and self._process.exit_code is not None:
                # A descendant may hold the pipe open, or its last messages may be unread.
                if not (await asyncio.wait([task], timeout=_STOP_TIMEOUT_SECONDS))[0]:
                    raise ConnectionError
            elif not (conversation and transport) or conversation.is_waiting_for_owner:
                active_time = time.monotonic()
            else:
                idle_seconds = time.monotonic() - max(active_time, transport.last_message_time)
                self._check_idle_time(idle_seconds, timeout_seconds, transport.stray_line)

    def _check_idle_time(
        self, idle_seconds: float, timeout_seconds: float, stray_line: str | None
    ) -> None:
        if stray_line and idle_seconds > min(timeout_seconds, STRAY_LINE_TIMEOUT_SECONDS):
            self._report_fault("invalid_output", f"sent invalid JSON (`{stray_line}`)")
        elif idle_seconds > timeout_seconds:
            duration = format_duration(timeout_seconds)
            self._report_fault("hung", f"hung: it sent nothing for {duration}")

    async def _report_exit(self) -> None:
        if self._shutdown:
            return
        assert self._process and self._transport
        await self._process.wait_for_exit(_STOP_TIMEOUT_SECONDS)
        stderr, exit_code = await self._transport.read_stderr_tail(), self._process.exit_code
        if stderr:
            self._transcript.append_entry("output", stderr)
        if exit_code is None:
            predicate = "closed its output"
        elif exit_code < 0:
            predicate = f"was killed by signal {-exit_code}"
        else:
            predicate = f"crashed with exit code {exit_code}"
        # Only the last lines, since earlier ones may describe errors that the agent survived.
        last_lines = " ".join(stderr.splitlines()[-3:]).strip() or self._transport.stray_line
        kind = "not_installed" if exit_code == 127 else classify_error(last_lines or "")
        self._report_fault(kind or "crashed", predicate, last_lines or "")

    def _report_fault(self, kind: FaultKind, predicate: str, detail: str = "") -> None:
        self._report_error(self._build_fault(kind, predicate, detail))

    def _build_fault(self, kind: FaultKind, predicate: str, detail: str) -> AgentFaultError:
        program, next_step = self._options.program, None
        if kind == "not_logged_in":
            predicate = "is not logged in"
            next_step = f"{program.preset.login_instruction}, then resume the run."
        elif kind == "rate_limited":
            predicate = "is rate-limited"
        elif kind == "not_installed":
            predicate, next_step = "is not completely installed", program.format_install_step()
        suffix = f": {format_excerpt(detail, _MAX_EXCERPT_LENGTH).rstrip('.')}" if detail else ""
        return AgentFaultError(kind, f"{program.title} {predicate}{suffix}.", next_step)

    def _report_error(self, error: Exception) -> None:
        """Record the first error, for the current or next call to raise, and stop the agent."""
        if not self._shutdown:
            self._error = self._convert_error(error)
            self._transcript.append_entry("fault", str(self._error))
            self._begin_shutdown()

    def _convert_error(self, error: Exception) -> Exception:
        if isinstance(error, AgentFaultError):
            return error
        if isinstance(error, OSError):
            kind: FaultKind | None
            kind = "disk_full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "failed"
            return self._build_fault(kind, "could not run", str(error))
        if isinstance(error, RequestError):
            detail = f"{error} {json.dumps(error.data)}" if error.data else str(error)
            kind = classify_error(detail, error.code if isinstance(error.code, int) else None)
            return self._build_fault(kind or "failed", "reported an error", detail)
        if isinstance(error, ValidationError):
            detail = f"{error.title}: {error.errors()[0]['msg']}"
            return self._build_fault("invalid_output", "sent an invalid reply", detail)
        return error

    def _begin_shutdown(self) -> asyncio.Task[None]:
        if self._shutdown is None:
            self._shutdown = asyncio.create_task(self._release_resources())
        return self._shutdown

    async def _release_resources(self) -> None:
        if self._launch:
            await asyncio.gather(self._launch, return_exceptions=True)
        with suppress(OSError):
            self._record.record_stop()
        if self._conversation:
            await self._conversation.connection.close()
        elif self._transport:
            await self._transport.close()
        if self._process:
            await self._process.terminate_tree(_STOP_TIMEOUT_SECONDS)
        if self._relay:
            await self._relay.close()
