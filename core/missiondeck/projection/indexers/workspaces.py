"""Find the workspaces of a scope: the one around each root, and all those below."""

import logging
import os
import time
from collections.abc import Hashable, Iterator, Sequence, Set
from pathlib import Path

from missiondeck.common.filesystem import read_stat_fingerprint
from missiondeck.crypto.pin_directory import iter_pinned_roots
lazy from missiondeck.missions.storage.workspace_directory import (
    WorkspaceLocation,
    find_workspace,
    list_workspaces,
)

logger = logging.getLogger(__name__)

# `init` in an existing repository changes no candidate, so the search is also repeated.
_SEARCH_COST_MULTIPLIER = 500


class WorkspaceFinder:
    def __init__(self, roots: Sequence[str]) -> None:
        self.candidates: frozenset[str] = frozenset()
        self._roots = roots
        self._nested_locations: list[WorkspaceLocation] = []
        self._pin_paths_by_root: dict[str, Path] = {}
        self._next_search_at = 0.0

    def set_candidates(self, directories: Set[str]) -> None:
        """Set the scanned `directories` that have an entry in `WORKSPACE_MARKERS`."""
        self.candidates = frozenset(directories)
        self.request_search()

    def request_search(self) -> None:
        self._next_search_at = 0.0

    def find_locations(self) -> dict[Hashable, WorkspaceLocation]:
        """Return one location per workspace, by a key that changes if it is recreated or moved."""
        if time.monotonic() >= self._next_search_at:
            start_cpu_time = time.thread_time()
            self._nested_locations = list(self._iter_nested_locations())
            self._pin_paths_by_root = {
                root: pin_path
                for root, pin_path in iter_pinned_roots()
                if any(map(Path(root).is_relative_to, self._roots))
            }
            cpu_seconds = time.thread_time() - start_cpu_time
            self._next_search_at = time.monotonic() + cpu_seconds * _SEARCH_COST_MULTIPLIER
        locations: dict[Hashable, WorkspaceLocation] = {}
        for location in (*self._iter_enclosing_locations(), *self._nested_locations):
            if fingerprint := read_stat_fingerprint(location.manifest_path):
                key = location.root, location.store_directory, fingerprint
                # Of several linked worktrees, prefer the owner's checkout.
                if key not in locations or location.worktree_root == location.root:
                    locations[key] = location
        return locations

    def iter_missing_workspaces(self) -> Iterator[tuple[str, Path]]:
        """Yield each directory in the scope that has a pin but no workspace, and the pin's path."""
        for root, pin_path in self._pin_paths_by_root.items():
            try:
                location = find_workspace(root)
            except OSError as error:
                logger.debug("Cannot search for the workspace of %s: %s", root, error)
                continue
            is_present = location and Path(root) in (location.root, location.worktree_root)
            if not is_present and os.path.isdir(root):
                yield root, pin_path

    def _iter_enclosing_locations(self) -> Iterator[WorkspaceLocation]:
        for root in self._roots:
            try:
                if location := find_workspace(root):
                    yield location
            except OSError as error:
                # The directory scan reports this to the user.
                logger.debug("Cannot search for the workspace of %s: %s", root, error)

    def _iter_nested_locations(self) -> Iterator[WorkspaceLocation]:
        for root in filter(os.path.isdir, self._roots):
            prefix = os.path.join(root, "")
            candidates = [path for path in self.candidates if path.startswith(prefix)]
            try:
                yield from list_workspaces(root, candidates)
            except OSError as error:
                logger.debug("Cannot search for workspaces below %s: %s", root, error)
