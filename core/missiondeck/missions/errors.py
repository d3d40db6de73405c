"""The errors of the Mission model, with the protocol's error codes."""

from typing import Literal

from missiondeck.errors import MissiondeckError

ErrorCode = Literal[
    "ACTION_ID_COLLISION",
    "APPROVAL_REQUIRED",
    "AUTH_FORBIDDEN",
    "AUTH_INVALID_SIGNATURE",
    "AUTH_REQUIRED",
    "AUTH_STALE_COORDINATOR",
    "AUTH_STALE_SESSION",
    "BACKPRESSURE",
    "BUDGET_EXCEEDED",
    "GROUP_NOT_FOUND",
    "INVALID_COMMAND",
    "INVALID_STATE_TRANSITION",
    "MEMBERSHIP_REQUIRED",
    "MEMBERSHIP_STALE",
    "PROTOCOL_VIOLATION",
    "RATE_LIMITED",
    "REVISION_CONFLICT",
    "SCHEMA_VALIDATION_FAILED",
    "UNKNOWN_CRITICAL_EXTENSION",
    "UNSUPPORTED_VERSION",
    "WORK_ALREADY_OWNED",
    "WORK_CONTRACT_INCOMPLETE",
    "WORK_LEASE_EXPIRED",
    "WORK_OFFER_EXPIRED",
    "WORK_STALE_OWNERSHIP",
]


class CommandRejectedError(MissiondeckError):
    """A Command was rejected, and changed nothing."""

    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(message)
        self.code = code


class LimitReachedError(CommandRejectedError):
    """A concurrency, queue or rate limit is reached. The same request can succeed later."""

    def __init__(
        self, code: ErrorCode, message: str, retry_after_seconds: int | None = None
    ) -> None:
        super().__init__(code, message)
        self.retry_after_seconds = retry_after_seconds


class StoreError(MissiondeckError):
    """The store is damaged, full, inaccessible or in a newer format."""

    code = "INTERNAL_ERROR"


class InvalidEventError(StoreError):
    """A stored Event is malformed, or is inconsistent with the Events before it."""

    def __init__(self, group_id: str, sequence: int, reason: str) -> None:
        super().__init__(
            f"Event {sequence} of {group_id or 'the Organization'} cannot be replayed: {reason}. "
            "Run: missiondeck audit"
        )
        self.group_id = group_id
        self.sequence = sequence
        self.reason = reason


class StoreUnavailableError(StoreError):
    """A shared store is unreachable. The next call reconnects."""

    code = "OFFLINE"


class CommitUnconfirmedError(StoreUnavailableError):
    """The connection was lost during a commit, so its outcome is unknown."""
