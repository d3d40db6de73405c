"""The ways in which a coding agent fails, each with its cause and next step."""

import re
from typing import Literal

from missiondeck.errors import MissiondeckError

FaultKind = Literal[
    "not_installed",
    "not_logged_in",
    "rate_limited",
    "crashed",
    "hung",
    "flooded",
    "invalid_output",
    "disk_full",
    "unsandboxed",
    "unsafe_mode",
    "unsafe_path",
    "failed",
]

_RETRYABLE_KINDS = {"crashed", "hung", "rate_limited", "flooded", "invalid_output", "failed"}
_NEXT_STEPS: dict[FaultKind, str] = {
    "rate_limited": "Resume the run when the limit has reset, or hand the work to another agent.",
    "disk_full": "Free some disk space, then resume the run.",
    "unsandboxed": "Install bubblewrap, or start the run without --allow-all.",
}
_DEFAULT_NEXT_STEP = "Resume the run, or hand the work to another agent."

_KINDS_BY_ERROR_CODE: dict[int | None, FaultKind] = {
    -32000: "not_logged_in",
    -32003: "rate_limited",
    -32004: "rate_limited",
    429: "rate_limited",
}
# Most agents report their provider's errors as internal errors, or only on stderr.
_PATTERNS: dict[FaultKind, str] = {
    "disk_full": r"ENOSPC|no space left on device|disk quota exceeded",
    "rate_limited": (
        r"rate[ _-]?limit|(usage|spend) ?limit|too many requests|quota|overloaded"
        r"|status ?(code)?\W{1,3}429\b"
    ),
    "not_logged_in": (
        r"not logged in|/login|authentication[ _](required|failed|error)|unauthorized"
        r"|(invalid|missing|incorrect) (x-)?api[ _-]key|status ?(code)?\W{1,3}401\b"
    ),
}


class AgentFaultError(MissiondeckError):
    code = "AGENT_FAULT"

    def __init__(self, kind: FaultKind, cause: str, next_step: str | None = None) -> None:
        self.kind, self.cause = kind, cause
        self.next_step = next_step or _NEXT_STEPS.get(kind, _DEFAULT_NEXT_STEP)
        super().__init__(f"{cause} {self.next_step}")

    @property
    def is_retryable(self) -> bool:
        """Whether a new attempt can succeed without any action of the owner's."""
        return self.kind in _RETRYABLE_KINDS


def classify_error(text: str, code: int | None = None) -> FaultKind | None:
    """Return the fault that an error's `text` or JSON-RPC `code` indicates, if any."""
    matches = (kind for kind, pattern in _PATTERNS.items() if re.search(pattern, text, re.I))
    kind = next(matches, None)
    # -32000 is also JSON-RPC's generic server error, so the text takes precedence.
    return kind or _KINDS_BY_ERROR_CODE.get(code)
