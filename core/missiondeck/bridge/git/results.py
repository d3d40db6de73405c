"""A WorkItem's result as a commit: a snapshot of its worktree, or its start plus named files."""

import os
import re
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from missiondeck.bridge.git.lineage import list_input_manifests, merge_results
from missiondeck.bridge.git.packages import StoredFile, open_project, store_package
from missiondeck.bridge.git.worktrees import WorkItemWorktree, find_worktree
from missiondeck.common.filesystem import UnreadableFileError
from missiondeck.git.discovery import find_git_location
from missiondeck.git.paths import format_path_list
from missiondeck.git.private import Commit, MergeConflictError, PrivateRepository
from missiondeck.git.process import GitError
from missiondeck.git.repository import Identity
from missiondeck.git.snapshot import list_ignored_paths, restore_paths, snapshot_paths
from missiondeck.git.submodules import require_clean_submodules
from missiondeck.missions.domain.records import WorkItem
from missiondeck.missions.domain.rework import find_previous_result
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.terms import GitTerms
from missiondeck.missions.storage.project_paths import ProjectPath
from missiondeck.missions.workspace import Workspace
from missiondeck.text import format_excerpt

_CONFLICT_MARKER = re.compile(rb"^(<{7}|>{7}) [0-9a-f]{40}", re.MULTILINE)


class StoredResult(NamedTuple):
    # The manifest and the pack. Empty if git ignores every file of the result.
    files: list[StoredFile]
    # The named files that do not exist, and so are deletions.
    deleted_names: list[str]
    # The Artifacts of the previous result that must not be carried over.
    obsolete_names: list[str]


def store_result(
    workspace: Workspace,
    item: WorkItem,
    files: Sequence[ProjectPath],
    published_names: Collection[str],
    removed_names: Collection[str],
) -> StoredResult | None:
    """Store the result of `item` as a commit. Return None if this host has no repository."""
    with workspace.authority.read_state() as state:
        terms = state.get_mission(item.id).git
        previous_names = {ref.name for ref in find_previous_result(state, item)[0]}
    if terms is None or find_git_location(workspace.root) is None:
        return None
    if worktree := find_worktree(workspace, item.id):
        stored_files = _store_worktree_result(workspace, terms, item, worktree)
    else:
        names = [*(file.name for file in files), *published_names]
        checkout = _find_checkout(workspace, files)
        stored_files = _store_file_result(workspace, terms, item, checkout, names, removed_names)
    deleted_names = [file.name for file in files if not os.path.lexists(file.path)]
    obsolete_names = [*removed_names, *previous_names.intersection(deleted_names)]
    return StoredResult(stored_files, deleted_names, list(dict.fromkeys(obsolete_names)))


def _find_checkout(workspace: Workspace, files: Sequence[ProjectPath]) -> Path:
    """Return the workspace's directory in the worktree that holds `files`."""
    checkouts = sorted({file.path.parents[file.name.count("/")] for file in files})
    if len(checkouts) > 1:
        raise GitError(
            f"The files are in two worktrees, {checkouts[0]} and {checkouts[1]}. "
            "A commit is built from one; copy them together."
        )
    return checkouts[0] if checkouts else workspace.worktree_root


def _store_worktree_result(
    workspace: Workspace, terms: GitTerms, item: WorkItem, worktree: WorkItemWorktree
) -> list[StoredFile]:
    """Store everything in `worktree` that git does not ignore."""
    with open_project(workspace.root) as private:
        tree = worktree.snapshot_files(private)
        require_clean_submodules(private, worktree.path, tree)
        _require_resolved(private, tree, worktree.conflict_paths)
        return _store_tree(workspace, private, terms, item, worktree.start_commit, tree)


def _store_file_result(
    workspace: Workspace,
    terms: GitTerms,
    item: WorkItem,
    checkout: Path,
    names: Collection[str],
    reverted_names: Collection[str] = (),
) -> list[StoredFile]:
    """Store the start of `item` with the files `names`, which are relative to `checkout`.

    A name with no file is a deletion. `reverted_names` return to their version in the base. Files
    that git ignores are left out, and if nothing else is named there is no commit to store.
    """
    with workspace.authority.read_state() as state:
        inputs = list_input_manifests(state, item)
    with open_project(checkout) as private:
        work_tree = private.project.location.work_tree
        prefix = checkout.relative_to(work_tree)
        start = merge_results(workspace.blobs, private, terms.base, inputs)
        start_tree = private.get_tree(start.commit)
        paths = {os.fsencode(prefix / name) for name in names}
        _require_tracked(private, work_tree, [start_tree, private.get_tree(terms.base)], paths)
        paths -= set(list_ignored_paths(private, work_tree, start_tree, paths))
        if not paths and not reverted_names:
            return []
        tree = snapshot_paths(private, work_tree, start_tree, paths)
        if reverted_paths := {os.fsencode(prefix / name) for name in reverted_names}:
            tree = restore_paths(private, tree, private.get_tree(terms.base), reverted_paths)
        _require_resolved(private, tree, start.conflict_paths)
        return _store_tree(workspace, private, terms, item, start.commit, tree)


def _store_tree(
    workspace: Workspace,
    private: PrivateRepository,
    terms: GitTerms,
    item: WorkItem,
    start_commit: str,
    tree: str,
) -> list[StoredFile]:
    author = Identity(ids.shorten_id(item.holder or ""), "agent@missiondeck.invalid")
    signature = author.format_signature(int(time.time()))
    message = f"{item.name}: {format_excerpt(item.contract.goal)}"
    commit = private.write_commit(Commit(tree, (start_commit,), signature, signature, message))
    # With its start commit's objects, the result can be loaded wherever the base is.
    start_objects = private.list_new_objects(start_commit, terms.base)
    return store_package(workspace.blobs, private, commit, None, start_objects)


def _require_tracked(
    private: PrivateRepository, work_tree: Path, trees: Collection[str], paths: Collection[bytes]
) -> None:
    """Reject a missing file that none of `trees` has, since that is no deletion."""
    missing = {path for path in paths if not os.path.lexists(work_tree / os.fsdecode(path))}
    for tree in set(trees) if missing else ():
        missing.difference_update(
            private.git.read_fields("ls-tree", "-r", "-z", "--name-only", tree)
        )
    if missing:
        raise UnreadableFileError(work_tree / os.fsdecode(min(missing)), "does not exist")


def _require_resolved(
    private: PrivateRepository, tree: str, conflict_paths: Collection[bytes]
) -> None:
    if not conflict_paths:
        return
    blob_paths = {
        change.after.object_id: change.path
        for change in private.list_changes(private.empty_tree, tree)
        if change.after and change.after.mode.startswith("100") and change.path in conflict_paths
    }
    unresolved = [
        blob_paths[object_id]
        for object_id, content in private.iter_objects(blob_paths)
        if _CONFLICT_MARKER.search(content)
    ]
    if unresolved:
        raise MergeConflictError(
            f"The results that this work starts from conflict in {format_path_list(unresolved)}. "
            "Resolve each conflict, remove its markers, and submit those files too."
        )
