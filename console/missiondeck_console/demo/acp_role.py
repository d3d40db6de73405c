"""A scripted participant in one ACP folder. It performs the step that `acp_wait` returns."""

import asyncio
import logging
from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any

from missiondeck.acp.constants import (
    CONCLUSION_FILE,
    DECISIONS_FILE,
    PROPOSAL_FILE,
    READINESS_FILE,
    REVIEW_FILE,
)
from missiondeck.acp.templates import INITIAL_READINESS_ITEM
from missiondeck.agents.operations.acp import AcpWaitResult
from missiondeck.common.timestamps import format_timestamp
from missiondeck.errors import MissiondeckError
from missiondeck_console.demo.scenario_schema import CollaborationScript, TextEdit
from missiondeck_console.demo.scripted_role import ScriptedRole

logger = logging.getLogger(__name__)

_ADR_FILE = "deliverables/adr.md"
_DELIVERABLE_FIELDS = {"role": "primary", "doc": _ADR_FILE}
# The name and the fields of the event that each step logs.
_EVENTS_BY_STEP: dict[str, tuple[str, dict[str, str]]] = {
    "draft": ("deliverable_drafted", _DELIVERABLE_FIELDS),
    "submit": ("proposal_submitted", {"doc": PROPOSAL_FILE}),
    "review": ("review_submitted", {"doc": REVIEW_FILE}),
    "revise": ("proposal_revised", {"doc": PROPOSAL_FILE}),
    "classify": ("question_classified", {"doc": READINESS_FILE}),
    "accept": ("decision_accepted", {"doc": DECISIONS_FILE}),
    "freeze": ("deliverable_frozen", _DELIVERABLE_FIELDS),
    "pass": ("readiness_passed", {"doc": READINESS_FILE}),
    "complete": ("completed", {"doc": CONCLUSION_FILE}),
}
_POLL_INTERVAL_SECONDS = 0.05


@dataclass(frozen=True)
class AcpRole(ScriptedRole):
    script: CollaborationScript

    async def run_script(self) -> None:
        try:
            while await self._take_turn():
                pass
        except (MissiondeckError, OSError) as error:  # The owner can stop or edit the folder.
            logger.info("%s stopped in %s: %s", self.agent.name, self.script.path, error)

    async def _take_turn(self) -> bool:
        """Perform the next step, if any. Return False if this participant has finished."""
        name, halt = self.agent.name, self.script.halt
        turn = await self.agent.acp_wait(self.script.path)
        if turn.step in ("completed", "blocked"):
            return False
        # A review's heading contains the seq of its event, so reviews must not be concurrent.
        if not turn.ready or (turn.step == "review" and turn.waiting_for[0] != name):
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
            return True
        await self.sleep_steps(self.script.delay_steps)
        if halt and (halt.participant, halt.step) == (name, turn.step):
            return False
        extra_fields = self._write_documents(turn)
        if turn.step in _EVENTS_BY_STEP:
            event, fields = _EVENTS_BY_STEP[turn.step]
            summaries = self.scenario.summaries | self.script.summaries
            summary = summaries.get(f"{turn.step}-{name}") or summaries[turn.step]
            await self._append_event(event, summary, **fields | extra_fields)
        return True

    def _write_documents(self, turn: AcpWaitResult) -> dict[str, str]:
        """Write the documents for `turn`'s step, and return any extra fields for its event."""
        script, folder = self.script, self.script.path
        match turn.step:
            case "draft":
                self.write_file(f"{folder}/{_ADR_FILE}", script.adr or "")
            case "submit":
                self.write_file(f"{folder}/{PROPOSAL_FILE}", script.proposal)
            case "review":
                name, seq = self.agent.name or "", int(str(turn.last_seq)) + 1
                timestamp = format_timestamp(datetime.now(UTC), timespec="seconds")
                heading = f"\n## {timestamp} - {name} - seq {seq}\n\n"
                self.append_text(f"{folder}/{REVIEW_FILE}", heading + script.reviews[name])
            case "revise":
                self.append_text(f"{folder}/{PROPOSAL_FILE}", script.revision)
                self.write_file(f"{folder}/{DECISIONS_FILE}", script.decisions)
            case "classify":
                placeholder = f"- {INITIAL_READINESS_ITEM}\n"
                self._replace_text(READINESS_FILE, placeholder, script.questions)
            case "tick":
                self._replace_text(READINESS_FILE, "- [ ]", "- [x]")
            case "freeze":
                self._replace_text(_ADR_FILE, "Status: Draft", "Status: Frozen")
                content = self.read_file(f"{folder}/{_ADR_FILE}").encode()
                return {"sha256": sha256(content).hexdigest()}
            case "conclude":
                self.write_file(f"{folder}/{CONCLUSION_FILE}", script.conclusion)
        return {}

    def _replace_text(self, document: str, old: str, new: str) -> None:
        self.apply_edit(TextEdit(file=f"{self.script.path}/{document}", old=old, new=new))

    async def _append_event(self, event: str, summary: str, **fields: Any) -> None:
        await self.agent.acp_append(self.script.path, event=event, summary=summary, **fields)
