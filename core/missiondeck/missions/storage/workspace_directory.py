"""Locating a workspace and its store. Keep the imports light: many callers find none.

Outside git, the store is in the workspace's `.missiondeck/`. In a git project it is under the git
common directory, where `git clean` and `git stash` do not reach it and every worktree finds it.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from missiondeck.common.filesystem import StrPath, UnreadableFileError
from missiondeck.common.versioned_file import DamagedFileError, JsonFormat
from missiondeck.git.discovery import (
    GitLocation,
    find_main_work_tree,
    list_git_locations,
    read_git_location,
)
from missiondeck.missions.storage.store_directory import MANIFEST_FILE_NAME, has_store
lazy from missiondeck.common.discovery import walk_directories

WORKSPACE_DIRECTORY_NAME = ".missiondeck"
# In a store under a git directory: the owner's checkout.
CHECKOUT_FILE_NAME = "checkout.json"
# In the `.missiondeck/` of a subdirectory: its store, so that it is found after a rename.
LINK_FILE_NAME = "link.json"

_SUBDIRECTORY_STORES = "missiondeck/subdirectories"
_TOP_LEVEL_STORE = "missiondeck/workspace"
_MANIFEST_FORMAT = JsonFormat("Restore it from a backup.")
_LINK_FORMAT = JsonFormat("Delete it: it is rebuilt.")


class WorkspaceManifest(NamedTuple):
    # Identifies this checkout among those that share a store.
    host_id: str
    # None for the SQLite file beside the manifest.
    store_url: str | None


class PathLink(NamedTuple):
    """One half of the link between a checkout and its store. Both halves have the same token."""

    path: Path
    token: str


class WorkspaceLocation(NamedTuple):
    # The workspace's directory in the owner's checkout.
    root: Path
    # The matching directory in the worktree from which the workspace was found.
    worktree_root: Path
    store_directory: Path
    # Where the store belongs. It differs from `store_directory` until the store has been moved.
    target_directory: Path

    @property
    def manifest_path(self) -> Path:
        return self.store_directory / MANIFEST_FILE_NAME

    @property
    def copy_directory(self) -> Path:
        """`.missiondeck/`, which holds the copies of Approvals and receipts."""
        return self.root / WORKSPACE_DIRECTORY_NAME


def find_workspace(start: StrPath = ".") -> WorkspaceLocation | None:
    """Return the nearest workspace at or above `start`."""
    start = Path(start).resolve()
    repositories = _list_trusted_repositories(start)
    for directory in (start, *start.parents):
        if location := _locate_existing(directory, repositories):
            return location
        if repositories and repositories[0].work_tree == directory:
            del repositories[0]
    return None


def find_workspace_root(start: StrPath = ".") -> Path | None:
    """Return the root, in the owner's checkout, of the nearest workspace at or above `start`."""
    location = find_workspace(start)
    return location.root if location else None


def locate_workspace(directory: Path) -> WorkspaceLocation:
    """Return the workspace at the real path `directory`, or where a new one would be created."""
    repositories = _list_trusted_repositories(directory)
    if location := _locate_existing(directory, repositories):
        return location
    target = directory / WORKSPACE_DIRECTORY_NAME
    if repositories:
        relative_path = directory.relative_to(repositories[0].work_tree)
        target = _get_store_path(repositories[0].common_directory, relative_path)
    return WorkspaceLocation(directory, directory, target, target)


def list_workspaces(
    directory: StrPath, candidates: Iterable[StrPath] | None = None
) -> list[WorkspaceLocation]:
    """Return the workspaces at or below `directory`, also those whose `.missiondeck/` is deleted.

    `candidates` replaces the directory walk. It must include each directory below `directory`
    that has an entry in `WORKSPACE_MARKERS`.
    """
    directory = Path(directory).resolve()
    if candidates is None:
        candidates = (
            listing.path
            for listing in walk_directories(str(directory))
            if listing.has_workspace_marker
        )
    paths = {directory, *map(Path, candidates)}
    repositories = {*list_git_locations(directory), *filter(None, map(read_git_location, paths))}
    for repository in repositories:
        paths.update(_list_stored_subdirectories(repository))
    locations: dict[Path, WorkspaceLocation] = {}
    for path in sorted(paths):
        if not path.is_relative_to(directory):
            continue
        location = _locate_existing(path, _list_trusted_repositories(path))
        if location and (path == location.root or location.root not in locations):
            locations[location.root] = location
    return list(locations.values())


def list_enclosing_directories(location: WorkspaceLocation) -> list[Path]:
    """Return the workspace's directory and its ancestors, in each checkout that is known."""
    roots = [location.root, location.worktree_root]
    for repository in list_git_locations(location.root)[:1]:
        if main_work_tree := find_main_work_tree(repository):
            roots.append(main_work_tree / location.root.relative_to(repository.work_tree))
    return list(dict.fromkeys(path for root in roots for path in (root, *root.parents)))


def read_manifest(directory: Path) -> WorkspaceManifest:
    path = directory / MANIFEST_FILE_NAME
    fields = _MANIFEST_FORMAT.read(path)
    if fields is None:
        raise UnreadableFileError(path, "does not exist. Run: missiondeck init", is_missing=True)
    host_id, store_url = fields.get("host"), fields.get("store")
    if not isinstance(host_id, str):
        raise _MANIFEST_FORMAT.build_damage_error(path, "'host' is not a string")
    if not isinstance(store_url, str | None):
        raise _MANIFEST_FORMAT.build_damage_error(path, "'store' is not a string or null")
    return WorkspaceManifest(host_id, store_url)


def write_manifest(directory: Path, manifest: WorkspaceManifest) -> None:
    fields = {"host": manifest.host_id, "store": manifest.store_url}
    _MANIFEST_FORMAT.write(directory / MANIFEST_FILE_NAME, fields, mode=0o600, indent=2)


def read_link(path: Path) -> PathLink | None:
    """Return the link in the file `path`, or None if it is missing or damaged."""
    try:
        fields = _LINK_FORMAT.read(path) if os.path.lexists(path) else None
    except DamagedFileError, UnreadableFileError:
        return None
    match fields:
        case {"path": str(linked_path), "token": str(token)} if "\0" not in linked_path:
            return PathLink(Path(linked_path), token)
    return None


def write_link(path: Path, link: PathLink) -> None:
    _LINK_FORMAT.write(path, {"path": str(link.path), "token": link.token}, mode=0o600, indent=2)


def _list_trusted_repositories(directory: Path) -> list[GitLocation]:
    """Omit another user's repository, such as one in /tmp, as git's `safe.directory` does."""
    return [
        repository
        for repository in list_git_locations(directory)
        if (owner_id := _read_owner_id(repository.common_directory)) == os.geteuid()
        or owner_id == _read_owner_id(directory)
    ]


def _read_owner_id(path: Path) -> int | None:
    """Return the uid that owns `path` or, if that does not exist, its nearest ancestor."""
    for ancestor in (path, *path.parents):
        try:
            return ancestor.stat().st_uid
        except OSError:
            continue
    return None


def _locate_existing(
    directory: Path, repositories: Sequence[GitLocation]
) -> WorkspaceLocation | None:
    """Return the workspace at `directory`. `repositories` contain it, innermost first."""
    if not repositories:
        store = _find_unmoved_store(directory, ())
        target = directory / WORKSPACE_DIRECTORY_NAME
        return WorkspaceLocation(directory, directory, store, target) if store else None
    repository, *outer_repositories = repositories
    relative_path = directory.relative_to(repository.work_tree)
    target = _get_store_path(repository.common_directory, relative_path)
    # The old locations are read before the new ones, so that a concurrent move is not missed.
    unmoved_store = _find_unmoved_store(directory, outer_repositories)
    if not repository.is_linked:
        if has_store(target):
            root = _find_owner_checkout(target, repository, relative_path) or directory
            return WorkspaceLocation(root, directory, target, target)
        if unmoved_store is None:
            return None
        return WorkspaceLocation(directory, directory, unmoved_store, target)

    main_work_tree = find_main_work_tree(repository)
    main_root = main_work_tree / relative_path if main_work_tree else directory
    shared_location = None
    if main_work_tree and (main_store := _find_unmoved_store(main_root, ())):
        shared_location = WorkspaceLocation(main_root, directory, main_store, target)
    if has_store(target):
        root = _find_owner_checkout(target, repository, relative_path) or main_root
        shared_location = WorkspaceLocation(root, directory, target, target)
    # A workspace that was created separately in this worktree stays separate.
    own_target = _get_store_path(repository.git_directory, relative_path)
    if has_store(own_target):
        return WorkspaceLocation(directory, directory, own_target, own_target)
    if unmoved_store:
        target = own_target if shared_location else target
        return WorkspaceLocation(directory, directory, unmoved_store, target)
    return shared_location


def _find_unmoved_store(root: Path, outer_repositories: Sequence[GitLocation]) -> Path | None:
    """Return the store of `root` from before a `git init`, a rename or an upgrade."""
    copy_directory = root / WORKSPACE_DIRECTORY_NAME
    for outer in outer_repositories:
        store = _get_store_path(outer.common_directory, root.relative_to(outer.work_tree))
        if has_store(store):
            return store
    if not os.path.lexists(copy_directory):
        return None
    if has_store(copy_directory):
        return copy_directory
    link = read_link(copy_directory / LINK_FILE_NAME)
    if link is None or not has_store(link.path):
        return None
    # A copy of the directory has the link too, but must not take the store from the original.
    checkout = read_link(link.path / CHECKOUT_FILE_NAME)
    is_renamed = (
        checkout is not None
        and checkout.token == link.token
        and (checkout.path == root or not os.path.isdir(checkout.path))
    )
    return link.path if is_renamed else None


def _find_owner_checkout(store: Path, repository: GitLocation, relative_path: Path) -> Path | None:
    """Return the recorded root, unless the repository has been moved or copied since."""
    if (checkout := read_link(store / CHECKOUT_FILE_NAME)) is None:
        return None
    parts = checkout.path.parts
    work_tree = Path(*parts[: len(parts) - len(relative_path.parts)]).resolve()
    location = read_git_location(work_tree)
    if location and location.common_directory == repository.common_directory:
        return work_tree / relative_path
    return None


def _get_store_path(git_directory: Path, relative_path: Path) -> Path:
    if not relative_path.parts:
        return git_directory / _TOP_LEVEL_STORE
    return git_directory / _SUBDIRECTORY_STORES / relative_path / WORKSPACE_DIRECTORY_NAME


def _list_stored_subdirectories(repository: GitLocation) -> Iterator[Path]:
    for git_directory in {repository.common_directory, repository.git_directory}:
        stores_directory = git_directory / _SUBDIRECTORY_STORES
        for parent, directory_names, _ in stores_directory.walk():
            if WORKSPACE_DIRECTORY_NAME in directory_names:
                directory_names.remove(WORKSPACE_DIRECTORY_NAME)
                yield repository.work_tree / parent.relative_to(stores_directory)
