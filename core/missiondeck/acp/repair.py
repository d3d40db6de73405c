"""Recovery from interrupted writes. The log is authoritative; protocol.json is derived from it."""

import hashlib
import json
import os
from datetime import UTC, datetime
from typing import Any, NamedTuple

from missiondeck.acp.collaboration import Collaboration
from missiondeck.acp.constants import EVENT_LOG_FILE, PROTOCOL_FILE
from missiondeck.acp.files import writing
from missiondeck.acp.folder import PARTIAL_WRITE_RULES, read_folder_with_retry
from missiondeck.acp.preconditions import AcpOperationError, get_read_errors, require_readable_state
from missiondeck.acp.validation.deliverables import get_frozen_refs
from missiondeck.acp.validation.events import SUPPORTING_ROLE, format_acp_timestamp
from missiondeck.acp.validation.protocol import get_state_fields
from missiondeck.acp.validation.state_machine import replay_log
from missiondeck.acp.validation.syntax import decode_document, parse_json_object
from missiondeck.common.filesystem import StrPath, lock_directory, write_atomically


class RepairResult(NamedTuple):
    actions: list[str]
    collaboration: Collaboration
    """The folder after the repair. Its remaining findings need a manual fix."""


def repair(path: StrPath, *, duplicates: bool = False) -> RepairResult:
    """Repair the folder at `path` after an interrupted write.

    With `duplicates`, also move events that repeat an earlier seq to a `.set-aside` file.
    """
    with lock_directory(path):
        collaboration = read_folder_with_retry(path)
        require_readable_state(collaboration)
        actions = _remove_duplicate_events(collaboration) if duplicates else []
        result = apply_repairs(
            read_folder_with_retry(path, PARTIAL_WRITE_RULES) if actions else collaboration,
            include_terminated_line=True,
        )
        return RepairResult(actions + result.actions, result.collaboration)


def apply_repairs(
    collaboration: Collaboration, *, include_terminated_line: bool = False
) -> RepairResult:
    """Apply the unambiguous repairs to `collaboration`. The caller must hold the folder lock.

    A killed writer never leaves a newline after a torn line. An invalid last line that has one is
    therefore moved only with `include_terminated_line`.
    """
    folder = collaboration.path
    actions = []
    for name in os.listdir(folder):
        if name.startswith(f".{PROTOCOL_FILE}.") and name.endswith(".tmp"):
            os.unlink(f"{folder}/{name}")
            actions.append(f"removed the temporary file {name}")
    torn_line = _find_torn_line(collaboration)
    if torn_line and (include_terminated_line or not torn_line.endswith((b"\n", b"\r"))):
        actions.append(f"moved a torn last line to {_write_set_aside_file(folder, torn_line)}")
        writing.truncate_file(
            collaboration.paths[EVENT_LOG_FILE],
            len(collaboration.documents[EVENT_LOG_FILE]) - len(torn_line),
        )
        collaboration = read_folder_with_retry(folder, PARTIAL_WRITE_RULES)
    if (
        _is_fully_parsed(collaboration)
        and _build_updated_fields(collaboration) != collaboration.protocol
    ):
        write_protocol_state(collaboration)
        actions.append(f"updated {PROTOCOL_FILE} to seq {len(collaboration.events)}")
        collaboration = read_folder_with_retry(folder, PARTIAL_WRITE_RULES)
    return RepairResult(actions, collaboration)


def write_protocol_state(collaboration: Collaboration) -> None:
    """Write the state derived from the event log to protocol.json."""
    fields = _build_updated_fields(collaboration) | {
        "updatedAt": format_acp_timestamp(datetime.now(UTC))
    }
    writing.replace_file(collaboration.paths[PROTOCOL_FILE], writing.encode_protocol(fields))


def parse_seq(line: bytes) -> object:
    """Return the unvalidated `seq` of a log `line`, or None if it is not a JSON object."""
    try:
        return parse_json_object(decode_document(line, "replace")).get("seq")
    except json.JSONDecodeError:
        return None


def _is_fully_parsed(collaboration: Collaboration) -> bool:
    """Return whether protocol.json and the log were fully read, so a rewrite loses no data."""
    is_log_complete = bool(collaboration.events) and collaboration.log_error is None
    return is_log_complete and not get_read_errors(collaboration, PROTOCOL_FILE, EVENT_LOG_FILE)


def _build_updated_fields(collaboration: Collaboration) -> dict[str, Any]:
    """Return the fields of protocol.json, updated to match the event log."""
    fields = collaboration.protocol | get_state_fields(collaboration.state)
    if supporting := [
        deliverable
        for deliverable in collaboration.deliverables
        if deliverable.role == SUPPORTING_ROLE
    ]:
        frozen_refs = get_frozen_refs(collaboration.events)
        declaration = fields["deliverables"]
        entries = [
            entry | {"frozen": True} if deliverable.ref in frozen_refs else entry
            for deliverable, entry in zip(supporting, declaration[SUPPORTING_ROLE], strict=True)
        ]
        fields["deliverables"] = declaration | {SUPPORTING_ROLE: entries}
    return fields


def _find_torn_line(collaboration: Collaboration) -> bytes:
    """Return the last line of the log if it is the only invalid one and is not JSON."""
    log_error = collaboration.log_error
    if not (
        collaboration.events and log_error and log_error.line and log_error.rule == "acp.event-json"
    ):
        return b""
    lines = collaboration.documents[EVENT_LOG_FILE].splitlines(keepends=True)
    line, trailing_bytes = lines[log_error.line - 1], b"".join(lines[log_error.line :])
    # Two events on one line (after a missing newline) were both acknowledged, so keep them.
    return b"" if trailing_bytes.strip() or b'}{"' in line else line + trailing_bytes


def _remove_duplicate_events(collaboration: Collaboration) -> list[str]:
    retained_lines, duplicate_lines = [], []
    last_seq = offset = 0
    for line in collaboration.documents[EVENT_LOG_FILE].splitlines(keepends=True):
        seq = parse_seq(line)
        if isinstance(seq, int) and 0 < seq <= last_seq:
            duplicate_lines.append((offset, line))
        else:
            retained_lines.append(line)
            last_seq = seq if isinstance(seq, int) else last_seq
        offset += len(line)
    if not duplicate_lines:
        return []
    retained_log = decode_document(b"".join(retained_lines), "replace")
    if log_error := replay_log(
        retained_log, collaboration.participants, collaboration.version
    ).log_error:
        raise AcpOperationError(
            f"without its duplicates, {collaboration.paths[EVENT_LOG_FILE]} "
            f"would still be invalid ({log_error.message}); "
            "start a new round with `missiondeck acp new-round`"
        )
    name = _write_set_aside_file(collaboration.path, b"".join(line for _, line in duplicate_lines))
    for offset, line in duplicate_lines:
        writing.overwrite_with_spaces(collaboration.paths[EVENT_LOG_FILE], offset, line)
    return [f"moved a duplicate of seq {parse_seq(line)} to {name}" for _, line in duplicate_lines]


def _write_set_aside_file(folder: str, content: bytes) -> str:
    """Write `content` to a `.set-aside` file in `folder`, and return the file name."""
    # The content hash in the name makes an interrupted repair idempotent.
    name = f"events.{hashlib.sha256(content).hexdigest()[:12]}.set-aside"
    write_atomically(f"{folder}/{name}", content)
    return name
