"""The console's merges, and the cached merge state of approved Missions."""

import asyncio
import time

from missiondeck.errors import MissiondeckError
lazy from missiondeck.bridge.git.follow import read_merge_state
lazy from missiondeck.missions.domain.records import Mission
lazy from missiondeck.missions.workspace import Workspace
lazy from missiondeck_console.tui.screens.missions.merge_job import MergeJob

_STATE_MAX_AGE_SECONDS = 10  # A merge with stock git causes no Event.


class MergeTracker:
    """Both mappings are by Mission id. A job stays until the user has seen its outcome."""

    def __init__(self) -> None:
        self.jobs: dict[str, MergeJob] = {}
        self._states: dict[str, tuple[bool | None, float]] = {}

    def get_merge_state(self, mission_id: str) -> bool | None:
        """Return whether the Mission is merged, or None if that is unknown or does not apply."""
        return self._states.get(mission_id, (None, 0))[0]

    def record_merge(self, mission_id: str) -> None:
        self._states[mission_id] = True, time.monotonic()

    async def load_merge_state(self, workspace: Workspace, mission: Mission) -> bool | None:
        cached = self._states.get(mission.id)
        if cached is None or time.monotonic() - cached[1] > _STATE_MAX_AGE_SECONDS:
            try:
                is_merged = await asyncio.to_thread(read_merge_state, workspace, mission)
            except MissiondeckError:
                is_merged = False  # The merge reports the cause.
            if self._states.get(mission.id) is cached:
                self._states[mission.id] = is_merged, time.monotonic()
        return self.get_merge_state(mission.id)
