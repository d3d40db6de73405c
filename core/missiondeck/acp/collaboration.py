"""The parsed contents, state and findings of an ACP folder."""

import os
from datetime import datetime
from typing import Any, NamedTuple

from missiondeck.acp.constants import CONCLUSION_FILE, REQUIRED_FILES
from missiondeck.acp.validation.conclusion import parse_outcome
from missiondeck.acp.validation.declaration import DeclaredDeliverable, is_relative_path
from missiondeck.acp.validation.events import AcpEvent
from missiondeck.acp.validation.protocol import PREVIOUS_ROUND_KEY
from missiondeck.acp.validation.readiness import CompletionGate, ReadinessChecklist
from missiondeck.acp.validation.state_machine import CollaborationState
from missiondeck.acp.validation.syntax import decode_document
from missiondeck.common.findings import Finding

# Rules that a correct writer violates temporarily, between two of its file writes.
_MID_WRITE_RULES = frozenset(
    f"acp.{rule}"
    for rule in (
        "protocol-json",
        "event-json",
        "log-empty",
        "stale-state",
        "frozen-mark",
        "file-missing",
        "review-unlogged",
        "review-missing",
    )
)


class Collaboration(NamedTuple):
    path: str
    """The folder's real path."""
    root: str
    """The real directory that must contain the deliverables: the folder, or its `repoRoot`."""
    version: int
    objective: str
    participants: tuple[str, ...]
    gates: tuple[CompletionGate, ...]
    deliverables: tuple[DeclaredDeliverable, ...]
    """The primary deliverable, the supporting deliverables, then attachments. Empty in v1."""
    protocol: dict[str, Any]
    """The unvalidated fields of protocol.json; empty if it is not a JSON object."""
    events: list[AcpEvent]
    """The events before the first invalid one, so `events[n - 1].seq == n`."""
    state: CollaborationState
    """The state after `events`."""
    log_error: Finding | None
    """The error at which parsing of the log stopped, if any."""
    readiness: ReadinessChecklist
    documents: dict[str, bytes]
    """The bytes that were validated, by file name or ref. Attachments are not read."""
    paths: dict[str, str]
    """The real path of each document and attachment that was found."""
    findings: tuple[Finding, ...]
    """Errors and warnings, with absolute paths. `history.notices` computes the notices."""

    @property
    def valid(self) -> bool:
        return all(finding.severity != "error" for finding in self.findings)

    @property
    def is_possibly_mid_write(self) -> bool:
        """Whether a write in progress could explain one of `findings`."""
        return any(finding.rule in _MID_WRITE_RULES for finding in self.findings)

    @property
    def phase(self) -> str | None:
        return self.state.phase

    @property
    def owner(self) -> str | None:
        return self.state.owner

    @property
    def waiting_for(self) -> tuple[str, ...]:
        return self.state.waiting_for

    @property
    def waiting_since(self) -> datetime | None:
        """The start of the current wait, or the time at which a final phase was reached."""
        return self.state.waiting_since

    @property
    def outcome(self) -> str | None:
        """`proceed`, `do_not_proceed` or `defer`, once completed."""
        return (
            parse_outcome(self.get_text(CONCLUSION_FILE))
            if "completed" in self.state.logged_events
            else None
        )

    @property
    def primary(self) -> DeclaredDeliverable | None:
        return self.deliverables[0] if self.deliverables else None

    @property
    def previous_round(self) -> str | None:
        """The path of the sibling folder declared as the previous round. It may not exist."""
        return resolve_previous_round(self.path, self.protocol)

    @property
    def is_awaiting_agents(self) -> bool:
        """Whether this is a new round that no agent has joined."""
        return self.previous_round is not None and len(self.events) == 1

    @property
    def watched_paths(self) -> list[str]:
        """The paths to monitor for changes. Some may not exist."""
        return [self.path, *self.get_declared_paths().values()]

    def get_declared_paths(self) -> dict[str, str]:
        """Return the expected path of each required file and deliverable, by file name or ref."""
        paths = {name: f"{self.path}/{name}" for name in REQUIRED_FILES}
        return paths | {item.ref: item.path for item in self.deliverables}

    def get_text(self, name: str) -> str:
        """Return the text of document `name`, or an empty string if it could not be read."""
        return decode_document(self.documents.get(name, b""), "replace")


def resolve_previous_round(folder: str, protocol: dict[str, Any]) -> str | None:
    """Return the sibling of `folder` that its `protocol` fields name as the previous round."""
    relative_path = protocol.get(PREVIOUS_ROUND_KEY)
    if not isinstance(relative_path, str) or not is_relative_path(relative_path):
        return None
    path = os.path.normpath(os.path.join(folder, relative_path))
    is_sibling = os.path.dirname(path) == os.path.dirname(folder)
    return path if is_sibling and path != folder else None
