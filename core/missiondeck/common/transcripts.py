"""The transcript of a run: bounded, private JSON Lines files that a reader can follow."""

import json
import logging
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple, get_args

from missiondeck.common.filesystem import MEGABYTE

logger = logging.getLogger(__name__)

EntryKind = Literal["prompt", "message", "tool", "output", "plan", "permission", "notice", "fault"]

# A file of this size replaces the previous file, so a transcript has about twice this at most.
MAX_FILE_BYTES = 2 * MEGABYTE
MAX_ENTRY_LENGTH = 50_000

_FILE_NAME = "transcript.jsonl"
_PREVIOUS_FILE_NAME = "transcript.jsonl.1"
_ENTRY_KINDS = get_args(EntryKind)


class TranscriptEntry(NamedTuple):
    time: float
    kind: EntryKind
    text: str  # Not sanitized.


class TranscriptWriter:
    def __init__(self, directory: Path) -> None:
        self._path = directory / _FILE_NAME
        # An earlier write, also of a killed process, may have left an incomplete line.
        self._prefix = b"\n"

    def append_entry(self, kind: EntryKind, text: str) -> None:
        """Append an entry, or drop it if the file cannot be written."""
        record = {"time": round(time.time(), 3), "kind": kind, "text": truncate_text(text)}
        line = self._prefix + json.dumps(record).encode() + b"\n"
        self._prefix = b"\n"
        try:
            with open(self._path, "ab", buffering=0, opener=_open_private_file) as stream:
                if stream.write(line) == len(line):
                    self._prefix = b""
                if stream.tell() >= MAX_FILE_BYTES:
                    self._path.replace(self._path.with_name(_PREVIOUS_FILE_NAME))
        except OSError as error:
            logger.debug("Dropped a transcript entry for %s: %s", self._path, error)


class TranscriptReader:
    def __init__(self, directory: Path) -> None:
        self._paths = (directory / _PREVIOUS_FILE_NAME, directory / _FILE_NAME)
        # The number of bytes already read, by inode and first line. Inodes are reused.
        self._offsets: dict[tuple[int, bytes], int] = {}
        self._fingerprints: list[tuple[int, int, int]] = []

    def read_new(self) -> list[TranscriptEntry]:
        """Return the entries appended since the last call, or all of them on the first call."""
        fingerprints = []
        for path in self._paths:
            with suppress(OSError):
                status = path.stat()
                fingerprints.append((status.st_ino, status.st_size, status.st_mtime_ns))
        if fingerprints == self._fingerprints:
            return []
        self._fingerprints = fingerprints
        chunks: dict[tuple[int, bytes], bytes] = {}
        # Newest first, so that a concurrent rotation cannot reorder entries.
        for path in reversed(self._paths):
            with suppress(OSError), path.open("rb") as stream:
                if (key := _read_file_key(stream)) and key not in chunks:
                    stream.seek(self._offsets.get(key, 0))
                    content = stream.read(2 * MAX_FILE_BYTES)
                    chunks[key] = content[: content.rfind(b"\n") + 1]
        self._offsets = {key: self._offsets.get(key, 0) + len(chunks[key]) for key in chunks}
        lines = b"".join(reversed(chunks.values())).splitlines()
        return [entry for entry in map(_parse_entry, lines) if entry]


def join_messages(entries: Iterable[TranscriptEntry]) -> list[TranscriptEntry]:
    """Concatenate consecutive `message` entries, which are chunks of one stream."""
    joined = []
    for kind, group in groupby(entries, key=lambda entry: entry.kind):
        members = list(group)
        if kind == "message":
            members = [members[0]._replace(text="".join(entry.text for entry in members))]
        joined += members
    return joined


def truncate_text(text: str, max_length: int = MAX_ENTRY_LENGTH) -> str:
    """Return `text` without its middle, and with a notice of that, if it exceeds `max_length`."""
    if len(text) <= max_length:
        return text
    half = max_length // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters omitted]\n{text[-half:]}"


def _open_private_file(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _read_file_key(stream: BinaryIO) -> tuple[int, bytes] | None:
    # No record is shorter than this prefix, which includes the first record's time.
    prefix = stream.read(32)
    return (os.fstat(stream.fileno()).st_ino, prefix) if len(prefix) == 32 else None


def _parse_entry(line: bytes) -> TranscriptEntry | None:
    with suppress(ValueError, RecursionError):
        match json.loads(line):
            case {"time": float(seconds), "kind": kind, "text": str(text)} if kind in _ENTRY_KINDS:
                return TranscriptEntry(seconds, kind, text)
    return None
