"""Comparing two sets of Artifacts, by name and by content."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from missiondeck.common.filesystem import MEGABYTE, UnreadableFileError
from missiondeck.errors import MissiondeckError
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.references import ArtifactRef
from missiondeck.missions.storage.blobs import read_verified_blob
from missiondeck.missions.storage.interface import BlobStore
from missiondeck.review.changes.model import ChangedFile, FileVersion


class FileChange(NamedTuple):
    status: Literal["added", "modified", "removed"]
    name: str
    before: ArtifactRef | None
    after: ArtifactRef | None


def compare_artifacts(
    before: Sequence[ArtifactRef], after: Sequence[ArtifactRef]
) -> list[FileChange]:
    """Return the changes from `before` to `after`, sorted by name."""
    unchanged = {(ref.name, ref.hash) for ref in before} & {(ref.name, ref.hash) for ref in after}
    old_files = _index_by_name(ref for ref in before if (ref.name, ref.hash) not in unchanged)
    new_files = _index_by_name(ref for ref in after if (ref.name, ref.hash) not in unchanged)
    changes = []
    for key in sorted(old_files.keys() | new_files.keys()):
        name, old, new = key[0], old_files.get(key), new_files.get(key)
        if old and new:
            changes.append(FileChange("modified", name, old, new))
        else:
            changes.append(FileChange("added" if new else "removed", name, old, new))
    return changes


def describe_artifact(blobs: BlobStore, artifact: ArtifactRef) -> FileVersion:
    """Return the stored bytes of `artifact`. They are read and verified on demand."""

    def read_content() -> bytes:
        try:
            return read_verified_blob(blobs, artifact.hash)
        except UnreadableFileError as error:
            message = f"{artifact.name} {error.reason}, so it is not shown."
            raise MissiondeckError(message) from error

    # A false size could fold a file or hide it as too large, so a large one is checked.
    is_small = artifact.size is not None and artifact.size <= MEGABYTE
    size = artifact.size if is_small else blobs.get_size(artifact.hash)
    return FileVersion(artifact.hash, size, read_content)


def list_added_files(blobs: BlobStore, artifacts: Sequence[ArtifactRef]) -> list[ChangedFile]:
    """Return `artifacts` as changes to an empty base. A repeated name gets its WorkItem."""
    distinct = {(artifact.name, artifact.hash): artifact for artifact in artifacts}.values()
    name_counts = Counter(artifact.name for artifact in distinct)
    return [
        ChangedFile(
            artifact.name,
            "added",
            None,
            describe_artifact(blobs, artifact),
            origin=ids.shorten_id(artifact.work_id or "") if name_counts[artifact.name] > 1 else "",
        )
        for artifact in distinct
    ]


def read_stored_version(blobs: BlobStore, content_hash: str) -> bytes | None:
    """Return the verified blob `content_hash`, or None if it is missing, altered or too large."""
    try:
        return read_verified_blob(blobs, content_hash)
    except UnreadableFileError:
        return None


def _index_by_name(artifacts: Iterable[ArtifactRef]) -> dict[tuple[str, int], ArtifactRef]:
    """Key `artifacts` by name and occurrence, because two WorkItems may use the same name."""
    name_counts: Counter[str] = Counter()
    indexed = {}
    for artifact in artifacts:
        name_counts[artifact.name] += 1
        indexed[artifact.name, name_counts[artifact.name]] = artifact
    return indexed
