"""The size of a submission: its changed files and, if they are small, its changed lines."""

from missiondeck.common.filesystem import MEGABYTE
from missiondeck.errors import MissiondeckError
from missiondeck.review.changes.file_diff import diff_versions
from missiondeck.review.files import list_review_files
from missiondeck.review.poll import Review

_MAX_DIFFED_FILES = 50
_MAX_DIFFED_BYTES = MEGABYTE


def measure_change(review: Review) -> tuple[int, int | None, int | None]:
    """Return the numbers of files, added lines and removed lines. Lines are None if uncounted."""
    changes = [file.change for file in list_review_files(review).files if file.role == "change"]
    sizes = [version.size for change in changes for version in (change.old, change.new) if version]
    if len(changes) > _MAX_DIFFED_FILES or sum(filter(None, sizes)) > _MAX_DIFFED_BYTES:
        return len(changes), None, None
    try:
        diffs = [diff_versions(change.old, change.new) for change in changes]
    except MissiondeckError:  # The poll reports an unreadable file.
        return len(changes), None, None
    return (
        len(changes),
        sum(diff.added_count for diff in diffs),
        sum(diff.removed_count for diff in diffs),
    )
