"""The directory that holds a store: its files, its permissions and a handle that follows a move."""

import fcntl
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from missiondeck.common.filesystem import UnreadableFileError, read_bytes
lazy from missiondeck.missions.errors import StoreError
lazy from missiondeck.missions.storage.file_locks import lock_file

MANIFEST_FILE_NAME = "workspace.json"
DATABASE_NAME = "authority.sqlite"
ARTIFACTS_DIRECTORY_NAME = "artifacts"
BACKUPS_DIRECTORY_NAME = "backups"
# Names the directory to which the store is being copied. The copy counts once it has a manifest.
COPY_MARKER_NAME = "copied-to"

LOCK_TIMEOUT_SECONDS = 30

_SHARED_MODE_BITS = stat.S_IRWXG | stat.S_IRWXO


class StoreDirectory:
    """The current path of a store, which another process may move at any time."""

    def __init__(self, path: Path, find_moved_path: Callable[[], Path | None] | None = None):
        self._path = path
        self._find_moved_path = find_moved_path

    @property
    def path(self) -> Path:
        if self._find_moved_path and not has_store(self._path):
            self._path = self._find_moved_path() or self._path
        return self._path

    @property
    def last_path(self) -> Path:
        """The path as of its last use, from which the store may have moved since."""
        return self._path

    @contextmanager
    def prevent_move(self) -> Iterator[Path]:
        """Yield the path, and keep it valid with a shared lock on the manifest."""
        while True:
            with ExitStack() as stack:
                path = self.path
                try:
                    stack.enter_context(
                        lock_file(path / MANIFEST_FILE_NAME, fcntl.LOCK_SH, LOCK_TIMEOUT_SECONDS)
                    )
                except FileNotFoundError:
                    pass  # It has just moved, or else the caller reports what is missing.
                except OSError as error:
                    raise StoreError(
                        f"{path} cannot be opened: {error.strerror}. Check the permissions."
                    ) from error
                if self.path == path:
                    yield path
                    return


def has_store(directory: Path) -> bool:
    """Return whether `directory` holds a store that no completed copy has replaced."""
    return os.path.isfile(f"{directory}/{MANIFEST_FILE_NAME}") and not _is_superseded(directory)


def _is_superseded(directory: Path) -> bool:
    target = read_copy_target(directory)
    return target is not None and os.path.isfile(target / MANIFEST_FILE_NAME)


def read_copy_target(directory: Path) -> Path | None:
    marker_path = f"{directory}/{COPY_MARKER_NAME}"
    if not os.path.lexists(marker_path):
        return None
    try:
        return Path(os.fsdecode(read_bytes(marker_path)))
    except UnreadableFileError:
        return None


def restrict_permissions(directory: Path) -> None:
    """Remove group and other permissions from `directory` and its contents, where allowed."""
    with suppress(OSError):
        if not directory.stat().st_mode & _SHARED_MODE_BITS:
            return
        # Bottom up, so that the mode of `directory` records that the work is complete.
        for parent, _, file_names in directory.walk(top_down=False):
            for path in (*(parent / name for name in file_names), parent):
                with suppress(OSError):
                    if path == directory or not path.is_symlink():
                        path.chmod(stat.S_IMODE(path.stat().st_mode) & ~_SHARED_MODE_BITS)
