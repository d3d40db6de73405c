"""JSON-RPC messages on an agent's pipes, with limits.

The library's own transport skips invalid JSON silently and buffers a line of any length.
"""

import asyncio
import json
import time
from collections.abc import Callable
from typing import Any

from missiondeck.common.filesystem import MEGABYTE
from missiondeck.supervisor.agent_client.faults import FaultKind
from missiondeck.supervisor.agent_client.process import CHUNK_BYTES, AgentProcess
from missiondeck.text import format_excerpt

MAX_MESSAGE_BYTES = 16 * MEGABYTE
# The limits on stdout and stderr together, in each window.
WINDOW_SECONDS = 30
MAX_WINDOW_BYTES = 128 * MEGABYTE
MAX_WINDOW_MESSAGES = 30_000
# Some agents print a few log lines to stdout.
MAX_STRAY_LINES = 100

_STDERR_TAIL_BYTES = 4096


class _OutputError(Exception):
    def __init__(self, kind: FaultKind, predicate: str) -> None:
        super().__init__(predicate)
        self.kind = kind


class AgentTransport:
    """Implements the library's `Transport`. `on_fault` receives a kind and what the agent did."""

    def __init__(self, process: AgentProcess, on_fault: Callable[[FaultKind, str], object]) -> None:
        self._process, self._on_fault = process, on_fault
        self._stderr_tail = b""
        self._window_start = self.last_message_time = time.monotonic()
        self._window_bytes = self._window_messages = self._stray_line_count = 0
        # The last line that was not JSON, if no message has followed it.
        self.stray_line: str | None = None
        self._stderr_task = asyncio.create_task(self._read_stderr())

    async def send(self, message: dict[str, Any]) -> None:
        self._process.stdin.write(json.dumps(message).encode() + b"\n")
        await self._process.stdin.drain()

    async def receive(self) -> dict[str, Any] | None:
        try:
            while True:
                # Lets the last message's handler run, and other agents' while this one floods.
                await asyncio.sleep(0)
                if not (line := await self._read_line()):
                    return None
                if message := self._parse_line(line.strip().removeprefix(b"\xef\xbb\xbf")):
                    self.last_message_time, self.stray_line = time.monotonic(), None
                    return message
        except _OutputError as error:
            self._on_fault(error.kind, str(error))
            return None

    async def close(self) -> None:
        self._stderr_task.cancel()
        await asyncio.wait([self._stderr_task])

    async def read_stderr_tail(self) -> str:
        """Return the end of stderr, after waiting briefly for the agent to close it."""
        await asyncio.wait([self._stderr_task], timeout=1)
        return self._stderr_tail.decode(errors="replace").strip()

    async def _read_line(self) -> bytes:
        line, stream = bytearray(), self._process.stdout
        while len(line) <= MAX_MESSAGE_BYTES:
            try:
                line += await stream.readuntil(b"\n")
            except asyncio.LimitOverrunError as error:
                line += await stream.readexactly(error.consumed)
            except asyncio.IncompleteReadError:
                return b""  # The agent exited while it was writing.
            else:
                self._count_output(len(line))
                return bytes(line)
        raise _OutputError("flooded", f"wrote a line of over {MAX_MESSAGE_BYTES // MEGABYTE} MB")

    def _parse_line(self, line: bytes) -> dict[str, Any] | None:
        if line.startswith(b"{"):
            try:
                message: dict[str, Any] = json.loads(line)
            except (ValueError, RecursionError) as error:
                # Not quoted, because the line may hold private reasoning.
                raise _OutputError("invalid_output", f"sent invalid JSON ({error})") from error
            return message
        if line:
            self._stray_line_count += 1
            self.stray_line = format_excerpt(line[:400].decode(errors="replace"))
            if self._stray_line_count > MAX_STRAY_LINES:
                predicate = f"flooded its output with over {MAX_STRAY_LINES} lines of invalid JSON"
                raise _OutputError("invalid_output", f"{predicate}, such as `{self.stray_line}`")
        return None

    def _count_output(self, byte_count: int) -> None:
        if (now := time.monotonic()) - self._window_start > WINDOW_SECONDS:
            self._window_start = now
            self._window_bytes = self._window_messages = self._stray_line_count = 0
        self._window_bytes += byte_count
        self._window_messages += 1
        if self._window_bytes > MAX_WINDOW_BYTES or self._window_messages > MAX_WINDOW_MESSAGES:
            limits = f"{MAX_WINDOW_MESSAGES:,} messages or {MAX_WINDOW_BYTES // MEGABYTE} MB"
            predicate = f"flooded its output with over {limits} in {WINDOW_SECONDS} s"
            raise _OutputError("flooded", predicate)

    async def _read_stderr(self) -> None:
        try:
            while chunk := await self._process.stderr.read(CHUNK_BYTES):
                self._stderr_tail = (self._stderr_tail + chunk)[-_STDERR_TAIL_BYTES:]
                self._count_output(len(chunk))
        except _OutputError as error:
            self._on_fault(error.kind, str(error))
