"""Folder creation. protocol.json is written last, so an interrupted call can be retried."""

import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from missiondeck.acp.constants import (
    BANNED_FILES,
    DECISIONS_FILE,
    EVENT_LOG_FILE,
    NOTES_FILE,
    PROTOCOL_FILE,
    REQUIRED_FILES,
    REVIEW_FILE,
    format_value,
)
from missiondeck.acp.files import writing
from missiondeck.acp.files.reading import resolve_within_root
from missiondeck.acp.preconditions import AcpOperationError, require_no_errors, require_utf8
from missiondeck.acp.templates import render_initial_documents
from missiondeck.acp.validation.declaration import (
    CUSTOM_TYPE,
    DeclaredDeliverable,
    DeliverableDeclaration,
    parse_declaration,
)
from missiondeck.acp.validation.deliverables import check_decisions, check_deliverable_text
from missiondeck.acp.validation.events import format_acp_timestamp
from missiondeck.acp.validation.protocol import ProtocolFile, get_state_fields
from missiondeck.acp.validation.reviews import check_reviews
from missiondeck.acp.validation.state_machine import CollaborationState
from missiondeck.acp.validation.syntax import decode_document
from missiondeck.common.filesystem import (
    MAX_LOG_BYTES,
    StrPath,
    lock_directory,
    read_bytes,
    sync_directory,
    write_atomically,
)
from missiondeck.common.findings import Finding

# The ACP format requires these exact texts.
_GENERATED_GATES = (
    "Primary deliverable exists: `{ref}`",
    "Primary deliverable has required `{type}` sections",
    "Every accepted decision has `Reflected in`",
    "Every accepted decision is reflected in the primary deliverable",
    "Primary deliverable status is `Frozen`",
    "Primary deliverable SHA-256 snapshot recorded",
)


class FolderExistsError(AcpOperationError):
    def __init__(self, folder: str) -> None:
        super().__init__(
            f"{folder} already has a {PROTOCOL_FILE}; use it, or choose another folder"
        )


class Plan(NamedTuple):
    """The parameters of a new collaboration.

    The first participant is the owner. Setting `primary_type` selects ACP v2.
    """

    objective: str
    participants: Sequence[str]
    gates: Sequence[str]
    primary_type: str | None = None
    primary_file: str | None = None
    checklist: Sequence[str] = ()
    mode: str | None = None
    directory: str | None = None
    repo_root: str | None = None


def create_folder(path: StrPath, plan: Plan) -> str:
    """Create a valid folder in the drafting phase at `path`, and return its real path.

    Existing documents are never overwritten.
    """
    folder = os.path.realpath(path)
    fields = _build_protocol_fields(plan, folder)
    protocol, declaration = parse_valid_protocol(fields, folder)
    documents = render_initial_documents(protocol, declaration.deliverables)
    contents = {name: text.encode() for name, text in documents.items()}
    write_folder(folder, protocol, declaration, contents, "Opened the collaboration.")
    return folder


def parse_valid_protocol(
    fields: dict[str, Any], folder: str
) -> tuple[ProtocolFile, DeliverableDeclaration]:
    """Parse the protocol.json `fields` of `folder`. Raise `AcpOperationError` if invalid."""
    protocol = ProtocolFile(fields, "")
    declaration = parse_declaration(protocol, folder)
    require_no_errors(protocol.findings)
    return protocol, declaration


def write_folder(
    folder: str,
    protocol: ProtocolFile,
    declaration: DeliverableDeclaration,
    contents: Mapping[str, bytes],
    summary: str,
    owner: str | None = None,
) -> None:
    """Write the missing files of `contents`, then the first event, then protocol.json."""
    owner = owner or protocol.participants[0]
    paths = {name: resolve_within_root(f"{folder}/{name}", folder) for name in contents}
    paths |= {
        item.ref: resolve_within_root(item.path, declaration.root)
        for item in declaration.deliverables
    }
    make_directory(folder)
    with lock_directory(folder):
        _require_no_conflicts(folder, declaration, paths)
        for name, content in contents.items():
            if os.path.lexists(paths[name]) and read_bytes(paths[name]) != content:
                _require_valid_existing_document(name, paths[name], declaration.deliverables)
        for name, content in contents.items():
            if not os.path.lexists(paths[name]):
                make_directory(os.path.dirname(paths[name]))
                write_atomically(paths[name], content)
        now = format_acp_timestamp(datetime.now(UTC))
        first_event = {
            "seq": 1,
            "from": owner,
            "event": "initialized",
            "at": now,
            "summary": summary,
        }
        write_atomically(
            f"{folder}/{EVENT_LOG_FILE}", writing.encode_event(first_event | {"doc": PROTOCOL_FILE})
        )
        fields = protocol.fields | get_state_fields(CollaborationState("drafting", owner, (owner,)))
        fields |= {"createdAt": now, "updatedAt": now}
        write_atomically(f"{folder}/{PROTOCOL_FILE}", writing.encode_protocol(fields))


def make_directory(path: str) -> None:
    if not os.path.isdir(path):
        os.makedirs(path, exist_ok=True)
        sync_directory(os.path.dirname(path))


def _require_no_conflicts(
    folder: str, declaration: DeliverableDeclaration, paths: Mapping[str, str]
) -> None:
    """Raise `AcpOperationError` if an existing or reserved file conflicts with the new folder."""
    if os.path.lexists(f"{folder}/{PROTOCOL_FILE}"):
        raise FolderExistsError(folder)
    log_path = f"{folder}/{EVENT_LOG_FILE}"
    if os.path.lexists(log_path) and not _is_initial_log(
        read_bytes(log_path, MAX_LOG_BYTES, follow_symlinks=False)
    ):
        raise AcpOperationError(
            f"{log_path} already holds events; restore its {PROTOCOL_FILE}, or use another folder"
        )
    for name in BANNED_FILES:
        if os.path.exists(f"{folder}/{name}"):
            raise AcpOperationError(
                f"{folder}/{name} is banned from an ACP folder; move or delete it first"
            )
    reserved_names = (*REQUIRED_FILES, *BANNED_FILES, "README.md", NOTES_FILE)
    reserved_paths = [f"{folder}/{name}" for name in reserved_names]
    for deliverable in declaration.deliverables:
        if deliverable.type and paths[deliverable.ref] in reserved_paths:
            raise AcpOperationError(
                f"a deliverable cannot be {paths[deliverable.ref]}; choose another file name"
            )


def _require_valid_existing_document(
    name: str, path: str, deliverables: Sequence[DeclaredDeliverable]
) -> None:
    """Raise `AcpOperationError` if the existing document at `path` would invalidate the folder."""
    text = decode_document(read_bytes(path), "replace")
    deliverables_by_ref = {item.ref: item for item in deliverables if item.type}
    findings: Iterable[Finding] = ()
    if name in deliverables_by_ref:
        findings = check_deliverable_text(deliverables_by_ref[name], text, is_frozen=False)
    elif name == REVIEW_FILE:
        findings = check_reviews(text, [], None)
    elif name == DECISIONS_FILE and deliverables_by_ref:
        findings = check_decisions(text, list(deliverables_by_ref))
    message_prefix = "is never overwritten, and its current content would be invalid: "
    require_no_errors(
        item._replace(file=path, message=message_prefix + item.message) for item in findings
    )


def _is_initial_log(log: bytes) -> bool:
    """Return whether `log` holds at most the first event of an interrupted `write_folder`."""
    lines = log.strip().splitlines()
    return not lines or (len(lines) == 1 and b'"event":"initialized"' in lines[0])


def _build_protocol_fields(plan: Plan, folder: str) -> dict[str, Any]:
    require_utf8(plan.objective)
    participants = list(dict.fromkeys(_normalize_lines(plan.participants)))
    gates = _normalize_lines(plan.gates)
    fields: dict[str, Any] = {
        "objective": plan.objective.strip(),
        "participants": [{"id": name} for name in participants],
        "completionGates": gates,
    }
    if plan.primary_type is None:
        if plan.primary_file or plan.checklist or plan.mode or plan.directory or plan.repo_root:
            raise AcpOperationError(
                "the deliverable file, checklist, mode, directory and repoRoot options are for "
                "ACP v2; also set a primary deliverable type"
            )
        return fields
    if len(participants) < 2 or not gates:
        raise AcpOperationError(
            "a v2 collaboration needs at least two participants and a completion gate; "
            f"got participants {format_value(participants)} and gates {format_value(gates)}"
        )

    fields |= {"protocol": "acp", "schemaVersion": 2, "objectiveGates": gates}
    fields["completionGates"] = [{"source": "objective", "text": gate} for gate in gates]
    fields["deliverables"] = _build_deliverable_fields(plan, participants[0])
    if plan.repo_root:
        fields["repoRoot"] = plan.repo_root
    primary = parse_valid_protocol(fields, folder)[1].deliverables[0]
    generated_gates = (gate.format(ref=primary.ref, type=primary.type) for gate in _GENERATED_GATES)
    fields["completionGates"] += [
        {"source": "generated", "text": gate} for gate in _normalize_lines(generated_gates)
    ]
    return fields


def _build_deliverable_fields(plan: Plan, owner: str) -> dict[str, Any]:
    if plan.primary_type == CUSTOM_TYPE and not plan.primary_file:
        raise AcpOperationError(
            f"primary deliverable type {CUSTOM_TYPE!r} has no default file name; specify one"
        )
    return {
        "mode": "internal" if plan.mode is None else plan.mode,
        "dir": "deliverables" if plan.directory is None else plan.directory,
        "owner": owner,
        "coAuthors": [],
        "primary": {
            "type": plan.primary_type,
            "file": plan.primary_file or f"{plan.primary_type}.md",
            "checklist": _normalize_lines(plan.checklist),
        },
        "supporting": [],
        "attachments": [],
    }


def _normalize_lines(values: Iterable[str]) -> list[str]:
    """Return the stripped, non-blank `values`. Each must fit on one line of Markdown."""
    lines = [value.strip() for value in values if value.strip()]
    require_utf8(*lines)
    for line in lines:
        if "\n" in line or "\r" in line:
            raise AcpOperationError(f"{line!r} must be on one line; remove the line break")
    return lines
