"""What a run has changed: snapshots and patches of its worktree."""

import time
from typing import NamedTuple

from missiondeck.bridge.git.packages import (
    find_manifest_artifact,
    load_package,
    open_project,
    read_manifest,
)
from missiondeck.bridge.git.worktrees import WorkItemWorktree, find_worktree
from missiondeck.git.private import Commit, PrivateRepository
from missiondeck.git.repository import Identity
from missiondeck.git.snapshot import snapshot_directory
from missiondeck.missions.domain.records import WorkItem
from missiondeck.missions.workspace import Workspace
from missiondeck.runs.records import Run

_IDENTITY = Identity("missiondeck", "missiondeck@localhost")


class WorktreeSnapshot(NamedTuple):
    commit: str
    tree: str
    is_changed: bool


def commit_snapshot(private: PrivateRepository, worktree: WorkItemWorktree) -> WorktreeSnapshot:
    """Store the files of `worktree` as a commit in `private`."""
    tree, signature = worktree.snapshot_files(private), _IDENTITY.format_signature(int(time.time()))
    commit = Commit(tree, (worktree.start_commit,), signature, signature, "Work in progress")
    is_changed = tree != private.get_tree(worktree.start_commit)
    return WorktreeSnapshot(private.write_commit(commit), tree, is_changed)


def read_run_diff(workspace: Workspace, run: Run) -> bytes:
    """Return the patch from the start of the run's worktree to its files now."""
    worktree = find_worktree(workspace, run.work_id) if run.work_id else None
    if worktree is None or not worktree.path.is_dir():
        return b""
    with workspace.authority.read_state() as state:
        terms = state.get_mission(run.mission_id).git
    # A solo run keeps one worktree through its rework, so its change starts at the base.
    start_commit = terms.base if terms and run.role == "solo" else worktree.start_commit
    with open_project(workspace.root) as private:
        # A private index, because the supervisor may be taking a snapshot too.
        index_path = private.directory / "snapshot-index"
        start_tree = private.get_tree(worktree.start_commit)
        tree = snapshot_directory(private, worktree.path, start_tree, index_path)
        return _format_patch(private, private.get_tree(start_commit), tree)


def read_result_diff(workspace: Workspace, item: WorkItem) -> bytes:
    """Return the patch of the commit that `item` submitted."""
    if (artifact := find_manifest_artifact(item.artifacts)) is None:
        return b""
    manifest = read_manifest(workspace.blobs, artifact.hash)
    with open_project(workspace.root) as private:
        load_package(workspace.blobs, private, manifest)
        return _format_patch(private, private.get_tree(manifest.base), manifest.tree)


def _format_patch(private: PrivateRepository, old_tree: str, new_tree: str) -> bytes:
    return private.git.run_command("diff-tree", "-r", "-p", "-M", old_tree, new_tree).stdout
