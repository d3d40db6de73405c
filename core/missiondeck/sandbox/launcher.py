"""Wrapping a command in bubblewrap, or in a wrapper from the settings where that cannot run."""

import logging
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from missiondeck.sandbox.policy import Mount, SandboxPolicy, list_default_mounts

logger = logging.getLogger(__name__)

SandboxKind = Literal["bubblewrap", "custom", "unsandboxed"]

_BUBBLEWRAP_OPTIONS = (
    *("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
    # A PID namespace hides other processes' memory, and ends every descendant with the command.
    *("--unshare-pid", "--unshare-ipc", "--new-session", "--die-with-parent"),
    # Root would otherwise keep the capability to undo the mounts.
    *("--cap-drop", "ALL"),
)
# Root needs this capability to create a user namespace, in which our mounts remain locked.
_NESTING_OPTIONS = ("--cap-add", "CAP_SETFCAP")
# The home directory is read-only, so caches go to the private temporary directory.
_BUBBLEWRAP_ENVIRONMENT = {
    "TMPDIR": "/tmp",
    "XDG_CACHE_HOME": "/tmp/.cache",
    "npm_config_cache": "/tmp/.npm",
}
_PROBE_TIMEOUT_SECONDS = 10


class SandboxedCommand(NamedTuple):
    """The arguments of `subprocess.Popen`."""

    arguments: list[str]
    environment: dict[str, str]
    working_directory: Path
    # Whether every descendant ends with the command and its parent. If not, use the reaper.
    has_pid_namespace: bool = False


def get_sandbox_kind(wrapper: Sequence[str] = ()) -> SandboxKind:
    """Return how commands are confined on this host, given the `wrapper` from the settings."""
    if wrapper:
        return "custom"
    return "bubblewrap" if _can_run_bubblewrap(shutil.which("bwrap")) else "unsandboxed"


def wrap_command(
    command: Sequence[str], policy: SandboxPolicy, wrapper: Sequence[str] = ()
) -> SandboxedCommand:
    """Return `command` confined by `policy`. Only bubblewrap applies the policy's mounts."""
    environment = policy.build_environment()
    if get_sandbox_kind(wrapper) != "bubblewrap":
        return SandboxedCommand([*wrapper, *command], environment, policy.working_directory)
    arguments = [
        # An absolute path, because the policy's PATH includes directories that agents write.
        str(shutil.which("bwrap")),
        *_BUBBLEWRAP_OPTIONS,
        *(_NESTING_OPTIONS if policy.has_nested_sandbox and os.geteuid() == 0 else ()),
        *_iter_mount_options([*list_default_mounts(policy.inherited), *policy.mounts]),
        *("--chdir", str(policy.working_directory), "--", *command),
    ]
    return SandboxedCommand(arguments, _BUBBLEWRAP_ENVIRONMENT | environment, Path(os.sep), True)


def _iter_mount_options(mounts: Sequence[Mount]) -> Iterator[str]:
    applied: dict[Path, Mount] = {}
    unique = {mount.path: mount for mount in mounts}
    for mount in sorted(unique.values(), key=lambda mount: len(mount.path.parts)):
        source, path = mount.source or mount.path, str(mount.path)
        if not os.path.exists(source):
            continue
        if mount.access != "hidden":
            yield from ("--bind" if mount.access == "write" else "--ro-bind", str(source), path)
        else:
            parent = next((applied[key] for key in mount.path.parents if key in applied), None)
            if parent and (parent.access == "hidden" or parent.source not in (None, parent.path)):
                continue  # The parent's mount already covers it.
            yield from ("--tmpfs", path) if source.is_dir() else ("--ro-bind", os.devnull, path)
        applied[mount.path] = mount


@cache
def _can_run_bubblewrap(program: str | None) -> bool:
    """Return whether `program` works. Containers and AppArmor can forbid its namespaces."""
    if program is None:
        return False
    try:
        command = [program, *_BUBBLEWRAP_OPTIONS, "true"]
        subprocess.run(command, capture_output=True, check=True, timeout=_PROBE_TIMEOUT_SECONDS)
    except (OSError, subprocess.SubprocessError) as error:
        logger.info("%s cannot run, so commands are unsandboxed: %s", program, error)
        return False
    return True
