"""The supervisor's copy of one run's record, which it alone updates and saves."""

import asyncio
import logging
import os
import time
from contextlib import suppress
from typing import Any

from missiondeck.common.transcripts import TranscriptWriter
from missiondeck.runs.directory import RunDirectory
from missiondeck.runs.records import PermissionAnswer, Run, RunProgress, RunState

logger = logging.getLogger(__name__)

# Deleted when a fault cannot be saved, so that a full disk can still be recorded as the cause.
_RESERVE_FILE_NAME = "reserve"
_RESERVE_BYTES = 256 * 1024
_SAVE_INTERVAL_SECONDS = 0.1
_MAX_OWNER_MESSAGE_COUNT = 20


def reserve_disk_space(runs: RunDirectory) -> None:
    with suppress(OSError):
        (runs.path / _RESERVE_FILE_NAME).write_bytes(os.urandom(_RESERVE_BYTES))


class RunHandle:
    def __init__(self, runs: RunDirectory, run: Run) -> None:
        self.run = self._saved_run = run
        self.task: asyncio.Task[None] | None = None
        # Whether the store has changed since `task` last read it.
        self.is_stale = False
        # Set to cancel the current turn.
        self.interrupt_event = asyncio.Event()
        self.input_lock = asyncio.Lock()
        self.permission_futures: dict[str, asyncio.Future[PermissionAnswer]] = {}
        # That of the command that started or resumed the run. It is never stored.
        self.environment: dict[str, str] | None = None
        self._runs = runs
        self._save_lock = asyncio.Lock()
        self._save_task: asyncio.Task[None] | None = None

    @property
    def progress(self) -> RunProgress:
        return self.run.progress

    @property
    def is_paused(self) -> bool:
        """Whether only the owner can continue the run."""
        return self.run.state in ("stopped", "failed")

    def update_run(self, **changes: Any) -> None:
        """Change fields of the record, which is saved in the background."""
        self.run = self.run._replace(**changes)
        if self._save_task is None:
            self._save_task = asyncio.create_task(self._save_until_current())

    def update_progress(self, **changes: Any) -> None:
        self.update_run(progress=self.progress._replace(**changes))

    def set_state(self, state: RunState, activity: str = "") -> None:
        if state != self.run.state:
            self.update_run(state=state, state_changed_at=time.time())
        self.update_run(activity=activity)

    def add_prompt(self, text: str) -> None:
        self.update_progress(pending_prompts=(*self.progress.pending_prompts, text))

    def add_owner_prompt(self, text: str) -> None:
        """Queue `text`, and interrupt the current turn so that it is read at once."""
        self.add_prompt(text)
        messages = (*self.progress.owner_messages, text)[-_MAX_OWNER_MESSAGE_COUNT:]
        self.update_progress(owner_messages=messages)
        self.interrupt_event.set()

    def unpause(self) -> None:
        """Restart the retry counts, and clear a stop or a fault."""
        self.update_progress(
            is_asking=False,
            submits_without_turn=False,
            turn_count=0,
            failed_check_count=0,
            unproductive_turn_count=0,
            fault_count=0,
        )
        if self.is_paused or self.run.state == "asking" or self.progress.pending_prompts:
            self.update_run(fault=None)
            if not self.run.is_active:
                self.set_state("queued")

    def write_notice(self, text: str) -> None:
        TranscriptWriter(self._runs.get_conversation_path(self.run)).append_entry("notice", text)

    async def save_run(self) -> None:
        """Make the record durable. Raise `OSError` if that is not possible."""
        # Shielded, so that an older write cannot finish after a newer one.
        await asyncio.shield(self._save_current_run())

    async def _save_current_run(self) -> None:
        async with self._save_lock:
            if (run := self.run) != self._saved_run:
                await asyncio.to_thread(self._write_run, run)
                self._saved_run = run

    def _write_run(self, run: Run) -> None:
        try:
            self._runs.write_run(run)
        except OSError:
            if run.state not in ("failed", "stopped"):
                raise
            (self._runs.path / _RESERVE_FILE_NAME).unlink(missing_ok=True)
            self._runs.write_run(run)

    async def _save_until_current(self) -> None:
        try:
            while self.run != self._saved_run:
                await self.save_run()
                await asyncio.sleep(_SAVE_INTERVAL_SECONDS)
        except OSError as error:
            logger.info("Cannot save run %s: %s", self.run.id, error)
        finally:
            self._save_task = None
