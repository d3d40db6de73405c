"""Supervisor operations: stop a collaboration, or start a new round."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from itertools import count
from typing import Any

from missiondeck.acp.collaboration import Collaboration
from missiondeck.acp.constants import (
    CONCLUSION_FILE,
    DECISIONS_FILE,
    FEEDBACK_FILE,
    PROPOSAL_FILE,
    PROTOCOL_FILE,
    READINESS_FILE,
    REVIEW_FILE,
)
from missiondeck.acp.create import (
    FolderExistsError,
    make_directory,
    parse_valid_protocol,
    write_folder,
)
from missiondeck.acp.files.manifest import list_manifest_files
from missiondeck.acp.folder import read_folder_with_retry
from missiondeck.acp.preconditions import AcpOperationError, require_readable_state, require_utf8
from missiondeck.acp.rounds import can_start_new_round
from missiondeck.acp.templates import render_initial_documents
from missiondeck.acp.validation.declaration import ATTACHMENT_ROLE, DeliverableDeclaration
from missiondeck.acp.validation.deliverables import STATUS_PATTERN
from missiondeck.acp.validation.events import PRIMARY_ROLE, SUPPORTING_ROLE, AcpEvent
from missiondeck.acp.validation.protocol import PREVIOUS_ROUND_KEY, ProtocolFile
from missiondeck.acp.writer import append_event
from missiondeck.common.filesystem import (
    StrPath,
    UnreadableFileError,
    open_regular_file,
    read_bytes,
    write_atomically,
)

STOP_WARNING = "The blocked phase is final: only a new round can follow."

_ROUND_SUFFIX_PATTERN = re.compile(r"-(round-(\d{1,9}))$")
_FEEDBACK_ITEM = f"[unresolved] The supervisor's feedback in {FEEDBACK_FILE} needs an answer."


def stop(path: StrPath, reason: str, participant: str | None = None) -> AcpEvent:
    """Append a `blocked` event with `reason` to the folder at `path`.

    Only participants may send events, so the sender is `participant` (default: the owner).
    """
    if not reason.strip():
        raise AcpOperationError(f"reason {reason!r} is blank; state why the agents are stopped")
    collaboration = read_folder_with_retry(path)
    require_readable_state(collaboration)
    if collaboration.phase == "blocked":
        raise AcpOperationError(
            f"{collaboration.path} is already blocked; start a new round instead"
        )
    sender = participant or collaboration.owner or collaboration.participants[0]
    summary = f"Stopped by the supervisor (not by {sender}): {reason.strip()}"
    return append_event(path, sender, "blocked", summary, reply_to="last")


def find_next_round_path(path: StrPath) -> str:
    """Return an unused sibling of `path`, such as `exports-round-2`, without creating it."""
    return next(
        name for name in _iter_round_paths(os.path.realpath(path)) if not os.path.lexists(name)
    )


def start_new_round(path: StrPath, feedback: str, new_path: StrPath | None = None) -> str:
    """Copy the finished folder at `path` to a new sibling, and return the sibling's path.

    The old folder is not modified. The call is idempotent: repeating it completes an interrupted
    call, and otherwise changes nothing.
    """
    if not feedback.strip():
        raise AcpOperationError(
            f"feedback {feedback!r} is blank; state what the agents must change"
        )
    require_utf8(feedback)
    previous = read_folder_with_retry(path)
    require_readable_state(previous)
    if not can_start_new_round(previous):
        raise AcpOperationError(
            f"{previous.path} is still in {previous.phase}; stop it before starting a new round"
        )
    previous_round_link = f"../{os.path.basename(previous.path)}"
    feedback_content = os.fsencode(
        f"# The supervisor's feedback on `{previous_round_link}`\n\n{feedback.strip()}\n"
    )
    folder = _select_round_path(previous.path, new_path, feedback_content)
    if os.path.lexists(f"{folder}/{PROTOCOL_FILE}"):
        return folder

    protocol, declaration = parse_valid_protocol(
        _build_round_fields(previous, folder, previous_round_link), folder
    )
    contents = _build_round_documents(previous, protocol, declaration)
    _require_no_deliverable_conflicts(folder, declaration, contents)
    # Written first: a repeated call identifies its own folder by this file.
    make_directory(folder)
    write_atomically(f"{folder}/{FEEDBACK_FILE}", feedback_content)
    if declaration.root == folder:
        _copy_attachments(previous, folder)
    summary = f"The supervisor opened a new round after {previous_round_link}; see {FEEDBACK_FILE}."
    with suppress(FolderExistsError):
        write_folder(folder, protocol, declaration, contents, summary, previous.owner)
    return folder


def _iter_round_paths(folder: str) -> Iterator[str]:
    suffix_match = _ROUND_SUFFIX_PATTERN.search(folder)
    stem = _ROUND_SUFFIX_PATTERN.sub("", folder)
    return (
        f"{stem}-round-{number}"
        for number in count(int(suffix_match[2]) + 1 if suffix_match else 2)
    )


def _select_round_path(
    previous_path: str, requested_path: StrPath | None, feedback_content: bytes
) -> str:
    if requested_path is None:
        return next(
            path
            for path in _iter_round_paths(previous_path)
            if _is_path_available(path, feedback_content)
        )
    folder = os.path.realpath(requested_path)
    if os.path.dirname(folder) != os.path.dirname(previous_path):
        raise AcpOperationError(
            f"{folder} is not a sibling of {previous_path}; "
            f"choose a path in {os.path.dirname(previous_path)}"
        )
    if not _is_path_available(folder, feedback_content):
        raise AcpOperationError(f"{folder} is already in use; choose another name")
    return folder


def _is_path_available(folder: str, feedback_content: bytes) -> bool:
    """Return whether `folder` is absent, empty, or was created for the same `feedback_content`."""
    if os.path.islink(folder) or not os.path.isdir(folder):
        return not os.path.lexists(folder)
    try:
        return read_bytes(f"{folder}/{FEEDBACK_FILE}", follow_symlinks=False) == feedback_content
    except UnreadableFileError:
        return all(name.startswith(f".{FEEDBACK_FILE}.") for name in os.listdir(folder))


def _build_round_fields(
    previous: Collaboration, folder: str, previous_round_link: str
) -> dict[str, Any]:
    parse_valid_protocol(previous.protocol, previous.path)
    fields = deepcopy(previous.protocol)
    fields[PREVIOUS_ROUND_KEY] = previous_round_link
    if not previous.deliverables:
        return fields
    declaration, has_shared_root = fields["deliverables"], previous.root != previous.path
    if "repoRoot" in fields:
        fields["repoRoot"] = os.path.relpath(previous.root, folder) if has_shared_root else "."
    suffix_match = _ROUND_SUFFIX_PATTERN.search(folder)
    suffix = suffix_match[1] if suffix_match else os.path.basename(folder)
    for entry in (declaration[PRIMARY_ROLE], *(declaration.get(SUPPORTING_ROLE) or ())):
        entry.pop("frozen", None)
        if has_shared_root:
            # The previous round's freeze hash covers the old file, so it must not change.
            entry["file"] = (
                f"{_ROUND_SUFFIX_PATTERN.sub('', entry['file'].removesuffix('.md'))}-{suffix}.md"
            )
    return fields


def _build_round_documents(
    previous: Collaboration, protocol: ProtocolFile, declaration: DeliverableDeclaration
) -> dict[str, bytes]:
    items = [f"[{item.status}] {item.text}" for item in previous.readiness.items]
    texts = render_initial_documents(protocol, declaration.deliverables, [_FEEDBACK_ITEM, *items])
    texts |= {
        name: previous.get_text(name)
        for name in (PROPOSAL_FILE, DECISIONS_FILE)
        if name in previous.documents
    }
    for old_deliverable, new_deliverable in zip(
        previous.deliverables, declaration.deliverables, strict=True
    ):
        if old_deliverable.role != ATTACHMENT_ROLE and old_deliverable.ref in previous.documents:
            texts[new_deliverable.ref] = STATUS_PATTERN.sub(
                "\nStatus: Draft", "\n" + previous.get_text(old_deliverable.ref), 1
            )[1:]
            for name in (PROPOSAL_FILE, DECISIONS_FILE):
                texts[name] = texts[name].replace(old_deliverable.ref, new_deliverable.ref)
    contents = {name: text.encode("utf-8", "replace") for name, text in texts.items()}
    # These documents refer to the previous log. They are reset, with copies for reference.
    archived_names = (
        name
        for name in (REVIEW_FILE, READINESS_FILE, CONCLUSION_FILE)
        if name in previous.documents
    )
    return contents | {
        f"previous-round/{name}": previous.documents[name] for name in archived_names
    }


def _require_no_deliverable_conflicts(
    folder: str, declaration: DeliverableDeclaration, contents: dict[str, bytes]
) -> None:
    for item in declaration.deliverables:
        if item.type and os.path.lexists(item.path) and read_bytes(item.path) != contents[item.ref]:
            raise AcpOperationError(
                f"{item.path} already exists; move it, or choose a name other than {folder}"
            )


def _copy_attachments(previous: Collaboration, folder: str) -> None:
    attachments = [
        attachment for attachment in previous.deliverables if attachment.role == ATTACHMENT_ROLE
    ]
    for name, source_path in list_manifest_files(previous).items():
        for attachment in attachments:
            stem = attachment.ref.rstrip("/")
            if name not in previous.documents and f"{name}/".startswith(f"{stem}/"):
                target_path = (
                    folder + attachment.path.removeprefix(previous.path) + name.removeprefix(stem)
                )
                make_directory(os.path.dirname(target_path))
                descriptor, _ = open_regular_file(source_path, follow_symlinks=False)
                with open(descriptor, "rb") as source_file, open(target_path, "wb") as target_file:
                    shutil.copyfileobj(source_file, target_file)
