"""Checks that compare a submitted file set with the project."""

import os
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import starmap

from missiondeck.common.filesystem import read_stat_fingerprint
from missiondeck.missions.domain.records import WorkItem
from missiondeck.missions.domain.review_record import ReviewRecord
from missiondeck.missions.domain.rework import list_effective_work
from missiondeck.missions.interfaces import MissionSource
from missiondeck.missions.protocol import ids
from missiondeck.missions.workspace import Workspace
from missiondeck.review.checks.model import Cause, Check, build_waivable_check
from missiondeck.review.project.disk_state import (
    FileDifference,
    find_file_difference,
    is_project_path,
    locate_file,
)
from missiondeck.review.project.files import (
    SubmittedFile,
    fold_path,
    group_by_folded_path,
    list_submitted_files,
)
from missiondeck.review.project.origins import FileOrigin, OriginKey
from missiondeck.review.project.run_changes import RunChanges
from missiondeck.review.project.run_reports import index_origins, list_run_changes, read_reports
from missiondeck.review.scope import ReviewScope
from missiondeck.text import format_count
lazy from missiondeck.git.manifest import MANIFEST_MEDIA_TYPE

_MAX_LISTED_OMISSIONS = 100

type _Origins = Mapping[OriginKey, FileOrigin]


def check_project_files(workspace: Workspace, scope: ReviewScope) -> Iterator[Check]:
    """Yield the `versions`, `reports`, `project` and `omitted` checks that apply to `scope`.

    The disk is compared only while the Mission awaits approval: later edits are ordinary work.
    """
    if scope.view.mission.submission is None:
        return
    files = list_submitted_files(scope.record)
    views = (scope.view, *scope.children)
    stored_reports = read_reports(workspace, (view.mission.id for view in views))
    signed_hashes = {
        report_hash: item.id
        for view in views
        for item in view.work_items
        for report_hash in item.report_hashes
    }
    reports = [stored_reports[key] for key in signed_hashes if key in stored_reports]
    origins = index_origins(reports)
    results = [file for file in files if not _is_proof(file, origins)]
    if not (versions_check := _check_versions(results)).go:
        yield versions_check
    if scope.view.mission.state == "awaiting_approval":
        if lost := {key: signed_hashes[key] for key in signed_hashes if key not in stored_reports}:
            yield _check_lost_reports(lost)
        if files:
            yield _check_disk(workspace, results, origins, len(files) - len(results))
        yield from _check_omissions(workspace, scope, files, list_run_changes(reports))


def read_project_version(source: MissionSource, record: ReviewRecord) -> Hashable:
    """Return a value that changes when a file of `record` changes on disk. No file is read."""
    if not (workspace := source.workspace):
        return None
    paths = starmap(locate_file, list_project_paths(workspace, record))
    return tuple((os.path.realpath(path), read_stat_fingerprint(path)) for path in paths)


def list_project_paths(
    workspace: Workspace, record: ReviewRecord, mission_ids: Collection[str] = ()
) -> list[tuple[str, str]]:
    """Return the directory and path of each file of `record`, or of a run of `mission_ids`."""
    root, files = str(workspace.root), list_submitted_files(record)
    file_mission_ids = {ids.get_mission_id(file.work_id) for file in files}
    reports = read_reports(workspace, file_mission_ids.union(mission_ids)).values()
    origins = index_origins(reports)
    paths = [
        (directory, file.path)
        for file in files
        for directory in (root, _get_worktree(file, origins))
        if directory
    ]
    if mission_ids:
        paths += ((root, path) for run in list_run_changes(reports) for path in run.changes)
    return [(directory, path) for directory, path in paths if is_project_path(path)]


def _check_lost_reports(work_ids_by_hash: Mapping[str, str]) -> Check:
    causes = [
        Cause(
            f"a run report of {ids.shorten_id(work_id)} was edited or deleted in the store, so "
            "changes that it left out may not be shown",
            "mission",
            ids.get_mission_id(work_id),
        )
        for work_id in dict.fromkeys(work_ids_by_hash.values())
    ]
    return build_waivable_check("reports", causes, fingerprint_data=sorted(work_ids_by_hash))


def _get_origin(file: SubmittedFile, origins: _Origins) -> FileOrigin | None:
    return origins.get(OriginKey(file.artifact.hash, file.path))


def _get_worktree(file: SubmittedFile, origins: _Origins) -> str:
    origin = _get_origin(file, origins)
    return (origin and origin.worktree) or ""


def _is_proof(file: SubmittedFile, origins: _Origins) -> bool:
    origin = _get_origin(file, origins)
    return origin.is_proof if origin else file.is_proof


def _check_versions(files: Iterable[SubmittedFile]) -> Check:
    causes, hashes = [], []
    for versions in group_by_folded_path(files).values():
        distinct_hashes = sorted({file.artifact.hash for file in versions})
        if len(distinct_hashes) > 1:
            spellings = sorted({file.path for file in versions})
            work_names = ", ".join(sorted({ids.shorten_id(file.work_id) for file in versions}))
            text = f"{spellings[0]} has {len(distinct_hashes)} versions, from {work_names}"
            if spellings[1:]:
                text += f"; also spelled {', '.join(spellings[1:])}"
            causes.append(Cause(text, "artifact", versions[-1].artifact.hash))
            hashes.append(distinct_hashes)
    return build_waivable_check("versions", causes, fingerprint_data=hashes)


def _check_disk(
    workspace: Workspace, files: Iterable[SubmittedFile], origins: _Origins, proof_count: int
) -> Check:
    skipped_counts = {"proof": proof_count, "from another host": 0, "of unknown origin": 0}
    files_by_location: defaultdict[tuple[str, str], list[SubmittedFile]] = defaultdict(list)
    for file in files:
        origin = _get_origin(file, origins)
        if origin is None and workspace.store_url:
            skipped_counts["of unknown origin"] += 1
        elif origin and not workspace.is_local_host(origin.host):
            skipped_counts["from another host"] += 1
        else:
            files_by_location[file.path, _get_worktree(file, origins)].append(file)
    causes, fingerprints, matched_count = [], [], 0
    for (path, worktree), versions in sorted(files_by_location.items()):
        expected = _select_latest_versions(versions, origins)
        difference = _compare_file(workspace, worktree, path, expected)
        if difference is None:
            matched_count += 1
        elif difference.is_missing and _get_origin(expected[-1], origins) is None:
            # An Artifact that was not published from a file may never have been on disk.
            skipped_counts["of unknown origin"] += 1
        else:
            text = f"submitted file {path} {difference.reason}"
            causes.append(Cause(text, "artifact", expected[-1].artifact.hash))
            fingerprints.append([expected[-1].artifact.hash, difference.fingerprint])
    details = [f"{format_count(matched_count, 'file')} unchanged on disk"] if matched_count else []
    if skipped := ", ".join(f"{count} {label}" for label, count in skipped_counts.items() if count):
        details.append(f"not compared: {skipped}")
    return build_waivable_check("project", causes, " · ".join(details), fingerprints)


def _select_latest_versions(
    versions: Sequence[SubmittedFile], origins: _Origins
) -> list[SubmittedFile]:
    """Return the `versions` that the disk should hold. `_check_versions` reports the rest."""
    read_times = [
        origin.read_at if (origin := _get_origin(file, origins)) else "" for file in versions
    ]
    latest_time = max(read_times)
    return [file for file, time in zip(versions, read_times, strict=True) if time == latest_time]


def _compare_file(
    workspace: Workspace, worktree: str, path: str, versions: Iterable[SubmittedFile]
) -> FileDifference | None:
    """Compare `path` in `worktree`, or in the checkout if `worktree` is empty or was removed."""
    artifacts = [file.artifact for file in versions]
    has_worktree = os.path.isdir(worktree)
    root = worktree if has_worktree else str(workspace.root)
    if (difference := find_file_difference(root, path, artifacts)) is None:
        return None
    location = f"in the worktree {worktree}" if has_worktree else "on disk"
    if worktree and not has_worktree:
        location += f", and its worktree {worktree} was removed"
    return difference._replace(reason=f"{difference.reason} {location}")


def _check_omissions(
    workspace: Workspace,
    scope: ReviewScope,
    files: Iterable[SubmittedFile],
    runs: Sequence[RunChanges],
) -> Iterator[Check]:
    if not runs:
        return
    submitted_paths = {fold_path(file.path) for file in files}
    # A commit replaces the files that were handed in for it, if later work changed them.
    submitted_paths.update(
        fold_path(ref.name)
        for view in scope.covered_views
        for item in list_effective_work(view.work_items)
        if view.mission.git and any(ref.media_type == MANIFEST_MEDIA_TYPE for ref in item.artifacts)
        for ref in item.artifacts
    )
    omissions = _list_omissions(workspace, scope, runs, submitted_paths)
    causes = [
        Cause(
            f"{path} was {run.changes[path]} during {ids.shorten_id(run.work_id)}, "
            "but not submitted",
            "mission",
            ids.get_mission_id(run.work_id),
        )
        for path, run in omissions[:_MAX_LISTED_OMISSIONS]
    ]
    if unlisted_count := len(omissions) - len(causes):
        text = f"{format_count(unlisted_count, 'other file')} changed, but not submitted"
        causes.append(Cause(text, "mission", scope.view.mission.id))
    fingerprints = [
        (path, workspace.is_local_host(run.host) and _read_size_and_mtime(workspace, path))
        for path, run in omissions
    ]
    go_detail = "no change was left out"
    if incomplete_count := sum(not run.is_complete for run in runs):
        go_detail = f"none found, but {format_count(incomplete_count, 'run')} not fully scanned"
    yield build_waivable_check("omitted", causes, go_detail, fingerprints)


def _list_omissions(
    workspace: Workspace, scope: ReviewScope, runs: Iterable[RunChanges], submitted_paths: set[str]
) -> list[tuple[str, RunChanges]]:
    """Return each path that changed in `runs` and that nothing submitted, with its first run."""
    candidates = [
        (path, run)
        for run in runs
        for path in run.changes
        if fold_path(path) not in submitted_paths
    ]
    if not candidates:
        return []
    submission_times = _read_submission_times(workspace, scope)
    omissions: dict[str, RunChanges] = {}
    for path, run in candidates:
        if submission_times.get(fold_path(path), "") < run.started_at:
            omissions.setdefault(path, run)
    return sorted(
        (path, run) for path, run in omissions.items() if not _is_reverted(workspace, path, run)
    )


def _read_submission_times(workspace: Workspace, scope: ReviewScope) -> dict[str, str]:
    """Map each folded path to the last update of a WorkItem outside the result that has it."""
    # These WorkItems' files belong in the submission, so they excuse no omission.
    result_work_ids = {work.id for work in scope.record.work if not work.is_superseded}
    with workspace.store.begin_read() as queries:
        items = queries.list_records(WorkItem, None)
    return {
        fold_path(artifact.name): item.state_changed_at
        for item in sorted(items, key=lambda item: item.state_changed_at)
        if item.id not in result_work_ids
        for artifact in (*item.artifacts, *(item.previous_artifacts or ()))
    }


def _is_reverted(workspace: Workspace, path: str, run: RunChanges) -> bool:
    """Return whether `run` added `path`, and it has been deleted since."""
    return (
        run.changes[path] == "added"
        and workspace.is_local_host(run.host)
        and "\\" not in path  # The stored form of a name that is not UTF-8.
        and not os.path.lexists(workspace.root / path)
    )


def _read_size_and_mtime(workspace: Workspace, path: str) -> tuple[int, int] | None:
    fingerprint = read_stat_fingerprint(workspace.root / path) if is_project_path(path) else None
    return fingerprint and (fingerprint.size, fingerprint.mtime_ns)
