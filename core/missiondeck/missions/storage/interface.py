"""The protocols that every store implements. A store contains no Mission rules."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, BinaryIO, NamedTuple, Protocol

from missiondeck.missions.storage.queries import Queries


class BlobStore(Protocol):
    """Content-addressed bytes, keyed by `sha256:` hash. They are streamed, with no size limit."""

    def put_blob(self, stream: IO[bytes]) -> tuple[str, int]:
        """Store the contents of `stream` durably, and return their hash and size."""

    def get_size(self, content_hash: str) -> int | None:
        """Return the blob's size in bytes, or None if it is not stored."""

    def open_blob(self, content_hash: str) -> BinaryIO:
        """Open the blob without verifying it. Raise `UnreadableFileError` if it is missing."""

    def path(self, content_hash: str) -> Path:
        """Return the path of a local file that contains the blob."""

    def list_hashes(self) -> list[str]:
        """Return the hashes of all blobs, sorted."""


class UncommittedStore(NamedTuple):
    """A store that is being created. Other connections cannot see it yet."""

    queries: Queries
    put_blob: Callable[[IO[bytes]], tuple[str, int]]


class ChangeMonitor(Protocol):
    """Reports commits by any process since it was opened. Use it from one thread."""

    def wait_for_change(self, timeout: float) -> bool:
        """Return True if the store may have changed, or False after `timeout` seconds.

        An outage does not raise: its start and its end each count as a change.
        """

    def close(self) -> None: ...


class Store(Protocol):
    """A transactional database with its blobs. Thread-safe. Failures raise `StoreError`."""

    @property
    def location(self) -> str:
        """The path or URL, for messages. It never contains a password."""

    @property
    def blobs(self) -> BlobStore: ...

    @property
    def read_only_reason(self) -> str | None:
        """Why every write is rejected, or None if writes are attempted."""

    def require_empty(self) -> None:
        """Raise if `begin_create` would reject this location."""

    def begin_create(
        self, settings: Mapping[str, str], format_version: int | None = None
    ) -> AbstractContextManager[UncommittedStore]:
        """Create the store in one transaction, in `format_version` (default: the current one)."""

    def begin_read(self) -> AbstractContextManager[Queries]:
        """Start a read transaction on one consistent snapshot."""

    def begin_write(self, root_tag: str | None) -> AbstractContextManager[Queries]:
        """Start a durable transaction, which any exception rolls back.

        It excludes other writers of the Mission tree `root_tag`, or all writers if that is None.
        """

    def purge_deleted_text(self) -> None:
        """Remove deleted text from the database's logs and free pages.

        A local store raises `StoreError` if the text remains. A server keeps its own logs.
        """

    def open_change_monitor(self) -> ChangeMonitor: ...

    def close(self) -> None: ...
