"""The record of a run: one coding agent's conversation in a Mission. Field names are stored."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Self, get_args

RunRole = Literal["solo", "coordinator", "worker"]
RunState = Literal[
    "queued",
    "starting",
    "running",
    "checking",
    "permission",
    "idle",
    "asking",
    "submitted",
    "stopped",
    "failed",
    "interrupted",
    "finished",
]
PermissionAnswer = Literal["allow_once", "allow_run", "deny"]

# The states that need a live supervisor.
ACTIVE_STATES = frozenset({"queued", "starting", "running", "checking", "permission"})


class RunUsage(NamedTuple):
    token_count: int = 0
    # None if the agent has reported no cost.
    cost_usd: float | None = None
    tool_call_count: int = 0
    # The duration of the agent's turns.
    active_seconds: float = 0


class RunFault(NamedTuple):
    kind: str
    cause: str
    next_step: str


class PendingPermission(NamedTuple):
    id: str
    kind: str
    title: str
    # The exact command, diff or input.
    detail: str
    requested_at: float


class RunProgress(NamedTuple):
    """What the supervisor needs to continue a run after a crash."""

    # The texts of the next prompt. They are removed when the turn ends.
    pending_prompts: tuple[str, ...] = ()
    delivered_need_ids: tuple[str, ...] = ()
    # The owner's latest messages, which a new conversation is given with the contract.
    owner_messages: tuple[str, ...] = ()
    has_contract: bool = False
    is_turn_unfinished: bool = False
    is_asking: bool = False
    # Set when the owner resumes a run whose budget is spent.
    submits_without_turn: bool = False
    # The worktree in which the set-up command has succeeded.
    prepared_worktree: str | None = None
    # Whether a turn that changes no file is a fault.
    requires_change: bool = True
    # Whether the owner is owed the agent's next reply.
    requires_reply: bool = False
    last_message: str = ""
    # Whether `last_message` has yet to be passed on as a question or a reply.
    is_reply_pending: bool = False
    # Each count restarts when the owner intervenes.
    turn_count: int = 0
    failed_check_count: int = 0
    unproductive_turn_count: int = 0
    fault_count: int = 0
    # The run's usage less its conversation's, which differ after a hand-over or in a follow-up.
    token_offset: int = 0
    cost_offset_usd: float | None = None


class Run(NamedTuple):
    id: str
    mission_id: str
    title: str
    role: RunRole
    # The name of the Agent as which the run acts.
    identity: str
    # An `AgentProgram` document.
    program: Mapping[str, Any]
    # The name of the directory with the transcript and the agent's own state.
    conversation: str
    created_at: float
    state_changed_at: float
    state: RunState = "queued"
    allows_all: bool = False
    # A Coordinator's team: each Worker's Agent name, and its `AgentProgram` document.
    worker_programs: Mapping[str, Mapping[str, Any]] = {}
    work_id: str | None = None
    worktree: str | None = None
    pid: int | None = None
    sandbox: str | None = None
    activity: str = ""
    # The text and status of each step.
    plan: tuple[tuple[str, str], ...] = ()
    usage: RunUsage = RunUsage()
    # The start of the current turn, which `usage.active_seconds` does not include yet.
    turn_started_at: float | None = None
    permission_requests: tuple[PendingPermission, ...] = ()
    fault: RunFault | None = None
    progress: RunProgress = RunProgress()

    @property
    def agent(self) -> str:
        return str(self.program.get("name", "unknown"))

    @property
    def is_active(self) -> bool:
        return self.state in ACTIVE_STATES

    @property
    def is_sandboxed(self) -> bool:
        return self.sandbox in ("bubblewrap", "custom")

    def get_elapsed_seconds(self, now: float) -> float:
        return self.usage.active_seconds + max(0, now - (self.turn_started_at or now))

    def to_document(self) -> dict[str, Any]:
        return self._asdict() | {
            "usage": self.usage._asdict(),
            "permission_requests": [request._asdict() for request in self.permission_requests],
            "fault": self.fault and self.fault._asdict(),
            "progress": self.progress._asdict(),
        }

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Self:
        """Parse `document`. Raise `KeyError`, `TypeError` or `ValueError` if it is malformed."""
        progress = RunProgress(**document["progress"])
        run = cls(**document)._replace(
            program=dict(document["program"]),
            plan=tuple((str(text), str(status)) for text, status in document["plan"]),
            usage=RunUsage(**document["usage"]),
            permission_requests=tuple(
                PendingPermission(**request) for request in document["permission_requests"]
            ),
            fault=RunFault(**document["fault"]) if document["fault"] else None,
            progress=progress._replace(
                pending_prompts=tuple(progress.pending_prompts),
                delivered_need_ids=tuple(progress.delivered_need_ids),
                owner_messages=tuple(progress.owner_messages),
            ),
            created_at=float(document["created_at"]),
            state_changed_at=float(document["state_changed_at"]),
        )
        if run.state not in get_args(RunState) or run.role not in get_args(RunRole):
            raise ValueError(f"state {run.state!r} or role {run.role!r} is unknown")
        return run
