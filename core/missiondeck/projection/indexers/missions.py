"""Discover the Mission sources of a scope, and merge the results of their readers."""

import threading
from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Sequence, Set
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from missiondeck.common.filesystem import StrPath
from missiondeck.errors import MissiondeckError
from missiondeck.missions.sources import open_address
from missiondeck.projection.cache.entries import MissionSummary
from missiondeck.projection.indexers.workspaces import WorkspaceFinder
from missiondeck.projection.rows import ScanProblem
from missiondeck.projection.scope import Scope

# The Missions code is slow to load, and a project without a workspace does not need it.
lazy from missiondeck.missions.interfaces import MissionSource
lazy from missiondeck.missions.public_keys import read_keyring
lazy from missiondeck.missions.workspace import Workspace
lazy from missiondeck.projection.indexers.source_reader import SourceReader

_OPEN_TIMEOUT_SECONDS = 10


class _DiscoveredSource(NamedTuple):
    name: str
    open_source: Callable[[], MissionSource]  # Quoted, because NamedTuple evaluates annotations.


class MissionIndexer:
    def __init__(self, scope: Scope, cached_summary: MissionSummary) -> None:
        self.summary = cached_summary
        self.is_ready = False  # Whether every source has been read, or has failed, at least once.
        self.readers: dict[Hashable, SourceReader] = {}
        self._scope = scope
        self._finder = WorkspaceFinder(scope.roots)
        self._discovery_event = threading.Event()  # Set once the roots have been scanned.
        if not scope.roots:
            self._discovery_event.set()
        self._collected_states: object = None
        self._on_change: Callable[[], None] | None = None

    @property
    def watch_directories(self) -> list[str]:
        readers = self.readers.values()
        return [reader.watch_directory for reader in readers if reader.watch_directory]

    def start_threads(self, on_change: Callable[[], None]) -> None:
        """Read each source on its own thread from now on, so that a slow one blocks no other."""
        self.close()
        self._on_change = on_change
        self.discover_sources()

    def discover_sources(self) -> None:
        """Create a reader for each new source, and close those of removed or recreated sources."""
        discovered = {
            key: _DiscoveredSource(
                str(location.root),
                partial(_open_workspace, location.worktree_root, self._scope.owner_key_files),
            )
            for key, location in self._finder.find_locations().items()
        }
        for root, pin_path in self._finder.iter_missing_workspaces():
            discovered[root] = _DiscoveredSource(root, partial(_raise_missing_workspace, pin_path))
        for address in self._scope.deployments:
            open_source = partial(open_address, address, self._scope.options)
            discovered[address.name] = _DiscoveredSource(address.name, open_source)
        for key in self.readers.keys() - discovered.keys():
            self.readers.pop(key).close()
        for key, source in discovered.items():
            if key not in self.readers:
                cached_rows = tuple(row for row in self.summary.rows if row.source == source.name)
                self.readers[key] = SourceReader(
                    source.name,
                    source.open_source,
                    cached_rows,
                    should_read_archives=self._scope.includes_archives,
                )
                self.is_ready = False
                if self._on_change:
                    self.readers[key].start_thread(self._on_change)

    def set_workspace_candidates(self, directories: Set[str]) -> None:
        """Open the workspaces in `directories`, which a complete scan of the roots has found."""
        if directories != self._finder.candidates:
            self._finder.set_candidates(directories)
            self.discover_sources()
            for reader in self.readers.values():
                if reader.state is None:
                    reader.request_read()
        self._discovery_event.set()

    def get_source(self, name: str) -> MissionSource:
        """Return the source `name`, waiting for it to open: cached rows are shown before that."""
        if all(reader.name != name for reader in list(self.readers.values())):
            self._discovery_event.wait(_OPEN_TIMEOUT_SECONDS)
        for reader in list(self.readers.values()):
            if (
                reader.name == name
                and reader.open_attempt_event.wait(_OPEN_TIMEOUT_SECONDS)
                and (source := reader.source)
            ):
                return source
        raise MissiondeckError(
            f"The Missions of {name} cannot be read at the moment. The inbox shows the cause."
        )

    def refresh_sources(self) -> None:
        self._finder.request_search()
        self.discover_sources()
        for reader in self.readers.values():
            reader.request_read()

    def notify_changed(self, directories: Container[str]) -> None:
        for reader in self.readers.values():
            # A failed source is retried on a timer: a retry causes events, which would loop.
            if reader.source and reader.watch_directory and reader.watch_directory in directories:
                reader.request_read()

    def set_folder_versions(self, versions: Mapping[str, object]) -> None:
        for reader in self.readers.values():
            reader.set_folder_versions(versions)

    def collect_results(self) -> dict[str, bytes] | None:
        """Update `summary`. Return the generated receipts by source name, or None if unchanged."""
        states = [reader.state for reader in self.readers.values() if reader.state]
        self.is_ready = len(states) == len(self.readers)
        is_discovered = self._discovery_event.is_set()
        if not self.is_ready or (states, is_discovered) == self._collected_states:
            return None
        self._collected_states = states, is_discovered
        summaries = [state.summary for state in states]
        if not is_discovered:
            names = {reader.name for reader in self.readers.values()}
            summaries.append(_exclude_sources(self.summary, names))
        problems = chain.from_iterable(summary.problems for summary in summaries)
        self.summary = MissionSummary(
            tuple(chain.from_iterable(summary.rows for summary in summaries)),
            tuple(chain.from_iterable(summary.inbox_rows for summary in summaries)),
            (*problems, *_find_duplicate_ids(summaries)),
        )
        return {name: jsonl for state in states for name, jsonl in state.receipts.items()}

    def close(self) -> None:
        while self.readers:
            self.readers.popitem()[1].close()


def _exclude_sources(summary: MissionSummary, names: Container[str]) -> MissionSummary:
    """Return the rows of the other sources, which the first scan has yet to reach."""
    rows = tuple(row for row in summary.rows if row.source not in names)
    mission_ids = {row.id for row in rows}
    inbox_rows = (row for row in summary.inbox_rows if row.mission_id in mission_ids)
    return MissionSummary(rows, tuple(inbox_rows))


def _find_duplicate_ids(summaries: list[MissionSummary]) -> Iterator[ScanProblem]:
    """Yield a problem for each source that repeats a Mission id, as a copied database does."""
    sources_by_id: dict[str, str] = {}
    for summary in summaries:
        for row in summary.rows:
            if (first_source := sources_by_id.setdefault(row.id, row.source)) != row.source:
                message = f"has Missions that {first_source} has too. Open one at a time."
                yield ScanProblem(row.source, message)
                break


def _raise_missing_workspace(pin_path: Path) -> MissionSource:
    raise MissiondeckError(
        "had a workspace, which is gone with its Missions. Restore it with `missiondeck import`, "
        f"or delete {pin_path} to forget it."
    )


def _open_workspace(root: Path, owner_key_files: Sequence[StrPath]) -> MissionSource:
    workspace = Workspace(root)
    if owner_key_files:
        workspace.trust_keys(read_keyring(owner_key_files))
    return workspace
