"""File locks with a timeout, and identification of the processes that hold them."""

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from missiondeck.missions.errors import StoreError
from missiondeck.text import format_excerpt, redact_passwords

_MAX_COMMAND_LENGTH = 120


class LockTimeoutError(StoreError):
    """Another process held a lock for the whole timeout."""

    def __init__(self, path: Path, timeout: float, holders: str) -> None:
        super().__init__(
            f"{path} is still locked after {timeout:g} s, by {holders}. Nothing was changed. "
            "Resume or terminate that process, and try again."
        )


@contextmanager
def lock_file(path: Path, operation: int, timeout: float) -> Iterator[None]:
    """Hold the `flock` `operation` on the file or directory `path`. `open` may raise `OSError`."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        try:
            fcntl.flock(descriptor, operation | fcntl.LOCK_NB)
        except BlockingIOError:
            if not _wait_for_lock(descriptor, operation, timeout):
                raise LockTimeoutError(path, timeout, format_lock_holders(path)) from None
        yield
    finally:
        os.close(descriptor)


def format_lock_holders(path: Path, byte_range: range | None = None) -> str:
    """Name the processes that lock `path`, or only those that lock part of `byte_range`."""
    holders = [
        f"process {pid} ({_read_command(pid)})" for pid in _list_lock_holders(path, byte_range)
    ]
    return ", ".join(holders) or f"a process that `lsof {path}` lists"


def _wait_for_lock(descriptor: int, operation: int, timeout: float) -> bool:
    """Queue for the lock in the kernel, because polling starves some waiters.

    `flock` has no timeout, so a thread waits on a duplicate of `descriptor`. If it gets the lock
    after the caller has closed `descriptor`, closing the duplicate releases the lock.
    """
    duplicate, is_acquired = os.dup(descriptor), threading.Event()

    def acquire_lock() -> None:
        try:
            fcntl.flock(duplicate, operation)
        finally:
            os.close(duplicate)
        is_acquired.set()

    threading.Thread(target=acquire_lock, daemon=True).start()
    return is_acquired.wait(timeout)


def _list_lock_holders(path: Path, byte_range: range | None) -> list[int]:
    """Return the pids from `/proc/locks`, which only Linux has."""
    pids = set()
    with suppress(OSError):
        # Only the inode is compared: on btrfs and overlayfs, `stat` reports another device.
        inode_suffix = f":{path.stat().st_ino}"
        for line in Path("/proc/locks").read_text().splitlines():
            # A waiter's line has the additional field "->".
            match line.split():
                case [_, _, _, _, pid, file_id, first, last] if file_id.endswith(inode_suffix):
                    if byte_range is None or (
                        int(first) < byte_range.stop
                        and (last == "EOF" or int(last) >= byte_range.start)
                    ):
                        pids.add(int(pid))
    return sorted(pid for pid in pids if pid > 0)


def _read_command(pid: int) -> str:
    try:
        arguments = Path(f"/proc/{pid}/cmdline").read_bytes().rstrip(b"\0").split(b"\0")
    except OSError:
        return "command unknown"
    # Without the directories of the interpreter and the script, the subcommand fits.
    arguments[:2] = [os.path.basename(a) if a.startswith(b"/") else a for a in arguments[:2]]
    command = redact_passwords(b" ".join(arguments).decode(errors="replace"))
    return format_excerpt(command, _MAX_COMMAND_LENGTH)
