"""Locating the git directories of a path without starting git."""

import os
from pathlib import Path
from typing import NamedTuple

from missiondeck.common.filesystem import StrPath, UnreadableFileError, read_bytes

_MAX_POINTER_BYTES = 64 * 1024


class GitLocation(NamedTuple):
    """The real paths of one worktree."""

    work_tree: Path
    git_directory: Path
    # Shared by all worktrees of the repository: objects, refs and configuration.
    common_directory: Path

    @property
    def is_linked(self) -> bool:
        return self.git_directory != self.common_directory


def find_git_location(start: StrPath) -> GitLocation | None:
    """Return the innermost worktree that contains `start`, or None if there is none."""
    return next(iter(list_git_locations(Path(start).resolve())), None)


def list_git_locations(real_path: Path) -> list[GitLocation]:
    """Return every worktree that contains `real_path`, innermost first."""
    return list(filter(None, map(read_git_location, (real_path, *real_path.parents))))


def find_main_work_tree(location: GitLocation) -> Path | None:
    """Return the repository's main worktree, or None if `location` does not lead to one."""
    if not location.is_linked:
        return location.work_tree
    common_directory = location.common_directory
    return common_directory.parent if common_directory.name == ".git" else None


def read_git_location(work_tree: Path) -> GitLocation | None:
    """Return the worktree whose top-level directory is `work_tree`, or None if it is not one."""
    entry = work_tree / ".git"
    if not os.path.lexists(entry):
        return None
    git_directory = entry.resolve() if entry.is_dir() else _read_pointer(entry, b"gitdir: ")
    if git_directory is None or not os.path.lexists(git_directory / "HEAD"):
        return None
    common_directory = _read_pointer(git_directory / "commondir") or git_directory
    return GitLocation(work_tree, git_directory, common_directory)


def _read_pointer(path: Path, prefix: bytes = b"") -> Path | None:
    """Return the directory that the file at `path` names after `prefix`."""
    try:
        content = read_bytes(path, _MAX_POINTER_BYTES).rstrip(b"\r\n")
    except UnreadableFileError:
        return None
    if not content.startswith(prefix) or b"\0" in content:
        return None
    return (path.parent / os.fsdecode(content.removeprefix(prefix))).resolve()
