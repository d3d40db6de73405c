"""Parsing of the `deliverables` object in a v2 protocol.json."""

import os
from typing import Any, NamedTuple

from missiondeck.acp.constants import format_value
from missiondeck.acp.validation.events import PRIMARY_ROLE, SUPPORTING_ROLE
from missiondeck.acp.validation.protocol import MAX_LIST_LENGTH, ProtocolFile

ATTACHMENT_ROLE = "attachment"
CUSTOM_TYPE = "custom"
SECTIONS_BY_TYPE = {
    name: tuple(sections.split(", "))
    for name, sections in {
        "adr": "Status, Context, Decision, Alternatives Considered, Consequences, Follow-ups",
        "design-spec": "Problem, Goals, Non-goals, Proposed Design, Interfaces / Contracts, "
        "Failure Modes, Validation Plan, Open Questions",
        "implementation-plan": "Scope, Phases, Tasks, Dependencies, Rollout / Migration, Tests, "
        "Risks, Exit Criteria",
        "decision-memo": "Question, Recommendation, Options, Tradeoffs, Decision, Next Action",
        "review-report": "Scope, Findings, Risks, Required Changes, Open Questions, Recommendation",
        "test-plan": "Scope, Test Matrix, Fixtures, Automation, Manual Tests, Exit Criteria",
    }.items()
}
DELIVERABLE_TYPES = (*SECTIONS_BY_TYPE, CUSTOM_TYPE)

_RELATIVE_PATH_MESSAGE = "must be a relative path with no `..`"


class DeclaredDeliverable(NamedTuple):
    ref: str
    """The name used in events and documents: `deliverables/adr.md` or `external:adr.md`."""
    role: str
    type: str | None
    path: str
    """The declared path. `Collaboration.paths[ref]` has symbolic links resolved."""
    sections: tuple[str, ...] = ()
    is_marked_frozen: bool = False


class DeliverableDeclaration(NamedTuple):
    root: str
    """The directory that must contain every deliverable."""
    deliverables: tuple[DeclaredDeliverable, ...] = ()


def parse_declaration(protocol: ProtocolFile, folder: str) -> DeliverableDeclaration:
    """Return the deliverables that `protocol` declares for `folder`.

    If any part is invalid, the result is empty and the errors are added to `protocol.findings`.
    """
    empty_declaration = DeliverableDeclaration(folder)
    if protocol.version == 1:
        return empty_declaration
    fields = protocol.fields.get("deliverables")
    if not isinstance(fields, dict):
        protocol.add_error(
            "declaration", "deliverables", f"must be an object, not {format_value(fields)}"
        )
        return empty_declaration

    finding_count = len(protocol.findings)
    root = _resolve_root(protocol, fields.get("mode"), folder)
    if not _is_descendant_path(fields.get("dir")):
        protocol.add_error(
            "declaration", "dir", f"{format_value(fields.get('dir'))} {_RELATIVE_PATH_MESSAGE}"
        )
    entries = _parse_entries(protocol, fields)
    if len(protocol.findings) > finding_count:
        return empty_declaration

    deliverables = tuple(_build_deliverable(role, entry, fields, root) for role, entry in entries)
    document_paths = [item.path for item in deliverables if item.role != ATTACHMENT_ROLE]
    if len(set(document_paths)) != len(document_paths):
        protocol.add_error(
            "declaration", SUPPORTING_ROLE, "files must differ from all other deliverables"
        )
        return empty_declaration
    return DeliverableDeclaration(root, deliverables)


def _resolve_root(protocol: ProtocolFile, mode: object, folder: str) -> str:
    if mode == "external":
        relative_path = protocol.fields.get("repoRoot")
        if isinstance(relative_path, str) and is_relative_path(relative_path):
            root = os.path.realpath(os.path.join(folder, relative_path))
            if os.path.commonpath([root, folder]) == root:
                return root
        message = (
            f"{format_value(relative_path)} must be a relative path to this folder or an ancestor"
        )
        protocol.add_error("declaration", "repoRoot", message)
    elif mode != "internal":
        protocol.add_error(
            "declaration", "mode", f"must be internal or external, not {format_value(mode)}"
        )
    elif "repoRoot" in protocol.fields:
        protocol.add_error("declaration", "repoRoot", "is only for the external mode; remove it")
    return folder


def _parse_entries(protocol: ProtocolFile, fields: dict[str, Any]) -> list[tuple[str, Any]]:
    entries = [(PRIMARY_ROLE, fields.get(PRIMARY_ROLE))]
    if message := _find_entry_error(*entries[0]):
        protocol.add_error("declaration", PRIMARY_ROLE, message)
    for role, key in ((SUPPORTING_ROLE, SUPPORTING_ROLE), (ATTACHMENT_ROLE, "attachments")):
        role_entries = fields.get(key) or []
        if not isinstance(role_entries, list) or len(role_entries) > MAX_LIST_LENGTH:
            protocol.add_error(
                "declaration", key, f"must be a list of at most {MAX_LIST_LENGTH:,} entries"
            )
            continue
        for entry in role_entries:
            if message := _find_entry_error(role, entry):
                protocol.add_error("declaration", key, message)
            entries.append((role, entry))
    return entries


def _find_entry_error(role: str, entry: object) -> str | None:
    if not isinstance(entry, dict):
        return f"needs an object with a file, not {format_value(entry)}"
    file = entry.get("file")
    if not _is_descendant_path(file):
        return f"file {format_value(file)} {_RELATIVE_PATH_MESSAGE}"
    if role == ATTACHMENT_ROLE:
        return None
    if not entry["file"].endswith(".md"):
        return f"file {format_value(file)} must end in .md"
    if entry.get("type") not in DELIVERABLE_TYPES:
        return (
            f"type {format_value(entry.get('type'))} must be one of {', '.join(DELIVERABLE_TYPES)}"
        )
    if role == PRIMARY_ROLE and not _get_required_sections(entry):
        return "of the custom type needs a checklist of section names"
    return None


def _build_deliverable(
    role: str, entry: dict[str, Any], fields: dict[str, Any], root: str
) -> DeclaredDeliverable:
    relative_path = os.path.normpath(f"{fields['dir']}/{entry['file']}")
    ref = f"external:{entry['file']}" if fields["mode"] == "external" else relative_path
    path = f"{root.rstrip('/')}/{relative_path}"
    if role == ATTACHMENT_ROLE:
        return DeclaredDeliverable(ref, role, None, path)
    return DeclaredDeliverable(
        ref, role, entry["type"], path, _get_required_sections(entry), bool(entry.get("frozen"))
    )


def _get_required_sections(entry: dict[str, Any]) -> tuple[str, ...]:
    if entry["type"] != CUSTOM_TYPE:
        return SECTIONS_BY_TYPE[entry["type"]]
    checklist = entry.get("checklist")
    if not isinstance(checklist, list):
        return ()
    return tuple(name.strip() for name in checklist if isinstance(name, str) and name.strip())


def _is_descendant_path(path: object) -> bool:
    return isinstance(path, str) and is_relative_path(path) and ".." not in path.split("/")


def is_relative_path(path: str) -> bool:
    try:
        encoded = os.fsencode(path)
    except UnicodeEncodeError:
        return False
    return bool(path.strip()) and not path.startswith("/") and b"\0" not in encoded
