"""Git's paths, which are bytes, as text that JSON can carry."""

import re
from collections.abc import Sequence

_ESCAPED_BYTE = re.compile(rb'[^ -~]|["\\]')
_OCTAL_ESCAPE = re.compile(rb"\\([0-3][0-7]{2})")
_MAX_LISTED_PATHS = 5


def format_path(path: bytes) -> str:
    """Return `path` as text: itself if it is UTF-8, else quoted, with octal escapes."""
    text = path.decode(errors="replace")
    if text.encode() == path and not text.startswith('"'):
        return text
    escaped = _ESCAPED_BYTE.sub(lambda match: b"\\%03o" % match[0][0], path)
    return f'"{escaped.decode()}"'


def parse_path(text: str) -> bytes:
    """Return the bytes that `format_path` turned into `text`."""
    if not text.startswith('"'):
        return text.encode()
    return _OCTAL_ESCAPE.sub(lambda match: bytes([int(match[1], 8)]), text[1:-1].encode())


def is_safe_path(path: bytes) -> bool:
    """Return whether `path` stays inside a worktree and outside its git directory."""
    return {b"", b".", b"..", b".git"}.isdisjoint(path.lower().split(b"/"))


def format_path_list(paths: Sequence[bytes]) -> str:
    """Return the first of `paths` for a message, with the count of the rest."""
    listed = ", ".join(map(format_path, paths[:_MAX_LISTED_PATHS]))
    omitted_count = len(paths) - _MAX_LISTED_PATHS
    return f"{listed} and {omitted_count:,} more" if omitted_count > 0 else listed
