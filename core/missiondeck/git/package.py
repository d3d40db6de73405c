"""A submitted commit as two Artifacts: a manifest, and a pack of the objects that it describes.

The pack holds both commits, and both sides of every changed tree and file. That is enough to
recompute the manifest with no access to the project, so a review depends on nothing that an agent
can rewrite, outlives the branch and `git gc`, and works on a host that has no clone.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, NamedTuple

from missiondeck.git.manifest import BranchHistory, FileEntry, GitManifest, PathChange
from missiondeck.git.paths import format_path, format_path_list, is_safe_path
from missiondeck.git.private import (
    GITLINK_MODE,
    EntryChange,
    PrivateRepository,
    TreeEntry,
)
from missiondeck.git.process import GitError

MAX_CHANGED_PATHS = 50_000


class Package(NamedTuple):
    manifest: GitManifest
    # A temporary file, positioned at its start.
    pack: IO[bytes]


@contextmanager
def create_package(
    private: PrivateRepository,
    commit: str,
    history: BranchHistory | None = None,
    extra_object_ids: Iterable[str] = (),
) -> Iterator[Package]:
    """Yield the package of `commit`, whose only parent, if it has one, is the base."""
    base, base_tree, tree = _read_trees(private, commit)
    entries = private.list_changes(base_tree, tree, "-t")
    object_ids = {
        entry.object_id
        for change in entries
        for entry in (change.before, change.after)
        if entry and entry.mode != GITLINK_MODE
    }
    with TemporaryFile() as pack:
        object_ids.update(filter(None, (commit, base, tree, base_tree, *extra_object_ids)))
        private.write_pack(sorted(object_ids), pack)
        pack_hash = f"sha256:{hashlib.file_digest(pack, 'sha256').hexdigest()}"
        pack.seek(0)
        try:
            with _open_pack(pack, private.object_format) as isolated:
                changes = _describe_changes(isolated, base_tree, tree, "--find-renames")
        except GitError as error:
            raise GitError(f"The change cannot be submitted: {error}") from error
        manifest = GitManifest.model_validate(
            {
                "format": "missiondeck.git_manifest.v1",
                "base": base,
                "commit": commit,
                "tree": tree,
                "pack": pack_hash,
                "changes": changes,
                "history": history,
            }
        )
        pack.seek(0)
        yield Package(manifest, pack)


def verify_package(manifest: GitManifest, pack: IO[bytes]) -> None:
    """Raise `GitError` unless `manifest` states exactly what its commit in `pack` changes."""
    with _open_pack(pack, manifest.object_format) as isolated:
        base, base_tree, tree = _read_trees(isolated, manifest.commit)
        if (base, tree) != (manifest.base, manifest.tree):
            raise GitError(f"Commit {manifest.commit} has another base or tree than its manifest.")
        # Rename detection differs between git versions, so only the versions of paths are compared.
        actual = _count_versions(_describe_changes(isolated, base_tree, tree))
    listed = _count_versions(manifest.changes)
    if mismatches := (actual - listed) + (listed - actual):
        path = min(path for path, _, _ in mismatches)
        raise GitError(f"The manifest misstates what commit {manifest.commit} does to {path}.")


def read_blobs(
    manifest: GitManifest, pack: IO[bytes], object_ids: Iterable[str]
) -> dict[str, bytes]:
    """Return the content of each of `object_ids` in `pack`."""
    with _open_pack(pack, manifest.object_format) as isolated:
        return dict(isolated.iter_objects(object_ids))


@contextmanager
def _open_pack(pack: IO[bytes], object_format: str) -> Iterator[PrivateRepository]:
    with TemporaryDirectory(prefix="missiondeck-git-") as directory:
        isolated = PrivateRepository(Path(directory), object_format)
        isolated.load_pack(pack)
        yield isolated


def _read_trees(repository: PrivateRepository, commit_id: str) -> tuple[str | None, str, str]:
    """Return the base of `commit_id`, the base's tree and its own tree."""
    commit = repository.read_commit(commit_id)
    if len(commit.parents) > 1:
        raise GitError(f"Commit {commit_id} has {len(commit.parents)} parents; expected one.")
    base = commit.parents[0] if commit.parents else None
    return base, repository.get_tree(base), commit.tree


def _describe_changes(
    repository: PrivateRepository, base_tree: str, tree: str, *options: str
) -> tuple[PathChange, ...]:
    changes = repository.list_changes(base_tree, tree, *options)
    if len(changes) > MAX_CHANGED_PATHS:
        raise GitError(
            f"{len(changes):,} paths changed; the limit is {MAX_CHANGED_PATHS:,}. "
            "Add generated files to .gitignore, or split the change."
        )
    if unsafe := [change.path for change in changes if not is_safe_path(change.path)]:
        raise GitError(f"The path {format_path_list(unsafe)} leads outside the worktree.")
    versions = _describe_entries(repository, changes)
    return tuple(
        PathChange.model_validate(
            {
                "path": format_path(change.path),
                "oldPath": format_path(change.old_path) if change.old_path else None,
                "before": change.before and versions[change.before],
                "after": change.after and versions[change.after],
            }
        )
        for change in changes
    )


def _describe_entries(
    repository: PrivateRepository, changes: Iterable[EntryChange]
) -> dict[TreeEntry, FileEntry]:
    entries = {entry for change in changes for entry in (change.before, change.after) if entry}
    blob_ids = {entry.object_id for entry in entries if entry.mode != GITLINK_MODE}
    contents = {}
    for object_id, chunks in groupby(repository.iter_object_chunks(blob_ids), itemgetter(0)):
        digest, size = hashlib.sha256(), 0
        for _, chunk in chunks:
            digest.update(chunk)
            size += len(chunk)
        contents[object_id] = {"sha256": f"sha256:{digest.hexdigest()}", "size": size}
    no_content = {"sha256": None, "size": None}
    return {
        entry: FileEntry.model_validate(
            {"mode": entry.mode, "objectId": entry.object_id}
            | (no_content if entry.mode == GITLINK_MODE else contents[entry.object_id])
        )
        for entry in entries
    }


def _count_versions(changes: Iterable[PathChange]) -> Counter[tuple[str, str, FileEntry]]:
    return Counter(
        (path, side, version)
        for change in changes
        for path, side, version in (
            (change.old_path or change.path, "before", change.before),
            (change.path, "after", change.after),
        )
        if version
    )
