"""Selecting the active catalog: the explicit one, otherwise the shallowest one found."""

import os

from missiondeck.common.filesystem import UnreadableFileError, read_bytes
from missiondeck.common.findings import Finding
from missiondeck.receipts.catalog import (
    CATALOG_FILE_NAME,
    Catalog,
    MalformedCatalogError,
    parse_catalog,
)
from missiondeck.receipts.parsing.blocks import find_symlink_error


class CatalogSelector:
    def __init__(self, explicit_path: str | None = None, root: str | None = None) -> None:
        """Load `explicit_path`, if given. Raise `UnreadableFileError` if it cannot be read."""
        self.path: str | None = None
        self.catalog: Catalog | None = None
        self.warning: Finding | None = None
        self._explicit_path, self._root = explicit_path, root
        self._candidate_paths: set[str] = set()
        self._content: bytes | None = None
        if explicit_path is not None:
            self._load_catalog(explicit_path, read_bytes(explicit_path))

    def is_candidate(self, path: str) -> bool:
        if self._explicit_path is not None:
            return path == self._explicit_path
        return path.endswith(CATALOG_FILE_NAME) and os.path.basename(path) == CATALOG_FILE_NAME

    def update_candidate(self, path: str, *, exists: bool) -> bool:
        """Record whether the candidate `path` exists, and reload. Return True on a change."""
        if exists:
            self._candidate_paths.add(path)
        else:
            self._candidate_paths.discard(path)
        previous_state = (self.path, self._content, self.warning)
        self.path = self.catalog = self.warning = self._content = None
        if self._candidate_paths:
            selected_path = min(
                self._candidate_paths, key=lambda candidate: (candidate.count(os.sep), candidate)
            )
            try:
                if self._explicit_path is None and (
                    reason := find_symlink_error(selected_path, self._root)
                ):
                    raise UnreadableFileError(selected_path, reason)
                self._load_catalog(selected_path, read_bytes(selected_path))
            except UnreadableFileError as error:
                self._reject_catalog(selected_path, f"it {error.reason}")
        return previous_state != (self.path, self._content, self.warning)

    def _load_catalog(self, path: str, content: bytes) -> None:
        self.path, self._content = path, content
        try:
            self.catalog = parse_catalog(content)
        except MalformedCatalogError as error:
            self._reject_catalog(path, str(error))

    def _reject_catalog(self, path: str, reason: str) -> None:
        self.path = path
        message = f"the catalog is malformed and is ignored: {reason}"
        self.warning = Finding("receipt-catalog", "warning", path, None, message)
