"""The files in `.missiondeck/approvals/`: copies of what the store holds, for offline use."""

import json
from pathlib import Path
lazy import logging

from missiondeck.common.filesystem import MAX_LOG_BYTES, StrPath, write_atomically
from missiondeck.errors import MissiondeckError
from missiondeck.missions.domain.records import Mission
from missiondeck.missions.domain.review_record import REVIEW_RECORD_NAME, parse_review_record
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.documents import Approval
from missiondeck.missions.storage.blobs import read_verified_blob
from missiondeck.missions.storage.interface import BlobStore
from missiondeck.missions.storage.workspace_directory import (
    WORKSPACE_DIRECTORY_NAME,
    find_workspace_root,
)
lazy from missiondeck.missions.workspace import Workspace

_APPROVALS_DIRECTORY_NAME = "approvals"


def get_approval_path(workspace: Workspace, mission_id: str) -> Path:
    return workspace.directory / _APPROVALS_DIRECTORY_NAME / f"{ids.get_tag(mission_id)}.json"


def get_records_path(approval_path: StrPath, mission_id: str) -> Path:
    """Return the path of the review records. `approvals/*.json` must match only Approvals."""
    return Path(approval_path).parent / "records" / f"{ids.get_tag(mission_id)}.json"


def serialize_approval(mission: Mission) -> str:
    return json.dumps(Approval.parse_document(mission.approval).to_wire(), indent=2) + "\n"


def serialize_review_records(blobs: BlobStore, record_hash: str) -> str:
    """Return the record `record_hash` and those of its child Missions, as a JSON array."""
    content = read_verified_blob(blobs, record_hash, MAX_LOG_BYTES)
    child_contents = [
        read_verified_blob(blobs, artifact.hash, MAX_LOG_BYTES)
        for artifact in parse_review_record(content).artifacts
        if artifact.work_id is None and artifact.name.endswith(f"/{REVIEW_RECORD_NAME}")
    ]
    return json.dumps(list(map(json.loads, [content, *child_contents])), indent=2) + "\n"


def restore_approval_copies(
    workspace: Workspace, mission_id: str, *, overwrite: bool = False
) -> None:
    """Write the missing copies of the Approval of `mission_id`, if it has a verified one.

    Raise `OSError` or `MissiondeckError` if a copy cannot be written.
    """
    approval_path = get_approval_path(workspace, mission_id)
    records_path = get_records_path(approval_path, mission_id)
    stale_paths = [
        path for path in (approval_path, records_path) if overwrite or not path.is_file()
    ]
    if not stale_paths or ids.get_parent_id(mission_id):
        return
    with workspace.authority.read_state() as state:
        if state.get_mission(mission_id).state != "approved":
            return  # Much cheaper than the view.
    view = workspace.get_view(mission_id)
    submission = view.mission.submission
    if view.approval_status != "verified" or not (submission and submission.record_hash):
        return
    workspace.create_copy_directory()
    for path in stale_paths:
        text = (
            serialize_approval(view.mission)
            if path == approval_path
            else serialize_review_records(workspace.blobs, submission.record_hash)
        )
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, text.encode())


def restore_requested_copies(approval_path: StrPath) -> None:
    """Restore the copies if `approval_path` is a missing file in a workspace's `approvals/`."""
    path = Path(approval_path).absolute()
    if path.parts[-3:-1] != (WORKSPACE_DIRECTORY_NAME, _APPROVALS_DIRECTORY_NAME):
        return
    mission_id = ids.get_mission_id(f"mission:{path.stem}")
    if path.is_file() and get_records_path(path, mission_id).is_file():
        return
    if root := find_workspace_root(path.parents[2]):
        try:
            with Workspace(root) as workspace:
                restore_approval_copies(workspace, mission_id)
        except (MissiondeckError, OSError) as error:
            # Verification needs no workspace, and reports a file that is still missing.
            logging.getLogger(__name__).info("Cannot restore %s: %s", path, error)
