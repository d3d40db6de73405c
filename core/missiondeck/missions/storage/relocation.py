"""Moving a store to the directory where it belongs, and repairing its surroundings.

Each move has one commit point, before which the source is the store and after which the target
is. Every other step is idempotent and is repeated by the next open, so a kill loses nothing.

On one file system the commit point is a rename of the whole directory. The database, its WAL and
their locks keep their inodes, so open connections are unaffected. Otherwise the store is copied
while no other connection is open, and the commit point is the creation of the copy's manifest.
"""

import errno
import fcntl
import os
import sqlite3
from contextlib import ExitStack, closing, suppress
from pathlib import Path
lazy import logging
lazy import shutil

from missiondeck.common.filesystem import open_atomically, sync_directory, write_atomically
from missiondeck.errors import MissiondeckError
from missiondeck.git.discovery import find_git_location
from missiondeck.missions.storage.blobs import DirectoryBlobStore
from missiondeck.missions.storage.file_locks import LockTimeoutError, lock_file
from missiondeck.missions.storage.store_directory import (
    ARTIFACTS_DIRECTORY_NAME,
    COPY_MARKER_NAME,
    DATABASE_NAME,
    MANIFEST_FILE_NAME,
    has_store,
    read_copy_target,
    restrict_permissions,
)
from missiondeck.missions.storage.workspace_directory import (
    CHECKOUT_FILE_NAME,
    LINK_FILE_NAME,
    WORKSPACE_DIRECTORY_NAME,
    PathLink,
    WorkspaceLocation,
    locate_workspace,
    read_link,
    write_link,
)

GITIGNORE_NAME = ".gitignore"

# The entries of `.missiondeck/` that are not part of the store.
_COPY_NAMES = (GITIGNORE_NAME, "approvals", "receipts", LINK_FILE_NAME)
_DATABASE_FILE_NAMES = tuple(DATABASE_NAME + suffix for suffix in ("", "-wal", "-shm"))
_RENAME_REFUSALS = (errno.EXDEV, errno.EBUSY, errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR)
_MOVE_TIMEOUT_SECONDS = 2


def prepare_location(location: WorkspaceLocation) -> WorkspaceLocation:
    """Move the store if needed and return its location. After a failure it is used in place."""
    restrict_permissions(location.store_directory)
    try:
        if location.store_directory != location.target_directory:
            _move_store(location)
    except (OSError, sqlite3.Error, LockTimeoutError) as error:
        logging.getLogger(__name__).info("%s was not moved: %s", location.store_directory, error)
    if location.store_directory != location.target_directory:
        location = locate_workspace(location.worktree_root)
    try:
        is_in_place = location.store_directory == location.target_directory
        if is_in_place and location.store_directory != location.copy_directory:
            _repair_copy_directory(location)
    except (OSError, MissiondeckError) as error:
        logging.getLogger(__name__).info("%s was not repaired: %s", location.copy_directory, error)
    return location


def create_copy_directory(root: Path) -> Path:
    """Create the `.missiondeck/` of `root`, which git ignores, unless it exists."""
    directory = root / WORKSPACE_DIRECTORY_NAME
    if not os.path.lexists(directory / GITIGNORE_NAME):
        directory.mkdir(0o700, exist_ok=True)
        write_atomically(directory / GITIGNORE_NAME, b"*\n")
    return directory


def record_checkout(store_directory: Path, root: Path) -> str:
    """Record `root` as the owner's checkout, and return the token of the link to it."""
    path = store_directory / CHECKOUT_FILE_NAME
    checkout = read_link(path)
    token = checkout.token if checkout else os.urandom(16).hex()
    if checkout != (root, token):
        write_link(path, PathLink(root, token))
    return token


def create_directories(directory: Path) -> None:
    """Durably create `directory` and its parents, private to the user."""
    if not directory.is_dir():
        create_directories(directory.parent)
        directory.mkdir(0o700, exist_ok=True)
        sync_directory(directory.parent)


def _move_store(location: WorkspaceLocation) -> None:
    source, target = location.store_directory, location.target_directory
    # git deletes only a symlink, not its target, which other directories may share.
    if source.is_symlink() or not all(os.access(path, os.W_OK) for path in (source, source.parent)):
        return
    # Excludes other movers, and processes that are opening a file of the store by its path.
    with lock_file(source / MANIFEST_FILE_NAME, fcntl.LOCK_EX, _MOVE_TIMEOUT_SECONDS):
        if not has_store(source) or has_store(target):
            return
        record_checkout(source, location.root)
        create_directories(target.parent)
        if not _rename_store(source, target):
            _copy_store(source, target)


def _rename_store(source: Path, target: Path) -> bool:
    """Return False if the store has to be copied instead."""
    if read_copy_target(source):
        return False
    try:
        source.rename(target)
    except OSError as error:
        if error.errno not in _RENAME_REFUSALS:
            raise
        return False
    sync_directory(target.parent)
    sync_directory(source.parent)
    return True


def _copy_store(source: Path, target: Path) -> None:
    if (target / DATABASE_NAME).exists() and read_copy_target(source) != target:
        raise FileExistsError(errno.EEXIST, "another database is there", str(target))
    with ExitStack() as stack:
        database = None
        if (source / DATABASE_NAME).exists():
            database = stack.enter_context(
                closing(sqlite3.connect(source / DATABASE_NAME, timeout=0, isolation_level=None))
            )
            # Fails while another connection is open, which would keep writing to the source.
            database.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
        write_atomically(source / COPY_MARKER_NAME, os.fsencode(target), 0o600)
        create_directories(target)
        if database:
            _copy_database(database, target)
        excluded_names = {MANIFEST_FILE_NAME, COPY_MARKER_NAME, *_DATABASE_FILE_NAMES, *_COPY_NAMES}
        for name in sorted(set(os.listdir(source)) - excluded_names):
            _copy_tree(source / name, target / name)
        _copy_tree(source / MANIFEST_FILE_NAME, target / MANIFEST_FILE_NAME)
    _delete_copied_store(source, target)


def _copy_database(database: sqlite3.Connection, target: Path) -> None:
    for name in (*_DATABASE_FILE_NAMES, f"{DATABASE_NAME}-journal"):
        (target / name).unlink(missing_ok=True)  # Left by an interrupted copy.
    (target / DATABASE_NAME).touch(0o600)
    with closing(sqlite3.connect(target / DATABASE_NAME)) as copy:
        copy.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
        database.backup(copy)


def _copy_tree(source: Path, target: Path) -> None:
    if source.is_dir():
        create_directories(target)
        for path in source.iterdir():
            _copy_tree(path, target / path.name)
    elif source.is_file():
        mode = source.stat().st_mode & 0o700
        with source.open("rb") as input_file, open_atomically(target, mode) as output_file:
            shutil.copyfileobj(input_file, output_file)


def _delete_copied_store(source: Path, target: Path) -> None:
    """Delete what `target` has a copy of. The marker goes last, so that this can be resumed."""
    (source / MANIFEST_FILE_NAME).unlink(missing_ok=True)
    sync_directory(source)
    for path in source.iterdir():
        if path.name in _COPY_NAMES or path.name == COPY_MARKER_NAME:
            continue
        if path.name in _DATABASE_FILE_NAMES or os.path.lexists(target / path.name):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
    (source / COPY_MARKER_NAME).unlink(missing_ok=True)


def _repair_copy_directory(location: WorkspaceLocation) -> None:
    """Finish an interrupted move, and rebuild `.missiondeck/` if it was deleted."""
    store = location.store_directory
    token = record_checkout(store, location.root)
    is_deleted = not (location.copy_directory.exists() or (store / GITIGNORE_NAME).exists())
    if is_deleted and _has_stash(location.root):
        return  # After `git stash --all`, `git stash pop` refuses to replace a rebuilt file.
    directory = create_copy_directory(location.root)
    if read_copy_target(directory) == store:
        _delete_copied_store(directory, store)
    for name in _COPY_NAMES:
        _merge_tree(store / name, directory / name)
    if not os.path.lexists(directory / MANIFEST_FILE_NAME):
        _collect_stray_blobs(directory / ARTIFACTS_DIRECTORY_NAME, store / ARTIFACTS_DIRECTORY_NAME)
    link = PathLink(store, token)
    if store.name == WORKSPACE_DIRECTORY_NAME and read_link(directory / LINK_FILE_NAME) != link:
        write_link(directory / LINK_FILE_NAME, link)


def _has_stash(root: Path) -> bool:
    repository = find_git_location(root)
    return repository is not None and (repository.common_directory / "logs/refs/stash").exists()


def _collect_stray_blobs(source: Path, target: Path) -> None:
    """Move the blobs that a process of an earlier release stored after the store had moved."""
    if not source.is_dir() or source.is_symlink():
        return
    stray_blobs, blobs = DirectoryBlobStore(source), DirectoryBlobStore(target)
    for content_hash in stray_blobs.list_hashes():
        with stray_blobs.open_blob(content_hash) as stream:
            blobs.put_blob(stream)
        stray_blobs.path(content_hash).unlink(missing_ok=True)


def _merge_tree(source: Path, target: Path) -> None:
    """Move `source`, if it exists, into `target`. Another process may be doing the same."""
    if not os.path.lexists(source):
        return
    with suppress(FileNotFoundError):
        if source.is_dir() and not source.is_symlink():
            target.mkdir(0o700, exist_ok=True)
            for path in source.iterdir():
                _merge_tree(path, target / path.name)
            with suppress(OSError):
                source.rmdir()
        else:
            source.replace(target)
