"""The files of a git checkout that differ from a Mission's base commit."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from missiondeck.bridge.git.packages import open_project
from missiondeck.common.discovery import is_acp_folder
from missiondeck.common.filesystem import StrPath
from missiondeck.git.snapshot import list_dirty_paths
from missiondeck.review.project.tree_scan import ChangeStatus, is_ignored_name

# For each path, relative to the workspace: its status against the base, and its `stat` fields.
type CheckoutScan = Mapping[str, tuple[ChangeStatus, str]]


def scan_checkout(directory: StrPath, base: str | None, index_cache: Path) -> CheckoutScan:
    """Scan the whole checkout that contains the workspace `directory`."""
    with open_project(Path(directory)) as private:
        work_tree = private.project.location.work_tree
        dirty = list_dirty_paths(private, work_tree, private.get_tree(base), index_cache)
    scan: dict[str, tuple[ChangeStatus, str]] = {}
    skipped_directories: dict[Path, bool] = {work_tree: False}

    def is_skipped(parent: Path) -> bool:
        if parent not in skipped_directories:
            skipped_directories[parent] = is_skipped(parent.parent) or _is_acp_folder(parent)
        return skipped_directories[parent]

    statuses: dict[bytes, ChangeStatus] = dict.fromkeys(dirty.changed, "modified")
    for raw_path in dirty.untracked:
        if not any(map(is_ignored_name, os.fsdecode(raw_path).split("/"))):
            statuses[raw_path] = "added"
    for raw_path, status in statuses.items():
        path = work_tree / os.fsdecode(raw_path)
        if is_skipped(path.parent):
            continue
        try:
            stat = path.lstat()
            entry = status, f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
        except OSError:
            entry = "deleted", ""
        scan[os.path.relpath(path, directory)] = entry
    return scan


def diff_checkout_scans(
    before: CheckoutScan, after: CheckoutScan
) -> Iterator[tuple[str, ChangeStatus]]:
    """Yield each path that changed between the scans, unless it returned to the base."""
    for path, (status, fingerprint) in sorted(after.items()):
        if path not in before or before[path][1] != fingerprint:
            yield path, status


def _is_acp_folder(directory: Path) -> bool:
    """ACP folders have their own check."""
    try:
        return is_acp_folder(str(directory), os.listdir(directory))
    except OSError:
        return False
