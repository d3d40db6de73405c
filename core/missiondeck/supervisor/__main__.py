"""`python -m missiondeck.supervisor ROOT LOCK_FD LISTENER_FD`, which `spawn_supervisor` runs."""

import gc
import logging
import os
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
lazy import asyncio

lazy from missiondeck.missions.workspace import Workspace
lazy from missiondeck.runs.directory import RunDirectory
lazy from missiondeck.supervisor.daemon import run_supervisor


def main() -> None:
    root, lock_descriptor, listener_descriptor = Path(sys.argv[1]), *map(int, sys.argv[2:])
    # An agent that inherited these would keep the lock, and could answer its own requests.
    for descriptor in (lock_descriptor, listener_descriptor):
        os.set_inheritable(descriptor, False)
    os.ftruncate(lock_descriptor, 0)
    with suppress(OSError):  # On a full disk, each request is answered with that error.
        os.write(lock_descriptor, str(os.getpid()).encode())
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(name)s: %(message)s")
    gc.set_threshold(100_000)  # Collections during the imports free nothing.
    with (
        Workspace(root) as workspace,
        socket.socket(fileno=listener_descriptor) as listener,
        _use_temporary_directory(RunDirectory.from_workspace(workspace)),
    ):
        if asyncio.run(run_supervisor(workspace, listener)):
            os.ftruncate(lock_descriptor, 0)


@contextmanager
def _use_temporary_directory(runs: RunDirectory) -> Iterator[None]:
    """Put this process's temporary files, such as checkouts, where its successor deletes them."""
    runs.delete_temporary_directories()
    with suppress(OSError):  # A full disk is reported as the fault of each run.
        tempfile.tempdir = tempfile.mkdtemp(prefix=runs.temporary_prefix)
    try:
        yield
    finally:
        tempfile.tempdir = None
        runs.delete_temporary_directories()


if __name__ == "__main__":
    main()
