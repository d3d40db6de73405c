"""The sandbox policy of a coding agent, and of the set-up command of its worktree."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import replace
from fnmatch import fnmatchcase
from pathlib import Path

from missiondeck.common.settings import load_settings
from missiondeck.git.discovery import find_git_location
from missiondeck.git.private import open_private_repository
from missiondeck.git.process import GitError
from missiondeck.git.repository import ProjectRepository
from missiondeck.sandbox.credentials import is_credential_file, omit_shared_paths
from missiondeck.sandbox.launcher import (
    SandboxedCommand,
    SandboxKind,
    get_sandbox_kind,
    wrap_command,
)
from missiondeck.sandbox.policy import (
    Mount,
    SandboxPolicy,
    create_hidden_mounts,
    create_program_mounts,
    create_redacted_mounts,
)
from missiondeck.sandbox.toolchain import Toolchain, find_toolchain
from missiondeck.supervisor.agent_client.faults import AgentFaultError
from missiondeck.supervisor.agent_client.options import ClientOptions
from missiondeck.supervisor.agent_client.presets import StateDirectory

STATE_VARIABLE = "MISSIONDECK_AGENT_STATE"

# A project's agent settings and hooks. Each agent could write those of another, so all count.
_SETTINGS_DIRECTORIES = (".claude", ".codex", ".gemini", ".opencode")
PROTECTED_NAMES = (*_SETTINGS_DIRECTORIES, ".git", ".mcp.json", "opencode.json", "opencode.jsonc")
_EXECUTABLE_VARIABLES = ("CLAUDE_CODE_EXECUTABLE", "CODEX_PATH")


def get_agent_sandbox_kind() -> SandboxKind:
    return get_sandbox_kind(load_settings().sandbox_command)


def find_worktree_root(options: ClientOptions) -> Path:
    """Return the top of the worktree, which is above the working directory of a subproject."""
    worktree, project_root = options.worktree, options.project_root.resolve()
    # Derived from the owner's checkout, since the agent can create `.git` in a subdirectory.
    location = find_git_location(project_root)
    suffix = project_root.relative_to(location.work_tree).parts if location else ()
    if suffix and worktree.parts[-len(suffix) :] == suffix and worktree != project_root:
        root = worktree.parents[len(suffix) - 1]
        if (root / ".git").is_file():
            # The agent can replace a subdirectory with a link, whose target must not be mounted.
            if (target := Path(os.path.realpath(worktree))) != root.resolve().joinpath(*suffix):
                cause = f"The working directory {worktree} is now a symbolic link to {target}."
                raise AgentFaultError("unsafe_path", cause, "Replace the link with a directory.")
            return root.resolve()
    return worktree.resolve()


def wrap_setup_command(command: str, options: ClientOptions) -> SandboxedCommand:
    """Return the shell `command` confined to the worktree, without the agent's credentials."""
    policy = _build_worktree_policy(options)
    return wrap_command(["/bin/sh", "-c", command], policy, load_settings().sandbox_command)


def wrap_agent_command(
    command: Sequence[str], options: ClientOptions, extra_mounts: Iterable[Mount] = ()
) -> SandboxedCommand:
    """Return the agent's `command` in its sandbox, and create the directories that this needs."""
    wrapper = load_settings().sandbox_command
    is_mounted = get_sandbox_kind(wrapper) == "bubblewrap"
    program, policy = options.program, _build_worktree_policy(options)
    patterns = (*program.preset.variables, *program.variables)
    state_root = options.directory.resolve() / "state"
    state_root.mkdir(mode=0o700, parents=True, exist_ok=True)
    environment = {
        name: value
        for name, value in policy.inherited.items()
        if any(fnmatchcase(name, pattern) for pattern in patterns)
    }
    environment |= {**program.preset.environment, STATE_VARIABLE: str(state_root)}

    root = find_worktree_root(options)
    toolchain = _find_owner_toolchain(options, root)
    if toolchain:
        # Without mounts, the toolchain's programs exist only in the owner's checkout.
        checkout = root if is_mounted else toolchain.root
        environment |= toolchain.build_environment(root, policy.inherited)
        environment["PATH"] = toolchain.build_environment(checkout, policy.inherited)["PATH"]
    if not is_mounted:
        return wrap_command(command, replace(policy, environment=environment), wrapper)

    executables = [environment[name] for name in _EXECUTABLE_VARIABLES if name in environment]
    hidden_paths = [mount.path for mount in policy.mounts if mount.access == "hidden"]
    mounts = (
        *create_program_mounts([*command, *executables], hidden_paths, policy.inherited),
        *policy.mounts,
        *(toolchain.list_mounts(root) if toolchain else ()),
        Mount("write", state_root),
        *_iter_state_mounts(options, environment),
        *extra_mounts,
    )
    environment |= program.preset.bubblewrap_environment
    policy = replace(policy, has_nested_sandbox=program.preset.has_own_sandbox)
    return wrap_command(command, replace(policy, mounts=mounts, environment=environment))


def _build_worktree_policy(options: ClientOptions) -> SandboxPolicy:
    worktree, root = options.worktree.resolve(), find_worktree_root(options)
    readable_paths = [options.project_root.resolve()]
    hidden_paths = [options.store_directory, options.directory, *options.hidden_paths]
    is_mounted, redacted_paths = get_agent_sandbox_kind() == "bubblewrap", []
    if location := find_git_location(options.project_root):
        readable_paths += (location.work_tree, location.common_directory)
        hidden_paths.append(location.common_directory / "missiondeck")
        redacted_paths = [location.common_directory / "config", location.work_tree / ".npmrc"]
        if is_mounted and location.work_tree != root:
            hidden_paths += _list_untracked_credentials(ProjectRepository(location))
    if is_mounted:
        # Only an existing path can be mounted. Git ignores empty directories.
        for name in _SETTINGS_DIRECTORIES:
            with suppress(FileExistsError):
                (worktree / name).mkdir()
    protected_paths = (parent / name for parent in (root, worktree) for name in PROTECTED_NAMES)
    mounts = (
        *(Mount("read", path) for path in readable_paths),
        *create_hidden_mounts(hidden_paths),
        *create_redacted_mounts(redacted_paths),
        Mount("write", root),
        # The target of a link could be a hidden path, which a mount would expose.
        *(Mount("read", path) for path in protected_paths if not path.is_symlink()),
    )
    inherited = os.environ if options.environment is None else options.environment
    return SandboxPolicy(worktree, mounts, inherited=inherited)


def _list_untracked_credentials(project: ProjectRepository) -> list[Path]:
    root = project.location.work_tree
    names = project.git.read_fields("ls-files", "-z", "--others", "--directory")
    paths = [root / os.fsdecode(name) for name in names]
    # Git does not list the content of a directory that has no tracked file.
    paths += [child for path in paths if not path.is_symlink() for child in path.glob("*")]
    return omit_shared_paths(filter(is_credential_file, paths))


def _find_owner_toolchain(options: ClientOptions, worktree_root: Path) -> Toolchain | None:
    location = find_git_location(options.project_root)
    if location is None or location.work_tree == worktree_root:
        return None
    project = ProjectRepository(location)
    try:
        with open_private_repository(project) as private:
            commit = project.git.read_text("rev-parse", "--verify", "HEAD")
            return find_toolchain(private, commit, worktree_root)
    except GitError:  # The owner's HEAD is unborn.
        return None


def _iter_state_mounts(options: ClientOptions, environment: Mapping[str, str]) -> Iterator[Mount]:
    """Yield mounts under which nothing that the agent writes is loaded outside the sandbox."""
    program = options.program
    yield from (
        Mount("read", (Path.home() / name).resolve()) for name in program.preset.readable_files
    )
    configured = (StateDirectory(path) for path in program.state_directories)
    for index, directory in enumerate([*program.preset.state_directories, *configured]):
        path = os.path.expanduser(environment.get(directory.variable) or directory.path)
        owner_directory = (Path.home() / path).resolve()
        # Not under `state`, where the agent could replace it with a link to any directory.
        private_directory = options.directory.resolve() / f"state-{index}"
        owner_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        private_directory.mkdir(mode=0o700, exist_ok=True)
        yield Mount("write", owner_directory, private_directory)
        for pattern in (*directory.settings, *directory.credentials):
            # Mount points of the last launch, or settings that the agent has given itself.
            for stale_path in list(private_directory.glob(pattern)):
                _delete_path(stale_path)
            for entry in owner_directory.glob(pattern):
                is_credential = pattern in directory.credentials
                yield Mount("write" if is_credential else "read", entry, entry.resolve())


def _delete_path(path: Path) -> None:
    if path.is_dir(follow_symlinks=False):
        shutil.rmtree(path)
    else:
        path.unlink()
