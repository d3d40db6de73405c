"""File reads that are confined to a root directory and report failures as findings."""

import os

from missiondeck.acp.constants import make_error_finding
from missiondeck.acp.validation.syntax import decode_document
from missiondeck.common.filesystem import MAX_DOCUMENT_BYTES, UnreadableFileError, read_bytes
from missiondeck.common.findings import Finding


def resolve_within_root(path: str, root: str) -> str:
    """Return the real path of `path`. Raise `UnreadableFileError` if it is outside `root`."""
    ancestor = path
    while len(ancestor) > len(root):
        if os.path.islink(ancestor):
            real_path = os.path.realpath(path)
            if os.path.commonpath([real_path, root]) != root:
                raise UnreadableFileError(
                    path, f"is a link that leads outside {root}, so it is not read"
                )
            return real_path
        ancestor = ancestor.rpartition("/")[0]
    return path


class DocumentReader:
    """Reads documents, and collects their contents, real paths and read errors."""

    def __init__(self) -> None:
        self.documents: dict[str, bytes] = {}
        self.paths: dict[str, str] = {}
        self.findings: list[Finding] = []

    def read_text(
        self, name: str, path: str, root: str, max_bytes: int = MAX_DOCUMENT_BYTES
    ) -> str | None:
        """Return the text at `path`, recorded under `name`, or None if it is unreadable."""
        try:
            path, content = _read_within_root(path, root, max_bytes)
        except UnreadableFileError as error:
            self._add_read_error(name, error)
            return None
        self.paths[name] = path
        self.documents[name] = content
        try:
            return decode_document(content)
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            self.findings.append(
                make_error_finding("encoding", name, "is not UTF-8; save it as UTF-8", line)
            )
            return decode_document(content, "replace")

    def locate_attachment(self, name: str, path: str, root: str) -> None:
        """Record the real path of attachment `name`. It has no size limit, so it is not read."""
        try:
            path = resolve_within_root(path, root)
            if not (os.path.isfile(path) or os.path.isdir(path)):
                is_missing = not os.path.exists(path)
                raise UnreadableFileError(path, "is not a regular file", is_missing=is_missing)
        except UnreadableFileError as error:
            self._add_read_error(name, error)
        else:
            self.paths[name] = path

    def _add_read_error(self, name: str, error: UnreadableFileError) -> None:
        if error.is_missing:
            self.findings.append(
                make_error_finding("file-missing", name, "is missing; create or restore it")
            )
        else:
            self.findings.append(make_error_finding("file-unreadable", name, error.reason))


def _read_within_root(path: str, root: str, max_bytes: int) -> tuple[str, bytes]:
    if path.rpartition("/")[0] == root:
        # Fast path: a direct child of `root` that opens with O_NOFOLLOW needs no resolution.
        try:
            return path, read_bytes(path, max_bytes, follow_symlinks=False)
        except UnreadableFileError:
            pass
    path = resolve_within_root(path, root)
    return path, read_bytes(path, max_bytes, follow_symlinks=False)
