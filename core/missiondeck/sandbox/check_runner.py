"""Running a check command on a clean checkout of one commit."""

import os
import select
import signal
import subprocess
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from copy import replace
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from missiondeck.common.filesystem import MEGABYTE
from missiondeck.errors import MissiondeckError
from missiondeck.git.paths import format_path_list
from missiondeck.git.private import PrivateRepository
from missiondeck.git.snapshot import check_out_tree, create_standalone_checkout
from missiondeck.git.submodules import check_out_submodules
from missiondeck.sandbox.launcher import (
    SandboxedCommand,
    SandboxKind,
    get_sandbox_kind,
    wrap_command,
)
from missiondeck.sandbox.policy import Mount, SandboxPolicy, create_hidden_mounts
from missiondeck.sandbox.toolchain import Toolchain, find_toolchain
lazy from missiondeck.sandbox import reaper

DEFAULT_TIMEOUT_SECONDS = 30 * 60
SETUP_TIMEOUT_SECONDS = 30 * 60
# A longer log keeps half of this from its start, and half from its end.
MAX_LOG_BYTES = 2 * MEGABYTE

_POLL_SECONDS = 0.1
_REAPER_TIMEOUT_SECONDS = 3
# Where the project's objects appear while the checkout covers the project's own path.
_OBJECTS_MOUNT = Path("/run/missiondeck/objects")


class CheckCancelledError(MissiondeckError):
    code = "INTERRUPTED"


class CheckOutcome(NamedTuple):
    # None if the command timed out. Negative if a signal ended it.
    exit_code: int | None
    log: bytes
    tree: str
    sandbox: SandboxKind
    duration_seconds: float


@dataclass(frozen=True)
class CheckOptions:
    # The working directory, relative to the top of the repository.
    subdirectory: Path = Path()
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS
    # Runs first, with its own timeout. The owner's dependencies fill in what it does not install.
    setup_command: str | None = None
    # Stores and keys that are outside missiondeck's own directories.
    hidden_paths: Iterable[Path] = ()
    wrapper: Sequence[str] = ()
    on_output: Callable[[bytes], object] = lambda _: None
    is_cancelled: Callable[[], bool] = lambda: False


def run_check(
    private: PrivateRepository, commit: str, command: str, options: CheckOptions
) -> CheckOutcome:
    """Run the shell `command` on a new checkout of `commit`, which `private` must have."""
    sandbox, start_time = get_sandbox_kind(options.wrapper), time.monotonic()
    with TemporaryDirectory(prefix="missiondeck-check-") as directory:
        checkout = Path(directory).resolve() / "checkout"
        _create_checkout(private, commit, checkout, sandbox)
        empty_paths = check_out_submodules(
            private, commit, private.project.location.work_tree, checkout
        )

        def run_shell(
            script: str, toolchain: Toolchain, timeout_seconds: float
        ) -> tuple[int | None, bytes]:
            policy = _build_policy(private, checkout, toolchain, options, sandbox)
            wrapped = wrap_command(["/bin/sh", "-c", script], policy, options.wrapper)
            return run_process(wrapped, replace(options, timeout_seconds=timeout_seconds))

        exit_code: int | None = 0
        if options.setup_command:
            exit_code, log = run_shell(
                options.setup_command, Toolchain(checkout, ()), SETUP_TIMEOUT_SECONDS
            )
            log += b"\n[The set-up command failed, so the check did not run.]\n"
        if exit_code == 0:
            toolchain = find_toolchain(private, commit, checkout)
            exit_code, log = run_shell(command, toolchain, options.timeout_seconds)
    if empty_paths:
        log += (
            f"\n[The submodule {format_path_list(empty_paths)} was empty, because the project's "
            "checkout lacks its commit. Run there: git submodule update --init --recursive]\n"
        ).encode()
    duration_seconds = time.monotonic() - start_time
    return CheckOutcome(exit_code, log, private.get_tree(commit), sandbox, duration_seconds)


def _create_checkout(
    private: PrivateRepository, commit: str, checkout: Path, sandbox: SandboxKind
) -> None:
    standalone = create_standalone_checkout(private, commit, checkout)
    check_out_tree(private, commit, checkout, standalone.directory / "index")
    if sandbox == "bubblewrap":
        (standalone.directory / "objects/info/alternates").write_bytes(bytes(_OBJECTS_MOUNT))


def _build_policy(
    private: PrivateRepository,
    checkout: Path,
    toolchain: Toolchain,
    options: CheckOptions,
    sandbox: SandboxKind,
) -> SandboxPolicy:
    location = private.project.location
    if sandbox != "bubblewrap":
        toolchain.create_links(checkout)
        environment = toolchain.build_environment(checkout) | {"TMPDIR": str(checkout.parent)}
        return SandboxPolicy(checkout / options.subdirectory, (), environment | {"CI": "true"})
    # The checkout covers the project's path, so editable installs and absolute paths lead to it.
    root = location.work_tree
    mounts = (
        *create_hidden_mounts([location.common_directory, *options.hidden_paths]),
        Mount("write", root, checkout),
        Mount("read", _OBJECTS_MOUNT, location.common_directory / "objects"),
        *toolchain.list_mounts(root),
    )
    environment = toolchain.build_environment(root) | {"CI": "true"}
    return SandboxPolicy(root / options.subdirectory, mounts, environment)


def run_process(command: SandboxedCommand, options: CheckOptions) -> tuple[int | None, bytes]:
    """Return the exit code of `command`, or None if it timed out, and its bounded output."""
    deadline, log = time.monotonic() + options.timeout_seconds, _BoundedLog()
    read_pipe, write_pipe = os.pipe()
    prefix = [] if command.has_pid_namespace else reaper.build_prefix(read_pipe)
    try:
        process = subprocess.Popen(
            [*prefix, *command.arguments],
            pass_fds=(read_pipe,) if prefix else (),
            cwd=command.working_directory,
            env=command.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        os.close(write_pipe)
        return 127, f"{error.filename}: {error.strerror}\n".encode(errors="replace")
    finally:
        os.close(read_pipe)
    with process:
        assert process.stdout
        try:
            while time.monotonic() < deadline:
                if options.is_cancelled():
                    raise CheckCancelledError("The check was cancelled.")
                exit_code = process.poll()  # Read first, so that no final output is missed.
                timeout_seconds = _POLL_SECONDS if exit_code is None else 0
                is_readable = select.select([process.stdout], [], [], timeout_seconds)[0]
                if is_readable and (chunk := os.read(process.stdout.fileno(), 64 * 1024)):
                    log.append_chunk(chunk)
                    options.on_output(chunk)
                elif exit_code is not None:
                    return exit_code, log.to_bytes()
                elif is_readable:  # The command has closed its output.
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(_POLL_SECONDS)
        finally:
            os.close(write_pipe)
            if prefix:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_REAPER_TIMEOUT_SECONDS)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
    return None, log.to_bytes()


class _BoundedLog:
    def __init__(self) -> None:
        self._content = bytearray()
        self._omitted_count = 0

    def append_chunk(self, chunk: bytes) -> None:
        self._content += chunk
        if len(self._content) > 2 * MAX_LOG_BYTES:
            self._trim_middle()

    def to_bytes(self) -> bytes:
        self._trim_middle()
        if not self._omitted_count:
            return bytes(self._content)
        notice = f"\n[{self._omitted_count:,} bytes omitted]\n".encode()
        middle = MAX_LOG_BYTES // 2
        return bytes(self._content[:middle] + notice + self._content[middle:])

    def _trim_middle(self) -> None:
        excess = max(0, len(self._content) - MAX_LOG_BYTES)
        del self._content[MAX_LOG_BYTES // 2 : MAX_LOG_BYTES // 2 + excess]
        self._omitted_count += excess
