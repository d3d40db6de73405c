"""The manifest of a folder: the files that a Mission pins, and their hashes."""

import hashlib
import os

from missiondeck.acp.collaboration import Collaboration
from missiondeck.acp.files.reading import resolve_within_root
from missiondeck.common.filesystem import UnreadableFileError, open_regular_file


def list_manifest_files(collaboration: Collaboration) -> dict[str, str]:
    """Return the real paths of the required files, deliverables and attachments, by name or ref.

    A directory attachment expands to every file under it. Raises `UnreadableFileError` if one of
    those is a symbolic link to a path outside the root.
    """
    files = {}
    for name, path in collaboration.paths.items():
        if name in collaboration.documents or not os.path.isdir(path):
            files[name] = path
            continue
        for directory, _, entries in os.walk(path, onerror=_raise_walk_error):
            for entry in entries:
                file = os.path.join(directory, entry)
                entry_name = f"{name.rstrip('/')}/{os.path.relpath(file, path)}"
                files[entry_name] = resolve_within_root(file, collaboration.root)
    return dict(sorted(files.items()))


def build_manifest(collaboration: Collaboration) -> dict[str, str]:
    """Return the hex SHA-256 of each manifest file, by name or ref.

    Documents are hashed from the bytes that were validated; attachments are read from disk.
    """
    return {
        name: hashlib.sha256(collaboration.documents[name]).hexdigest()
        if name in collaboration.documents
        else _hash_file(path)
        for name, path in list_manifest_files(collaboration).items()
    }


def _hash_file(path: str) -> str:
    descriptor, _ = open_regular_file(path, follow_symlinks=False)
    with open(descriptor, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _raise_walk_error(error: OSError) -> None:
    raise UnreadableFileError(error.filename, f"cannot be read: {error.strerror}")
