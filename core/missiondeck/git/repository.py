"""The project's own repository: refs, worktrees and configuration.

Agents can write its configuration, so only commands that start no configured program run here.
Everything that reads or writes file contents runs in a `PrivateRepository`.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import IO, NamedTuple, Self

from missiondeck.common.filesystem import StrPath
from missiondeck.git.discovery import GitLocation, find_git_location, read_git_location
from missiondeck.git.process import GitError, GitRunner, require_supported_version

BRANCH_PREFIX = "refs/heads/"

_CONVENTIONAL_BRANCHES = ("main", "master", "trunk")


class Identity(NamedTuple):
    """The author or committer of a commit, or the tagger of a tag."""

    name: str
    email: str

    def format_signature(self, unix_seconds: int) -> str:
        """Return the value of an object's `author`, `committer` or `tagger` header."""
        name, email = (part.translate(dict.fromkeys(b"<>\n\0")).strip() for part in self)
        return f"{name} <{email}> {unix_seconds} +0000"


class ConfigEntry(NamedTuple):
    key: str
    value: str
    # False for the repository's own files, which agents can write.
    is_trusted: bool


class ProjectRepository:
    def __init__(self, location: GitLocation) -> None:
        require_supported_version()
        self.location = location
        self.git = GitRunner(location.work_tree)

    @classmethod
    def find(cls, start: StrPath) -> Self | None:
        """Return the repository whose worktree contains `start`, or None if there is none."""
        location = find_git_location(start)
        return cls(location) if location else None

    @classmethod
    def require(cls, start: StrPath) -> Self:
        if repository := cls.find(start):
            return repository
        raise GitError(f"{Path(start).resolve()} is not in a git repository. Run: git init")

    @cached_property
    def config_entries(self) -> list[ConfigEntry]:
        """All configuration, lowest precedence first. Section and variable names are lowercase."""
        fields = map(os.fsdecode, self.git.read_fields("config", "--list", "--show-scope", "-z"))
        entries = []
        for scope, assignment in zip(fields, fields, strict=True):
            key, separator, value = assignment.partition("\n")
            if scope != "command":
                is_trusted = scope in ("system", "global")
                entries.append(ConfigEntry(key, value if separator else "true", is_trusted))
        return entries

    @cached_property
    def config(self) -> dict[str, str]:
        return {entry.key: entry.value for entry in self.config_entries}

    @property
    def object_format(self) -> str:
        return "sha256" if self.config.get("extensions.objectformat") == "sha256" else "sha1"

    @property
    def is_shallow(self) -> bool:
        return (self.location.common_directory / "shallow").exists()

    @property
    def identity(self) -> Identity:
        name, email = self.config.get("user.name"), self.config.get("user.email")
        return Identity(name or "missiondeck", email or "missiondeck@localhost")

    def find_object(self, revision: str) -> str | None:
        """Return the id of the object that `revision` names, or None if there is none."""
        if "\0" in revision:
            return None
        arguments = ("rev-parse", "--quiet", "--verify", "--end-of-options", revision)
        result = self.git.run_command(*arguments, allowed_exit_codes=(0, 1, 128))
        object_id = result.stdout.decode(errors="replace").strip()
        return object_id if result.returncode == 0 and object_id.isalnum() else None

    def has_tag(self, name: str, content: bytes) -> bool:
        """Return whether the tag `name` is the tag object `content`."""
        expected_id = compute_object_id(self.object_format, "tag", content)
        return self.find_object(f"refs/tags/{name}") == expected_id

    def find_commit(self, revision: str) -> str | None:
        return self.find_object(f"{revision}^{{commit}}")

    def require_commit(self, revision: str) -> str:
        if commit := self.find_commit(revision):
            return commit
        advice = "Run: git fetch --unshallow" if self.is_shallow else "Check the name, or fetch it."
        raise GitError(f"{self.location.work_tree} has no commit '{revision}'. {advice}")

    def find_ref(self, revision: str) -> str | None:
        """Return the full name of the ref that `revision` names, such as `refs/heads/main`."""
        if not self.find_commit(revision):
            return None
        arguments = ("--verify", "--symbolic-full-name", "--end-of-options", revision)
        name = self.git.read_text("rev-parse", *arguments)
        return name if name.startswith("refs/") else None

    def find_branch_commit(self, branch: str) -> str | None:
        """Return the tip of the local `branch`, or None if it has no commit."""
        return self.find_commit(BRANCH_PREFIX + branch)

    def find_current_branch(self) -> str | None:
        """Return the checked-out branch, even one with no commit. None for a detached HEAD."""
        ref = self.git.read_optional_text("symbolic-ref", "--quiet", "HEAD")
        return ref and ref.removeprefix(BRANCH_PREFIX)

    def find_default_branch(self) -> str | None:
        """Return the local branch that `origin` or convention makes the default."""
        remote_prefix = "refs/remotes/origin/"
        remote = self.git.read_optional_text("symbolic-ref", "--quiet", f"{remote_prefix}HEAD")
        configured = self.config.get("init.defaultbranch")
        names = (remote and remote.removeprefix(remote_prefix), configured, *_CONVENTIONAL_BRANCHES)
        return next((name for name in names if name and self.find_branch_commit(name)), None)

    def find_branch_checkout(self, branch: str) -> GitLocation | None:
        """Return the worktree in which `branch` is checked out, or None if there is none."""
        work_tree = self.location.work_tree
        for line in map(os.fsdecode, self.git.read_fields("worktree", "list", "--porcelain", "-z")):
            if line.startswith("worktree "):
                work_tree = Path(line.removeprefix("worktree "))
            elif line == f"branch {BRANCH_PREFIX}{branch}":
                # Git lists a main worktree with a separate git directory under that directory.
                is_current = work_tree.resolve() == self.location.git_directory
                return self.location if is_current else read_git_location(work_tree.resolve())
        return None

    def update_ref(self, ref: str, new_id: str, old_id: str | None, reason: str) -> None:
        with self.begin_ref_update(ref, new_id, old_id, reason) as requests:
            requests.write(b"commit\0")

    @contextmanager
    def begin_ref_update(
        self, ref: str, new_id: str, old_id: str | None, reason: str
    ) -> Iterator[IO[bytes]]:
        """Lock `ref`, and yield a pipe. Writing `commit` and a NUL to it points `ref` at `new_id`.

        Raise `GitError` without running the block unless `ref` is at `old_id` (None: absent).
        When the pipe's last writer exits, even if it is killed, git releases the lock.
        """
        fields = ("start", f"update {ref}", new_id, old_id or "0" * len(new_id), "prepare", "")
        arguments = ("update-ref", "--no-deref", "-m", reason, "-z", "--stdin")
        with self.git.open_pipes(*arguments) as (requests, replies):
            with suppress(BrokenPipeError):
                requests.write(os.fsencode("\0".join(fields)))
                requests.flush()
            # After any other reply git exits with an error, which `open_pipes` raises.
            if [replies.readline(), replies.readline()] == [b"start: ok\n", b"prepare: ok\n"]:
                yield requests


def compute_object_id(object_format: str, kind: str, content: bytes) -> str:
    return hashlib.new(object_format, f"{kind} {len(content)}\0".encode() + content).hexdigest()
