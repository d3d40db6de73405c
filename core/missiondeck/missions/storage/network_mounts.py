"""Detecting network file systems, on which SQLite's write-ahead log can corrupt a database."""

import os
import re
import sys
from pathlib import Path
lazy import subprocess

_NETWORK_TYPES = frozenset(
    {"nfs", "nfs4", "cifs", "smb3", "smbfs", "afpfs", "webdav", "davfs", "afs", "ceph", "ceph-fuse"}
    | {"glusterfs", "lustre", "gpfs", "beegfs", "sshfs", "rclone", "s3fs", "gcsfuse"}
)
_LINUX_MOUNT_PATTERN = r"(?m)^\S+ (\S+) (?:fuse\.)?(\S+) "
_MACOS_MOUNT_PATTERN = r"(?m)^.+? on (/.*) \((\w+)[^()]*\)$"


def find_network_file_system(path: Path) -> str | None:
    """Return the type of the network file system that contains `path`, or None if it is local."""
    real_path = Path(os.path.realpath(path))
    mounts = parse_mount_table(_read_mount_table(real_path), sys.platform)
    file_system_types = (mounts.get(str(ancestor)) for ancestor in (real_path, *real_path.parents))
    file_system_type = next(filter(None, file_system_types), None)
    return file_system_type if file_system_type in _NETWORK_TYPES else None


def parse_mount_table(table: str, platform: str) -> dict[str, str]:
    """Map each mount point in `table` to the type of the last file system mounted there."""
    if not any(name in table for name in _NETWORK_TYPES):
        return {}  # The usual case, which then compiles no pattern at start-up.
    if platform == "darwin":
        return dict(re.findall(_MACOS_MOUNT_PATTERN, table))
    return {
        re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), mount_point): type_name
        for mount_point, type_name in re.findall(_LINUX_MOUNT_PATTERN, table)
    }


def _read_mount_table(path: Path) -> str:
    try:
        if sys.platform != "darwin":
            return os.fsdecode(Path("/proc/self/mounts").read_bytes())
        if path.exists() and path.stat().st_dev == os.stat("/Users").st_dev:
            return ""  # The local data volume, for which no process needs to be started.
        return os.fsdecode(subprocess.run(["/sbin/mount"], capture_output=True, check=False).stdout)
    except OSError:
        return ""
