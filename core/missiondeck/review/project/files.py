"""The project files that a review record lists, by their paths in the project."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from missiondeck.missions.domain.review_record import ReviewRecord
from missiondeck.missions.domain.rework import get_project_path
from missiondeck.missions.protocol.references import ArtifactRef

# A WorkItem with a manifest of this type belongs to another change source.
_MANIFEST_TYPE_PREFIX = "application/vnd.missiondeck."


class SubmittedFile(NamedTuple):
    # Relative to the project, without the prefixes that child Missions add to `artifact.name`.
    path: str
    work_id: str
    artifact: ArtifactRef
    # Whether its Worker's Evidence cites it, as it does a test log.
    is_proof: bool


def list_submitted_files(
    record: ReviewRecord, child_records: Iterable[ReviewRecord] = ()
) -> list[SubmittedFile]:
    """Return the files of `record`. `child_records` identify the proof files of child Missions."""
    manifest_work_ids = list_manifest_work_ids(record)
    proof_keys = {
        (work.id, content_hash)
        for any_record in (record, *child_records)
        for work in any_record.work
        for evidence in work.evidence
        if evidence.type != "reviewer_assessment"
        for content_hash in evidence.artifact_hashes
    }
    files = []
    for artifact in record.artifacts:
        # A child's review record has no `work_id`.
        if (work_id := artifact.work_id) and work_id not in manifest_work_ids:
            path = get_project_path(artifact, record.mission_id)
            files.append(
                SubmittedFile(path, work_id, artifact, (work_id, artifact.hash) in proof_keys)
            )
    return files


def list_manifest_work_ids(record: ReviewRecord) -> set[str]:
    """Return the ids of the WorkItems whose result is described by a manifest."""
    return {
        artifact.work_id
        for artifact in record.artifacts
        if artifact.work_id and artifact.media_type.startswith(_MANIFEST_TYPE_PREFIX)
    }


def group_by_folded_path(files: Iterable[SubmittedFile]) -> dict[str, list[SubmittedFile]]:
    groups = defaultdict(list)
    for file in files:
        groups[fold_path(file.path)].append(file)
    return dict(sorted(groups.items()))


def fold_path(path: str) -> str:
    """Return a key that is equal for the spellings that macOS and Windows treat as one path."""
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", path).casefold())
