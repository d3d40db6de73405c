"""A temporary git directory with our own configuration, in which all content is processed.

Hooks, filters, merge drivers, replace refs and attributes that an agent adds to the project's git
directory do not apply here. The project's objects are borrowed read-only, as an alternate.
"""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, NamedTuple

from missiondeck.common.filesystem import MEGABYTE
from missiondeck.git.paths import format_path_list
from missiondeck.git.process import GitError, GitRunner
from missiondeck.git.repository import ProjectRepository, compute_object_id

GITLINK_MODE = "160000"


class TreeEntry(NamedTuple):
    mode: str
    object_id: str


class EntryChange(NamedTuple):
    """One difference between two trees. A side is None where its tree lacks the path."""

    path: bytes
    before: TreeEntry | None
    after: TreeEntry | None
    # The path of `before`, if the change is a rename.
    old_path: bytes | None = None


class Commit(NamedTuple):
    tree: str
    parents: tuple[str, ...]
    author: str
    committer: str
    message: str


class MergeConflictError(GitError):
    code = "MERGE_CONFLICT"

    def __init__(self, message: str, paths: Sequence[bytes] = (), tree: str = "") -> None:
        """`tree` is the result of the merge, with conflict markers in `paths`."""
        super().__init__(message)
        self.paths, self.tree = paths, tree


class PrivateRepository:
    def __init__(
        self, directory: Path, object_format: str, project: ProjectRepository | None = None
    ) -> None:
        """Create the git directory `directory`. With no `project`, it starts with no objects."""
        self.directory, self.object_format, self._project = directory, object_format, project
        for name in ("objects/info", "objects/pack", "refs", "info"):
            (directory / name).mkdir(parents=True)
        (directory / "HEAD").write_text("ref: refs/heads/unborn\n")
        (directory / "config").write_text(
            f"[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = {object_format}\n"
        )
        if project:
            common_directory = project.location.common_directory
            (directory / "objects/info/alternates").write_bytes(bytes(common_directory / "objects"))
            for name in ("shallow", "info/exclude"):
                if (common_directory / name).is_file():
                    shutil.copyfile(common_directory / name, directory / name)
        environment = {
            "GIT_DIR": str(directory),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        self.git = GitRunner(directory, environment, {"core.fsync": "none"})

    @property
    def project(self) -> ProjectRepository:
        """The repository whose objects are borrowed. Only a package's verification has none."""
        assert self._project, f"{self.directory} was created without a project"
        return self._project

    @property
    def empty_tree(self) -> str:
        return compute_object_id(self.object_format, "tree", b"")

    def get_tree(self, commit: str | None) -> str:
        """Return the tree of `commit`, or the empty tree for None."""
        return self.read_commit(commit).tree if commit else self.empty_tree

    def read_commit(self, commit: str) -> Commit:
        content = self.read_object("commit", commit).decode(errors="replace")
        header, _, message = content.partition("\n\n")
        values: dict[str, list[str]] = {"tree": [], "parent": [], "author": [], "committer": []}
        for name, _, value in (line.partition(" ") for line in header.split("\n")):
            values.get(name, []).append(value)
        if not (values["tree"] and values["author"] and values["committer"]):
            raise GitError(f"Commit {commit} has no tree, author or committer. Run: git fsck")
        tree, author, committer = (values[name][0] for name in ("tree", "author", "committer"))
        return Commit(tree, tuple(values["parent"]), author, committer, message)

    def write_commit(self, commit: Commit) -> str:
        """Store `commit`, and return its id."""
        headers = [
            f"tree {commit.tree}",
            *(f"parent {parent}" for parent in commit.parents),
            f"author {commit.author}",
            f"committer {commit.committer}",
        ]
        message = commit.message.replace("\0", "").strip()
        content = "\n".join([*headers, "", message, ""]).encode(errors="replace")
        return self.write_object("commit", content)

    def read_object(self, kind: str, object_id: str) -> bytes:
        """Return an object's content. Git does not check it against `object_id`, so this does."""
        content = self.git.run_command("cat-file", kind, "--end-of-options", object_id).stdout
        if compute_object_id(self.object_format, kind, content) != object_id:
            raise GitError(f"The git {kind} {object_id} does not match its id. Run: git fsck")
        return content

    def write_object(self, kind: str, content: bytes) -> str:
        return self.git.read_text("hash-object", "-w", "-t", kind, "--stdin", stdin=content)

    def iter_object_chunks(self, object_ids: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        """Yield each object's id with successive chunks of its content, at least one each."""
        with self.git.open_pipes("cat-file", "--batch") as (requests, replies):
            for object_id in object_ids:
                requests.write(f"{object_id}\n".encode())
                requests.flush()
                header = replies.readline().split()
                if len(header) != 3:
                    raise GitError(f"The git object {object_id} is missing.")
                size = int(header[2])
                for offset in range(0, size or 1, MEGABYTE):
                    yield object_id, replies.read(min(MEGABYTE, size - offset))
                replies.readline()

    def iter_objects(self, object_ids: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        """Yield each of the distinct `object_ids` with its whole content."""
        for object_id, chunks in groupby(self.iter_object_chunks(object_ids), itemgetter(0)):
            yield object_id, b"".join(chunk for _, chunk in chunks)

    def list_changes(self, old_tree: str, new_tree: str, *options: str) -> list[EntryChange]:
        """Return the differences between two trees. `options` are those of `git diff-tree`."""
        arguments = ("-r", "-z", "--no-renames", "--ignore-submodules=none", *options)
        fields = self.git.read_fields(
            "diff-tree", *arguments, "--end-of-options", old_tree, new_tree
        )
        return list(parse_raw_diff(fields))

    def list_merge_bases(self, first_commit: str, second_commit: str) -> list[str]:
        output = self.git.read_optional_text("merge-base", "--all", first_commit, second_commit)
        return output.split() if output else []

    def is_ancestor(self, ancestor: str, commit: str) -> bool:
        """Return whether `commit` is or descends from `ancestor`."""
        output = self.git.read_optional_text("merge-base", "--is-ancestor", ancestor, commit)
        return output is not None

    def merge_commits(self, our_commit: str, their_commit: str) -> str:
        """Return the tree of a three-way merge. Raise `MergeConflictError` on a conflict."""
        options = ("--write-tree", "--allow-unrelated-histories", "--name-only", "--no-messages")
        result = self.git.run_command(
            "merge-tree", *options, "-z", our_commit, their_commit, allowed_exit_codes=(0, 1)
        )
        tree, *paths = result.stdout.split(b"\0")[:-1] or [b""]
        if not tree:
            raise GitError(f"git merge-tree failed: {os.fsdecode(result.stderr).strip()}")
        if result.returncode:
            message = f"The changes conflict in {format_path_list(paths)}."
            raise MergeConflictError(message, paths, tree.decode())
        return tree.decode()

    def list_new_objects(self, commit: str, existing_commit: str | None) -> list[str]:
        """Return the objects that are reachable from `commit` and not from `existing_commit`."""
        revisions = [commit, f"^{existing_commit}"] if existing_commit else [commit]
        return self.git.read_text("rev-list", "--objects", "--no-object-names", *revisions).split()

    def write_pack(self, object_ids: Iterable[str], output: IO[bytes]) -> None:
        """Write a pack of exactly `object_ids` to the file `output`, and rewind it."""
        listing = "".join(f"{object_id}\n" for object_id in object_ids).encode()
        options = ("--stdout", "--quiet", "--window=0", "--compression=1")
        self.git.run_command("pack-objects", *options, stdin=listing, stdout=output)
        output.seek(0)

    def load_pack(self, pack: IO[bytes]) -> None:
        """Add the objects in the stream `pack`. Git computes their ids from their content."""
        with TemporaryFile() as file:  # `pack` may have no descriptor for git to read.
            shutil.copyfileobj(pack, file, MEGABYTE)
            file.seek(0)
            self.git.run_command("index-pack", "--stdin", stdin=file)

    def export_objects(self, object_id: str, existing_commits: Iterable[str] = ()) -> None:
        """Copy into the project what is reachable from `object_id` and not `existing_commits`."""
        revisions = "\n".join([object_id, *(f"^{commit}" for commit in existing_commits), ""])
        objects_directory = self.project.location.common_directory / "objects"
        environment = {**self.git.environment, "GIT_OBJECT_DIRECTORY": str(objects_directory)}
        project_git = replace(self.git, environment=environment, config={"core.fsync": "objects"})
        with TemporaryFile() as pack:
            arguments = ("pack-objects", "--stdout", "--quiet", "--revs", "--window=0")
            self.git.run_command(*arguments, stdin=revisions.encode(), stdout=pack)
            pack.seek(0)
            project_git.run_command("index-pack", "--stdin", stdin=pack)


@contextmanager
def open_private_repository(project: ProjectRepository) -> Iterator[PrivateRepository]:
    """Yield a repository that can read the objects of `project`, and delete it afterwards."""
    with TemporaryDirectory(prefix="missiondeck-git-") as directory:
        yield PrivateRepository(Path(directory), project.object_format, project)


def parse_raw_diff(fields: Iterable[bytes]) -> Iterator[EntryChange]:
    """Parse the fields of git's `--raw -z` diff format."""
    remaining = iter(fields)
    for header in remaining:
        old_mode, new_mode, old_id, new_id, status = header.decode().removeprefix(":").split()
        old_path = next(remaining) if status.startswith("R") else None
        before = TreeEntry(old_mode, old_id) if int(old_mode) else None
        after = TreeEntry(new_mode, new_id) if int(new_mode) else None
        yield EntryChange(next(remaining), before, after, old_path)
