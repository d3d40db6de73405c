"""A merge that runs in the background."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from missiondeck.bridge.git.check_report import read_log_tail
from missiondeck.bridge.git.checks import CheckObserver
from missiondeck.errors import MissiondeckError
from missiondeck.missions.domain.records import Mission
from missiondeck.missions.workspace import Workspace
from missiondeck.review.merge import LandingError, MergeResult, merge

_MAX_OUTPUT_BYTES = 64 * 1024


@dataclass(eq=False)
class MergeJob:
    """One attempt to merge. Its thread writes `command` and `output`, which the dialog reads."""

    workspace: Workspace
    mission: Mission
    is_squash: bool
    command: str = ""
    output: bytes = b""
    is_cancelled: bool = False
    outcome: MergeResult | Exception | None = None
    # Set while a dialog shows this job.
    on_finish: Callable[[], None] | None = None

    async def run_merge(self) -> None:
        try:
            self.outcome = await asyncio.to_thread(self._merge_commit)
        except (MissiondeckError, OSError) as error:
            self.outcome = error
        except asyncio.CancelledError:
            self.is_cancelled = True  # Otherwise quitting would wait for the checks.
            raise

    def _merge_commit(self) -> MergeResult:
        observer = CheckObserver(self._start_check, self._append_output, lambda: self.is_cancelled)
        try:
            return merge(self.workspace, self.mission.id, squash=self.is_squash, observer=observer)
        except LandingError as error:
            if check := error.failed_check:
                self.output = read_log_tail(self.workspace.blobs, check, _MAX_OUTPUT_BYTES).encode()
            raise

    def _start_check(self, command: str) -> None:
        self.command, self.output = command, b""

    def _append_output(self, chunk: bytes) -> None:
        self.output = (self.output + chunk)[-_MAX_OUTPUT_BYTES:]
