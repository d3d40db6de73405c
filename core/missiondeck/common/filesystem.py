"""Bounded reads of untrusted files, atomic writes and stat fingerprints."""

import errno
import fcntl
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from typing import IO, BinaryIO, NamedTuple

from missiondeck.errors import MissiondeckError

StrPath = str | os.PathLike[str]

MEGABYTE = 1024 * 1024
MAX_LOG_BYTES = 64 * MEGABYTE
MAX_DOCUMENT_BYTES = 8 * MEGABYTE
MAX_JSON_DEPTH = 200
STDIN_NAME = "<stdin>"

_READ_CHUNK_BYTES = 64 * 1024


class UnreadableFileError(MissiondeckError):
    """A file is missing, inaccessible, not a regular file or larger than its limit."""

    def __init__(self, path: StrPath, reason: str, *, is_missing: bool = False) -> None:
        super().__init__(f"{os.fspath(path)}: {reason}")
        self.reason = reason
        self.is_missing = is_missing


class StatFingerprint(NamedTuple):
    """The `stat` fields that change when a file is written or replaced."""

    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int


def read_stat_fingerprint(path: StrPath) -> StatFingerprint | None:
    """Return the fingerprint of `path`, or None if `stat` fails."""
    try:
        status = os.stat(path)
    except OSError, ValueError:
        return None
    return StatFingerprint(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def open_regular_file(path: StrPath, *, follow_symlinks: bool = True) -> tuple[int, os.stat_result]:
    """Open `path` for reading. Return its descriptor, which the caller closes, and its status."""
    # Without O_NONBLOCK, opening a FIFO blocks until a writer connects.
    flags = os.O_RDONLY | os.O_NONBLOCK | (0 if follow_symlinks else os.O_NOFOLLOW)
    try:
        descriptor = os.open(path, flags)
    except OSError as error:
        is_missing = isinstance(error, FileNotFoundError)
        raise UnreadableFileError(
            path, f"cannot be read: {error.strerror}", is_missing=is_missing
        ) from error
    except ValueError as error:
        raise UnreadableFileError(path, "is not a usable file name") from error
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        os.close(descriptor)
        raise UnreadableFileError(path, "is not a regular file")
    return descriptor, status


def read_bytes(
    path: StrPath, max_bytes: int = MAX_DOCUMENT_BYTES, *, follow_symlinks: bool = True
) -> bytes:
    """Return the content of the regular file `path`. Check `max_bytes` before reading."""
    descriptor, status = open_regular_file(path, follow_symlinks=follow_symlinks)
    try:
        if status.st_size > max_bytes:
            raise UnreadableFileError(path, format_size_limit_reason(max_bytes))
        return os.read(descriptor, status.st_size)
    except OSError as error:
        raise UnreadableFileError(path, f"cannot be read: {error.strerror}") from error
    finally:
        os.close(descriptor)


def read_stream(stream: IO[bytes], max_bytes: int, name: str = STDIN_NAME) -> bytes:
    """Read `stream` to its end. Raise `UnreadableFileError` if it exceeds `max_bytes`."""
    # In chunks, because `read(size)` allocates `size` bytes before it reads any.
    content = BytesIO()
    while chunk := stream.read(_READ_CHUNK_BYTES):
        if content.tell() + len(chunk) > max_bytes:
            raise UnreadableFileError(name, format_size_limit_reason(max_bytes))
        content.write(chunk)
    return content.getvalue()


def format_size_limit_reason(max_bytes: int) -> str:
    return f"is larger than the limit of {max_bytes // MEGABYTE} MB"


class StagedFile:
    """An open temporary file that `commit` renames to its destination."""

    def __init__(self, stream: BinaryIO, temporary_path: str) -> None:
        self.stream = stream
        self._temporary_path = temporary_path

    def commit(self, path: StrPath) -> None:
        """Durably replace `path`, which must be on the same file system, with the content."""
        self.stream.flush()
        sync_file(self.stream.fileno())
        os.replace(self._temporary_path, path)
        sync_directory(os.path.dirname(path) or os.curdir)


@contextmanager
def stage_file(
    directory: StrPath, name: str = "incoming", mode: int = 0o666
) -> Iterator[StagedFile]:
    """Create a temporary file in `directory`, and delete it on exit unless it was committed.

    Use this when the destination depends on the content. The umask applies to `mode`.
    """
    temporary_path = os.path.join(directory, f".{name}.{os.urandom(6).hex()}.tmp")
    try:
        descriptor = os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        with open(descriptor, "wb") as stream:
            yield StagedFile(stream, temporary_path)
    finally:
        with suppress(OSError):
            os.unlink(temporary_path)


@contextmanager
def open_atomically(path: StrPath, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Yield a stream whose content replaces `path` atomically if the block succeeds."""
    directory, name = os.path.split(os.path.abspath(path))
    try:
        with stage_file(directory, name, mode) as staged:
            yield staged.stream
            staged.commit(path)
    except OSError as error:
        # Report the destination: the temporary file no longer exists.
        error.filename = os.fspath(path)
        raise


def write_atomically(path: StrPath, content: bytes, mode: int = 0o666) -> None:
    """Replace `path` with `content`. Neither a reader nor a crash can see a partial file."""
    with open_atomically(path, mode) as stream:
        stream.write(content)


def is_writable_directory(path: StrPath) -> bool:
    """Return whether files can be created in `path`, after creating it if it is missing."""
    path = os.path.abspath(path)
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return os.access(path, os.W_OK)


@contextmanager
def lock_directory(directory: StrPath) -> Iterator[None]:
    """Hold an exclusive `flock` on `directory`. There is no lock file to clean up after a crash."""
    try:
        descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise UnreadableFileError(directory, f"cannot be opened: {error.strerror}") from error
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def sync_file(descriptor: int) -> None:
    """Make the file's content durable. On macOS, `fsync` leaves it in the drive's cache."""
    if sys.platform == "darwin":
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):
                raise
        else:
            return
    os.fsync(descriptor)


def sync_directory(path: StrPath) -> None:
    """Make the new and renamed entries of the directory `path` durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync_file(descriptor)
    finally:
        os.close(descriptor)
