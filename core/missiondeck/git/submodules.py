"""Submodules: finding edits that a commit cannot hold, and checking out their files."""

import os
from collections.abc import Iterator
from pathlib import Path

from missiondeck.git.paths import format_path_list
from missiondeck.git.private import GITLINK_MODE, PrivateRepository, open_private_repository
from missiondeck.git.process import GitError
from missiondeck.git.repository import ProjectRepository
from missiondeck.git.snapshot import check_out_tree, list_dirty_paths


def list_submodules(private: PrivateRepository, tree: str) -> dict[bytes, str]:
    """Return the commit of each submodule of `tree`, by path."""
    listing = private.git.read_fields("ls-tree", "-r", "-d", "-z", tree)
    return {
        path: fields.split()[2].decode()
        for fields, _, path in (entry.partition(b"\t") for entry in listing)
        if fields.startswith(GITLINK_MODE.encode())
    }


def require_clean_submodules(private: PrivateRepository, work_tree: Path, tree: str) -> None:
    """Raise `GitError` if a submodule in `work_tree` differs from the commit that `tree` names."""
    if paths := list(_iter_uncommitted_paths(private, work_tree, tree)):
        raise GitError(
            f"{format_path_list(paths)} changed inside a submodule, and a commit records only the "
            "submodule's own commit. Commit the change in the submodule, or undo it."
        )


def check_out_submodules(
    private: PrivateRepository, tree: str, source: Path, destination: Path
) -> list[bytes]:
    """Fill the submodules of `tree` in `destination`, from their repositories in `source`.

    Return the paths that stay empty, because `source` lacks the repository or the commit.
    """
    missing_paths = []
    for path, commit in list_submodules(private, tree).items():
        name = os.fsdecode(path)
        repository = _find_repository(source / name)
        if repository is None or not repository.find_commit(commit):
            missing_paths.append(path)
            continue
        with open_private_repository(repository) as submodule:
            check_out_tree(submodule, commit, destination / name)
            nested = check_out_submodules(submodule, commit, source / name, destination / name)
        missing_paths += (path + b"/" + nested_path for nested_path in nested)
    return missing_paths


def _iter_uncommitted_paths(
    private: PrivateRepository, work_tree: Path, tree: str
) -> Iterator[bytes]:
    for path, commit in list_submodules(private, tree).items():
        directory = work_tree / os.fsdecode(path)
        if repository := _find_repository(directory):
            with open_private_repository(repository) as submodule:
                changed, untracked = list_dirty_paths(submodule, directory, commit)
                nested = _iter_uncommitted_paths(submodule, directory, commit)
                names = [*changed, *untracked, *nested]
        else:
            names = sorted(os.listdir(bytes(directory))) if directory.is_dir() else []
        yield from (path + b"/" + name for name in names)


def _find_repository(directory: Path) -> ProjectRepository | None:
    """Return the repository whose top level is `directory`, which no symbolic link replaces."""
    if directory.is_symlink() or not os.path.lexists(directory / ".git"):
        return None
    repository = ProjectRepository.find(directory)
    is_top_level = repository and repository.location.work_tree == directory.resolve()
    return repository if is_top_level else None
