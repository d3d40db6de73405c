"""The files of a review: each change, and the earlier version that the owner last saw."""

from collections.abc import Container, Iterable, Sequence
from copy import replace
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

from missiondeck.common.source_text import escape_text
from missiondeck.errors import MissiondeckError
from missiondeck.missions.domain.records import WorkItem
from missiondeck.missions.interfaces import MissionSource
from missiondeck.missions.protocol.references import ArtifactRef
from missiondeck.review.changes.comparison import list_added_files
from missiondeck.review.changes.model import ChangedFile, ChangeSet, FileStatus, FileVersion
from missiondeck.review.changes.registry import discover_change_sources
from missiondeck.review.changes.source import ChangeSource
from missiondeck.review.poll import Review, list_rejected_artifacts
from missiondeck.review.scope import load_review_scope
lazy from missiondeck.review.marks import ViewedMark, escape_surrogates, get_change_key

type FileKey = tuple[str, str]
# `record` is the review record, `log` is the output of an executed check, and `dropped` is a file
# that an earlier submission changed and the current one does not.
type FileRole = Literal["change", "record", "log", "dropped"]


class EarlierVersion(NamedTuple):
    version: FileVersion | None
    # Completes a phrase such as "changes ...": `since you last looked`.
    label: str


@dataclass(frozen=True)
class ReviewFile:
    change: ChangedFile
    role: FileRole = "change"
    # The same file in the submission that the last change request rejected.
    rejected: ChangedFile | None = None
    is_changed_since_request: bool = False
    # Set if the owner saw a version that differs from the current one.
    earlier: EarlierVersion | None = None

    @property
    def key(self) -> FileKey:
        return self.change.path, self.change.origin

    @property
    def label(self) -> str:
        return format_file_label(self.change.path, self.change.origin)


class ReviewFiles(NamedTuple):
    target: str
    files: list[ReviewFile]
    # The revision that the last change request rejected, if its files can be read.
    rejected_revision: int | None


def format_file_label(path: str, origin: str) -> str:
    """Return a one-line name that is unique among the files of a review."""
    return escape_text(f"{path} [{origin}]" if origin else path)


def list_changed_files(
    change_sources: Iterable[ChangeSource], artifacts: Sequence[ArtifactRef]
) -> ChangeSet:
    """Return the files that `artifacts` change, in tree order, each with a unique label."""
    label = ""
    files: dict[FileKey, ChangedFile] = {}
    for change_source in change_sources:
        snapshot = change_source.select_snapshot(artifacts)
        selected = set(snapshot)
        artifacts = [artifact for artifact in artifacts if artifact not in selected]
        change_set = change_source.list_changes(snapshot)
        label = label or change_set.label
        for file in change_set.files:
            file = _make_unique(file, files)
            files[file.path, file.origin] = file
    return ChangeSet(label, sorted(files.values(), key=_get_tree_order))


def compare_file_lists(
    files: Sequence[ChangedFile], rejected_files: Sequence[ChangedFile], label: str
) -> list[ReviewFile]:
    """Relate `files` to `rejected_files`, and add those that were dropped. `label` is displayed."""
    predecessors, dropped_files = _pair_files(files, rejected_files)
    result = []
    for file, rejected in zip(files, predecessors, strict=True):
        earlier = None
        if rejected and rejected.new != file.new:
            earlier = EarlierVersion(rejected.new, label)
        is_changed = rejected is None or (rejected.old, rejected.new) != (file.old, file.new)
        result.append(ReviewFile(file, "change", rejected, is_changed, earlier))
    return _add_dropped_files(result, dropped_files, is_rejected=True)


def list_review_files(review: Review, viewed_marks: Sequence[ViewedMark] = ()) -> ReviewFiles:
    """Return the files of `review`. `viewed_marks` must hold only confirmed marks."""
    mission = review.view.mission
    target, changes = list_changed_files(review.change_sources, review.artifacts)
    roles: dict[str | None, FileRole] = {
        log_hash: "log" for check in review.checks for log_hash in check.log_hashes
    }
    if mission.submission:
        roles[mission.submission.record_hash] = "record"
    files, attachments = [], []
    for change in changes:
        # A file under version control is a change even if its bytes equal those of a log.
        role = roles.get(change.new.hash) if change.new and change.new.mode is None else None
        if role:
            attachments.append(ReviewFile(change, role))
        else:
            files.append(ReviewFile(change))
    request, rejected_revision = mission.change_request, None
    rejected_artifacts = list_rejected_artifacts(review) if mission.is_live else None
    if request and rejected_artifacts is not None:
        rejected_revision = request.submission.revision
        rejected_files = list_changed_files(review.change_sources, rejected_artifacts).files
        log_names = {file.change.path for file in attachments if file.role == "log"}
        files = compare_file_lists(
            [file.change for file in files],
            [file for file in rejected_files if file.path not in log_names],
            f"since rev {rejected_revision}",
        )
    listed_hashes = {
        (file.change.path, version.hash)
        for file in files
        for version in (file.change.old, file.change.new)
        if version
    }
    removed = [
        artifact
        for artifact in review.record.removed_artifacts
        if (artifact.name, artifact.hash) not in listed_hashes
    ]
    if removed:
        removed_files = list_added_files(review.source.blobs, removed)
        files = _add_dropped_files(files, removed_files, is_rejected=False)
    if viewed_marks:
        attachment_paths = {file.change.path for file in attachments}
        files = _apply_viewed_marks(review, files, viewed_marks, attachment_paths)
    if review.manifest:  # The record is not in the commit, and the summary shows it.
        attachments = [file for file in attachments if file.role != "record"]
    return ReviewFiles(target, files + attachments, rejected_revision)


def list_work_item_files(
    source: MissionSource, mission_id: str, item: WorkItem
) -> list[ReviewFile]:
    """Return the files of `item`, related to those of the WorkItem that it supersedes."""
    scope = load_review_scope(source, mission_id)
    change_sources = discover_change_sources(scope)
    files = list_changed_files(change_sources, item.artifacts).files
    for other in scope.view.work_items:
        if other.id == item.supersedes and item.artifacts:
            superseded_files = list_changed_files(change_sources, other.artifacts).files
            return compare_file_lists(files, superseded_files, f"since {other.name}")
    return list(map(ReviewFile, files))


def read_earlier_version(review: Review, path: str, content_hash: str) -> bytes:
    """Return the version `content_hash` of `path` from any change source of `review`."""
    for change_source in review.change_sources:
        if (content := change_source.read_version(content_hash)) is not None:
            return content
    raise MissiondeckError(
        f"The version {content_hash} of {path} is not stored, so it is not shown."
    )


def _apply_viewed_marks(
    review: Review, files: list[ReviewFile], marks: Sequence[ViewedMark], attachment_paths: set[str]
) -> list[ReviewFile]:
    current_keys = {get_change_key(file.change) for file in files}
    marked_keys = {mark.change_key for mark in marks}
    paths = {escape_surrogates(file.change.path): file.change.path for file in files}
    latest_marks = {(mark.path, mark.origin): mark for mark in marks}
    viewed_files = [
        _describe_viewed_file(review, mark, paths.get(mark.path, mark.path))
        for mark in reversed(latest_marks.values())
        if mark.change_key not in current_keys and mark.hash
    ]
    unviewed_files = [
        file
        for file in files
        if file.role == "change" and get_change_key(file.change) not in marked_keys
    ]
    predecessors, _ = _pair_files([file.change for file in unviewed_files], viewed_files)
    earlier_versions = {
        file.key: EarlierVersion(viewed.new, "since you last looked")
        for file, viewed in zip(unviewed_files, predecessors, strict=True)
        if viewed and viewed.new != file.change.new
    }
    files = [replace(file, earlier=earlier_versions.get(file.key, file.earlier)) for file in files]
    known_paths = {*paths.values(), *attachment_paths}
    missing_files = [file for file in viewed_files if file.path not in known_paths]
    return _add_dropped_files(files, missing_files, is_rejected=False)


def _describe_viewed_file(review: Review, mark: ViewedMark, path: str) -> ChangedFile:
    def describe_version(content_hash: str, mode: str | None) -> FileVersion:
        read_content = partial(read_earlier_version, review, path, content_hash)
        return FileVersion(content_hash, None, read_content, mode)

    old = describe_version(*mark.base.split(" ")[:2]) if mark.base else None
    new = describe_version(mark.hash, mark.mode)
    return ChangedFile(path, "modified" if old else "added", old, new, origin=mark.origin)


def _add_dropped_files(
    files: list[ReviewFile], dropped_files: Iterable[ChangedFile], *, is_rejected: bool
) -> list[ReviewFile]:
    """Add each of `dropped_files` to `files` as the change that reverts it to the base."""
    files_by_key = {file.key: file for file in files}
    for dropped in dropped_files:
        base = None if dropped.old_path else dropped.old
        status: FileStatus = "deleted" if base is None else "modified" if dropped.new else "added"
        change = ChangedFile(dropped.path, status, dropped.new, base, origin=dropped.origin)
        change = _make_unique(change, files_by_key)
        file = ReviewFile(change, "dropped", dropped if is_rejected else None, is_rejected)
        files_by_key[file.key] = file
    return sorted(files_by_key.values(), key=lambda file: _get_tree_order(file.change))


def _pair_files(
    files: Sequence[ChangedFile], earlier_files: Sequence[ChangedFile]
) -> tuple[list[ChangedFile | None], list[ChangedFile]]:
    """Return the predecessor of each of `files`, and the `earlier_files` that have no successor.

    Among files of one path, equal content takes precedence, then an equal origin, then the order.
    """
    remaining: dict[str, list[ChangedFile]] = {}
    for earlier in earlier_files:
        remaining.setdefault(earlier.path, []).append(earlier)
    predecessors: list[ChangedFile | None] = [None] * len(files)
    for attribute in ("new", "origin", "path"):
        for index, file in enumerate(files):
            for candidate in remaining.get(file.path, ()) if predecessors[index] is None else ():
                if getattr(candidate, attribute) == getattr(file, attribute):
                    predecessors[index] = candidate
                    remaining[file.path].remove(candidate)
                    break
    return predecessors, [file for candidates in remaining.values() for file in candidates]


def _make_unique(file: ChangedFile, used_keys: Container[FileKey]) -> ChangedFile:
    origin, number = file.origin, 1
    while (file.path, origin) in used_keys:
        number += 1
        origin = f"{file.origin} {number}".lstrip()
    return file if origin == file.origin else replace(file, origin=origin)


def _get_tree_order(file: ChangedFile) -> tuple[list[str], str, str]:
    """Sort the files of a directory before its subdirectories."""
    *directories, name = file.path.split("/")
    return directories, name, file.origin
