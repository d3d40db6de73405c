"""The list of change sources, and dispatch over it."""

from collections.abc import Iterable, Sequence
from operator import attrgetter

from missiondeck.common.filesystem import StrPath
from missiondeck.review.changes.acp_folder import AcpFolderSource
from missiondeck.review.changes.file_set import FileSetSource
from missiondeck.review.changes.git_commit import GitCommitSource
from missiondeck.review.changes.source import ChangeSource
lazy from missiondeck.missions.protocol.references import ArtifactRef
lazy from missiondeck.review.changes.comparison import FileChange
lazy from missiondeck.review.scope import ReviewScope

# In order of precedence. FileSetSource is last, because it accepts whatever the others decline.
CHANGE_SOURCE_TYPES: tuple[type[ChangeSource], ...] = (
    GitCommitSource,
    AcpFolderSource,
    FileSetSource,
)


def discover_change_sources(scope: ReviewScope) -> tuple[ChangeSource, ...]:
    """Return the change sources of `scope`, in order of precedence."""
    return tuple(filter(None, (source_type.discover(scope) for source_type in CHANGE_SOURCE_TYPES)))


def find_verifier(path: StrPath) -> type[ChangeSource]:
    """Return the type of change source that verifies `path`."""
    return next(source_type for source_type in CHANGE_SOURCE_TYPES if source_type.can_verify(path))


def diff_submissions(
    change_sources: Iterable[ChangeSource],
    before: Sequence[ArtifactRef],
    after: Sequence[ArtifactRef],
) -> list[FileChange]:
    """Return the changes from `before` to `after`, sorted by name.

    Each Artifact is compared by the first of `change_sources` that selects it.
    """
    changes = []
    for change_source in change_sources:
        old_snapshot = change_source.select_snapshot(before)
        new_snapshot = change_source.select_snapshot(after)
        changes += change_source.diff_snapshots(old_snapshot, new_snapshot)
        selected = {*old_snapshot, *new_snapshot}
        before = [artifact for artifact in before if artifact not in selected]
        after = [artifact for artifact in after if artifact not in selected]
    return sorted(changes, key=attrgetter("name"))
