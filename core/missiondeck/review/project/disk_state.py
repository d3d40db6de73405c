"""Reading the current state of a submitted path, without leaving the project."""

import hashlib
import os
import unicodedata
from collections.abc import Collection
from typing import NamedTuple

from missiondeck.common.filesystem import MAX_LOG_BYTES, UnreadableFileError, open_regular_file
from missiondeck.missions.protocol.references import ArtifactRef


class FileDifference(NamedTuple):
    # Completes a sentence that starts with the path.
    reason: str
    # Identifies the current content, so that a waiver does not cover a later edit.
    fingerprint: str = ""
    is_missing: bool = False


def find_file_difference(
    root: str, path: str, versions: Collection[ArtifactRef]
) -> FileDifference | None:
    """Return how `path` in the real directory `root` differs, or None if it is one of `versions`.

    No symbolic link is followed: a submitted name is always that of a regular file.
    """
    if not is_project_path(path):
        return FileDifference("is not a path in the project", is_missing=True)
    disk_path = locate_file(root, path)
    if (real_path := os.path.realpath(disk_path)) != disk_path:
        return FileDifference("now resolves through a symbolic link", real_path)
    if not os.path.lexists(disk_path) and not _has_inaccessible_parent(disk_path):
        return FileDifference("is missing", is_missing=True)
    try:
        descriptor, status = open_regular_file(disk_path, follow_symlinks=False)
        with open(descriptor, "rb") as stream:
            if status.st_size > max(MAX_LOG_BYTES, *(ref.size or 0 for ref in versions)):
                return FileDifference("differs", f"{status.st_size} {status.st_mtime_ns}")
            content_hash = f"sha256:{hashlib.file_digest(stream, 'sha256').hexdigest()}"
    except UnreadableFileError as error:
        return FileDifference(error.reason)
    except OSError as error:
        return FileDifference(f"cannot be read: {error.strerror}")
    is_submitted = any(ref.hash == content_hash for ref in versions)
    return None if is_submitted else FileDifference("differs", content_hash)


def is_project_path(path: str) -> bool:
    """Return whether `path` is relative and normalized, and so cannot leave its root."""
    return "\0" not in path and {"", ".", ".."}.isdisjoint(path.split("/"))


def locate_file(root: str, path: str) -> str:
    """Return `path` in `root`, in the Unicode normal form that exists. A copy may change it."""
    spellings = (path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path))
    candidates = [os.path.join(root, spelling) for spelling in dict.fromkeys(spellings)]
    return next(filter(os.path.lexists, candidates), candidates[0])


def _has_inaccessible_parent(path: str) -> bool:
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, PermissionError)
    return False
