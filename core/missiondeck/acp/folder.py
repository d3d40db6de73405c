"""Reading and validation of an ACP folder."""

import json
import os
import time
from collections.abc import Collection, Iterator, Sequence

from missiondeck.acp.collaboration import Collaboration
from missiondeck.acp.constants import (
    BANNED_FILES,
    CONCLUSION_FILE,
    DECISIONS_FILE,
    EVENT_LOG_FILE,
    MARKDOWN_FILES,
    PROTOCOL_FILE,
    READINESS_FILE,
    REVIEW_FILE,
    make_error_finding,
)
from missiondeck.acp.files.reading import DocumentReader
from missiondeck.acp.validation.conclusion import check_conclusion
from missiondeck.acp.validation.declaration import (
    ATTACHMENT_ROLE,
    DeclaredDeliverable,
    DeliverableDeclaration,
    parse_declaration,
)
from missiondeck.acp.validation.deliverables import (
    check_decisions,
    check_deliverable_events,
    check_deliverable_text,
    check_frozen_flags,
    get_frozen_refs,
)
from missiondeck.acp.validation.protocol import ProtocolFile
from missiondeck.acp.validation.readiness import (
    CompletionGate,
    check_readiness_items,
    check_required_checkboxes,
    parse_readiness,
)
from missiondeck.acp.validation.reviews import check_reviews
from missiondeck.acp.validation.state_machine import CollaborationState, LogReplayResult, replay_log
from missiondeck.acp.validation.syntax import parse_json_object
from missiondeck.common.filesystem import (
    MAX_LOG_BYTES,
    StatFingerprint,
    StrPath,
    read_stat_fingerprint,
)
from missiondeck.common.findings import Finding

PARTIAL_WRITE_RULES = ("acp.protocol-json", "acp.event-json")
TRANSIENT_RULES = (*PARTIAL_WRITE_RULES, "acp.stale-state")

_RECENT_WRITE_SECONDS = 0.5
_RETRY_TIMEOUT_SECONDS = 3
_RETRY_INTERVAL_SECONDS = 0.005


def read_folder(path: StrPath) -> Collaboration:
    """Read and validate the folder at `path`, without modifying it.

    Never raises on an invalid folder: errors are reported in `Collaboration.findings`.
    """
    folder = os.path.realpath(path)
    reader = DocumentReader()
    findings = reader.findings
    protocol = _read_protocol(reader, folder)
    log_text = reader.read_text(EVENT_LOG_FILE, f"{folder}/{EVENT_LOG_FILE}", folder, MAX_LOG_BYTES)
    texts = {name: reader.read_text(name, f"{folder}/{name}", folder) for name in MARKDOWN_FILES}
    for name in BANNED_FILES:
        if os.access(f"{folder}/{name}", os.F_OK):
            findings.append(
                make_error_finding("file-banned", name, "is banned from an ACP folder; remove it")
            )

    root, deliverables = (
        parse_declaration(protocol, folder) if protocol else DeliverableDeclaration(folder)
    )
    replay = LogReplayResult([], CollaborationState(), None)
    if protocol and protocol.participants and log_text is not None:
        replay = replay_log(log_text, protocol.participants, protocol.version)
    events, state, log_error = replay
    # Rules that compare a file with the log would report false errors for a partial log.
    is_log_complete = bool(events) and log_error is None
    if log_error:
        findings.append(log_error)
    if protocol:
        if is_log_complete:
            protocol.check_state(state)
        findings += protocol.findings

    version = protocol.version if protocol else 1
    primary_ref = deliverables[0].ref if deliverables else None
    readiness = parse_readiness(texts[READINESS_FILE] or "")
    gates = tuple(
        [
            CompletionGate(text, source, text in readiness.checked_labels)
            for text, source in protocol.gates
        ]
        if protocol
        else ()
    )
    if texts[READINESS_FILE] is not None:
        findings += check_readiness_items(readiness, state.logged_events)
        findings += check_required_checkboxes(readiness, gates, state.logged_events, version)
    if is_log_complete and (review := texts[REVIEW_FILE]) is not None:
        findings += check_reviews(review, events, primary_ref)
    if "completed" in state.logged_events and (conclusion := texts[CONCLUSION_FILE]) is not None:
        findings += check_conclusion(conclusion, version, primary_ref)
    if deliverables:
        findings += list(
            _check_deliverables(reader, root, deliverables, replay, texts[DECISIONS_FILE])
        )

    collaboration = Collaboration(
        folder,
        root,
        version,
        protocol.objective if protocol else "",
        protocol.participants if protocol else (),
        gates,
        deliverables,
        protocol.fields if protocol else {},
        events,
        state,
        log_error,
        readiness,
        reader.documents,
        reader.paths,
        (),
    )
    return _attach_findings(collaboration, findings) if findings else collaboration


def _read_protocol(reader: DocumentReader, folder: str) -> ProtocolFile | None:
    text = reader.read_text(PROTOCOL_FILE, f"{folder}/{PROTOCOL_FILE}", folder)
    if text is None:
        return None
    try:
        return ProtocolFile(parse_json_object(text), text)
    except json.JSONDecodeError as error:
        message = f"must be one JSON object ({error.msg})"
        reader.findings.append(
            make_error_finding("protocol-json", PROTOCOL_FILE, message, error.lineno)
        )
        return None


def _check_deliverables(
    reader: DocumentReader,
    root: str,
    deliverables: Sequence[DeclaredDeliverable],
    replay: LogReplayResult,
    decisions_text: str | None,
) -> Iterator[Finding]:
    frozen_refs = get_frozen_refs(replay.events)
    refs = []
    for deliverable in deliverables:
        if deliverable.role == ATTACHMENT_ROLE:
            reader.locate_attachment(deliverable.ref, deliverable.path, root)
            continue
        refs.append(deliverable.ref)
        if (text := reader.read_text(deliverable.ref, deliverable.path, root)) is not None:
            yield from check_deliverable_text(deliverable, text, deliverable.ref in frozen_refs)
    yield from check_deliverable_events(replay.events, deliverables, reader.documents)
    if replay.events and not replay.log_error:
        yield from check_frozen_flags(deliverables, frozen_refs)
    yield from check_decisions(decisions_text or "", refs)


def _attach_findings(collaboration: Collaboration, findings: list[Finding]) -> Collaboration:
    """Return `collaboration` with `findings`, their file names resolved to absolute paths."""
    paths = collaboration.get_declared_paths()

    def resolve_path(finding: Finding) -> Finding:
        file = paths.get(finding.file) or f"{collaboration.path}/{finding.file}"
        return finding._replace(file=file)

    log_error = resolve_path(collaboration.log_error) if collaboration.log_error else None
    return collaboration._replace(log_error=log_error, findings=tuple(map(resolve_path, findings)))


def read_folder_with_retry(
    path: StrPath, rules: Collection[str] = TRANSIENT_RULES
) -> Collaboration:
    """Call `read_folder`, retrying while a recently modified folder violates one of `rules`."""
    deadline = time.monotonic() + _RETRY_TIMEOUT_SECONDS
    while True:
        started_at = time.time()
        collaboration = read_folder(path)
        if not any(finding.rule in rules for finding in collaboration.findings):
            return collaboration
        fingerprints = filter(None, fingerprint_state_files(collaboration.path))
        modified_at = max((item.mtime_ns for item in fingerprints), default=0) / 1e9
        # An mtime far in the future indicates a clock change, not an active writer.
        is_recent = (
            started_at - _RECENT_WRITE_SECONDS <= modified_at <= time.time() + _RECENT_WRITE_SECONDS
        )
        if not is_recent or time.monotonic() > deadline:
            return collaboration
        time.sleep(_RETRY_INTERVAL_SECONDS)


def fingerprint_state_files(folder: StrPath) -> list[StatFingerprint | None]:
    """Return the fingerprints of protocol.json and the event log, in that order."""
    return [
        read_stat_fingerprint(os.path.join(folder, name))
        for name in (PROTOCOL_FILE, EVENT_LOG_FILE)
    ]
