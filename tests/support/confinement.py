"""Command prefixes that apply an operating system restriction to one process only."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

_UNSHARE_PREFIX = ["unshare", "--map-root-user", "--mount"]


def limit_resources(megabytes=1000, cpu_seconds=30):
    return _require_working_prefix(["prlimit", f"--as={megabytes << 20}", f"--cpu={cpu_seconds}"])


def enforce_permissions():
    """Drop the capabilities that let root bypass file permissions."""
    capabilities = "-dac_override,-dac_read_search"
    prefix = ["setpriv", f"--bounding-set={capabilities}", f"--inh-caps={capabilities}"]
    return _require_working_prefix(prefix) if os.geteuid() == 0 else []


def limit_inotify_watches(max_watches):
    """Set the watch limit in a new user namespace, which has its own."""
    script = f'echo {max_watches} > /proc/sys/user/max_inotify_watches && exec "$@"'
    return _require_working_prefix([*_UNSHARE_PREFIX, "sh", "-c", script, "sh"])


def isolate_network():
    """Enter a new network namespace, whose only interface is loopback."""
    script = 'ip link set lo up && exec "$@"'
    return _require_working_prefix(
        ["unshare", "--map-root-user", "--net", "sh", "-c", script, "sh"]
    )


class TmpfsMount:
    """A private mount: at `path` for commands with `command_prefix`, at `host_path` for tests."""

    def __init__(self, path, owner_pid):
        self.path = path
        self.command_prefix = [
            "nsenter",
            f"--target={owner_pid}",
            "-U",
            "-m",
            "--preserve-credentials",
        ]
        self.host_path = Path(f"/proc/{owner_pid}/root{path}")

    def fill_space(self):
        with pytest.raises(OSError, match="No space left"):
            (self.host_path / "filler").write_bytes(bytes(2 << 20))

    def free_space(self):
        (self.host_path / "filler").unlink()


@contextmanager
def mount_small_tmpfs(path):
    path.mkdir()
    script = 'mount -t tmpfs -o size=1m small "$0" && echo && exec "$@"'
    prefix = _require_working_prefix([*_UNSHARE_PREFIX, "sh", "-c", script, str(path)])
    with subprocess.Popen(
        [*prefix, "cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as mount_process:
        mount_process.stdout.readline()
        yield TmpfsMount(path, mount_process.pid)


def _require_working_prefix(prefix):
    if (
        not shutil.which(prefix[0])
        or subprocess.run([*prefix, "true"], stdout=subprocess.DEVNULL).returncode
    ):
        pytest.skip(f"{prefix[0]} cannot be used here")
    return prefix
