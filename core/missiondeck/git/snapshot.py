"""Turning a directory's files into a tree, and a tree into files."""

import os
import shutil
import stat
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from missiondeck.git.paths import format_path, format_path_list, is_safe_path
from missiondeck.git.private import EntryChange, PrivateRepository
from missiondeck.git.process import GitError, GitRunner
from missiondeck.git.repository import ProjectRepository

# These describe the file system or line endings and start no program, so any scope may set them.
_PASSIVE_KEYS = frozenset(
    f"core.{name}"
    for name in ("autocrlf", "eol", "filemode", "ignorecase", "precomposeunicode", "symlinks")
)
_OWNER_KEY_PREFIXES = ("filter.", "core.excludesfile", "core.attributesfile")
_LFS_FILTER = {
    "filter.lfs.clean": "git-lfs clean -- %f",
    "filter.lfs.smudge": "git-lfs smudge -- %f",
    "filter.lfs.process": "git-lfs filter-process",
    "filter.lfs.required": "true",
    "lfs.skipdownloaderrors": "true",  # An object that was never fetched stays a pointer file.
}


class UnstorablePathError(GitError):
    """A directory has a path that no commit can hold."""


class DirtyPaths(NamedTuple):
    # The files of a tree that were modified or deleted.
    changed: list[bytes]
    # The other files that are not ignored. A nested repository is one entry, ending in a slash.
    untracked: list[bytes]


def create_work_tree_runner(
    private: PrivateRepository, work_tree: Path, index_file: Path | None = None
) -> GitRunner:
    """Return a runner that converts the files of `work_tree` as the owner's settings require."""
    environment = {
        **private.git.environment,
        "GIT_WORK_TREE": str(work_tree),
        "GIT_INDEX_FILE": str(index_file or private.directory / "index"),
    }
    config = {**private.git.config, **_get_conversion_config(private.project)}
    return replace(private.git, directory=work_tree, environment=environment, config=config)


def snapshot_directory(
    private: PrivateRepository, work_tree: Path, start_tree: str, index_cache: Path | None = None
) -> str:
    """Return the tree of all files in `work_tree` that are in `start_tree` or are not ignored."""
    changed, untracked = list_dirty_paths(private, work_tree, start_tree, index_cache)
    git = create_work_tree_runner(private, work_tree)
    repositories = [path.removesuffix(b"/") for path in untracked if path.endswith(b"/")]
    _require_submodules(git, repositories)
    return _stage_paths(private, git, [*changed, *(path.removesuffix(b"/") for path in untracked)])


def list_dirty_paths(
    private: PrivateRepository, work_tree: Path, start_tree: str, index_cache: Path | None = None
) -> DirtyPaths:
    """Compare `work_tree` with `start_tree`, which is left in the index of `private`.

    With `index_cache`, a file that only we write, unchanged files are not hashed again.
    """
    git, index_file = create_work_tree_runner(private, work_tree), private.directory / "index"
    index_file.unlink(missing_ok=True)
    if index_cache and index_cache.exists():
        shutil.copy2(index_cache, index_file)  # Git compares the index's mtime with each file's.
    git.run_command("read-tree", "--reset", start_tree)
    git.run_command("update-index", "-q", "--ignore-submodules", "--refresh")
    if index_cache:
        _save_index(index_file, index_cache)
    # `git add` would run `git status` in each submodule, under that submodule's configuration.
    changed = git.read_fields("diff-files", "--name-only", "-z", "--ignore-submodules=dirty")
    return DirtyPaths(changed, git.read_fields("ls-files", "-z", "--others", "--exclude-standard"))


def snapshot_paths(
    private: PrivateRepository, work_tree: Path, start_tree: str, paths: Collection[bytes]
) -> str:
    """Return `start_tree` with `paths` as they are in `work_tree`. An absent path is deleted."""
    git = create_work_tree_runner(private, work_tree)
    git.run_command("read-tree", start_tree)
    return _stage_paths(private, git, paths)


def restore_paths(
    private: PrivateRepository, tree: str, source_tree: str, paths: Collection[bytes]
) -> str:
    """Return `tree` with `paths` as they are in `source_tree`."""
    git = create_work_tree_runner(private, private.directory)
    git.run_command("read-tree", tree)
    changes = [change for change in private.list_changes(tree, source_tree) if change.path in paths]
    git.run_command("update-index", "-z", "--index-info", stdin=format_index_info(changes))
    return git.read_text("write-tree")


def format_index_info(changes: Iterable[EntryChange]) -> bytes:
    """Return the input of `update-index -z --index-info` that sets each path to its `after`."""
    lines = []
    for path, before, after, _ in changes:
        entry = after or before
        assert entry
        lines.append(f"{entry.mode if after else 0} {entry.object_id}\t".encode() + path)
    return _join_paths(lines)


def list_ignored_paths(
    private: PrivateRepository, work_tree: Path, tree: str, paths: Collection[bytes] | None = None
) -> list[bytes]:
    """Return the ignored files that `tree` lacks: those of `paths`, or else all.

    Without `paths`, a wholly ignored directory is one entry, which ends in a slash.
    """
    git = create_work_tree_runner(private, work_tree)
    git.run_command("read-tree", tree)
    if paths is None:
        options = ("--others", "--ignored", "--exclude-standard", "--directory")
        return git.read_fields("ls-files", "-z", *options, "--no-empty-directory")
    # check-ignore rejects literal pathspecs, and a leading "./" has the same effect.
    git = replace(git, environment={**git.environment, "GIT_LITERAL_PATHSPECS": "0"})
    listing = _join_paths(b"./" + path for path in paths)
    result = git.run_command(
        "check-ignore", "-z", "--stdin", stdin=listing, allowed_exit_codes=(0, 1)
    )
    return [path.removeprefix(b"./") for path in result.stdout.split(b"\0")[:-1]]


def check_out_tree(
    private: PrivateRepository, tree: str, work_tree: Path, index_file: Path | None = None
) -> None:
    """Write the files of `tree` into the empty directory `work_tree`."""
    git = create_work_tree_runner(private, work_tree, index_file)
    git.run_command("read-tree", "--reset", "-u", tree)


def create_standalone_checkout(
    private: PrivateRepository, commit: str, work_tree: Path
) -> PrivateRepository:
    """Return a new repository at `commit` in `work_tree`, for programs that run git there."""
    standalone = PrivateRepository(work_tree / ".git", private.object_format, private.project)
    # Only the objects that the project lacks. `private` does not outlive the operation.
    ignored = shutil.ignore_patterns("info")
    source, destination = private.directory / "objects", standalone.directory / "objects"
    shutil.copytree(source, destination, ignore=ignored, dirs_exist_ok=True)
    (standalone.directory / "HEAD").write_text(f"{commit}\n")
    return standalone


def _join_paths(paths: Iterable[bytes]) -> bytes:
    """Return `paths` in the form that `-z --stdin` reads."""
    return b"".join(path + b"\0" for path in paths)


def _stage_paths(private: PrivateRepository, git: GitRunner, paths: Collection[bytes]) -> str:
    if unsafe := [path for path in paths if not is_safe_path(path)]:
        raise UnstorablePathError(
            f"Git cannot store the path {format_path_list(unsafe)}. Rename it."
        )
    root = bytes(git.directory.resolve())

    @cache
    def is_real_directory(parent: bytes) -> bool:
        return os.path.realpath(parent) == parent and os.path.isdir(parent)

    def is_storable(path: bytes) -> bool:
        absolute = os.path.join(root, path)
        if not is_real_directory(os.path.dirname(absolute)) or not os.path.lexists(absolute):
            return False
        mode = os.lstat(absolute).st_mode
        return stat.S_ISREG(mode) or stat.S_ISLNK(mode) or os.path.lexists(absolute + b"/.git")

    present = set(filter(is_storable, paths))
    _require_available_filters(private, git, present)
    for options, selected in (
        (["--force-remove"], set(paths) - present),
        (["--add", "--replace"], present),
    ):
        if selected:
            listing = _join_paths(sorted(selected))
            git.run_command("update-index", *options, "-z", "--stdin", stdin=listing)
    return git.read_text("write-tree")


def _get_conversion_config(project: ProjectRepository) -> dict[str, str]:
    config = {
        entry.key: entry.value
        for entry in project.config_entries
        if entry.key in _PASSIVE_KEYS
        or (entry.is_trusted and entry.key.startswith(_OWNER_KEY_PREFIXES))
    }
    if "filter.lfs.clean" in project.config and shutil.which("git-lfs"):
        # `git lfs install --local` is common, so the standard commands replace the repository's.
        storage = {"lfs.storage": str(project.location.common_directory / "lfs")}
        return _LFS_FILTER | storage | config
    return config


def _require_available_filters(
    private: PrivateRepository, git: GitRunner, paths: Collection[bytes]
) -> None:
    """Reject paths that need a repository-level filter, which might be what encrypts them."""
    skipped_filters = {
        key.removeprefix("filter.").removesuffix(".required").encode(errors="replace")
        for key, value in private.project.config.items()
        if key.startswith("filter.") and key.endswith(".required") and key not in git.config
        if value.lower() in ("true", "yes", "on", "1")
    }
    if not skipped_filters:
        return
    fields = git.read_fields("check-attr", "-z", "--stdin", "filter", stdin=_join_paths(paths))
    for path, name in zip(fields[::3], fields[2::3], strict=True):
        if name in skipped_filters:
            raise GitError(
                f"{format_path(path)} requires the filter '{format_path(name)}', which only the "
                "repository's configuration defines. Agents can edit that file, so its commands "
                "are not run. If the filter is yours, define it with: git config --global"
            )


def _require_submodules(git: GitRunner, repositories: Collection[bytes]) -> None:
    """Reject nested repositories whose files a commit would silently omit."""
    if not repositories:
        return
    arguments = ("config", "--no-includes", "--file", ".gitmodules", "-z", "--get-regexp", "path$")
    listing = git.run_command(*arguments, allowed_exit_codes=(0, 1)).stdout
    declared = {entry.partition(b"\n")[2] for entry in listing.split(b"\0")}
    if undeclared := sorted(set(repositories) - declared):
        raise UnstorablePathError(
            f"{format_path_list(undeclared)} is a nested git repository that .gitmodules does not "
            "list. Delete its .git to submit its files, or add it to .gitignore."
        )


def _save_index(index_file: Path, index_cache: Path) -> None:
    temporary = index_cache.with_name(f"{index_cache.name}.{os.urandom(4).hex()}.tmp")
    index_cache.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    shutil.copy2(index_file, temporary)
    temporary.replace(index_cache)
