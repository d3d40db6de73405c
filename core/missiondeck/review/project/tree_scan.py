"""A bounded record of the `stat` fields of a project's files."""

import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import filterfalse, islice
from typing import Literal, NamedTuple

from missiondeck.common.discovery import (
    ENVIRONMENT_MARKERS,
    IGNORED_DIRECTORY_NAMES,
    get_app_directories,
    is_acp_folder,
)
from missiondeck.missions.storage.workspace_directory import WORKSPACE_DIRECTORY_NAME

MAX_SCANNED_ENTRIES = 20_000

_IGNORED_NAMES = IGNORED_DIRECTORY_NAMES | {WORKSPACE_DIRECTORY_NAME, ".DS_Store", ".coverage"}
# A directory with one of these entries is an environment, a cache or another workspace.
_FOREIGN_MARKERS = ENVIRONMENT_MARKERS | {"CACHEDIR.TAG", WORKSPACE_DIRECTORY_NAME}
# Atomic writes in progress, and editors' swap files.
_TEMPORARY_NAME_PATTERN = re.compile(r"\..*\.(tmp|swp)")

type ChangeStatus = Literal["added", "modified", "deleted"]


class TreeScan(NamedTuple):
    # For each directory that was listed, by relative prefix: its files' fingerprints, by name.
    directories: dict[str, dict[str, str]]
    is_complete: bool
    # The prefixes of ACP folders and foreign directories, which may be ordinary in another scan.
    skipped_prefixes: Sequence[str] = ()


def is_ignored_name(name: str) -> bool:
    """Return whether a file or directory called `name` is a tool's, and so never a run's result."""
    return name in _IGNORED_NAMES or bool(_TEMPORARY_NAME_PATTERN.fullmatch(name))


def scan_tree(root: str) -> TreeScan:
    """Scan `root` breadth first, up to `MAX_SCANNED_ENTRIES`. ACP folders have their own check."""
    directories: dict[str, dict[str, str]] = {}
    pending, app_directories = deque([""]), get_app_directories()
    skipped_prefixes: list[str] = []
    remaining_count, is_complete = MAX_SCANNED_ENTRIES, True
    while pending:
        prefix = pending.popleft()
        path = os.path.join(root, prefix)
        try:
            with os.scandir(path) as scanner:
                entries = {entry.name: entry for entry in islice(scanner, remaining_count + 1)}
        except FileNotFoundError:
            continue
        except OSError:
            is_complete = False
            continue
        if (remaining_count := remaining_count - len(entries)) < 0:
            return TreeScan(directories, is_complete=False, skipped_prefixes=skipped_prefixes)
        if prefix and (not _FOREIGN_MARKERS.isdisjoint(entries) or is_acp_folder(path, entries)):
            skipped_prefixes.append(prefix)
            continue
        files = directories[prefix] = {}
        for name in sorted(filterfalse(is_ignored_name, entries)):
            try:
                if not (entry := entries[name]).is_dir(follow_symlinks=False):
                    status = entry.stat(follow_symlinks=False)
                    files[name] = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
                elif entry.path not in app_directories:
                    pending.append(f"{prefix}{name}/")
            except FileNotFoundError:
                continue
            except OSError:
                is_complete = False
    return TreeScan(directories, is_complete, skipped_prefixes)


def diff_scans(before: TreeScan, after: TreeScan) -> Iterator[tuple[str, ChangeStatus]]:
    """Yield each changed path, except in directories that an incomplete scan did not reach."""
    skipped_prefixes = (*before.skipped_prefixes, *after.skipped_prefixes)
    for prefix in sorted(before.directories.keys() | after.directories.keys()):
        if prefix.startswith(skipped_prefixes):
            continue
        if any(not scan.is_complete and prefix not in scan.directories for scan in (before, after)):
            continue
        old, new = before.directories.get(prefix, {}), after.directories.get(prefix, {})
        for name in sorted({name for name, _ in old.items() ^ new.items()}):
            if name not in old:
                yield prefix + name, "added"
            else:
                yield prefix + name, "modified" if name in new else "deleted"
