"""Landing a commit on a branch without overwriting uncommitted work."""

import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, NamedTuple

from missiondeck.git.discovery import GitLocation
from missiondeck.git.paths import format_path_list
from missiondeck.git.private import (
    GITLINK_MODE,
    Commit,
    EntryChange,
    MergeConflictError,
    PrivateRepository,
    TreeEntry,
)
from missiondeck.git.process import GitError, GitRunner
from missiondeck.git.repository import BRANCH_PREFIX
from missiondeck.git.snapshot import create_work_tree_runner, format_index_info, snapshot_paths

_OPERATION_MARKERS = (
    "MERGE_HEAD",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "rebase-merge",
    "rebase-apply",
)
# One process updates the index, the files and the ref, so killing ours cannot separate them.
_UPDATE_SCRIPT = r"""
    git update-index -z --index-info >&2 &&
    git update-index -q --ignore-submodules --unmerged --refresh >&2 &&
    git read-tree -m -u "$1" "$2" >&2 &&
    printf 'commit\0'
"""
_SPARSE_KEYS = ("core.sparsecheckout", "core.sparsecheckoutcone")


class UncommittedWorkError(GitError):
    code = "UNCOMMITTED_WORK"


class MergePlan(NamedTuple):
    """A branch update whose objects are in a private repository. Nothing has changed yet."""

    branch: str
    # None for a branch with no commit.
    old_commit: str | None
    # Equal to `old_commit` if the branch already has the change.
    new_commit: str
    tree: str


def plan_merge(
    private: PrivateRepository, commit_id: str, branch: str, message: str, *, squash: bool = False
) -> MergePlan:
    """Plan to land the change of one commit on `branch`: a fast-forward, a merge or a squash."""
    commit, target = private.read_commit(commit_id), private.project.find_branch_commit(branch)
    if commit.parents == tuple(filter(None, [target])):
        return MergePlan(branch, target, commit_id, commit.tree)
    if target is None:
        raise GitError(f"The target branch {branch} does not exist. Create it: git branch {branch}")
    target_tree, bases = private.get_tree(target), private.list_merge_bases(target, commit_id)
    if bases == [commit_id]:
        return MergePlan(branch, target, target, target_tree)
    if bases != list(commit.parents):
        raise MergeConflictError(
            f"Branch {branch} does not contain the base commit {commit.parents[0][:12]}, so "
            "merging would also land commits that were not reviewed."
        )
    tree = private.merge_commits(target, commit_id)
    if tree == target_tree:
        return MergePlan(branch, target, target, tree)
    committer = private.project.identity.format_signature(int(time.time()))
    parents, author = ((target,), commit.author) if squash else ((target, commit_id), committer)
    new_commit = private.write_commit(Commit(tree, parents, author, committer, message))
    return MergePlan(branch, target, new_commit, tree)


def has_landed(private: PrivateRepository, commit_id: str, branch: str, trailer: str) -> bool:
    """Return whether `branch` has the change of `commit_id`, by whatever method it was merged.

    `trailer` is a line of the message of its squash, which later commits may have edited over.
    """
    commit, target = private.read_commit(commit_id), private.project.find_branch_commit(branch)
    if target is None or not all(map(private.project.find_commit, commit.parents)):
        return False
    if (bases := private.list_merge_bases(target, commit_id)) != list(commit.parents):
        return bases == [commit_id]
    options = ("--first-parent", "--fixed-strings", f"--grep={trailer}")
    revisions = (target, *(f"^{parent}" for parent in commit.parents))
    # Anyone can write the trailer, so each squash that has it is compared with the change.
    squashes = private.git.read_text("rev-list", *options, *revisions).split()
    for candidate in (target, *squashes):
        with suppress(MergeConflictError):
            if private.merge_commits(candidate, commit_id) == private.get_tree(candidate):
                return True
    return False


def apply_merge(private: PrivateRepository, plan: MergePlan) -> None:
    """Move the branch, and update the worktree in which it is checked out.

    Raise `GitError` and change nothing if the branch has moved or uncommitted work is in the way.
    """
    if plan.new_commit == plan.old_commit:
        return
    private.export_objects(plan.new_commit, filter(None, [plan.old_commit]))
    ref = BRANCH_PREFIX + plan.branch
    with private.project.begin_ref_update(
        ref, plan.new_commit, plan.old_commit, "missiondeck merge"
    ) as ref_requests:
        if checkout := private.project.find_branch_checkout(plan.branch):
            _update_checkout(
                private, checkout, private.get_tree(plan.old_commit), plan.tree, ref_requests
            )
        else:
            ref_requests.write(b"commit\0")


def _update_checkout(
    private: PrivateRepository,
    checkout: GitLocation,
    old_tree: str,
    new_tree: str,
    ref_requests: IO[bytes],
) -> None:
    markers = (name for name in _OPERATION_MARKERS if (checkout.git_directory / name).exists())
    if marker := next(markers, None):
        raise UncommittedWorkError(
            f"{checkout.work_tree} has an unfinished git operation ({marker}). Finish or abort it."
        )
    git = _create_checkout_runner(private, checkout)
    changes = private.list_changes(old_tree, new_tree)
    staged, skipped_paths = _read_index(git)
    working = _read_working_entries(private, checkout.work_tree, old_tree, changes, skipped_paths)
    blocking_paths = [
        change.path
        for change in changes
        if not {staged.get(change.path), working[change.path]} <= {change.before, change.after}
    ]
    blocking_paths += _find_obstructions(checkout.work_tree, changes)
    if blocking_paths:
        raise UncommittedWorkError(
            f"Merging would overwrite uncommitted changes to {format_path_list(blocking_paths)} "
            f"in {checkout.work_tree}. Commit, stash or move them, then merge again."
        )
    # Files that were submitted from this checkout already have their approved content.
    index_info = format_index_info(
        change for change in changes if working[change.path] == change.after
    )
    git.run_detached_script(
        _UPDATE_SCRIPT, old_tree, new_tree, stdin=index_info, stdout=ref_requests
    )


def _create_checkout_runner(private: PrivateRepository, checkout: GitLocation) -> GitRunner:
    git = create_work_tree_runner(private, checkout.work_tree, checkout.git_directory / "index")
    patterns = checkout.git_directory / "info/sparse-checkout"
    if not patterns.is_file():
        return git
    shutil.copyfile(patterns, private.directory / "info/sparse-checkout")
    checkout_git = GitRunner(checkout.work_tree)
    sparse = {
        key: checkout_git.read_optional_text("config", key) or "false" for key in _SPARSE_KEYS
    }
    return replace(git, config={**git.config, **sparse})


def _read_index(git: GitRunner) -> tuple[dict[bytes, TreeEntry], set[bytes]]:
    """Return the index's entries, and the paths that a sparse checkout leaves out."""
    entries, skipped_paths = {}, set()
    for line in git.read_fields("ls-files", "-z", "-t", "--stage"):
        fields, _, path = line.partition(b"\t")
        tag, mode, object_id, _ = fields.decode().split()
        entries[path] = TreeEntry(mode, object_id)
        if tag == "S" and not os.path.lexists(git.directory / os.fsdecode(path)):
            skipped_paths.add(path)
    return entries, skipped_paths


def _read_working_entries(
    private: PrivateRepository,
    work_tree: Path,
    old_tree: str,
    changes: Sequence[EntryChange],
    skipped_paths: set[bytes],
) -> dict[bytes, TreeEntry | None]:
    """Return the entry that each changed path has on disk, whether or not git ignores it."""
    # A merge moves a submodule's pointer and leaves its files alone.
    paths = [
        change.path
        for change in changes
        if change.path not in skipped_paths
        and not (change.before and change.before.mode == GITLINK_MODE)
    ]
    working_tree = snapshot_paths(private, work_tree, old_tree, paths)
    edits = private.list_changes(old_tree, working_tree)
    return {change.path: change.before for change in changes} | {
        edit.path: edit.after for edit in edits
    }


def _find_obstructions(work_tree: Path, changes: Sequence[EntryChange]) -> Iterator[bytes]:
    """Yield other files that are above or below a new path. Git would overwrite ignored ones."""
    root, changed_paths = bytes(work_tree), {change.path for change in changes}
    for change in changes:
        if change.before or change.after is None or change.after.mode == GITLINK_MODE:
            continue
        candidates = [bytes(parent) for parent in Path(os.fsdecode(change.path)).parents[:-1]]
        if not os.path.islink(absolute := os.path.join(root, change.path)):
            candidates += (
                os.path.relpath(os.path.join(directory, name), root)
                for directory, _, names in os.walk(absolute)
                for name in names
            )
        for path in candidates:
            absolute = os.path.join(root, path)
            if path not in changed_paths and (os.path.isfile(absolute) or os.path.islink(absolute)):
                yield path
