"""Confining the paths that agents name to the project.

Directories are compared by device and inode, because one directory can have several spellings: on a
case-insensitive file system, or through a bind mount.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from missiondeck.common.app_dirs import get_data_directory
from missiondeck.common.discovery import WORKSPACE_MARKERS
from missiondeck.common.filesystem import StrPath
from missiondeck.git.discovery import find_git_location, list_git_locations
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.storage.workspace_directory import (
    WORKSPACE_DIRECTORY_NAME,
)

type _FileIdentity = tuple[int, int]


class ProjectPath(NamedTuple):
    path: Path
    # Relative to the workspace's directory in the worktree that contains `path`.
    name: str


def resolve_project_path(root: Path, path: StrPath) -> Path:
    """Return the real path of `path`, which must be inside the checkout at `root`.

    Stores, git directories and the data directory are rejected too, because they contain keys.
    """
    return _confine_path(root, [root], _resolve_real_path(path)).path


def resolve_worktree_path(root: Path, path: StrPath) -> ProjectPath:
    """Like `resolve_project_path`, but accept the same project in any worktree."""
    real_path, roots = _resolve_real_path(path), [root]
    if repository := find_git_location(root):
        relative_root = root.relative_to(repository.work_tree)
        common_identity = _read_identity(repository.common_directory)
        roots += (
            location.work_tree / relative_root
            for location in list_git_locations(real_path)
            if _read_identity(location.common_directory) == common_identity
        )
    return _confine_path(root, roots, real_path)


def is_inside_directory(path: StrPath, directory: Path) -> bool:
    """Return whether `path` is `directory` or is below it. Neither needs to exist."""
    real_path = Path(os.path.realpath(path))
    return real_path.is_relative_to(directory) or not _read_identities([directory]).isdisjoint(
        _read_identities([real_path, *real_path.parents])
    )


def _confine_path(root: Path, allowed_roots: list[Path], real_path: Path) -> ProjectPath:
    allowed = {_read_identity(directory): directory for directory in allowed_roots}
    private_directories = [root / WORKSPACE_DIRECTORY_NAME, get_data_directory()]
    private_directories += (location.common_directory for location in list_git_locations(root))
    private_identities = _read_identities(private_directories)
    is_private = False
    for ancestor in (real_path, *real_path.parents):
        identity = _read_identity(ancestor)
        if identity and identity in allowed:
            if is_private:
                raise CommandRejectedError(
                    "AUTH_FORBIDDEN",
                    f"{real_path} is git's or missiondeck's own data. Name a project file.",
                )
            relative_path = real_path.relative_to(ancestor)
            return ProjectPath(allowed[identity] / relative_path, relative_path.as_posix())
        # The names cover nested projects, and directories that do not exist yet.
        if identity in private_identities or ancestor.name.casefold() in WORKSPACE_MARKERS:
            is_private = True
    raise CommandRejectedError(
        "AUTH_FORBIDDEN", f"{real_path} is outside the project at {root}. Move or copy it in."
    )


def _resolve_real_path(path: StrPath) -> Path:
    try:
        return Path(os.path.realpath(path))
    except ValueError as error:
        raise CommandRejectedError(
            "INVALID_COMMAND", f"{path} is not a usable path ({error}). Name a project file."
        ) from error


def _read_identity(path: Path) -> _FileIdentity | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _read_identities(paths: Iterable[Path]) -> set[_FileIdentity]:
    return set(filter(None, map(_read_identity, paths)))
