"""What a run keeps across the agent's processes: its session, usage and granted permissions."""

import json
import math
from pathlib import Path

from missiondeck.common.filesystem import UnreadableFileError, read_bytes, write_atomically
from missiondeck.supervisor.agent_client.updates import Usage, UsageUpdate

# Larger reports are errors, and would not fit in a signed usage charge.
_MAX_REPORTED_VALUE = 10**12
_COST_DIGITS = 9


class SessionRecord:
    """Each method that changes the record saves it, and raises OSError if it cannot."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / "session.json"
        self.session_id: str | None = None
        self.usage = Usage()
        self.allowed_keys: set[str] = set()
        # The agent reports cost as a running total: its last value, and that at the last stop.
        self._last_cost = self._stop_cost = 0.0
        # The totals from which a resumed agent may continue, until its first report.
        self._baselines: list[float] = []
        try:
            document = json.loads(read_bytes(self._path))
            usage = document["usage"]
            self.usage = Usage(usage["input_tokens"], usage["output_tokens"], usage["cost_usd"])
            self._last_cost, self._stop_cost = document["last_cost"], document["stop_cost"]
            self.allowed_keys = set(document["allowed_keys"])
            self.session_id = document["session_id"]
        except UnreadableFileError, ValueError, LookupError, TypeError:
            pass  # The run continues with a new conversation.

    def begin_session(self, *, is_resumed: bool, loses_cost_when_killed: bool) -> None:
        if not is_resumed:
            self.session_id, self._last_cost, self._stop_cost = None, 0.0, 0.0
        elif loses_cost_when_killed:
            self._last_cost = self._stop_cost
        self._baselines = [0.0, self._stop_cost, self._last_cost]

    def save_session_id(self, session_id: str) -> None:
        if session_id != self.session_id:
            self.session_id = session_id
            self._save()

    def allow_key(self, key: str) -> None:
        self.allowed_keys.add(key)
        self._save()

    def record_stop(self) -> None:
        if self._stop_cost != self._last_cost:
            self._stop_cost = self._last_cost
            self._save()

    def add_tokens(self, input_tokens: int, output_tokens: int) -> UsageUpdate | None:
        delta = Usage(max(0, input_tokens), max(0, output_tokens))
        return self._add_usage(delta) if 0 < delta.token_count < _MAX_REPORTED_VALUE else None

    def add_running_cost(self, total: float) -> UsageUpdate | None:
        """Count the part of the running `total` that no earlier report has counted."""
        if not math.isfinite(total) or not 0 <= total < _MAX_REPORTED_VALUE:
            return None
        # Where several baselines are possible, the highest never counts a cost twice.
        baselines = self._baselines or [self._last_cost]
        increase = total - max((value for value in baselines if value <= total), default=total)
        self._last_cost, self._baselines = total, []
        if not increase and self.usage.cost_usd is not None:
            return None
        return self._add_usage(Usage(cost_usd=round(increase, _COST_DIGITS)))

    def _add_usage(self, delta: Usage) -> UsageUpdate:
        cost = self.usage.cost_usd
        if delta.cost_usd is not None:
            cost = round((cost or 0) + delta.cost_usd, _COST_DIGITS)
        self.usage = Usage(
            self.usage.input_tokens + delta.input_tokens,
            self.usage.output_tokens + delta.output_tokens,
            cost,
        )
        self._save()
        return UsageUpdate(delta, self.usage)

    def _save(self) -> None:
        document = {
            "version": 1,
            "session_id": self.session_id,
            "usage": {
                "input_tokens": self.usage.input_tokens,
                "output_tokens": self.usage.output_tokens,
                "cost_usd": self.usage.cost_usd,
            },
            "last_cost": self._last_cost,
            "stop_cost": self._stop_cost,
            "allowed_keys": sorted(self.allowed_keys),
        }
        write_atomically(self._path, json.dumps(document).encode(), 0o600)
