"""Real git repositories for tests."""

import os
import subprocess
from pathlib import Path

from missiondeck.git.repository import ProjectRepository


def run_git(directory, *arguments, check=True):
    """Run the stock git executable in `directory`, and return its output."""
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    result = subprocess.run(
        ["git", *identity, *map(os.fspath, arguments)], cwd=directory, capture_output=True
    )
    assert not (check and result.returncode), result.stderr
    return os.fsdecode(result.stdout).removesuffix("\n")


def create_repository(root):
    """Create a repository with one empty commit, and return `root`."""
    root.mkdir(parents=True, exist_ok=True)
    run_git(root, "init", "--quiet")
    run_git(root, "commit", "--allow-empty", "--message", "Start")
    return root


class GitProject:
    """A repository at `root`, driven with the stock git executable."""

    def __init__(self, root, *init_options):
        self.root = Path(root)
        if not (self.root / ".git").exists():
            self.root.mkdir(parents=True, exist_ok=True)
            self.run("init", "--quiet", "--initial-branch=main", *init_options)

    @property
    def repository(self):
        return ProjectRepository.require(self.root)

    def run(self, *arguments, check=True):
        return run_git(self.root, *arguments, check=check)

    def write_files(self, files):
        """Write each path's text or bytes. None deletes the file."""
        for name, content in files.items():
            path = self.root / name
            if content is None:
                path.unlink()
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content.encode() if isinstance(content, str) else content)

    def commit_files(self, files, message="Change files"):
        """Write `files`, commit the whole worktree, and return the commit."""
        self.write_files(files)
        self.run("add", "--all")
        self.run("commit", "--quiet", "--allow-empty", "--message", message)
        return self.run("rev-parse", "HEAD")

    def commit_on_branch(self, branch, *file_sets):
        """Commit each set of files on a new `branch`, switch back, and return its tip."""
        self.run("checkout", "--quiet", "-b", branch)
        commits = [self.commit_files(files) for files in file_sets]
        self.run("checkout", "--quiet", "-")
        return commits[-1]

    def clone_to(self, root, *options):
        self.run("clone", "--quiet", *options, self.root.as_uri(), root)
        return GitProject(root)


def format_lines(count, prefix="line", **replacements):
    """Return `count` numbered lines. A keyword such as `line_3="x"` replaces that line."""
    lines = (replacements.get(f"line_{n}", f"{prefix} {n}") for n in range(1, count + 1))
    return "".join(f"{line}\n" for line in lines)
