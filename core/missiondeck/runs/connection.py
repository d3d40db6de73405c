"""Starting the supervisor, and its control socket: one JSON line each way per connection."""

import fcntl
import json
import os
import socket
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
lazy import subprocess

from missiondeck.common.app_dirs import HOME_VARIABLE
from missiondeck.errors import MissiondeckError
from missiondeck.runs.directory import RunDirectory

_RESPONSE_TIMEOUT_SECONDS = 60
_RETRY_INTERVAL_SECONDS = 0.01
_MAX_SPAWN_COUNT = 3
# `sockaddr_un` holds 104 bytes on macOS, and 108 on Linux.
_MAX_SOCKET_PATH_BYTES = 100


class SupervisorError(MissiondeckError):
    code = "SUPERVISOR_ERROR"


def try_lock_supervisor(runs: RunDirectory) -> BinaryIO | None:
    """Take the supervisor's lock, or return None if a supervisor has it. Closing releases it."""
    runs.create_directories()
    file = runs.lock_path.open("ab")
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return file
        if runs.is_supervisor_running():  # Otherwise a reader was probing the lock.
            file.close()
            return None
        time.sleep(_RETRY_INTERVAL_SECONDS)


def spawn_supervisor(runs: RunDirectory) -> bool:
    """Start the supervisor unless it is running, and return whether it was started.

    It inherits the lock and the listening socket, so requests can be sent while it loads.
    """
    if (lock_file := try_lock_supervisor(runs)) is None:
        return False
    with lock_file, socket.socket(socket.AF_UNIX) as listener, runs.log_path.open("wb") as log_file:
        if lock_file.tell():  # A killed supervisor's PID, which must not be read as the new one's.
            lock_file.truncate(0)
            with suppress(OSError):
                os.write(lock_file.fileno(), b"starting")
        runs.socket_path.unlink(missing_ok=True)
        with _open_socket_address(runs.socket_path) as address:
            listener.bind(address)
        runs.socket_path.chmod(0o600)
        listener.listen(128)
        descriptors = (lock_file.fileno(), listener.fileno())
        arguments = map(str, (runs.root, *descriptors))
        process = subprocess.Popen(
            # With -P, and outside the project, no module that an agent wrote can be imported.
            [sys.executable, "-P", "-m", "missiondeck.supervisor", *arguments],
            cwd=runs.path,
            env=build_supervisor_environment(),
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=log_file,
            pass_fds=descriptors,
            start_new_session=True,
        )
    threading.Thread(target=process.wait, daemon=True).start()  # Leave no zombie under a console.
    return True


def build_supervisor_environment() -> dict[str, str]:
    environment = dict(os.environ)
    if home := environment.get(HOME_VARIABLE):
        environment[HOME_VARIABLE] = str(Path(home).absolute())
    return environment


def send_request(runs: RunDirectory, request: Mapping[str, object], *, spawn: bool = True) -> bool:
    """Send `request`, and raise if the supervisor rejects it.

    With no supervisor, start one if `spawn` is set, and otherwise return False.
    """
    deadline, spawn_count = time.monotonic() + _RESPONSE_TIMEOUT_SECONDS, 0
    while time.monotonic() < deadline and spawn_count <= _MAX_SPAWN_COUNT:
        # A supervisor that is exiting refuses or closes the connection, and handles nothing.
        with suppress(ConnectionError, FileNotFoundError, TimeoutError):
            if line := _exchange_lines(runs, json.dumps(request).encode() + b"\n"):
                if message := json.loads(line).get("error"):
                    raise SupervisorError(message)
                return True
        if not spawn and not runs.is_supervisor_running():
            return False
        if spawn and spawn_supervisor(runs):
            spawn_count += 1
        else:
            time.sleep(_RETRY_INTERVAL_SECONDS)
    raise SupervisorError(
        f"The supervisor of {runs.root} did not answer. See {runs.log_path}, then try again."
    )


def send_notification(runs: RunDirectory, request: Mapping[str, object]) -> None:
    """Send `request` without waiting for a supervisor that has to be started."""
    if not spawn_supervisor(runs):
        send_request(runs, request)


def _exchange_lines(runs: RunDirectory, line: bytes) -> bytes:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_RESPONSE_TIMEOUT_SECONDS)
        with _open_socket_address(runs.socket_path) as address:
            connection.connect(address)
        connection.sendall(line)
        with connection.makefile("rb") as stream:
            return stream.readline()


@contextmanager
def _open_socket_address(path: Path) -> Iterator[str]:
    """Yield `path`, or an equivalent that fits in a socket address."""
    if len(bytes(path)) <= _MAX_SOCKET_PATH_BYTES or sys.platform != "linux":
        yield str(path)
        return
    descriptor = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}/{path.name}"
    finally:
        os.close(descriptor)
