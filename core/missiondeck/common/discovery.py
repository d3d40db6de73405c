"""The project directory walk that finds ACP folders and candidate receipt files."""

import os
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from missiondeck.common import app_dirs
from missiondeck.common.filesystem import StrPath, UnreadableFileError, read_bytes
from missiondeck.errors import MissiondeckError

RECEIPT_SUFFIXES = (".json", ".jsonl")
IGNORED_DIRECTORY_NAMES = frozenset(
    {".git", ".hg", ".svn", ".jj", "node_modules", "__pycache__"}
    | {".mypy_cache", ".pytest_cache", ".ruff_cache", ".tox", ".nox"}
)
ACP_STATE_FILES = frozenset({"protocol.json", "events.jsonl"})
ACP_DOCUMENTS = frozenset(
    {"proposal.md", "review.md", "decisions.md", "readiness.md", "conclusion.md"}
)
ENVIRONMENT_MARKERS = frozenset({"pyvenv.cfg", "conda-meta"})

# A directory with one of these entries may have a workspace.
WORKSPACE_MARKERS = frozenset({".git", ".missiondeck"})

_WORKSPACE_SUFFIX = "/.missiondeck"


class DirectoryListing(NamedTuple):
    """The relevant entries of one directory. `error` is set if it could not be listed."""

    path: str
    is_acp_folder: bool
    subdirectories: set[str]
    receipt_files: set[str]
    error: str | None = None
    has_workspace_marker: bool = False


class DiscoveryResult(NamedTuple):
    acp_folders: list[str]
    receipt_files: list[str]
    unreadable_directories: list[DirectoryListing]
    workspace_candidates: set[str]


def discover_files(paths: Iterable[StrPath]) -> DiscoveryResult:
    """Search `paths` and return the results sorted. A file in `paths` counts as a receipt file."""
    result = DiscoveryResult([], [], [], set())
    for root in _select_outermost_paths(paths):
        if os.path.isfile(root):
            result.receipt_files.append(root)
            continue
        for listing in walk_directories(root):
            result.receipt_files.extend(listing.receipt_files)
            if listing.is_acp_folder:
                result.acp_folders.append(listing.path)
            if listing.error:
                result.unreadable_directories.append(listing)
            if listing.has_workspace_marker:
                result.workspace_candidates.add(listing.path)
    result.acp_folders.sort()
    result.receipt_files.sort()
    return result


def resolve_project_roots(paths: Iterable[StrPath]) -> list[str]:
    """Validate `paths` and return the roots to walk. No paths means the current directory."""
    requested_paths = list(paths) or [os.curdir]
    for path in requested_paths:
        if not os.path.exists(path):
            raise MissiondeckError(
                f"{os.fspath(path)}: no such file, directory or command. See 'missiondeck --help'."
            )
        if not (os.path.isdir(path) or os.path.isfile(path)):
            raise MissiondeckError(f"{os.fspath(path)}: is neither a directory nor a regular file.")
    return _select_outermost_paths(requested_paths)


def _select_outermost_paths(paths: Iterable[StrPath]) -> list[str]:
    """Return the real paths of `paths`, except those that the walk of another one covers."""
    real_paths = {os.path.realpath(path) for path in paths}
    return sorted(path for path in real_paths if not _is_covered_by_roots(real_paths, path))


def walk_directories(root: str) -> Iterator[DirectoryListing]:
    """Yield a listing of `root` and of each directory below it, breadth first."""
    app_directories = get_app_directories()
    pending = deque([root])
    while pending:
        path = pending.popleft()
        if path not in app_directories and (listing := list_directory(path, is_root=path == root)):
            pending.extend(listing.subdirectories)
            yield listing


def get_app_directories() -> set[str]:
    """Return missiondeck's cache and data directories, which a walk always skips."""
    return {
        os.path.realpath(app_dirs.get_cache_directory()),
        os.path.realpath(app_dirs.get_data_directory()),
    }


def list_directory(path: str, *, is_root: bool = False) -> DirectoryListing | None:
    """List `path`. Return None if it does not exist or is a non-root virtual environment.

    Symlinks to directories are omitted, so a walk cannot loop or leave the project.
    """
    try:
        with os.scandir(path) as scanner:
            entries = {entry.name: entry for entry in scanner}
    except FileNotFoundError, NotADirectoryError:
        return None
    except OSError as error:
        return DirectoryListing(path, False, set(), set(), f"cannot be searched: {error.strerror}")
    if not is_root and not ENVIRONMENT_MARKERS.isdisjoint(entries):
        return None
    if path.endswith(_WORKSPACE_SUFFIX):
        # Skip the rest of a workspace: Artifact blobs may be copies of receipts.
        entries = {name: entry for name, entry in entries.items() if name == "receipts"}
    has_marker = not entries.keys().isdisjoint(WORKSPACE_MARKERS)
    listing = DirectoryListing(path, is_acp_folder(path, entries), set(), set(), None, has_marker)
    for name, entry in entries.items():
        if entry.is_dir(follow_symlinks=False):
            if name not in IGNORED_DIRECTORY_NAMES:
                listing.subdirectories.add(entry.path)
        elif name.lower().endswith(RECEIPT_SUFFIXES) and not (
            listing.is_acp_folder and name in ACP_STATE_FILES
        ):
            listing.receipt_files.add(entry.path)
    return listing


def iter_path_and_parents(path: str) -> Iterator[str]:
    """Yield the absolute `path` and then each of its parent directories."""
    while path not in ("", os.sep):
        yield path
        path = path.rpartition(os.sep)[0]
    yield os.sep


def is_acp_folder(path: str, names: Collection[str]) -> bool:
    """Return whether `path`, with the entries `names`, is an ACP folder, even an incomplete one.

    Other tools also write `protocol.json` or `events.jsonl`, so one file name is not sufficient.
    """
    state_file_count = sum(name in names for name in ACP_STATE_FILES)
    if state_file_count == len(ACP_STATE_FILES):
        return True
    if "proposal.md" in names or state_file_count:
        document_count = sum(name in names for name in ACP_DOCUMENTS)
        if document_count >= (3 if state_file_count else len(ACP_DOCUMENTS)):
            return True
    if "protocol.json" not in names:
        return False
    try:
        return b'"completionGates"' in read_bytes(f"{path}/protocol.json")
    except UnreadableFileError:
        return False


def _is_covered_by_roots(roots: Collection[str], path: str) -> bool:
    """Return whether the walk of another member of `roots` reaches `path`."""
    if len(roots) == 1 or not (os.path.isdir(path) or path.lower().endswith(RECEIPT_SUFFIXES)):
        return False
    for ancestor in iter_path_and_parents(path):
        if ancestor != path and ancestor in roots:
            return True
        if os.path.basename(ancestor) in IGNORED_DIRECTORY_NAMES or any(
            os.path.lexists(f"{ancestor}/{marker}") for marker in ENVIRONMENT_MARKERS
        ):
            break
    return False
