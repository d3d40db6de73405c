"""The faults that verification reports."""

from typing import Literal, NamedTuple

from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import ids

type FaultRule = Literal[
    "sequence",  # An Event is missing or at another position.
    "event",  # An Event is malformed, or is not the result of its Command.
    "signature",  # An Event or Command is not signed by the expected key.
    "command",  # An Event has no Command, or its Command is invalid.
    "rollback",  # Events that were verified earlier are missing or different.
    "lost",  # A recorded Command of the owner's is missing.
    "deleted",  # A whole Mission tree is missing.
    "state",  # A record differs from the result of the Events.
    "text",  # The text of a Message differs from its signed hash.
    "settings",
]

# With one of these, a tree has no verified state. An acknowledgement cannot make it go.
HISTORY_RULES = frozenset({"sequence", "event", "signature", "command", "rollback"})

# The scope of the Organization's Events. Any other scope is the tag of a root Mission.
ORGANIZATION_SCOPE = ""


class IntegrityFault(NamedTuple):
    """One difference between the store and what was signed or verified earlier."""

    rule: FaultRule
    group_id: str
    sequence: int | None
    # One sentence, without a full stop. It is part of `key`, so it names no value that varies.
    cause: str
    # The title of the root Mission.
    title: str = "Workspace"
    is_acknowledged: bool = False

    @property
    def scope(self) -> str:
        return ids.get_root_tag(self.group_id)

    @property
    def mission_id(self) -> str | None:
        """The root Mission, which may no longer exist. None for a fault of the Organization."""
        return f"{ids.PREFIX}mission:{self.scope}" if self.scope else None

    @property
    def key(self) -> str:
        """The identity under which an acknowledgement is stored."""
        return f"{self.rule} {self.group_id} {self.sequence} {self.cause}"

    @property
    def next_step(self) -> str:
        if self.is_acknowledged:
            return "Restore a backup, or cancel the Mission"
        return "Restore a backup, or run: missiondeck audit --acknowledge"

    @property
    def message(self) -> str:
        return f"{self.cause}. {self.next_step}"


class IntegrityError(CommandRejectedError):
    """Raised instead of acting on state that fails verification."""

    def __init__(self, fault: IntegrityFault) -> None:
        super().__init__("REVISION_CONFLICT", f"The store fails verification: {fault.message}")
        self.fault = fault


def build_state_fault(group_id: str, stored_kind: str, record_id: str) -> IntegrityFault:
    cause = f"{stored_kind} {ids.shorten_id(record_id)} does not match its Events"
    return IntegrityFault("state", group_id, None, cause)
