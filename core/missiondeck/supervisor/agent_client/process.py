"""The process tree of a coding agent."""

import asyncio
import os
import signal
from contextlib import suppress
from typing import Self

lazy import psutil

from missiondeck.sandbox import reaper
from missiondeck.sandbox.launcher import SandboxedCommand

_KILL_TIMEOUT_SECONDS = 3
CHUNK_BYTES = 64 * 1024


class AgentProcess:
    """A process whose descendants all end with it, and with this process."""

    def __init__(self, process: asyncio.subprocess.Process, reaper_pipe: int | None) -> None:
        assert process.stdin and process.stdout and process.stderr
        self.stdin, self.stdout, self.stderr = process.stdin, process.stdout, process.stderr
        self.pid = process.pid
        self._process, self._reaper_pipe = process, reaper_pipe

    @classmethod
    async def spawn(cls, command: SandboxedCommand, *, has_pid_namespace: bool) -> Self:
        read_pipe, write_pipe, prefix = None, None, []
        if not has_pid_namespace:
            read_pipe, write_pipe = os.pipe()
            prefix = reaper.build_prefix(read_pipe)
        try:
            process = await asyncio.create_subprocess_exec(
                *prefix,
                *command.arguments,
                cwd=command.working_directory,
                env=command.environment,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
                pass_fds=() if read_pipe is None else (read_pipe,),
                start_new_session=True,
            )
        except BaseException:
            if write_pipe is not None:
                os.close(write_pipe)
            raise
        finally:
            if read_pipe is not None:
                os.close(read_pipe)
        return cls(process, write_pipe)

    @property
    def exit_code(self) -> int | None:
        return self._process.returncode

    def resolve_agent_pid(self) -> None:
        """Set `pid` to the reaper's child: the reaper must outlive a `kill -9` of that PID."""
        if self._reaper_pipe is not None:
            with suppress(psutil.Error, ValueError):
                children = psutil.Process(self._process.pid).children()
                self.pid = min(children, key=lambda child: child.create_time()).pid

    async def wait_for_exit(self, timeout_seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), timeout_seconds)

    async def terminate_tree(self, grace_seconds: float) -> None:
        """Close stdin, and kill what is left after `grace_seconds`. Nothing may be reading."""
        drained = asyncio.gather(_discard_stream(self.stdout), _discard_stream(self.stderr))
        self.stdin.close()
        await self.wait_for_exit(grace_seconds)
        if self._reaper_pipe is not None:
            os.close(self._reaper_pipe)
            await self.wait_for_exit(_KILL_TIMEOUT_SECONDS)
        # If a process has the PID of one that has exited, the group is no longer the agent's.
        if self.exit_code is None or not psutil.pid_exists(self._process.pid):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        await self.wait_for_exit(_KILL_TIMEOUT_SECONDS)
        # The pipes end when the last process that inherited them has ended.
        with suppress(TimeoutError):
            await asyncio.wait_for(drained, _KILL_TIMEOUT_SECONDS)


async def _discard_stream(stream: asyncio.StreamReader) -> None:
    while await stream.read(CHUNK_BYTES):
        await asyncio.sleep(0)
