"""Serving missiondeck's MCP server to a sandboxed agent, from outside its sandbox."""

import asyncio
import logging
import os
import shutil
import socket
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from missiondeck.sandbox import stdio_relay
from missiondeck.sandbox.policy import Mount
from missiondeck.supervisor.agent_client.options import ClientOptions

logger = logging.getLogger(__name__)

# An agent may start one server to list the tools, and another for each subagent.
MAX_CONNECTIONS = 4

_MOUNT_DIRECTORY = Path("/run/missiondeck")
_EXIT_TIMEOUT_SECONDS = 2


class McpRelay:
    """Starts `mcp_command` for each connection to a socket. The agent cannot change it."""

    def __init__(self, options: ClientOptions, is_mounted: bool) -> None:
        self._command, self._working_directory = options.mcp_command, options.project_root
        # Every sandbox hides /tmp, but not TMPDIR. A run's directory is too long for a socket.
        self._directory = Path(tempfile.mkdtemp(prefix=options.temporary_prefix, dir="/tmp"))
        paths = [Path(stdio_relay.__file__).resolve(), self._directory / "mcp.sock"]
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(paths[1]))
        self._listener.listen()
        self._listener.setblocking(False)
        self.mounts = [Mount("read", _MOUNT_DIRECTORY / path.name, path) for path in paths]
        if is_mounted:
            paths = [mount.path for mount in self.mounts]
        # What the agent starts as its MCP server.
        self.relay_command = [os.path.realpath(sys.executable), "-I", "-S", *map(str, paths)]
        self._accept_lock = asyncio.Lock()
        self._tasks = [asyncio.create_task(self._serve_clients()) for _ in range(MAX_CONNECTIONS)]

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._listener.close()
        shutil.rmtree(self._directory, ignore_errors=True)

    async def _serve_clients(self) -> None:
        while True:
            async with self._accept_lock:
                connection, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            try:
                await self._run_server(connection)
            except OSError as error:
                logger.info("The MCP server %s did not start: %s", self._command, error)

    async def _run_server(self, connection: socket.socket) -> None:
        with connection:
            connection.setblocking(True)
            process = await asyncio.create_subprocess_exec(
                *self._command,
                stdin=connection.fileno(),
                stdout=connection.fileno(),
                cwd=self._working_directory,
            )
        try:
            await process.wait()
        finally:
            # The agent has ended, so the server is at the end of its input.
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), _EXIT_TIMEOUT_SECONDS)
            if process.returncode is None:
                process.kill()
                await process.wait()
