"""JSON encoding of ACP files, and durable modifications of the event log."""

import errno
import json
import os
import re
import stat
from typing import Any, BinaryIO

from missiondeck.common.filesystem import sync_file, write_atomically

# These are valid in a JSON string, but the reference scripts treat them as line separators.
_LINE_SEPARATOR_ESCAPES = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def encode_event(record: dict[str, Any]) -> bytes:
    return _encode_json_text(json.dumps(record, ensure_ascii=False, separators=(",", ":")))


def encode_protocol(fields: dict[str, Any]) -> bytes:
    return _encode_json_text(json.dumps(fields, ensure_ascii=False, indent=2, sort_keys=True))


def replace_file(path: str, content: bytes) -> None:
    """Atomically replace the file at `path` with `content`, preserving its mode."""
    mode = stat.S_IMODE(os.stat(path).st_mode)
    write_atomically(path, content, mode)
    os.chmod(path, mode)  # The umask must not remove other agents' permissions.


def append_durably(path: str, content: bytes, expected_size: int) -> int | None:
    """Append `content` and return its offset, or None if the file is not `expected_size` long."""
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW)
    with open(descriptor, "ab", buffering=0) as log_file:
        if os.fstat(descriptor).st_size != expected_size:
            return None
        written_count = os.write(descriptor, content)
        offset = log_file.tell() - written_count
        try:
            if written_count < len(content):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            sync_file(descriptor)
        except OSError:
            overwrite_with_spaces(path, offset, content[:written_count])
            raise
        return offset


def read_from_offset(path: str, offset: int) -> bytes:
    with _open_for_update(path) as log_file:
        log_file.seek(offset)
        return log_file.read()


def overwrite_with_spaces(path: str, offset: int, line: bytes) -> None:
    """Overwrite `line` at `offset` with spaces. Unlike a rewrite, this keeps concurrent appends."""
    with _open_for_update(path) as log_file:
        log_file.seek(offset)
        log_file.write(re.sub(rb"[^\r\n]", b" ", line))
        _sync_file(log_file)


def truncate_file(path: str, size: int) -> None:
    with _open_for_update(path) as log_file:
        log_file.truncate(size)
        _sync_file(log_file)


def _open_for_update(path: str) -> BinaryIO:
    return open(os.open(path, os.O_RDWR | os.O_NOFOLLOW), "r+b")


def _sync_file(file: BinaryIO) -> None:
    file.flush()
    sync_file(file.fileno())


def _encode_json_text(text: str) -> bytes:
    # backslashreplace writes a lone surrogate as the JSON escape that it was parsed from.
    return (text.translate(_LINE_SEPARATOR_ESCAPES) + "\n").encode("utf-8", "backslashreplace")
