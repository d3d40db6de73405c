"""The supervisor's notes to the participants. They do not enter the event log or end a round."""

import os
import re
from datetime import UTC, datetime
from typing import NamedTuple

from missiondeck.acp.constants import NOTES_FILE, format_value
from missiondeck.acp.folder import read_folder_with_retry
from missiondeck.acp.preconditions import (
    AcpOperationError,
    require_participant,
    require_readable_state,
    require_utf8,
)
from missiondeck.acp.validation.events import format_acp_timestamp
from missiondeck.acp.validation.state_machine import FINAL_PHASES
from missiondeck.acp.validation.syntax import decode_document, split_sections
from missiondeck.common.filesystem import (
    StrPath,
    UnreadableFileError,
    lock_directory,
    read_bytes,
    write_atomically,
)

# Every turn repeats the notes, so their total size is a cost to each agent's context.
MAX_NOTES_BYTES = 16_000
_MAX_READ_BYTES = 1 << 20

_FILE_TITLE = "# Notes from the supervisor"
_HEADING_PATTERN = r"\S+ - after seq (\d{1,15})(?: - to (.+))?"


class SupervisorNote(NamedTuple):
    text: str
    after_seq: int | None = None
    """The seq of the last event when the note was written, if its heading states one."""
    recipient: str | None = None
    """None addresses every participant."""

    def to_json(self) -> dict[str, object]:
        return {"text": self.text, "afterSeq": self.after_seq, "to": self.recipient}


def add_note(path: StrPath, text: str, recipient: str | None = None) -> SupervisorNote:
    """Append a note for `recipient` (default: every participant) to the folder at `path`."""
    require_utf8(text)
    if not (text := decode_document(text.encode()).strip()):
        raise AcpOperationError("the note is blank; state what the agents must know")
    require_readable_state(read_folder_with_retry(path))
    with lock_directory(path):
        collaboration = read_folder_with_retry(path)
        if collaboration.phase in FINAL_PHASES:
            raise AcpOperationError(
                f"{collaboration.path} is {collaboration.phase}, so no agent would read the note; "
                "start a new round instead"
            )
        note = SupervisorNote(text, len(collaboration.events), recipient)
        if recipient is not None:
            require_participant(collaboration, recipient)
            if recipient.splitlines() != [recipient.strip()]:
                raise AcpOperationError(
                    f"the id {format_value(recipient)} does not fit in a heading; "
                    "address the note to every participant"
                )
        notes_path = f"{collaboration.path}/{NOTES_FILE}"
        content = _read_notes_file(notes_path) or f"{_FILE_TITLE}\n".encode()
        content += _format_section(note).encode()
        if len(content) > MAX_NOTES_BYTES:
            raise AcpOperationError(
                f"{notes_path} would have {len(content):,} bytes, and the limit is "
                f"{MAX_NOTES_BYTES:,}; shorten the note, or delete older notes from that file"
            )
        write_atomically(notes_path, content)
    return note


def read_notes(folder: str, participant: str | None = None) -> tuple[SupervisorNote, ...]:
    """Return the notes in `folder` that address `participant` (default: any), oldest first."""
    try:
        content = _read_notes_file(f"{folder}/{NOTES_FILE}")
    except UnreadableFileError as error:
        # An exception would stop the agents' loop, and silence would hide the supervisor's text.
        return (SupervisorNote(f"{NOTES_FILE} {error.reason}. Tell the supervisor."),)
    if not content:
        return ()
    text = decode_document(content, "replace").lstrip().removeprefix(_FILE_TITLE)
    # The empty heading makes a note of any text that was typed above the first one.
    sections = split_sections(f"## \n{text}")
    notes = (_parse_section(title, body) for title, body in sections)
    return tuple(
        note
        for note in notes
        if note.text and (participant is None or note.recipient in (None, participant))
    )


def _read_notes_file(path: str) -> bytes:
    return (
        read_bytes(path, _MAX_READ_BYTES, follow_symlinks=False) if os.path.lexists(path) else b""
    )


def _format_section(note: SupervisorNote) -> str:
    suffix = "" if note.recipient is None else f" - to {note.recipient}"
    heading = f"{format_acp_timestamp(datetime.now(UTC))} - after seq {note.after_seq}{suffix}"
    # As a block quote, a heading in the text cannot start another note.
    quoted_lines = "".join(f"> {line}".rstrip() + "\n" for line in note.text.split("\n"))
    return f"\n## {heading}\n\n{quoted_lines}"


def _parse_section(title: str, body: str) -> SupervisorNote:
    lines = (line[1:].removeprefix(" ") if line[:1] == ">" else line for line in body.split("\n"))
    text = "\n".join(map(str.rstrip, lines)).strip()
    if match := re.fullmatch(_HEADING_PATTERN, title):
        return SupervisorNote(text, int(match[1]), match[2])
    return SupervisorNote(f"{title}\n{text}".strip())  # A section that was added in an editor.
