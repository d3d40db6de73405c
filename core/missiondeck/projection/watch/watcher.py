"""Report paths that may have changed, using file system events.

Directories are watched individually, never recursively, so that trees such as `node_modules` use
none of the user's inotify quota. Events can be missed or spurious; the periodic rescan covers that.
"""

import logging
import os
import threading
import time
from collections.abc import Callable, Collection, Iterable

from watchfiles import Change, watch

from missiondeck.common.discovery import iter_path_and_parents

logger = logging.getLogger(__name__)

# A write is reported within two steps. A shorter step uses more CPU while idle.
_STEP_MILLISECONDS = 22
_MAX_SECONDARY_DIRECTORIES = 200
_RETRY_SECONDS = 0.25
_MERGE_IDLE_SECONDS = 15

type ChangeCallback = Callable[[Iterable[str]], None]


class DirectoryWatcher:
    """Watches a changing set of directories, and calls `on_change` from its own threads.

    A watchfiles watch cannot be extended, and a large one is slow to create. New directories
    therefore go into a small secondary watch, which is later merged into the primary one.
    """

    def __init__(self, on_change: ChangeCallback) -> None:
        self._on_change = on_change
        self._watches: list[_WatchThread] = []  # The primary watch, then any secondary one.

    @property
    def error(self) -> str | None:
        """The operating system's error message, if a watch could not be created."""
        return next((thread.error for thread in self._watches if thread.error), None)

    @property
    def has_lost_directories(self) -> bool:
        """Whether a watched directory was moved or deleted since `set_directories`."""
        return any(thread.has_lost_directories for thread in self._watches)

    def set_directories(self, directories: set[str]) -> None:
        for thread in self._watches:
            thread.has_lost_directories = False
            thread.directories = thread.directories & directories
        primary, secondary = self._watches[:1], self._watches[1:]
        added = directories - primary[0].directories if primary else directories
        if not primary or len(added) > _MAX_SECONDARY_DIRECTORIES:
            self._replace_watches([_WatchThread(directories, self._on_change)])
        elif added != (secondary[0].directories if secondary else set()):
            secondary = [_WatchThread(added, self._on_change)] if added else []
            self._replace_watches(primary + secondary)

    def merge_idle_watches(self) -> None:
        """Merge the two watches if both are idle, which halves the idle CPU use."""
        now = time.monotonic()
        if len(self._watches) > 1 and all(
            now - thread.last_event_at > _MERGE_IDLE_SECONDS for thread in self._watches
        ):
            primary, secondary = self._watches
            directories = primary.directories | secondary.directories
            self._replace_watches([_WatchThread(directories, self._on_change)])

    def close(self) -> None:
        self._replace_watches([])

    def _replace_watches(self, watches: list[_WatchThread]) -> None:
        # Stop the old watches first, so that old and new need not fit in the quota together.
        for thread in self._watches:
            if thread not in watches:
                thread.stop()
        self._watches = watches
        for thread in watches:
            thread.start()


class _WatchThread:
    def __init__(self, directories: Collection[str], on_change: ChangeCallback) -> None:
        self.directories = set(directories)
        self.error: str | None = None
        self.has_lost_directories = False
        self.last_event_at = time.monotonic()
        self._on_change = on_change
        self._is_established = False
        self._stop_event = threading.Event()
        self._thread = threading.Thread(
            target=self._watch_directories, args=(list(directories),), daemon=True
        )

    def start(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def stop(self) -> None:
        self._stop_event.set()
        self._thread.join()

    def is_set(self) -> bool:
        """Act as watchfiles' `stop_event`. The first call shows that the watch is established."""
        if not self._is_established:
            self._is_established = True
            self._on_change(self.directories.copy())  # Earlier changes caused no event.
        return self._stop_event.is_set()

    def _watch_directories(self, directories: list[str]) -> None:
        try:
            for changes in watch(
                *(path for path in directories if is_watchable(path) and os.access(path, os.R_OK)),
                watch_filter=None,
                debounce=_STEP_MILLISECONDS,
                step=_STEP_MILLISECONDS,
                stop_event=self,
                rust_timeout=0,
                recursive=False,
                ignore_permission_denied=False,
            ):
                self.last_event_at = time.monotonic()
                self._drop_directories({path for kind, path in changes if kind != Change.modified})
                self._on_change(path for _, path in changes)
        except (OSError, RuntimeError) as error:
            logger.debug("The watch on %d directories ended: %s", len(directories), error)
            if self._is_established or isinstance(error, FileNotFoundError | PermissionError):
                # A directory changed concurrently, or watchfiles could not decode a file name.
                self._stop_event.wait(_RETRY_SECONDS)
                self._drop_directories(set(directories))
            else:
                self.error = str(error)
            self._on_change(())

    def _drop_directories(self, paths: set[str]) -> None:
        """Drop `paths` and their descendants. A watch follows an inode, not a path."""
        if lost_paths := self.directories & paths:
            self.directories = {
                path
                for path in self.directories
                if lost_paths.isdisjoint(iter_path_and_parents(path))
            }
            self.has_lost_directories = True


def is_watchable(path: str) -> bool:
    """Return whether `path` is valid UTF-8, which watchfiles requires."""
    return path.isascii() or path == path.encode(errors="replace").decode()
