"""An event loop for commands that coding agents run in their sandboxes."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from typing import override


class PipeWakeupEventLoop(asyncio.SelectorEventLoop):
    """Also receives wake-ups from other threads through a pipe.

    asyncio sends them through a socket pair, and ignores a failure. In Codex's sandbox they never
    arrive, so `asyncio.to_thread` would not return.
    """

    def __init__(self) -> None:
        super().__init__()
        read_descriptor, write_descriptor = os.pipe()
        os.set_blocking(write_descriptor, False)
        self._wakeup_reader = open(read_descriptor, "rb", buffering=0)  # noqa: SIM115
        self._wakeup_writer = open(write_descriptor, "wb", buffering=0)  # noqa: SIM115
        self.add_reader(read_descriptor, self._wakeup_reader.read, 4096)

    @override
    def call_soon_threadsafe[*Arguments](
        self,
        callback: Callable[[*Arguments], object],
        *args: *Arguments,
        context: Context | None = None,
    ) -> asyncio.Handle:
        handle = super().call_soon_threadsafe(callback, *args, context=context)
        with suppress(OSError, ValueError):  # The loop has just closed.
            self._wakeup_writer.write(b"\0")
        return handle

    @override
    def close(self) -> None:
        super().close()
        self._wakeup_writer.close()
        self._wakeup_reader.close()
