"""A JSONL file of wire Events, as a gateway delivers them: in any order, and perhaps twice.

A Mission is shown up to its first missing or invalid Event, because later Events depend on it.
"""

from codecs import BOM_UTF8
from collections.abc import Hashable
from contextlib import suppress
from typing import NamedTuple

from missiondeck.common.filesystem import MAX_LOG_BYTES, read_bytes, read_stat_fingerprint
from missiondeck.common.findings import Finding, Severity
from missiondeck.common.strict_json import JsonParseError, parse_json
from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.envelopes import Event
from missiondeck.missions.protocol.kinds import EventKind
from missiondeck.missions.sdk import replay
from missiondeck.missions.sdk.deployment import Deployment, StoredMission
from missiondeck.missions.sdk.key_registry import KeyRegistry
from missiondeck.missions.sdk.schemas import MalformedDataError
from missiondeck.missions.sdk.workspace_group import WorkspaceGroup

_RECOVERY_HINT = "export the Events again"


class _LineResult(NamedTuple):
    """The result of validating one line by itself. An empty `rule` means that it is valid."""

    event: JsonObject | None
    rule: str = ""
    defect: str = ""


class _NumberedEvent(NamedTuple):
    line_number: int
    event: JsonObject


class EventFileReader:
    def __init__(self, path: str, registry_path: str | None) -> None:
        self._path, self._registry_path = path, registry_path
        # Cached by line, so that a growing file has only its new signatures checked.
        self._results_by_line: dict[bytes, _LineResult] = {}
        self._cached_registry_version: Hashable = None

    def read_version(self) -> Hashable:
        return read_stat_fingerprint(self._path), self._read_registry_version()

    def read_deployment(self) -> Deployment:
        deployment = Deployment()
        for lines in self._group_valid_events(deployment).values():
            self._replay_group(deployment, lines)
        for child in deployment.missions.values():
            parent = deployment.missions.get(child.mission.get("parentMissionId") or "")
            if parent:
                with suppress(MalformedDataError):  # The child's owner has left its Group.
                    replay.link_child(parent, child)
        deployment.findings.sort(key=lambda finding: finding.line or 0)
        return deployment

    def close(self) -> None:
        self._results_by_line = {}

    def _read_registry_version(self) -> Hashable:
        return self._registry_path and read_stat_fingerprint(self._registry_path)

    def _group_valid_events(self, deployment: Deployment) -> dict[str, dict[int, _NumberedEvent]]:
        """Return the valid Events of each Group, by sequence."""
        groups: dict[str, dict[int, _NumberedEvent]] = {}
        for line_number, (event, rule, defect), is_terminated in self._validate_lines():
            if event and event.get("kind") == EventKind.MESSAGE_REDACTED:
                match event:
                    case {"payload": {"amendment": {"messageId": str(message_id)}}}:
                        deployment.redacted_message_ids.add(message_id)
            if event is None and not is_terminated:
                defect = "the last line is unfinished; if no one is writing it, " + _RECOVERY_HINT
                self._add_finding(deployment, "unfinished", line_number, defect, "warning")
            elif rule:
                self._add_finding(deployment, rule, line_number, f"{defect}; {_RECOVERY_HINT}")
            elif event and "groupId" in event:
                lines = groups.setdefault(event["groupId"], {})
                first = lines.setdefault(event["sequence"], _NumberedEvent(line_number, event))
                if first.event != event:
                    event_name = _format_event_name(event)
                    defect = f"{event_name} differs from the one on line {first.line_number}"
                    self._add_finding(
                        deployment, "conflict", line_number, f"{defect}; {_RECOVERY_HINT}"
                    )
        return groups

    def _validate_lines(self) -> list[tuple[int, _LineResult, bool]]:
        """Return each line's number and result, and whether it ends with a newline."""
        version = self._read_registry_version()
        registry = KeyRegistry.from_file(self._registry_path) if self._registry_path else None
        lines = read_bytes(self._path, MAX_LOG_BYTES).splitlines(keepends=True)
        cached_results = self._results_by_line if version == self._cached_registry_version else {}
        self._results_by_line = {
            line: cached_results.get(line) or _validate_line(line.removeprefix(BOM_UTF8), registry)
            for line in set(lines)
            if line.removeprefix(BOM_UTF8).strip()
        }
        self._cached_registry_version = version
        return [
            (line_number, self._results_by_line[line], line.endswith((b"\n", b"\r")))
            for line_number, line in enumerate(lines, 1)
            if line in self._results_by_line
        ]

    def _replay_group(self, deployment: Deployment, lines: dict[int, _NumberedEvent]) -> None:
        stored_mission: StoredMission | WorkspaceGroup | None = None
        for expected, sequence in enumerate(sorted(lines), 1):
            line_number, event = lines[sequence]
            consequence = (
                f"is shown as of Event {expected - 1}" if stored_mission else "cannot be shown"
            )
            if sequence != expected:
                defect = (
                    f"{event['groupId']} has no valid Event {expected}, "
                    f"so its Mission {consequence}"
                )
                return self._add_finding(
                    deployment, "gap", line_number, f"{defect}; {_RECOVERY_HINT}"
                )
            try:
                if isinstance(stored_mission, WorkspaceGroup):
                    stored_mission.apply_event(event)
                elif stored_mission:
                    replay.apply_sdk_event(deployment, stored_mission, event)
                else:
                    stored_mission = _add_mission(deployment, event)
            except MalformedDataError as error:
                writer = "missiondeck" if WorkspaceGroup.is_workspace_event(event) else "the SDK"
                defect = f"{_format_event_name(event)} does not match {writer}'s format ({error})"
                return self._add_finding(
                    deployment, "payload", line_number, f"{defect}; its Mission {consequence}"
                )
        return None

    def _add_finding(
        self, deployment: Deployment, rule: str, line: int, text: str, severity: Severity = "error"
    ) -> None:
        deployment.findings.append(Finding(f"events.{rule}", severity, self._path, line, text))


def _add_mission(deployment: Deployment, event: JsonObject) -> StoredMission | WorkspaceGroup:
    if WorkspaceGroup.is_workspace_event(event):
        return _add_workspace_group(deployment, event)
    stored_mission = replay.start_mission(event)
    mission_id = str(stored_mission.mission["id"])
    if mission_id in deployment.missions:
        raise MalformedDataError(f"another Group has Mission {mission_id}")
    deployment.missions[mission_id] = stored_mission
    return stored_mission


def _add_workspace_group(deployment: Deployment, event: JsonObject) -> WorkspaceGroup:
    mission_id, group = ids.get_mission_id(event["groupId"]), WorkspaceGroup()
    is_creation = event["kind"] in (EventKind.MISSION_CREATED, EventKind.FOLLOW_UP_CREATED)
    if not is_creation or event["payload"].get("missionId") != mission_id:
        raise MalformedDataError(f"it does not create Mission {mission_id}")
    if mission_id in deployment.workspace_groups:
        raise MalformedDataError(f"another Group has Mission {mission_id}")
    group.apply_event(event)
    deployment.workspace_groups[mission_id] = group
    return group


def _validate_line(line: bytes, registry: KeyRegistry | None) -> _LineResult:
    try:
        document, json_defect = parse_json(line)
    except JsonParseError as error:
        return _LineResult(None, "unparseable", f"the line {error}")
    if json_defect or not isinstance(document, dict):
        return _LineResult({}, "unparseable", json_defect or "the line is not a JSON object")
    try:
        event = Event.parse_document(document)
    except CommandRejectedError as error:
        return _LineResult(document, "schema", f"not a wire {str(error).removesuffix('.')}")
    if defect := registry and registry.find_signature_defect(event):
        return _LineResult(document, "signature", f"{_format_event_name(document)} {defect}")
    return _LineResult(document)


def _format_event_name(event: JsonObject) -> str:
    if "groupId" not in event:
        return f"Event {event['eventId']}"
    return f"Event {event['sequence']} of {event['groupId']}"
