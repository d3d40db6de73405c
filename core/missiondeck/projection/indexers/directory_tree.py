"""An incremental scan of the directories under the roots."""

import os
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterable, Sequence

from missiondeck.common import discovery
from missiondeck.common.discovery import DirectoryListing, iter_path_and_parents
from missiondeck.projection.cache.listings import ListingCache
from missiondeck.projection.rows import ScanProblem

# These names determine whether their directory is an ACP folder or a workspace, or is excluded.
_MARKER_FILE_NAMES = (
    discovery.ACP_STATE_FILES
    | discovery.ACP_DOCUMENTS
    | discovery.ENVIRONMENT_MARKERS
    | discovery.WORKSPACE_MARKERS
)
_MAX_OPTIONAL_WATCHES = 2_000
_MAX_RECENT_DIRECTORIES = 200


class DirectoryTree:
    """Reports each ACP folder and candidate receipt file that may have changed or been removed.

    `on_folder` and `on_files` receive the path or paths, and whether they still exist.
    """

    def __init__(
        self,
        roots: Sequence[str],
        on_folder: Callable[[str, bool], None],
        on_files: Callable[[Collection[str], bool], None],
    ) -> None:
        self.directories: dict[str, DirectoryListing] = {}
        self.listings = ListingCache()
        self.problems: dict[str, ScanProblem] = {}
        self.workspace_candidates: set[str] = set()
        self.version = 0  # Increases when a directory is added, removed or reclassified.
        self._roots = roots
        self._on_folder = on_folder
        self._on_files = on_files
        self._app_directories = discovery.get_app_directories()
        self._scan_queue: OrderedDict[str, bool] = OrderedDict()  # The value is `is_recursive`.
        self._urgent_queue: OrderedDict[str, None] = OrderedDict()
        self._recent_directories: deque[str] = deque(maxlen=_MAX_RECENT_DIRECTORIES)

    @property
    def is_busy(self) -> bool:
        return bool(self._urgent_queue or self._scan_queue)

    @property
    def has_urgent_paths(self) -> bool:
        return bool(self._urgent_queue)

    def enqueue_roots(self) -> None:
        """Queue a recursive scan of every root."""
        self._scan_queue.update(dict.fromkeys(self._roots, True))

    def enqueue_directory(self, path: str) -> None:
        """Queue a non-recursive scan of `path`, at normal priority."""
        self._scan_queue.setdefault(path, False)

    def notify_changed(self, path: str) -> None:
        """Queue the smallest scan that covers `path`, ahead of any rescan."""
        parent_path, name = os.path.split(path)
        parent = self.directories.get(parent_path)
        if path in self.directories or path in self._roots:
            self._enqueue_urgent(path)
            if parent and parent.is_acp_folder:
                self._enqueue_urgent(parent_path)
        elif parent is None:
            self._enqueue_nearest_ancestor(path)
            # A root that is a file is watched through its directory, which is not scanned.
            for root in self._roots:
                if os.path.dirname(root) == path:
                    self._enqueue_urgent(root)
        elif parent.is_acp_folder or name in _MARKER_FILE_NAMES or os.path.isdir(path):
            self._enqueue_urgent(parent_path)
        elif name.lower().endswith(discovery.RECEIPT_SUFFIXES):
            # Patch the listing: the directory may hold 100,000 receipts.
            exists = os.path.lexists(path)
            if exists:
                parent.receipt_files.add(path)
            else:
                parent.receipt_files.discard(path)
            self._on_files([path], exists)

    def scan_next_directory(self) -> None:
        if self._urgent_queue:
            path, is_recursive = self._urgent_queue.popitem(last=False)[0], False
        else:
            path, is_recursive = self._scan_queue.popitem(last=False)
        is_root = path in self._roots
        if not is_root and (path.rpartition(os.sep)[0] or os.sep) not in self.directories:
            return  # Its parent was removed after it was queued.
        self.problems.pop(path, None)
        if path not in self._app_directories and (
            listing := self.listings.get_listing(path, is_root=is_root)
        ):
            self._apply_listing(listing, is_recursive)
            return
        self._remove_subtree(path)
        if is_root:
            self._on_files([path], os.path.isfile(path))
            if not os.path.exists(path):
                message = "no longer exists. It will be scanned again if it is recreated."
                self.problems[path] = ScanProblem(path, message)

    def select_watch_directories(
        self, required_paths: Iterable[str], *, include_optional: bool
    ) -> set[str]:
        """Return the roots, `required_paths` and their scanned ancestors.

        `include_optional` adds the shallowest and the most recently created other directories.
        """
        selected = {
            root if root in self.directories else os.path.dirname(root) for root in self._roots
        }
        for path in required_paths:
            for ancestor in iter_path_and_parents(path):
                if ancestor in selected or (ancestor != path and ancestor not in self.directories):
                    break
                selected.add(ancestor)
        if include_optional:
            optional_paths = sorted(
                self.directories.keys() - selected, key=lambda path: (path.count(os.sep), path)
            )
            selected.update(optional_paths[:_MAX_OPTIONAL_WATCHES])
            selected.update(self.directories.keys() & self._recent_directories)
        return selected

    def _apply_listing(self, listing: DirectoryListing, is_recursive: bool) -> None:
        path = listing.path
        previous = self.directories.get(path)
        self.directories[path] = listing
        if previous is None or previous.is_acp_folder != listing.is_acp_folder:
            self.version += 1
        if previous is not None and previous is not listing:
            for removed_path in previous.subdirectories - listing.subdirectories:
                self._remove_subtree(removed_path)
            self._on_files(previous.receipt_files - listing.receipt_files, False)
        if listing.has_workspace_marker:
            self.workspace_candidates.add(path)
        else:
            self.workspace_candidates.discard(path)
        if listing.error:
            self.problems[path] = ScanProblem(path, listing.error)
        if listing.is_acp_folder or (previous and previous.is_acp_folder):
            self._on_folder(path, listing.is_acp_folder)
        self._on_files(listing.receipt_files, True)
        for subdirectory in listing.subdirectories:
            if is_recursive:
                self._scan_queue[subdirectory] = True
            elif subdirectory not in self.directories:
                self._recent_directories.append(subdirectory)
                # First in the scan queue, but not urgent: it may be the top of a large tree.
                self._scan_queue.setdefault(subdirectory, False)
                self._scan_queue.move_to_end(subdirectory, last=False)

    def _enqueue_nearest_ancestor(self, path: str) -> None:
        """Queue the closest scanned ancestor of `path`, which is in an unscanned directory."""
        for ancestor in iter_path_and_parents(path):
            if ancestor in self.directories:
                self._enqueue_urgent(ancestor)
                return

    def _enqueue_urgent(self, path: str) -> None:
        self._urgent_queue[path] = None

    def _remove_subtree(self, path: str) -> None:
        stack = [path]
        while stack:
            if listing := self.directories.pop(stack.pop(), None):
                self.version += 1
                self.problems.pop(listing.path, None)
                self.workspace_candidates.discard(listing.path)
                self.listings.remove_listing(listing.path)
                self._on_files(listing.receipt_files, False)
                if listing.is_acp_folder:
                    self._on_folder(listing.path, False)
                stack += listing.subdirectories
