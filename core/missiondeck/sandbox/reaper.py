"""A script that runs a command and ends all its descendants, where no PID namespace does that.

Usage: reaper.py DESCRIPTOR COMMAND...

The descendants are killed when the command exits, or when the pipe DESCRIPTOR reaches its end,
which the kernel also causes if the parent is killed. The caller starts it in a new session.
"""

import ctypes
import os
import signal
import sys
import threading
from contextlib import suppress

lazy import psutil

_PR_SET_CHILD_SUBREAPER = 36


def build_prefix(descriptor: int) -> list[str]:
    # -E and -P keep the worktree off this script's module path.
    return [sys.executable, "-E", "-P", __file__, str(descriptor)]


def main(descriptor: int, command: list[str]) -> int:
    if sys.platform == "linux":
        # A daemonized descendant then becomes a child of this process, not of init.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    os.set_inheritable(descriptor, False)
    try:
        child_pid = os.posix_spawnp(
            command[0], command, os.environ, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ)
        )
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr)
        return 127
    # The parent must see the end of each pipe when the command closes it.
    null_descriptor = os.open(os.devnull, os.O_RDWR)
    os.dup2(null_descriptor, 0)
    os.dup2(null_descriptor, 1)
    signal.signal(signal.SIGTERM, lambda *_: os.kill(child_pid, signal.SIGKILL))
    threading.Thread(target=_wait_for_parent, args=(descriptor,), daemon=True).start()
    while (result := os.wait())[0] != child_pid:
        pass
    _kill_descendants()
    exit_code = os.waitstatus_to_exitcode(result[1])
    return exit_code if exit_code >= 0 else 128 - exit_code


def _wait_for_parent(descriptor: int) -> None:
    os.read(descriptor, 1)
    _kill_descendants()
    os.killpg(0, signal.SIGKILL)


def _kill_descendants() -> None:
    """Kill descendants until none is left, since one can fork while the others are killed."""
    has_killed = True
    while has_killed:
        has_killed = False
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if process.status() != psutil.STATUS_ZOMBIE:
                    process.kill()
                    has_killed = True


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2:]))
