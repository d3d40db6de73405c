"""Event appends: validated under the folder lock, and durable before they are acknowledged."""

import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from missiondeck.acp.collaboration import Collaboration
from missiondeck.acp.constants import (
    CONCLUSION_FILE,
    EVENT_LOG_FILE,
    PROTOCOL_FILE,
    READINESS_FILE,
    format_value,
)
from missiondeck.acp.files import writing
from missiondeck.acp.folder import read_folder_with_retry
from missiondeck.acp.preconditions import (
    AcpOperationError,
    get_read_errors,
    require_no_errors,
    require_readable_state,
    require_utf8,
)
from missiondeck.acp.repair import apply_repairs, parse_seq, write_protocol_state
from missiondeck.acp.validation.conclusion import check_conclusion
from missiondeck.acp.validation.deliverables import check_deliverable_events, check_deliverable_text
from missiondeck.acp.validation.events import (
    PRIMARY_ROLE,
    SUPPORTING_ROLE,
    AcpEvent,
    format_acp_timestamp,
    parse_event,
)
from missiondeck.acp.validation.readiness import check_readiness_items, check_required_checkboxes
from missiondeck.acp.validation.state_machine import apply_event
from missiondeck.common.filesystem import MAX_LOG_BYTES, MEGABYTE, StrPath, lock_directory
from missiondeck.common.findings import Finding
from missiondeck.errors import MissiondeckError

_MAX_ATTEMPTS = 50
_CLOSING_EVENTS = ("readiness_passed", "completed")


def append_event(
    path: StrPath,
    participant: str,
    name: str,
    summary: str,
    *,
    reply_to: int | Literal["last"] | None = None,
    doc: str | None = None,
    role: str | None = None,
    sha256: str | None = None,
) -> AcpEvent:
    """Append the event `name` from `participant` to the folder at `path`, and return it.

    First repairs any interrupted write. Raises `AcpOperationError` or `InvalidLogEventError` if the
    event is rejected.
    """
    optional_fields = {"doc": doc, "reply_to": reply_to, "role": role, "sha256": sha256}
    require_utf8(summary, doc or "", sha256 or "")
    with lock_directory(path):
        for _ in range(_MAX_ATTEMPTS):
            before = _read_for_writing(path)
            record: dict[str, Any] = {
                "seq": len(before.events) + 1,
                "from": participant,
                "event": name,
                "at": _get_next_timestamp(before.events),
                "summary": summary,
            }
            record |= {
                key: value for key, value in optional_fields.items() if value not in (None, "")
            }
            if reply_to == "last":
                record["reply_to"] = len(before.events)
            after = _apply_event_record(before, record)
            if _commit_event(after, writing.encode_event(record)):
                return after.events[-1]
    raise AcpOperationError(
        f"{os.path.join(path, EVENT_LOG_FILE)} was modified by a writer without the lock during "
        f"each of {_MAX_ATTEMPTS} attempts; try again"
    )


def _read_for_writing(path: StrPath) -> Collaboration:
    collaboration = apply_repairs(read_folder_with_retry(path)).collaboration
    require_readable_state(collaboration)
    require_no_errors(get_read_errors(collaboration, PROTOCOL_FILE, EVENT_LOG_FILE))
    if collaboration.log_error and collaboration.log_error.rule != "acp.log-empty":
        require_no_errors([collaboration.log_error])
    return collaboration


def _get_next_timestamp(events: list[AcpEvent]) -> str:
    """Return the current time, or the first whole second not before the last of `events`."""
    now = datetime.now(UTC)
    try:
        return format_acp_timestamp(
            max(now, events[-1].at + timedelta(microseconds=999_999)) if events else now
        )
    except OverflowError as error:
        raise AcpOperationError(
            f"seq {len(events)} has the timestamp {events[-1].at.isoformat()}, and no later one "
            f"can be represented; correct it in {EVENT_LOG_FILE}"
        ) from error


def _apply_event_record(before: Collaboration, record: dict[str, Any]) -> Collaboration:
    """Return `before` with the event `record` applied. Raise if the event violates a rule."""
    if before.version == 1 and ("role" in record or "sha256" in record):
        raise AcpOperationError(
            f"{before.path} is a v1 folder without deliverables; omit role and sha256"
        )
    if record.get("role", PRIMARY_ROLE) not in (PRIMARY_ROLE, SUPPORTING_ROLE):
        raise AcpOperationError(
            f"role must be primary or supporting, not {format_value(record['role'])}"
        )
    log = before.documents[EVENT_LOG_FILE]
    line_number = len(log.splitlines()) + 1
    event = parse_event(record, before.events[-1] if before.events else None, line_number)
    state = apply_event(before.state, event, frozenset(before.participants), before.version)
    after = before._replace(events=[*before.events, event], state=state)
    require_no_errors(_check_event_documents(after, event))
    if event.name in _CLOSING_EVENTS and not before.valid:
        try:
            require_no_errors(before.findings)
        except AcpOperationError as error:
            raise AcpOperationError(f"{event.name} needs a valid folder: {error}") from error
    return after


def _check_event_documents(after: Collaboration, event: AcpEvent) -> Iterator[Finding]:
    """Yield the findings of the document rules that apply to `event`."""
    logged_events = after.state.logged_events
    # `blocked` must be accepted even when a new blocking item has made the folder invalid.
    if event.name != "blocked" and "decision_accepted" in logged_events:
        yield from get_read_errors(after, READINESS_FILE)
        yield from check_readiness_items(after.readiness, logged_events)
    if event.name in _CLOSING_EVENTS:
        yield from check_required_checkboxes(
            after.readiness, after.gates, logged_events, after.version
        )
    if event.name == "completed":
        yield from get_read_errors(after, CONCLUSION_FILE)
        primary_ref = after.primary.ref if after.primary else None
        yield from check_conclusion(after.get_text(CONCLUSION_FILE), after.version, primary_ref)
    for finding in check_deliverable_events([event], after.deliverables, after.documents):
        yield finding._replace(line=None)
    if event.name == "deliverable_frozen":
        for deliverable in after.deliverables:
            if (deliverable.role, deliverable.ref) == (event.role, event.doc):
                yield from get_read_errors(after, deliverable.ref)
                yield from check_deliverable_text(
                    deliverable, after.get_text(deliverable.ref), is_frozen=True
                )


def _commit_event(after: Collaboration, line: bytes) -> bool:
    """Write the last event of `after` and its state.

    Return False if a writer that does not take the lock used the same seq.
    """
    path, log = after.paths[EVENT_LOG_FILE], after.documents[EVENT_LOG_FILE]
    if log and not log.endswith(b"\n"):
        line = b"\n" + line
    if len(log) + len(line) > MAX_LOG_BYTES:
        raise AcpOperationError(
            f"{path} would exceed the limit of {MAX_LOG_BYTES // MEGABYTE} MB; "
            "continue in a new folder"
        )
    try:
        offset = writing.append_durably(path, line, len(log))
        if offset is None or not _finalize_append(after, offset, line):
            return False
    except OSError as error:
        raise AcpOperationError(
            f"{error.filename or path}: {error.strerror}; the event was not logged, so send it "
            "again once the folder can be written"
        ) from error
    # The event is logged whether or not this succeeds, and the next append repairs again.
    with suppress(MissiondeckError, OSError):
        if os.path.getsize(path) != len(log) + len(line):
            # A writer without the lock appended a later event, whose state may be overwritten.
            apply_repairs(read_folder_with_retry(after.path))
    return True


def _finalize_append(after: Collaboration, offset: int, line: bytes) -> bool:
    """Update protocol.json and return True, or roll back the unacknowledged `line`."""
    is_committed = False
    try:
        if not _has_duplicate_seq(after):
            write_protocol_state(after)
            # A writer that read the log before this append may not have written until now.
            is_committed = not _has_duplicate_seq(after)
    finally:
        if not is_committed:
            writing.overwrite_with_spaces(after.paths[EVENT_LOG_FILE], offset, line)
    return is_committed


def _has_duplicate_seq(after: Collaboration) -> bool:
    """Return whether another writer appended an event with the last seq of `after`."""
    appended_bytes = writing.read_from_offset(
        after.paths[EVENT_LOG_FILE], len(after.documents[EVENT_LOG_FILE])
    )
    return list(map(parse_seq, appended_bytes.splitlines())).count(len(after.events)) > 1
