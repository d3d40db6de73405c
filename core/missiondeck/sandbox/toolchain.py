"""Lending the owner's installed dependencies to another checkout of the project."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from missiondeck.common.filesystem import UnreadableFileError, read_bytes
from missiondeck.git.private import PrivateRepository
from missiondeck.git.snapshot import create_work_tree_runner
from missiondeck.sandbox.policy import Mount

_NODE_MODULES = "node_modules"
_NODE_CACHES = (".cache", ".vite", ".vite-temp")


class Toolchain(NamedTuple):
    """The virtual environments and `node_modules` in the checkout at `root`."""

    root: Path
    # Relative to `root`.
    directories: tuple[Path, ...]

    def list_mounts(self, checkout: Path) -> list[Mount]:
        """Return read-only mounts that put each directory at the same path under `checkout`."""
        mounts = []
        for directory in self.directories:
            source = (self.root / directory).resolve()
            mounts.append(Mount("read", checkout / directory, source))
            caches = _NODE_CACHES if directory.name == _NODE_MODULES else ()
            mounts += (Mount("hidden", checkout / directory / name) for name in caches)
        return mounts

    def create_links(self, checkout: Path) -> None:
        """Link each directory into `checkout`, for a host on which nothing can be mounted."""
        for directory in self.directories:
            if not (checkout / directory).exists():
                (checkout / directory).symlink_to(self.root / directory)

    def build_environment(
        self, checkout: Path, inherited: Mapping[str, str] | None = None
    ) -> dict[str, str]:
        """Return variables with which this toolchain runs the code in `checkout`."""
        programs = [
            checkout / directory / (".bin" if directory.name == _NODE_MODULES else "bin")
            for directory in self.directories
            if len(directory.parts) == 1
        ]
        environment = {"PATH": os.pathsep.join([*map(str, programs), *os.get_exec_path(inherited)])}
        if checkout != self.root:
            # An editable install would otherwise import the owner's copy of the code.
            sources = dict.fromkeys([*self._iter_editable_directories(), Path("src"), Path()])
            environment["PYTHONPATH"] = os.pathsep.join(str(checkout / path) for path in sources)
        return environment

    def _iter_editable_directories(self) -> Iterator[Path]:
        prefixes = [self.root / directory for directory in self.directories]
        if active_prefix := os.environ.get("VIRTUAL_ENV"):
            prefixes.append(Path(active_prefix))
        for prefix in prefixes:
            for path_file in prefix.glob("lib/python*/site-packages/*.pth"):
                try:
                    lines = map(os.fsdecode, read_bytes(path_file).splitlines())
                except UnreadableFileError:
                    continue
                paths = (path for path in map(Path, lines) if path.is_relative_to(self.root))
                yield from (path.relative_to(self.root) for path in paths)


def find_toolchain(private: PrivateRepository, tree: str, checkout: Path) -> Toolchain:
    """Return the dependency directories of the owner's worktree that fit `checkout` of `tree`."""
    root = private.project.location.work_tree
    git = create_work_tree_runner(private, root, private.directory / "toolchain-index")
    git.run_command("read-tree", tree)
    untracked = git.read_fields("ls-files", "-z", "--others", "--directory")
    return Toolchain(
        root,
        tuple(
            path
            for path in (Path(os.fsdecode(name)) for name in untracked)
            if _is_dependency_directory(root / path) and _is_free_path(checkout / path)
        ),
    )


def _is_dependency_directory(path: Path) -> bool:
    is_environment = os.path.exists(path / "pyvenv.cfg") or os.path.exists(path / "conda-meta")
    return is_environment or (path.name == _NODE_MODULES and path.is_dir())


def _is_free_path(path: Path) -> bool:
    """Return whether `path` can be created without following a link that the tree contains."""
    if not path.parent.is_dir() or path.resolve() != path:
        return False
    # An earlier mount in a worktree leaves an empty directory.
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))
