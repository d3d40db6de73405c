"""Detecting that a ref may have moved, without starting git."""

from missiondeck.common.filesystem import StatFingerprint, StrPath, read_stat_fingerprint
from missiondeck.git.discovery import find_git_location


def read_ref_fingerprint(start: StrPath, ref: str) -> list[StatFingerprint | None] | None:
    """Return a value that changes whenever the full name `ref` moves, or None outside git."""
    if (location := find_git_location(start)) is None:
        return None
    # Git replaces these files by renaming, so every update changes an inode.
    names = (ref, "packed-refs", "reftable/tables.list")
    return [read_stat_fingerprint(location.common_directory / name) for name in names]
