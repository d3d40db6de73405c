"""Linked worktrees in which agents work."""

import shutil
from pathlib import Path

from missiondeck.git.discovery import read_git_location
from missiondeck.git.private import PrivateRepository
from missiondeck.git.process import GitError
from missiondeck.git.repository import ProjectRepository
from missiondeck.git.snapshot import check_out_tree


def add_worktree(private: PrivateRepository, path: Path, commit: str) -> None:
    """Check out `commit`, which the project must have, in a new worktree with a detached HEAD."""
    if path.exists():
        raise GitError(f"A worktree cannot be created at {path}, which already exists.")
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Git's own checkout would run the repository's filters. --force replaces a stale registration.
    options = ("--quiet", "--force", "--detach", "--no-checkout")
    private.project.git.run_command("worktree", "add", *options, "--", str(path), commit)
    try:
        location = read_git_location(path.resolve())
        assert location
        check_out_tree(private, commit, location.work_tree, location.git_directory / "index")
    except BaseException:
        remove_worktree(private.project, path)
        raise


def remove_worktree(project: ProjectRepository, path: Path) -> None:
    """Delete the worktree at `path` with all its files. The caller checks that none is needed."""
    # `git worktree remove` would run `git status`, and `prune` would affect the owner's worktrees.
    expected = bytes(path.resolve() / ".git")
    if path.exists():
        shutil.rmtree(path)
    for pointer in project.location.common_directory.glob("worktrees/*/gitdir"):
        if pointer.is_file() and pointer.read_bytes().rstrip(b"\n") == expected:
            shutil.rmtree(pointer.parent)
