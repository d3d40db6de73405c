"""The parsed blocks of receipt files, so that a warm start reads only the changed files."""

import hmac
import logging
import os
import pickle
import zlib
from collections.abc import Container, Iterable
from io import BytesIO
from pathlib import Path
from typing import Any, override

from missiondeck.common.filesystem import MEGABYTE, UnreadableFileError, read_bytes
from missiondeck.projection.cache.authentication import create_cache_secret, read_cache_secret
from missiondeck.projection.cache.database import get_cache_version
from missiondeck.receipts.parsing.blocks import SourceBlocks

logger = logging.getLogger(__name__)

_SHARD_COUNT = 32
_MAX_SHARD_BYTES = 256 * MEGABYTE
_MAC_SIZE = 32
_RECORD_MODULES = (
    "missiondeck.common.findings",
    "missiondeck.receipts.parsing.blocks",
    "missiondeck.receipts.records",
)

# By path: the file's fingerprint before it was read, and its blocks.
type _Shard = dict[str, tuple[int | None, SourceBlocks]]


class _RecordUnpickler(pickle.Unpickler):
    """Constructs only the named tuples of which blocks consist."""

    @override
    def find_class(self, module_name: str, global_name: str, /) -> Any:
        if module_name in _RECORD_MODULES and "." not in global_name:
            record_type = super().find_class(module_name, global_name)
            if isinstance(record_type, type) and issubclass(record_type, tuple):
                return record_type
        raise pickle.UnpicklingError(f"{module_name}.{global_name} is not a record type")


class ReceiptBlockCache:
    """Authenticated files in `directory`. A change rewrites only the shard of its path."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._secret = read_cache_secret()
        self._shards: dict[int, _Shard] = {}
        self._changed_indexes: set[int] = set()

    def get_entry(self, path: str) -> tuple[int | None, SourceBlocks]:
        """Return the fingerprint and the blocks that `path` last had."""
        return self._load_shard(_get_shard_index(path)).get(path, (None, ()))

    def put_entry(self, path: str, digest: int | None, blocks: SourceBlocks) -> None:
        index = _get_shard_index(path)
        self._load_shard(index)[path] = digest, blocks
        self._changed_indexes.add(index)

    def remove_entries(self, paths: Iterable[str]) -> None:
        for path in paths:
            self._shards.get(_get_shard_index(path), {}).pop(path, None)

    def save_shards(self, existing_paths: Container[str]) -> None:
        """Write the changed shards, with the entries of `existing_paths`. Best effort."""
        secret = self._secret or read_cache_secret() or create_cache_secret()
        try:
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            for index in self._changed_indexes:
                entries = self._shards[index].items()
                content = pickle.dumps(
                    {path: entry for path, entry in entries if path in existing_paths}
                )
                # A torn write fails authentication, so it needs neither a rename nor a flush.
                (self._directory / str(index)).write_bytes(_compute_mac(content, secret) + content)
        except OSError as error:
            logger.info("Cannot write to %s: %s", self._directory, error)

    def _load_shard(self, index: int) -> _Shard:
        if index not in self._shards:
            self._shards[index] = self._read_shard(self._directory / str(index))
        return self._shards[index]

    def _read_shard(self, path: Path) -> _Shard:
        try:
            stored = read_bytes(path, _MAX_SHARD_BYTES)
        except UnreadableFileError:
            return {}
        mac, content = stored[:_MAC_SIZE], stored[_MAC_SIZE:]
        if not (self._secret and hmac.compare_digest(mac, _compute_mac(content, self._secret))):
            return {}
        shard: _Shard = _RecordUnpickler(BytesIO(content)).load()
        return shard


def _get_shard_index(path: str) -> int:
    return zlib.crc32(os.fsencode(path)) % _SHARD_COUNT


def _compute_mac(content: bytes, secret: bytes) -> bytes:
    return hmac.digest(secret + str(get_cache_version()).encode(), content, "sha256")
