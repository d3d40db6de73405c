"""One storable digest of the `stat` metadata of several files, to detect changes cheaply."""

import os
from collections.abc import Iterable
from typing import NamedTuple

_NANOSECONDS_PER_SECOND = 1_000_000_000
_TIMESTAMP_RESOLUTION_NS = 20_000_000
_COARSE_TIMESTAMP_RESOLUTION_NS = 2 * _NANOSECONDS_PER_SECOND


class FileSetFingerprint(NamedTuple):
    # None if a file changed so recently that another write might not change its metadata.
    digest: int | None
    modified_at: float  # The mtime of the file that changed last.

    def has_digest(self, digest: int | None) -> bool:
        return digest is not None and digest == self.digest


def fingerprint_files(paths: Iterable[str], read_start_ns: int) -> FileSetFingerprint:
    """Fingerprint `paths`. The digest is None unless all were stable before `read_start_ns`."""
    metadata: list[int] = []
    latest_ctime_ns = mtime_ns = 0
    for path in paths:
        # A warm `status` spends most of its time here, so this builds no object per file.
        try:
            status = os.stat(path)
        except OSError, ValueError:
            metadata.append(0)
            continue
        ctime_ns = status.st_ctime_ns  # Unlike mtime, ctime cannot be set by the writer.
        metadata += (ctime_ns, status.st_size, status.st_ino)
        if ctime_ns > latest_ctime_ns:
            latest_ctime_ns, mtime_ns = ctime_ns, status.st_mtime_ns
    resolution_ns = (
        _TIMESTAMP_RESOLUTION_NS
        if latest_ctime_ns % _NANOSECONDS_PER_SECOND
        else _COARSE_TIMESTAMP_RESOLUTION_NS
    )
    digest = hash(tuple(metadata)) if latest_ctime_ns + resolution_ns < read_start_ns else None
    return FileSetFingerprint(digest, mtime_ns / _NANOSECONDS_PER_SECOND)


def get_modification_time(paths: Iterable[str]) -> float:
    """Return the mtime of the file in `paths` that changed last, or 0 if none exists."""
    return fingerprint_files(paths, 0).modified_at
