"""What the driver reports about a coding agent. All text is the agent's, and is not sanitized."""

from collections.abc import Awaitable, Callable
from typing import Literal, NamedTuple

StopReason = Literal["end_turn", "max_tokens", "max_turn_requests", "refusal", "cancelled"]
PermissionDecision = Literal["allow_once", "allow_run", "deny"]


class MessageUpdate(NamedTuple):
    """The next chunk of the agent's message."""

    text: str


class ToolCallUpdate(NamedTuple):
    id: str
    title: str
    kind: str
    status: Literal["pending", "in_progress", "completed", "failed"]


class PlanEntry(NamedTuple):
    text: str
    status: Literal["pending", "in_progress", "completed"]


class PlanUpdate(NamedTuple):
    """The whole plan, which replaces the previous one."""

    entries: tuple[PlanEntry, ...]


class Usage(NamedTuple):
    input_tokens: int = 0
    output_tokens: int = 0
    # None if the agent has reported no cost.
    cost_usd: float | None = None

    @property
    def token_count(self) -> int:
        return self.input_tokens + self.output_tokens


class UsageUpdate(NamedTuple):
    delta: Usage
    # The sum of all deltas of the run, including those before a resume.
    total: Usage


class PermissionRequest(NamedTuple):
    id: str
    kind: str
    title: str
    # The complete command, unified diff or JSON input.
    detail: str
    paths: tuple[str, ...] = ()


class TurnResult(NamedTuple):
    stop_reason: StopReason
    # The agent's text after its last tool call.
    message: str = ""


type AgentUpdate = MessageUpdate | ToolCallUpdate | PlanUpdate | UsageUpdate
type UpdateCallback = Callable[[AgentUpdate], object]
type PermissionCallback = Callable[[PermissionRequest], Awaitable[PermissionDecision]]
