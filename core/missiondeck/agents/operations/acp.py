"""The `acp` tool. The ACP package is imported lazily, because most calls do not use it."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from missiondeck.agents.catalog import expose_operation, run_in_thread
from missiondeck.agents.context import AgentContext
from missiondeck.agents.refs import DEFAULT_TIMEOUT_SECONDS, Timeout
lazy from missiondeck.acp.create import Plan, create_folder
lazy from missiondeck.acp.folder import fingerprint_state_files, read_folder_with_retry
lazy from missiondeck.acp.turns import read_turn
lazy from missiondeck.acp.writer import append_event
lazy from missiondeck.common.discovery import discover_files

FolderPath = Annotated[str, Field(description="The path of the ACP folder.")]
ParticipantId = Annotated[
    str | None, Field(description="Your participant id. Default: your Agent name.")
]

_POLL_INTERVAL_SECONDS = 0.03
_READ_INTERVAL_SECONDS = 2


@dataclass(frozen=True)
class AcpFolderInfo:
    folder: str
    objective: str
    phase: str | None
    waiting_for: tuple[str, ...]
    valid: bool
    findings: list[str]


@dataclass(frozen=True)
class AcpListResult:
    folders: list[AcpFolderInfo]


@dataclass(frozen=True)
class AcpWaitResult:
    phase: str
    ready: bool
    step: str
    advice: str
    waiting_for: tuple[str, ...]
    # The `seq` of the last event as it was logged, which is not an integer in an invalid folder.
    last_seq: object
    supervisor_notes: list[str]
    next_round: str | None


@dataclass(frozen=True)
class AcpAppendResult:
    seq: int
    event: str


class AcpOperations(AgentContext):
    """Participate in an Agent Collaboration Protocol folder, where agents review a proposal.

    Edit its Markdown files directly, but never protocol.json or events.jsonl. See its README.md.
    """

    @expose_operation("acp_list", read_only=True)
    @run_in_thread
    def acp_list(self) -> AcpListResult:
        """List the project's ACP folders, with their phases."""
        root = self.workspace.worktree_root if self.has_workspace else self.directory
        paths = discover_files([root]).acp_folders
        return AcpListResult(list(map(_read_folder_info, paths)))

    @expose_operation("acp_validate", read_only=True)
    @run_in_thread
    def acp_validate(self, folder: FolderPath) -> AcpFolderInfo:
        """Validate a folder against all ACP rules."""
        return _read_folder_info(str(self._resolve_path(folder)))

    @expose_operation("acp_init")
    @run_in_thread
    def acp_init(
        self,
        folder: FolderPath,
        *,
        objective: Annotated[str, Field(description="What the collaboration must decide.")],
        participants: Annotated[
            Sequence[str], Field(description="Participant ids. The first owns the proposal.")
        ],
        gates: Annotated[Sequence[str], Field(description="The conditions for completion.")],
        deliverable: Annotated[
            str | None,
            Field(description="The deliverable type, such as adr or design-spec. Omit for ACP v1."),
        ] = None,
    ) -> AcpFolderInfo:
        """Create an ACP folder."""
        self._require_name()
        plan = Plan(objective, participants, gates, deliverable)
        return _read_folder_info(create_folder(self._resolve_path(folder), plan))

    @expose_operation("acp_wait")
    async def acp_wait(
        self,
        folder: FolderPath,
        *,
        participant: ParticipantId = None,
        timeout: Timeout = DEFAULT_TIMEOUT_SECONDS,
    ) -> AcpWaitResult:
        """Wait until it is your turn or the folder has ended (`ready`); follow the `advice`."""
        path, deadline = self._resolve_path(folder), time.monotonic() + timeout
        while True:
            fingerprint = fingerprint_state_files(path)
            turn = await asyncio.to_thread(read_turn, path, participant or self._require_name())
            if turn.is_ready or time.monotonic() >= deadline:
                return AcpWaitResult(
                    phase=turn.phase,
                    ready=turn.is_ready,
                    step=turn.step,
                    advice=turn.next_action,
                    waiting_for=turn.waiting_for,
                    last_seq=turn.last_event.seq if turn.last_event else None,
                    supervisor_notes=[note.text for note in turn.notes],
                    next_round=turn.next_round,
                )
            # A new round is a sibling folder, so it changes neither fingerprint.
            read_at = min(deadline, time.monotonic() + _READ_INTERVAL_SECONDS)
            while fingerprint_state_files(path) == fingerprint and time.monotonic() < read_at:
                await asyncio.sleep(_POLL_INTERVAL_SECONDS)

    @expose_operation("acp_append")
    @run_in_thread
    def acp_append(
        self,
        folder: FolderPath,
        *,
        event: Annotated[str, Field(description="The event name, such as review_submitted.")],
        summary: Annotated[str, Field(description="A one-line summary of what you did.")],
        participant: ParticipantId = None,
        reply_to: Annotated[
            int | None, Field(description="The seq of the event to reply to. Default: the last.")
        ] = None,
        doc: Annotated[
            str | None, Field(description="The path of the document or deliverable.")
        ] = None,
        role: Annotated[
            Literal["primary", "supporting"] | None, Field(description="The deliverable's role.")
        ] = None,
        sha256: Annotated[
            str | None, Field(description="The SHA-256 of the deliverable that you freeze.")
        ] = None,
    ) -> AcpAppendResult:
        """Append an event to the log. Fails if the ACP rules do not allow the event now."""
        agent_name = self._require_name()
        logged_event = append_event(
            self._resolve_path(folder),
            participant or agent_name,
            event,
            summary,
            reply_to="last" if reply_to is None else reply_to,
            doc=doc,
            role=role,
            sha256=sha256,
        )
        return AcpAppendResult(logged_event.seq, logged_event.name)


def _read_folder_info(path: str) -> AcpFolderInfo:
    collaboration = read_folder_with_retry(path)
    return AcpFolderInfo(
        folder=collaboration.path,
        objective=collaboration.objective,
        phase=collaboration.phase,
        waiting_for=collaboration.waiting_for,
        valid=collaboration.valid,
        findings=[
            f"{finding.location}: {finding.severity}: {finding.message}"
            for finding in collaboration.findings
        ],
    )
