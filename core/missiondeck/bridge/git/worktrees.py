"""The worktree of each WorkItem: creating it, taking its snapshot and deleting it."""

import os
import shutil
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from missiondeck.bridge.git.lineage import list_input_manifests, merge_results
from missiondeck.bridge.git.packages import find_manifest_artifact, open_project, read_manifest
from missiondeck.common.app_dirs import get_data_directory
from missiondeck.common.filesystem import lock_directory
from missiondeck.common.versioned_file import JsonFormat
from missiondeck.crypto.hashing import compute_digest
from missiondeck.git.discovery import find_git_location
from missiondeck.git.paths import format_path, format_path_list, parse_path
from missiondeck.git.private import PrivateRepository
from missiondeck.git.process import GitError
from missiondeck.git.snapshot import list_ignored_paths, snapshot_directory
from missiondeck.git.submodules import list_submodules
from missiondeck.git.worktrees import add_worktree, remove_worktree
from missiondeck.missions.domain.context import require_verified_dependencies
from missiondeck.missions.domain.records import WorkItem
from missiondeck.missions.protocol import ids
from missiondeck.missions.workspace import Workspace

_STATE_FORMAT = JsonFormat(recovery_hint="Copy out the worktree's changes, and delete both.")
# The state file's name while the worktree is deleted, so that `sync` can finish after a kill.
_DELETION_MARKER = "deleting.json"
# Ignored files that tools create again. Any other may be the only copy of something.
_DISPOSABLE_NAMES = (
    *("__pycache__", "*.pyc", "*.egg-info", ".*_cache", ".cache", ".coverage", ".hypothesis"),
    *(".venv", "venv", ".tox", ".nox", "node_modules"),
    *(".next", ".gradle", "target", "build", "dist"),
    *("*.o", "*.class", ".DS_Store", ".missiondeck"),
)


class WorkItemWorktree(NamedTuple):
    """A WorkItem's worktree. Its state file is outside it, so a sandboxed agent cannot edit it."""

    path: Path
    start_commit: str
    # The files that had conflict markers at the start.
    conflict_paths: tuple[bytes, ...]

    def snapshot_files(self, private: PrivateRepository) -> str:
        """Return the tree of everything in the worktree that git does not ignore."""
        if not self.path.is_dir():
            raise GitError(f"The worktree {self.path} was deleted. Start the WorkItem again.")
        start_tree = private.get_tree(self.start_commit)
        return snapshot_directory(private, self.path, start_tree, self.path.parent / "index")


def find_worktree(workspace: Workspace, work_id: str) -> WorkItemWorktree | None:
    """Return the worktree that this host created for `work_id`, if there is one."""
    return _read_state_file(_get_directory(workspace, work_id) / "state.json")


def _read_state_file(state_file: Path) -> WorkItemWorktree | None:
    directory = state_file.parent
    if (state := _STATE_FORMAT.read(state_file)) is None:
        return None
    match state:
        case {"name": str(name), "start": str(start_commit), "conflicts": list(conflicts)}:
            paths = tuple(parse_path(str(path)) for path in conflicts)
            return WorkItemWorktree(Path(os.path.normpath(directory / name)), start_commit, paths)
    raise _STATE_FORMAT.build_damage_error(state_file, "a field is missing")


def prepare_worktree(
    workspace: Workspace, item: WorkItem, previous_id: str | None = None
) -> WorkItemWorktree:
    """Return the worktree of `item`. Unless an earlier run left one, create it.

    A new one takes the path of the worktree of the finished WorkItem `previous_id`, if it can.
    """
    with workspace.authority.read_state() as state:
        if find_worktree(workspace, item.id) is None:  # A new one needs all its inputs.
            require_verified_dependencies(state, item)
        terms, inputs = state.get_mission(item.id).git, list_input_manifests(state, item)
    if terms is None:
        raise GitError(
            f"Mission {ids.get_tag(item.id)} was created outside a git repository, so it has no "
            "base commit for a worktree. Omit `worktree`, and submit `files`."
        )
    directory = _get_directory(workspace, item.id)
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with lock_directory(directory), open_project(workspace.root) as private:
        if (existing := find_worktree(workspace, item.id)) and existing.path.is_dir():
            return existing
        start = merge_results(workspace.blobs, private, terms.base, inputs)
        if start.commit != terms.base:
            private.export_objects(start.commit, filter(None, [terms.base]))
        # Tools show the directory's name, and some derive the project's name from it.
        path = directory / "tree" / (private.project.location.work_tree.name or "project")
        reused_id = None
        if (
            previous_id
            and previous_id != item.id
            and (previous := find_worktree(workspace, previous_id))
        ):
            previous_item = _read_item(workspace, previous_id)
            if (
                item.supersedes == previous_id
                and previous.path.is_dir()
                and _has_result(workspace, private, previous_item, start.commit)
            ):
                path, reused_id = previous.path, previous_id  # This keeps installed dependencies.
            elif not delete_worktree(workspace, previous_item):
                path = previous.path
        if reused_id is None:
            # With no state file, no agent has been given it.
            remove_worktree(private.project, path)
            add_worktree(private, path, start.commit)
        fields = {
            "name": str(path.relative_to(directory, walk_up=True)),
            "start": start.commit,
            "conflicts": list(map(format_path, start.conflict_paths)),
        }
        _STATE_FORMAT.write(directory / "state.json", fields)
        if reused_id:
            (_get_directory(workspace, reused_id) / "state.json").unlink(missing_ok=True)
    return WorkItemWorktree(path, start.commit, tuple(start.conflict_paths))


def get_workspace_directory(workspace: Workspace, worktree: WorkItemWorktree) -> Path:
    """Return the directory of `worktree` that corresponds to the workspace, creating it."""
    location = find_git_location(workspace.root)
    directory = worktree.path / workspace.root.relative_to(
        (location and location.work_tree) or workspace.root
    )
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def list_worktree_work_ids(workspace: Workspace) -> list[str]:
    """Return the ids of the WorkItems that have a worktree on this host."""
    return [
        ids.build_work_item_id(ids.PREFIX + f"mission:{path.parent.parent.name}", path.parent.name)
        for name in ("state.json", _DELETION_MARKER)
        for path in sorted(_get_root_directory(workspace).glob(f"*/*/{name}"))
    ]


def delete_worktree(workspace: Workspace, item: WorkItem) -> str | None:
    """Delete the worktree of `item`, unless it has the only copy of a file. Then say which."""
    if not (directory := _get_directory(workspace, item.id)).is_dir():
        return None
    with lock_directory(directory), open_project(workspace.root) as private:
        if worktree := find_worktree(workspace, item.id):
            path = worktree.path
            if unsaved := path.is_dir() and _list_unsaved(workspace, private, item, worktree):
                return f"kept {path}, which has the only copy of {format_path_list(unsaved)}"
            # First, so that a partly deleted worktree is never taken for the agent's work.
            (directory / "state.json").rename(directory / _DELETION_MARKER)
        if worktree := _read_state_file(directory / _DELETION_MARKER):
            remove_worktree(private.project, worktree.path)
            shutil.rmtree(directory)
    return None


def _read_item(workspace: Workspace, work_id: str) -> WorkItem:
    with workspace.authority.read_state() as state:
        return state.get_work_item(ids.get_group_id(work_id), work_id)


def _has_result(
    workspace: Workspace, private: PrivateRepository, item: WorkItem, commit: str
) -> bool:
    """Return whether the result of `item` has the same files as `commit`."""
    artifact = find_manifest_artifact(item.artifacts)
    tree = artifact and read_manifest(workspace.blobs, artifact.hash).tree
    return tree == private.get_tree(commit)


def _list_unsaved(
    workspace: Workspace, private: PrivateRepository, item: WorkItem, worktree: WorkItemWorktree
) -> list[bytes]:
    """Return the paths whose content is neither in the start commit nor in a stored result."""
    artifacts = item.artifacts or item.previous_artifacts or ()
    tree = worktree.snapshot_files(private)
    saved_ids = set()
    if manifest := find_manifest_artifact(artifacts):
        changes = read_manifest(workspace.blobs, manifest.hash).changes
        saved_ids = {change.after.object_id for change in changes if change.after}
    unsaved = [
        change.path
        for change in private.list_changes(private.get_tree(worktree.start_commit), tree)
        if change.after and change.after.object_id not in saved_ids
    ]
    stored_files = {(os.fsencode(ref.name), ref.hash) for ref in artifacts}
    ignored = list_ignored_paths(private, worktree.path, tree)
    unsaved += (path for path in ignored if not _is_disposable(worktree.path, path, stored_files))
    return [*unsaved, *_iter_populated_submodules(private, worktree.path, tree)]


def _is_disposable(root: Path, path: bytes, stored_files: set[tuple[bytes, str]]) -> bool:
    relative = Path(os.fsdecode(path))
    if any(fnmatch(part, pattern) for part in relative.parts for pattern in _DISPOSABLE_NAMES):
        return True
    if (root / relative).is_dir() and not (root / relative).is_symlink():
        children = (bytes(relative / name) for name in os.listdir(root / relative))
        return all(_is_disposable(root, child, stored_files) for child in children)
    hashes = {content_hash for name, content_hash in stored_files if name == path}
    return bool(hashes) and compute_digest((root / relative).read_bytes()) in hashes


def _iter_populated_submodules(
    private: PrivateRepository, root: Path, tree: str
) -> Iterator[bytes]:
    """Yield each checked-out submodule, whose commits may exist nowhere else."""
    for path in list_submodules(private, tree):
        directory = root / os.fsdecode(path)
        if directory.is_dir() and os.listdir(directory):
            yield path


def _get_root_directory(workspace: Workspace) -> Path:
    return get_data_directory().resolve() / "worktrees" / workspace.host_id


def _get_directory(workspace: Workspace, work_id: str) -> Path:
    name = ids.shorten_id(work_id)
    ids.validate_name("WorkItem", name)
    return _get_root_directory(workspace) / ids.get_tag(work_id) / name
