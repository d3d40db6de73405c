"""The files that a change source presents for review, whatever kind of content it holds."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

type FileStatus = Literal["added", "modified", "deleted", "renamed"]

SYMLINK_MODE = "120000"
SUBMODULE_MODE = "160000"


@dataclass(frozen=True)
class FileVersion:
    """One side of a changed file. Two versions are equal if their content and mode are."""

    # `sha256:HEX` of the content.
    hash: str
    size: int | None = field(compare=False)
    # Returns the bytes, verified against `hash`, or raises `MissiondeckError`. It is called lazily,
    # from any thread. A symlink's bytes are its target, and a submodule's are its commit id in hex.
    read_content: Callable[[], bytes] = field(compare=False, repr=False)
    # The git mode, such as `100644`, or None if the source records no modes.
    mode: str | None = None


@dataclass(frozen=True)
class ChangedFile:
    """A file that differs from the base. `old` is None if it was added, and `new` if deleted."""

    path: str
    status: FileStatus
    old: FileVersion | None
    new: FileVersion | None
    # The path in the base, if `status` is `renamed`.
    old_path: str | None = None
    # A reason to look closely, such as `test` or `CI configuration`.
    flag: str = ""
    # Distinguishes the files of one review that have the same `path`. Otherwise it is empty.
    origin: str = ""


class ChangeSet(NamedTuple):
    """`label` names the target of the change, such as a branch. It may be empty."""

    label: str
    files: list[ChangedFile]
