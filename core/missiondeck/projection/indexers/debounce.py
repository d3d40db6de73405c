"""Delay new errors briefly, because a write in progress can look like one."""

import math
import time

WATCH_DELAY_SECONDS = 0.5
SINGLE_SCAN_DELAY_SECONDS = 0.15  # Shorter, because the user is waiting for the command.


class ErrorDebouncer:
    """Tracks a deadline for each key with a new error. Other results are never delayed."""

    def __init__(self, delay_seconds: float) -> None:
        self.delay_seconds = delay_seconds
        self._deadlines: dict[str, float] = {}

    @property
    def next_deadline(self) -> float:
        """The earliest deadline on the monotonic clock, or infinity."""
        return min(self._deadlines.values(), default=math.inf)

    def should_defer(self, key: str, *, has_new_error: bool) -> bool:
        """Return whether to keep the old state of `key`, and read it again at its deadline."""
        now = time.monotonic()
        if has_new_error and now < self._deadlines.setdefault(key, now + self.delay_seconds):
            return True
        self.clear_deadline(key)
        return False

    def clear_deadline(self, key: str) -> None:
        self._deadlines.pop(key, None)

    def list_expired_keys(self) -> list[str]:
        now = time.monotonic()
        return [key for key, deadline in self._deadlines.items() if deadline <= now]
