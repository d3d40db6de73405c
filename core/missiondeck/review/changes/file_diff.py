"""The diff of two versions of a file, including modes, links and content that is not text."""

from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from missiondeck.common.diffs import TextDiff, diff_contents
from missiondeck.common.filesystem import MAX_DOCUMENT_BYTES, MEGABYTE
from missiondeck.common.source_text import escape_text
from missiondeck.review.changes.model import SUBMODULE_MODE, SYMLINK_MODE, ChangedFile, FileVersion
from missiondeck.text import format_count

FOLD_THRESHOLD_BYTES = 2 * MEGABYTE

_REGULAR_MODE = "100644"
_MODE_NAMES = {"100755": "executable", SYMLINK_MODE: "symbolic link", SUBMODULE_MODE: "submodule"}
_GENERATED_NAME_PATTERNS = (
    "*.lock",
    "*-lock.json",
    "*-lock.yaml",
    "go.sum",
    "*.min.js",
    "*.min.css",
    "*.js.map",
    "*.css.map",
    "*.pb.go",
    "*_pb2.py",
)


def diff_versions(old: FileVersion | None, new: FileVersion | None) -> TextDiff:
    """Return the diff from `old` to `new`. Raise `MissiondeckError` if a side is unreadable."""
    notes = _describe_modes(old, new)
    if old and new and old.hash == new.hash and not (_is_pointer(old) or _is_pointer(new)):
        return TextDiff(notes=(*notes, "content unchanged"))
    is_too_large = _get_max_size(old, new) > MAX_DOCUMENT_BYTES
    if is_too_large:
        notes.append(f"not shown: larger than the limit of {MAX_DOCUMENT_BYTES // MEGABYTE} MB")
    contents: list[bytes | None] = []
    for label, version in (("was: " if new else "", old), ("now: " if old else "", new)):
        content = None
        if version and _is_pointer(version):
            target = escape_text(version.read_content().decode(errors="surrogateescape"))
            kind = "symbolic link to" if version.mode == SYMLINK_MODE else "submodule at"
            notes.append(f"{label}{kind} {target}")
        elif version and is_too_large:
            size = f"{format_count(version.size, 'byte')}, " if version.size is not None else ""
            notes.append(f"{label}{size}{version.hash}")
        elif version:
            content = version.read_content()
        contents.append(content)
    diff = diff_contents(*contents)
    return replace(diff, notes=(*notes, *diff.notes))


def get_fold_reason(file: ChangedFile) -> str | None:
    """Return why the lines of `file` are shown only on request, or None if they always are."""
    size = _get_max_size(file.old, file.new)
    if size > MAX_DOCUMENT_BYTES:
        return None  # Its diff is only its hashes.
    if size > FOLD_THRESHOLD_BYTES:
        return f"large file ({size / MEGABYTE:.1f} MB)"
    name = PurePosixPath(file.path).name
    is_generated = any(fnmatchcase(name, pattern) for pattern in _GENERATED_NAME_PATTERNS)
    return "generated file, by its name" if is_generated else None


def _get_max_size(*versions: FileVersion | None) -> int:
    return max((version.size or 0 for version in versions if version), default=0)


def _is_pointer(version: FileVersion) -> bool:
    return version.mode in (SYMLINK_MODE, SUBMODULE_MODE)


def _describe_modes(old: FileVersion | None, new: FileVersion | None) -> list[str]:
    if old and new:
        if old.mode == new.mode:
            return []
        return [f"mode {_format_mode(old.mode)} → {_format_mode(new.mode)}"]
    version = old or new
    if version and version.mode not in (None, _REGULAR_MODE) and not _is_pointer(version):
        return [f"mode {_format_mode(version.mode)}"]
    return []


def _format_mode(mode: str | None) -> str:
    return f"{mode} ({_MODE_NAMES[mode]})" if mode in _MODE_NAMES else mode or "none"
