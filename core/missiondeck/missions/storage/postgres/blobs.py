"""A blob store in PostgreSQL, with one row for each 1 MB chunk."""

import io
from collections.abc import Buffer, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, BinaryIO

from missiondeck.common.app_dirs import get_cache_directory
from missiondeck.common.filesystem import MAX_DOCUMENT_BYTES, MEGABYTE, UnreadableFileError
from missiondeck.missions.storage.blobs import (
    DirectoryBlobStore,
    copy_and_hash,
    find_blob_defect,
    split_content_hash,
)
from missiondeck.missions.storage.postgres.connections import Connection, ConnectionPool
from missiondeck.missions.storage.retry import retry_while_unavailable

CHUNKS_TABLE = """CREATE TABLE chunks (
    hash TEXT NOT NULL, position INTEGER NOT NULL, content BYTEA NOT NULL,
    PRIMARY KEY (hash, position))"""


class PostgresBlobStore:
    def __init__(self, pool: ConnectionPool) -> None:
        self._pool = pool
        self._cache = DirectoryBlobStore(get_cache_directory() / "artifacts")

    def put_blob(self, stream: IO[bytes], connection: Connection | None = None) -> tuple[str, int]:
        """Store `stream`, in the open transaction of `connection` if one is given."""
        # Spooled because each row needs the final hash, and a retry needs the bytes again.
        with SpooledTemporaryFile(MAX_DOCUMENT_BYTES) as spool_file:
            content_hash, size = copy_and_hash(stream, spool_file)
            if connection:
                _insert_chunks(connection, content_hash, spool_file)
            else:
                retry_while_unavailable(lambda: self._upload_and_commit(content_hash, spool_file))
        return content_hash, size

    def get_size(self, content_hash: str) -> int | None:
        split_content_hash(content_hash)
        with self._pool.begin_transaction() as connection:
            [(size,)] = connection.execute(
                "SELECT sum(octet_length(content)) FROM chunks WHERE hash = $1", [content_hash]
            )
        return None if size is None else int(size)

    def open_blob(self, content_hash: str) -> BinaryIO:
        if self.get_size(content_hash) is None:
            raise UnreadableFileError(content_hash, "is not in the store", is_missing=True)
        return io.BufferedReader(_ChunkStream(self._read_chunks(content_hash)))

    def path(self, content_hash: str) -> Path:
        """Return the path of a verified local copy. It does not exist if the blob is damaged."""
        path = self._cache.path(content_hash)
        if find_blob_defect(self._cache, content_hash):
            path.unlink(missing_ok=True)
            self._cache.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(UnreadableFileError), self.open_blob(content_hash) as stream:
                self._cache.put_blob(stream)  # Altered bytes are stored under another hash.
        return path

    def list_hashes(self) -> list[str]:
        with self._pool.begin_transaction() as connection:
            rows = connection.execute("SELECT hash FROM chunks WHERE position = 0")
            return sorted(content_hash for (content_hash,) in rows)

    def _upload_and_commit(self, content_hash: str, content: IO[bytes]) -> None:
        with self._pool.begin_transaction("BEGIN ISOLATION LEVEL READ COMMITTED") as connection:
            _insert_chunks(connection, content_hash, content)
            self._pool.commit_transaction(connection)

    def _read_chunks(self, content_hash: str) -> Iterator[bytes]:
        for position in count():
            with self._pool.begin_transaction() as connection:
                row = connection.execute(
                    "SELECT content FROM chunks WHERE hash = $1 AND position = $2",
                    [content_hash, position],
                    binary=True,
                ).fetchone()
            if row is None:
                return
            yield row[0]


def _insert_chunks(connection: Connection, content_hash: str, content: IO[bytes]) -> None:
    """Upsert `content`, which also repairs an altered copy. Empty content gets one empty row."""
    content.seek(0)
    position = 0
    while (chunk := content.read(MEGABYTE)) or position == 0:
        connection.execute(
            "INSERT INTO chunks VALUES ($1, $2, $3) ON CONFLICT (hash, position) "
            "DO UPDATE SET content = excluded.content WHERE chunks.content <> excluded.content",
            [content_hash, position, chunk],
        )
        position += 1
    connection.execute(
        "DELETE FROM chunks WHERE hash = $1 AND position >= $2", [content_hash, position]
    )


class _ChunkStream(io.RawIOBase):
    """A readable stream of the concatenated `chunks`."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._remaining_chunks = chunks
        self._current_chunk = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        while not (size := self._current_chunk.readinto(buffer)):
            if (chunk := next(self._remaining_chunks, None)) is None:
                break
            self._current_chunk = io.BytesIO(chunk)
        return size
