"""Finding the files in a folder's deliverables directory that protocol.json does not declare."""

import os
from typing import NamedTuple

from missiondeck.acp.collaboration import Collaboration
from missiondeck.acp.constants import NOTES_FILE
from missiondeck.acp.files.manifest import list_manifest_files
from missiondeck.common.discovery import IGNORED_DIRECTORY_NAMES

_MAX_SCANNED_ENTRIES = 20_000
_MAX_LISTED_NAMES = 20
_IGNORED_FILE_NAMES = frozenset({".DS_Store", ".gitkeep"})


class UndeclaredFiles(NamedTuple):
    # Relative to `Collaboration.root`. A directory that was not searched ends in a slash.
    names: list[str]
    # An external directory is shared with the project, so other files in it are expected.
    is_external: bool

    def format_names(self) -> str:
        unlisted_count = len(self.names) - _MAX_LISTED_NAMES
        suffix = f" and {unlisted_count:,} more" if unlisted_count > 0 else ""
        return ", ".join(self.names[:_MAX_LISTED_NAMES]) + suffix


def find_undeclared_files(collaboration: Collaboration) -> UndeclaredFiles | None:
    """Return the undeclared files beside the deliverables of `collaboration`, if there are any."""
    if not collaboration.deliverables:
        return None
    fields, root = collaboration.protocol["deliverables"], collaboration.root
    top_directory = os.path.realpath(os.path.join(root, fields["dir"]))
    if os.path.commonpath([root, top_directory]) != root:
        return None  # Validation reports this.
    declared_paths = {
        *list_manifest_files(collaboration).values(),
        *collaboration.paths.values(),
        *collaboration.get_declared_paths().values(),
        f"{collaboration.path}/README.md",
        f"{collaboration.path}/{NOTES_FILE}",
    }
    paths, pending, entry_count = [], [top_directory], 0
    while pending and entry_count < _MAX_SCANNED_ENTRIES:
        directory = pending.pop()
        try:
            with os.scandir(directory) as scanner:
                entries = list(scanner)
        except FileNotFoundError:
            continue
        except OSError:
            paths.append(f"{directory}/")
            continue
        entry_count += len(entries)
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                if entry.name not in IGNORED_DIRECTORY_NAMES:
                    pending.append(entry.path)
            elif entry.path not in declared_paths and entry.name not in _IGNORED_FILE_NAMES:
                paths.append(entry.path)
    paths += (f"{directory}/" for directory in pending)
    names = sorted(path.removeprefix(f"{root.rstrip('/')}/") for path in paths)
    return UndeclaredFiles(names, fields["mode"] == "external") if names else None
