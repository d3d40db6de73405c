"""A cache of directory listings, validated by `stat`, which is five times faster than listing."""

import time
from collections.abc import Container, Sequence
from typing import Any

from missiondeck.common.discovery import DirectoryListing, list_directory
from missiondeck.projection.cache.fingerprints import fingerprint_files

_MAX_STORED_FILES_PER_DIRECTORY = 100


class ListingCache:
    def __init__(self) -> None:
        self.is_dirty = False
        self._entries: dict[str, tuple[int | None, DirectoryListing]] = {}

    def get_listing(self, path: str, *, is_root: bool) -> DirectoryListing | None:
        """Return the current listing of `path`, or None if it is absent or excluded."""
        fingerprint = fingerprint_files((path,), time.time_ns())
        if (entry := self._entries.get(path)) and fingerprint.has_digest(entry[0]):
            return entry[1]
        listing = list_directory(path, is_root=is_root)
        self._entries.pop(path, None)
        # Whether a lone protocol.json makes an ACP folder depends on its contents.
        if listing and not listing.error and f"{path}/protocol.json" not in listing.receipt_files:
            self._entries[path] = fingerprint.digest, listing
            self.is_dirty = True
        return listing

    def remove_listing(self, path: str) -> None:
        self._entries.pop(path, None)

    def load_records(self, records: Sequence[Sequence[Any]]) -> None:
        """Add the listings that `dump_records` returned in an earlier run."""
        for path, digest, is_acp_folder, subdirectories, files, has_marker in records:
            listing = DirectoryListing(
                path, is_acp_folder, set(subdirectories), set(files), None, has_marker
            )
            self._entries[path] = digest, listing

    def dump_records(self, paths: Container[str]) -> list[Sequence[Any]]:
        """Return the listings of `paths` as JSON values, and clear `is_dirty`."""
        self.is_dirty = False
        return [
            (
                path,
                digest,
                listing.is_acp_folder,
                list(listing.subdirectories),
                list(listing.receipt_files),
                listing.has_workspace_marker,
            )
            for path, (digest, listing) in self._entries.items()
            if path in paths and len(listing.receipt_files) <= _MAX_STORED_FILES_PER_DIRECTORY
        ]
