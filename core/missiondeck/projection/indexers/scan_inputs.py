"""Everything outside the scanned tree on which a workspace's rows and verdicts depend."""

import os
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from missiondeck.common import timestamps
from missiondeck.crypto.pin_directory import get_pin_directory
from missiondeck.git.discovery import find_git_location
from missiondeck.missions.domain.view import MissionView
from missiondeck.missions.presence import read_offline_times
from missiondeck.missions.storage import store_directory
from missiondeck.missions.storage.sqlite import PURGE_MARKER_NAME
from missiondeck.missions.workspace import Workspace
from missiondeck.receipts.spool import get_spool_root
from missiondeck.runs.directory import RunDirectory
lazy from missiondeck.review.changes.file_set import FileSetSource
lazy from missiondeck.review.checks.project import list_project_paths
lazy from missiondeck.review.poll import Review


class WorkspaceInputs(NamedTuple):
    paths: list[str]
    database_paths: list[str]
    expires_at: float


def list_workspace_inputs(
    workspace: Workspace, views: Sequence[MissionView], started_at: float
) -> WorkspaceInputs | None:
    """Return the inputs of the rows for `views`, or None if files and times do not cover them."""
    runs = RunDirectory.from_workspace(workspace)
    checkpoint_paths = workspace.verifier.list_database_paths()
    if (
        workspace.store_url
        or workspace.read_only_reason
        or not checkpoint_paths
        or any(run.is_active for run in runs.list_stored_runs())
        # An execution approval expires at a time that only its verification reveals.
        or any(
            item.state == "queued" and item.execution_approval
            for view in views
            for item in view.work_items
        )
    ):
        return None
    directory = workspace.store_directory
    paths = [
        str(directory / PURGE_MARKER_NAME),
        str(directory / store_directory.COPY_MARKER_NAME),
        str(workspace.directory / store_directory.MANIFEST_FILE_NAME),
        *_iter_tree_paths(get_pin_directory(), get_spool_root(), runs.records_path),
    ]
    if any(view.mission.git for view in views) and (location := find_git_location(workspace.root)):
        names = ("HEAD", "packed-refs", "refs", "reftable", "shallow")
        paths += _iter_tree_paths(*(Path(location.common_directory, name) for name in names))
    expiry_times = [
        *map(timestamps.to_unix_seconds, _list_expiries(views)),
        *read_offline_times(workspace).values(),
    ]
    return WorkspaceInputs(
        paths,
        list(map(str, (directory / store_directory.DATABASE_NAME, *checkpoint_paths))),
        min(
            (time for time in expiry_times if time >= started_at),
            default=timestamps.to_unix_seconds(timestamps.NEVER),
        ),
    )


def list_review_inputs(workspace: Workspace, poll: Review) -> list[str] | None:
    """Return the files that `poll` read, or None if it also read a repository or an ACP folder."""
    if poll.view.mission.git or any(
        not isinstance(source, FileSetSource) for source in poll.change_sources
    ):
        return None
    blob_hashes = {*poll.hashes}
    for child in poll.children:
        if (submission := child.mission.submission) and submission.record_hash:
            blob_hashes.add(submission.record_hash)
    paths = set(map(str, map(workspace.blobs.path, blob_hashes)))
    mission_ids = [view.mission.id for view in (poll.view, *poll.children)]
    for directory, name in list_project_paths(workspace, poll.record, mission_ids):
        paths.add(f"{directory}/{unicodedata.normalize('NFC', name)}")
        paths.add(f"{directory}/{unicodedata.normalize('NFD', name)}")
        while name:  # A parent that becomes a symbolic link changes nothing below it.
            paths.add(f"{directory}/{name}")
            name = os.path.dirname(name)
        if directory != str(workspace.root):
            paths.add(directory)
    return sorted(paths)


def _list_expiries(views: Iterable[MissionView]) -> set[str]:
    expiries: set[str | None] = set()
    for view in views:
        if view.mission.is_live:
            expiries |= {view.mission.deadline, view.mission.coordinator.expires_at}
            for item in view.work_items:
                if item.state not in ("verified", "cancelled"):
                    expiries |= {item.offer_expires_at, item.ownership_expires_at}
                    expiries |= {
                        item.deadline,
                        item.lease.expires_at if item.lease else None,
                    }
    return set(filter(None, expiries))


def _iter_tree_paths(*roots: Path) -> Iterator[str]:
    for root in roots:
        yield str(root)
        for parent, directory_names, file_names in os.walk(root):
            yield from (f"{parent}/{name}" for name in (*directory_names, *file_names))
