"""Loading the data that a review covers, from the store and never from the projection."""

from collections.abc import Iterator
from copy import replace
from dataclasses import dataclass

from pydantic import ValidationError

from missiondeck.common.filesystem import MAX_LOG_BYTES, UnreadableFileError
from missiondeck.missions.domain.review_record import (
    REVIEW_RECORD_NAME,
    ReviewRecord,
    build_review_record,
    parse_review_record,
)
from missiondeck.missions.domain.view import MissionView
from missiondeck.missions.interfaces import MissionSource
from missiondeck.missions.protocol.references import ArtifactRef
from missiondeck.missions.storage.blobs import read_verified_blob
from missiondeck.missions.storage.interface import BlobStore


@dataclass(frozen=True)
class RecordDefect:
    text: str
    record_hash: str


@dataclass(frozen=True)
class ReviewScope:
    """One Mission, with everything that an Approval of it would cover."""

    source: MissionSource
    view: MissionView
    # After submission, this is parsed from the stored Artifact that the owner signs.
    record: ReviewRecord
    # Set if the stored record is unreadable or differs from the Mission state.
    record_defect: RecordDefect | None
    artifacts: tuple[ArtifactRef, ...]
    # All descendants, at any depth.
    children: tuple[MissionView, ...]

    @property
    def covered_views(self) -> list[MissionView]:
        """The Mission and its approved descendants, whose results its Approval also signs."""
        return [self.view, *(view for view in self.children if view.mission.state == "approved")]


def load_review_scope(source: MissionSource, mission_id: str) -> ReviewScope:
    view = source.get_view(mission_id)
    record, record_defect = resolve_review_record(source.blobs, view)
    record = replace(record, workers=view.workers)
    artifacts = _list_signed_artifacts(source.blobs, view, record)
    children = tuple(_iter_descendants(source, view))
    return ReviewScope(source, view, record, record_defect, artifacts, children)


def load_review_record(blobs: BlobStore, record_hash: str) -> ReviewRecord:
    """Return the record stored as `record_hash`, or raise `UnreadableFileError`."""
    try:
        return parse_review_record(read_verified_blob(blobs, record_hash, MAX_LOG_BYTES))
    except ValidationError as error:
        raise UnreadableFileError(record_hash, "is not a review record") from error


def resolve_review_record(
    blobs: BlobStore, view: MissionView
) -> tuple[ReviewRecord, RecordDefect | None]:
    """Return the record of `view` and its defect, if any.

    The record is the submitted one if that is readable, and is otherwise built from `view`.
    """
    mission, work_items = view.mission, list(view.work_items)
    submission = mission.submission
    if submission is None:
        hashes = {artifact.hash for item in work_items for artifact in item.artifacts}
        return build_review_record(mission, work_items, hashes), None
    hashes, record_hash = set(submission.hashes), submission.record_hash
    if record_hash is None:
        return build_review_record(mission, work_items, hashes), None
    try:
        stored = load_review_record(blobs, record_hash)
    except UnreadableFileError as error:
        defect = RecordDefect(f"{REVIEW_RECORD_NAME} {error.reason}", record_hash)
        return build_review_record(mission, work_items, hashes), defect
    rebuilt = build_review_record(mission, work_items, hashes, stored.format)
    listed_hashes = {record_hash, *(artifact.hash for artifact in stored.artifacts)}
    if stored != rebuilt or listed_hashes != hashes:
        text = "the store no longer matches the review record; run audit"
        return stored, RecordDefect(text, record_hash)
    return stored, None


def _list_signed_artifacts(
    blobs: BlobStore, view: MissionView, record: ReviewRecord
) -> tuple[ArtifactRef, ...]:
    """Return an Artifact for every submitted hash, including those that `record` omits."""
    submission = view.mission.submission
    if submission is None:
        return record.artifacts
    listed_hashes = {artifact.hash for artifact in record.artifacts}
    published = {artifact.hash: artifact for item in view.work_items for artifact in item.artifacts}

    def describe_blob(content_hash: str) -> ArtifactRef:
        is_record = content_hash == submission.record_hash
        return ArtifactRef(
            hash=content_hash,
            name=REVIEW_RECORD_NAME if is_record else content_hash,
            media_type="application/json" if is_record else "",
            size=blobs.get_size(content_hash),
        )

    return record.artifacts + tuple(
        published.get(content_hash) or describe_blob(content_hash)
        for content_hash in submission.hashes
        if content_hash not in listed_hashes
    )


def _iter_descendants(source: MissionSource, view: MissionView) -> Iterator[MissionView]:
    visited_ids, pending_ids = {view.mission.id}, [view.mission.id]
    while pending_ids:
        for child_id in source.list_child_ids(pending_ids.pop()):
            if child_id not in visited_ids:
                visited_ids.add(child_id)
                pending_ids.append(child_id)
                yield source.get_view(child_id)
