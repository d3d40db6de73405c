"""A blob store in a directory, and hash verification for any blob store."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import IO, BinaryIO

from missiondeck.common.filesystem import (
    MAX_DOCUMENT_BYTES,
    MEGABYTE,
    StrPath,
    UnreadableFileError,
    open_regular_file,
    read_stream,
    stage_file,
    sync_directory,
)
from missiondeck.crypto.hashing import compute_digest
from missiondeck.missions.errors import StoreError
from missiondeck.missions.storage.interface import BlobStore
from missiondeck.missions.storage.store_directory import ARTIFACTS_DIRECTORY_NAME, StoreDirectory

_HASH_PATTERN = re.compile("sha256:([0-9a-f]{2})([0-9a-f]{62})")


class DirectoryBlobStore:
    """A `BlobStore` that keeps each blob in a read-only file at `<root>/<2 hex>/<62 hex>`."""

    def __init__(self, root: Path) -> None:
        self._root = root

    @property
    def root(self) -> Path:
        return self._root

    def put_blob(self, stream: IO[bytes]) -> tuple[str, int]:
        try:
            return self._write_blob(stream)
        except OSError as error:
            raise StoreError(
                f"An Artifact cannot be stored in {self.root}: {error.strerror}. Nothing was "
                "changed. Check the free space and the permissions."
            ) from error

    def _write_blob(self, stream: IO[bytes]) -> tuple[str, int]:
        self.root.mkdir(0o700, parents=True, exist_ok=True)
        with stage_file(self.root, mode=0o600) as staged:
            content_hash, size = copy_and_hash(stream, staged.stream)
            os.fchmod(staged.stream.fileno(), 0o400)
            path = self.path(content_hash)
            if not path.parent.exists():
                path.parent.mkdir(0o700, exist_ok=True)
                sync_directory(self.root)
            staged.commit(path)
        return content_hash, size

    def get_size(self, content_hash: str) -> int | None:
        path = self.path(content_hash)
        return path.stat().st_size if path.is_file() else None

    def open_blob(self, content_hash: str) -> BinaryIO:
        return _open_blob_file(self.path(content_hash))

    def path(self, content_hash: str) -> Path:
        return self.root.joinpath(*split_content_hash(content_hash))

    def list_hashes(self) -> list[str]:
        candidates = (f"sha256:{path.parent.name}{path.name}" for path in self.root.glob("??/*"))
        return sorted(filter(_HASH_PATTERN.fullmatch, candidates))


class MovableBlobStore(DirectoryBlobStore):
    """The blobs in a store's directory, which cannot move during an operation."""

    def __init__(self, directory: StoreDirectory) -> None:
        self._directory = directory

    @property
    def root(self) -> Path:
        return self._directory.path / ARTIFACTS_DIRECTORY_NAME

    def put_blob(self, stream: IO[bytes]) -> tuple[str, int]:
        with self._directory.prevent_move():
            return super().put_blob(stream)

    def get_size(self, content_hash: str) -> int | None:
        with self._directory.prevent_move():
            return super().get_size(content_hash)

    def open_blob(self, content_hash: str) -> BinaryIO:
        # A blob is the same wherever it is, so the lock is needed only if it is not found.
        with suppress(UnreadableFileError):
            parts = (ARTIFACTS_DIRECTORY_NAME, *split_content_hash(content_hash))
            return _open_blob_file(os.path.join(self._directory.last_path, *parts))
        with self._directory.prevent_move():
            return super().open_blob(content_hash)

    def list_hashes(self) -> list[str]:
        with self._directory.prevent_move():
            return super().list_hashes()


def _open_blob_file(path: StrPath) -> BinaryIO:
    descriptor, _ = open_regular_file(path, follow_symlinks=False)
    return open(descriptor, "rb")


def split_content_hash(content_hash: str) -> tuple[str, ...]:
    """Return the first two hex digits and the other 62. Raise `StoreError` on an invalid hash."""
    if not (match := _HASH_PATTERN.fullmatch(content_hash)):
        raise StoreError(f"{content_hash} is not a SHA-256 hash. Run: missiondeck audit")
    return match.groups()


def copy_and_hash(source: IO[bytes], target: IO[bytes]) -> tuple[str, int]:
    """Copy `source` to `target`, and return the hash and size of the copied bytes."""
    hasher, size = hashlib.sha256(), 0
    while chunk := source.read(MEGABYTE):
        hasher.update(chunk)
        size += target.write(chunk)
    return f"sha256:{hasher.hexdigest()}", size


def find_blob_defect(blobs: BlobStore, content_hash: str) -> str | None:
    """Rehash the blob. Return a phrase such as "is missing", or None if the blob is intact."""
    hasher = hashlib.sha256()
    try:
        with blobs.open_blob(content_hash) as stream:
            while chunk := stream.read(MEGABYTE):
                hasher.update(chunk)
    except UnreadableFileError as error:
        return "is missing" if error.is_missing else error.reason
    return None if content_hash == f"sha256:{hasher.hexdigest()}" else "has been altered"


def read_verified_blob(
    blobs: BlobStore, content_hash: str, max_bytes: int = MAX_DOCUMENT_BYTES
) -> bytes:
    """Return the blob. Raise `UnreadableFileError` if it is altered or exceeds `max_bytes`."""
    with blobs.open_blob(content_hash) as stream:
        content = read_stream(stream, max_bytes, content_hash)
    if compute_digest(content) != content_hash:
        raise UnreadableFileError(content_hash, "has been altered")
    return content
