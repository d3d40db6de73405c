"""Storage of unsubmitted form values, so that they survive a cancelled form and a crash."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
lazy import hashlib

lazy from missiondeck.common.draft_files import (
    erase_secret_from_drafts,
    get_draft_directory,
    read_draft,
    remove_secret,
    write_draft,
)


class DraftStore:
    """Keeps one private file per draft. A key identifies a form within the project `roots`."""

    def __init__(self, roots: Sequence[str]) -> None:
        self._roots = list(roots)
        # One thread keeps the writes in order and their fsync off the event loop.
        self._executor = ThreadPoolExecutor(1, "drafts")
        self._unwritten_drafts: dict[str, Mapping[str, str]] = {}

    def load_draft(self, key: str) -> Mapping[str, str]:
        """Return the values of the draft `key` by field name. An unreadable draft has none."""
        if (values := self._unwritten_drafts.get(key)) is not None:
            return values
        return read_draft(self._get_path(key))

    def save_draft(self, key: str, values: Mapping[str, str]) -> Future[None]:
        """Start to write the draft `key`, or to delete it if `values` is empty.

        If the write fails, the result has the `OSError`, and the draft remains in memory.
        """
        self._unwritten_drafts[key] = values
        return self._executor.submit(self._write_draft, key, self._get_path(key), values)

    def erase_secret(self, secret: str) -> Future[None]:
        """Start to remove `secret` from every draft, after the pending writes."""
        return self._executor.submit(self._erase_secret, secret)

    def _erase_secret(self, secret: str) -> None:
        for key, values in list(self._unwritten_drafts.items()):
            self._unwritten_drafts[key] = remove_secret(values, secret)
        erase_secret_from_drafts(secret)

    def _write_draft(self, key: str, path: Path, values: Mapping[str, str]) -> None:
        write_draft(path, values)
        if self._unwritten_drafts.get(key) is values:
            del self._unwritten_drafts[key]

    def _get_path(self, key: str) -> Path:
        digest = hashlib.sha256(ascii([self._roots, key]).encode()).hexdigest()
        return get_draft_directory() / f"{digest}.json"
