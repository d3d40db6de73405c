"""Load changed files into the receipt index, and summarize the index for the inbox."""

import os
import threading
import time
import zlib
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

from missiondeck.projection.cache.entries import ReceiptSummary
from missiondeck.projection.cache.fingerprints import fingerprint_files
from missiondeck.projection.indexers.debounce import ErrorDebouncer
from missiondeck.projection.rows import ReceiptCounts, ScanProblem
lazy from missiondeck.projection.cache.receipt_blocks import ReceiptBlockCache
lazy from missiondeck.projection.indexers.receipt_rows import build_receipt_rows
lazy from missiondeck.receipts.goals import MissionGoal
lazy from missiondeck.receipts.index import ReceiptIndex
lazy from missiondeck.receipts.parsing.blocks import SourceBlocks

_BATCH_SIZE = 200
# Fewer receipts are read as quickly as they are loaded.
_MIN_CACHED_RECEIPTS = 1000
_READ_WAIT_SECONDS = 0.02
_DEBOUNCE_KEY = "receipts"


class ReceiptIndexer:
    """A file is first checked (fingerprinted), and then read if it changed.

    A source is a file, or the receipts generated from one Mission's Events.
    """

    def __init__(
        self,
        roots: Sequence[str],
        cached_summary: ReceiptSummary,
        debouncer: ErrorDebouncer,
        cache_directory: Path | None = None,
    ) -> None:
        self._cache_directory = cache_directory
        self._block_cache: ReceiptBlockCache | None = None
        self.summary = cached_summary
        self.debouncer = debouncer
        self.source_digests: dict[str, int | None] = {}
        self.directories: frozenset[str] = frozenset()  # The directories that contain receipts.
        self._roots = roots
        self._index: ReceiptIndex | None = None
        self._index_lock = threading.Lock()
        self._combined_digest = 0  # A sum over the sources, so that an update takes constant time.
        self._sources_without_digest: set[str] = set()
        # These two are stacks, so that a reported change is processed ahead of a rescan.
        self._unchecked_paths: dict[str, None] = {}
        self._unread_paths: dict[str, None] = {}
        self._removed_sources: set[str] = set()
        self._generated_sources: Mapping[str, bytes] = {}
        self._unread_generated_sources: dict[str, bytes] = {}
        self._consecutive_read_count = 0
        self._executor = ThreadPoolExecutor(1, "receipts")
        self._read_future: Future[set[str]] | None = None
        self._summary_version: int | None = None
        self._goals: tuple[MissionGoal, ...] = ()
        self._goals_digest = 0
        self._are_rows_stale = False

    @property
    def version(self) -> int:
        """The version of the index that `summary` describes."""
        return self._summary_version or 0

    @property
    def index(self) -> ReceiptIndex:
        with self._index_lock:
            if self._index is None:
                self._index = ReceiptIndex(root=get_proof_root(self._roots), with_observations=True)
            return self._index

    @property
    def has_unchecked_files(self) -> bool:
        return bool(self._unchecked_paths)

    @property
    def has_unread_sources(self) -> bool:
        return bool(
            self._unread_paths
            or self._removed_sources
            or self._unread_generated_sources
            or self._read_future
        )

    @property
    def read_file_count(self) -> int:
        return len(self.source_digests) - len(self._unread_paths)

    @property
    def is_summary_current(self) -> bool:
        """Whether no source has changed since `summary` was computed, in this run or another."""
        return not self._sources_without_digest and self.summary.digest == self._combined_digest

    def update_files(self, paths: Collection[str], exists: bool) -> None:
        for path in paths:
            self._unchecked_paths.pop(path, None)
            if exists:
                self._unchecked_paths[path] = None
            elif path in self.source_digests:
                self._remove_digest(path)
                self._unread_paths.pop(path, None)
                self._removed_sources.add(path)

    def set_generated_sources(self, sources: Mapping[str, bytes]) -> None:
        """Replace all generated receipts with `sources`, which maps source names to JSONL."""
        for name in self._generated_sources.keys() - sources.keys():
            self._unread_generated_sources.pop(name, None)
            self.update_files([name], exists=False)
        for name, jsonl in sources.items():
            if jsonl != self._generated_sources.get(name):
                self._set_digest(name, zlib.crc32(jsonl))
                self._removed_sources.discard(name)
                self._unread_generated_sources[name] = jsonl
        self._generated_sources = sources

    def set_goals(self, goals: tuple[MissionGoal, ...]) -> None:
        """Set the goals of all Missions. They select the rules for the receipts under them."""
        if goals != self._goals:
            digest = zlib.crc32(ascii(goals).encode())
            self._combined_digest += digest - self._goals_digest
            self._goals, self._goals_digest, self._are_rows_stale = goals, digest, True

    def check_proofs(self, changed_paths: Container[str] | None = None) -> None:
        """Invalidate `summary` if a proof in `changed_paths` (default: all) came or went."""
        if any(
            os.path.lexists(path) != existed
            for path, existed in self.summary.proofs
            if changed_paths is None or path in changed_paths
        ):
            self.summary, self._are_rows_stale = self.summary._replace(digest=None), True

    def check_batch(self) -> None:
        now_ns = time.time_ns()
        for path in _pop_batch(self._unchecked_paths, _BATCH_SIZE):
            fingerprint = fingerprint_files([path], now_ns)
            if not fingerprint.has_digest(self.source_digests.get(path)):
                self._set_digest(path, fingerprint.digest)
                self._removed_sources.discard(path)
                self._unread_paths[path] = None

    def read_batch(self) -> None:
        """Start or poll a read. It can take seconds, so it runs on another thread."""
        if self._read_future is None:
            # A batch may resolve a whole chain again, so sizes double to keep the total linear.
            paths = _pop_batch(self._unread_paths, max(_BATCH_SIZE, self._consecutive_read_count))
            self._consecutive_read_count += len(paths)
            if not self._unread_paths:
                self._consecutive_read_count = 0
            digests = {path: self.source_digests[path] for path in paths}
            self._read_future = self._executor.submit(
                self._update_index, self._removed_sources, self._unread_generated_sources, digests
            )
            self._removed_sources, self._unread_generated_sources = set(), {}
        if wait([self._read_future], _READ_WAIT_SECONDS).done:
            directories, self._read_future = self._read_future.result(), None
            if not directories <= self.directories:
                self.directories |= directories

    def update_summary(self) -> None:
        """Recompute `summary`. Call this only when `has_unread_sources` is false."""
        digest = None if self._sources_without_digest else self._combined_digest
        version = 0 if self._index is None else self._index.version
        if version == self._summary_version and not self._are_rows_stale:
            self.summary = self.summary._replace(digest=digest)
            return
        inbox_rows, chain_error_keys, proofs = (
            build_receipt_rows(self.index, self._goals) if version else ((), set(), ())
        )
        previous_keys = {row.key for row in self.summary.inbox_rows}
        # New errors are debounced because a receipt may be written just before its parent.
        has_new_error = self._summary_version is not None and not chain_error_keys <= previous_keys
        if not self.debouncer.should_defer(_DEBOUNCE_KEY, has_new_error=has_new_error):
            counts = ReceiptCounts(*self.index.counts().values()) if version else ReceiptCounts()
            findings = self._index.list_unreadable_files() if self._index is not None else ()
            problems = tuple(ScanProblem(finding.file, finding.message) for finding in findings)
            observation_count = self.index.count_observations() if version else 0
            self.summary = ReceiptSummary(
                counts, inbox_rows, digest, proofs, problems, observation_count
            )
            self._are_rows_stale = False
            self._summary_version = version

    def close(self) -> None:
        self._executor.shutdown()
        if self._block_cache and len(self.index) >= _MIN_CACHED_RECEIPTS:
            self._block_cache.save_shards(self.source_digests)

    def _update_index(
        self,
        removed_sources: set[str],
        generated_sources: Mapping[str, bytes],
        digests: Mapping[str, int | None],
    ) -> set[str]:
        """Apply one batch, with its files' `digests`. Return the directories that have receipts."""
        index = self.index
        if self._cache_directory and not self._block_cache:
            self._block_cache = ReceiptBlockCache(self._cache_directory)
        if self._block_cache:
            self._block_cache.remove_entries(removed_sources)
        if removed_sources:
            index.remove_sources(removed_sources)
        for name, jsonl in generated_sources.items():
            index.set_jsonl_source(name, jsonl)
        blocks_by_path = {path: self._load_blocks(path, digest) for path, digest in digests.items()}
        index.set_file_blocks(blocks_by_path)
        return {
            path.rpartition(os.sep)[0]
            for path, blocks in blocks_by_path.items()
            if any(block.copies for block in blocks)
        }

    def _load_blocks(self, path: str, digest: int | None) -> SourceBlocks:
        if self._block_cache is None:
            return self.index.read_file_blocks(path)
        saved_digest, blocks = self._block_cache.get_entry(path)
        if digest is None or digest != saved_digest:
            blocks = self.index.read_file_blocks(path, blocks)
            # A read can fail for a reason that no fingerprint reflects.
            is_unreadable = any(
                finding.rule == "receipt-unreadable"
                for block in blocks
                for finding in block.findings
            )
            self._block_cache.put_entry(path, None if is_unreadable else digest, blocks)
        return blocks

    def _set_digest(self, source: str, digest: int | None) -> None:
        self._remove_digest(source)
        self.source_digests[source] = digest
        self._combined_digest += _hash_source(source, digest)
        if digest is None:
            self._sources_without_digest.add(source)

    def _remove_digest(self, source: str) -> None:
        self._combined_digest -= _hash_source(source, self.source_digests.pop(source, None))
        self._sources_without_digest.discard(source)


def get_proof_root(roots: Iterable[str]) -> str:
    """Return the common directory of `roots`, against which receipts' proof paths resolve."""
    directories = [root if os.path.isdir(root) else os.path.dirname(root) for root in roots]
    return os.path.commonpath(directories or ["/"])


def _hash_source(source: str, digest: int | None) -> int:
    # The hash of a `str` differs between processes, so the name goes through CRC-32.
    return 0 if digest is None else hash((zlib.crc32(os.fsencode(source)), digest))


def _pop_batch(stack: dict[str, None], max_size: int) -> list[str]:
    return [stack.popitem()[0] for _ in range(min(max_size, len(stack)))]
