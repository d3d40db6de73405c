"""Validation of protocol.json. `declaration` validates its deliverables."""

from typing import Any

from missiondeck.acp.constants import BANNED_FILES, PROTOCOL_FILE, format_value, make_error_finding
from missiondeck.acp.validation.state_machine import CollaborationState
from missiondeck.acp.validation.syntax import get_line_number
from missiondeck.common.findings import Finding

PREVIOUS_ROUND_KEY = "previousRound"
MAX_LIST_LENGTH = 1000
"""The limit on participants, on supporting deliverables and on attachments."""


class ProtocolFile:
    """The parsed fields of protocol.json. Invalid values are omitted and reported in `findings`."""

    def __init__(self, fields: dict[str, Any], text: str) -> None:
        self.fields = fields
        self.findings: list[Finding] = []
        self._text = text
        self.version = detect_version(fields)
        self._check_version()
        self.objective = self._parse_objective()
        self.participants = self._parse_participants()
        self.gates = self._parse_gates()

    def add_error(self, rule: str, key: str, message: str) -> None:
        line = get_line_number(self._text, self._text.find(f'"{key}"'))
        self.findings.append(make_error_finding(rule, PROTOCOL_FILE, f"{key} {message}", line))

    def check_state(self, state: CollaborationState) -> None:
        for key, value in get_state_fields(state).items():
            if (stored_value := self.fields.get(key)) != value:
                self.add_error(
                    "stale-state",
                    key,
                    f"is {format_value(stored_value)}, but the log gives {format_value(value)}; "
                    "run `missiondeck acp repair`",
                )

    def _check_version(self) -> None:
        if self.version == 1:
            if "version" in self.fields:
                self.add_error("version", "version", "is not an ACP key; remove it")
            return
        for key, value in (("protocol", "acp"), ("schemaVersion", 2)):
            if self.fields.get(key) != value:
                self.add_error(
                    "version", key, f"must be {value!r}, not {format_value(self.fields.get(key))}"
                )

    def _parse_objective(self) -> str:
        objective = self.fields.get("objective")
        if isinstance(objective, str) and objective:
            return objective
        self.add_error(
            "objective", "objective", f"must be a non-empty string, not {format_value(objective)}"
        )
        return ""

    def _parse_participants(self) -> tuple[str, ...]:
        entries = self._get_list_field("participants", "participants")
        ids = [entry.get("id") if isinstance(entry, dict) else entry for entry in entries]
        valid_ids = [name for name in ids if isinstance(name, str)]
        if len(valid_ids) != len(ids):
            self.add_error("participants", "participants", 'must each be "a" or {"id": "a"}')
        if len(valid_ids) > MAX_LIST_LENGTH:
            self.add_error(
                "limit",
                "participants",
                f"has {len(valid_ids):,} entries; the limit is {MAX_LIST_LENGTH:,}",
            )
            return ()
        return tuple(dict.fromkeys(valid_ids))

    def _parse_gates(self) -> list[tuple[str, str]]:
        """Return the text and source of each valid gate."""
        entries = self._get_list_field("gates", "completionGates")
        if self.version == 1:
            expected_type = "a string"
            gates = [(entry, "objective") for entry in entries if isinstance(entry, str)]
        else:
            expected_type = "an object with a text, and a source of objective or generated"
            gates = [
                (entry["text"], entry["source"])
                for entry in entries
                if isinstance(entry, dict)
                and entry.get("source") in ("objective", "generated")
                and isinstance(entry.get("text"), str)
                and entry["text"].strip()
            ]
        if len(gates) != len(entries):
            self.add_error("gates", "completionGates", f"must each be {expected_type}")
        gate_texts = "\n".join([text for text, _ in gates])
        for name in BANNED_FILES:
            if name in gate_texts:
                self.add_error("gates", "completionGates", f"must not name the banned file {name}")
        return gates

    def _get_list_field(self, rule: str, key: str) -> list[Any]:
        entries = self.fields.get(key)
        if isinstance(entries, list) and entries:
            return entries
        self.add_error(rule, key, f"must be a non-empty list, not {format_value(entries)}")
        return []


def detect_version(fields: dict[str, Any]) -> int:
    return 2 if "protocol" in fields or "schemaVersion" in fields else 1


def get_state_fields(state: CollaborationState) -> dict[str, Any]:
    """Return the protocol.json fields that represent `state`."""
    return {
        "currentPhase": state.phase,
        "proposalOwner": state.owner,
        "waitingFor": list(state.waiting_for),
    }
