"""Bringing this checkout up to date with a Mission: its branch, checks, tag and worktrees."""

from collections.abc import Iterator
from contextlib import suppress

from missiondeck.bridge.git.branches import sync_branch
from missiondeck.bridge.git.check_report import CheckReport
from missiondeck.bridge.git.checks import CheckObserver, run_mission_checks
from missiondeck.bridge.git.integration import find_integration, format_trailer, lock_submission
from missiondeck.bridge.git.packages import (
    find_manifest_artifact,
    has_local_result,
    load_package,
    open_project,
    read_manifest,
    record_local_result,
)
from missiondeck.bridge.git.tags import get_tag_name, restore_tag
from missiondeck.bridge.git.worktrees import delete_worktree, list_worktree_work_ids
from missiondeck.git.manifest import GitManifest
from missiondeck.git.merge import has_landed
from missiondeck.git.repository import ProjectRepository
from missiondeck.missions.domain.records import Mission, WorkItem
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import ids
from missiondeck.missions.workspace import Workspace


def sync_repository(
    workspace: Workspace, mission: Mission, observer: CheckObserver | None = None
) -> Iterator[str]:
    """Do whatever is pending for the git Mission `mission`, and describe each step."""
    if ProjectRepository.find(workspace.root) is None:
        return
    if mission.is_live and (step := sync_branch(workspace, mission, observer)):
        yield step
    elif mission.state == "awaiting_approval":
        yield from _confirm_checks(workspace, mission, observer)
    elif mission.state == "approved" and restore_tag(workspace, mission.id):
        yield f"wrote the tag {get_tag_name(mission.id)}"
    yield from clean_up_worktrees(workspace, mission)


def clean_up_worktrees(workspace: Workspace, mission: Mission) -> Iterator[str]:
    """Delete the worktrees in the tree of the root `mission` whose work landed or was cancelled."""
    work_ids = [
        work_id
        for work_id in list_worktree_work_ids(workspace)
        if ids.get_root_tag(work_id) == ids.get_tag(mission.id)
    ]
    if not work_ids:
        return
    has_ended = mission.state in ("cancelled", "failed") or is_merged(workspace, mission)
    for work_id in work_ids:
        with suppress(CommandRejectedError):  # The worktree of a WorkItem that is gone is kept.
            with workspace.authority.read_state() as state:
                item = state.get_work_item(ids.get_group_id(work_id), work_id)
            if has_ended or item.state == "cancelled":
                yield delete_worktree(workspace, item) or f"deleted the worktree of {item.name}"


def is_merged(workspace: Workspace, mission: Mission) -> bool:
    """Return whether `mission` is approved, and its change is on its target branch here."""
    return bool(read_merge_state(workspace, mission))


def read_merge_state(workspace: Workspace, mission: Mission) -> bool | None:
    """Like `is_merged`, but return None if there is no approved commit to merge here."""
    if mission.state != "approved" or mission.parent_id or not mission.git:
        return None
    if not ProjectRepository.find(workspace.root):
        return None
    if (manifest := _find_submitted_manifest(workspace, mission)) is None:
        return None
    if not (branch := mission.git.target):
        return False
    with open_project(workspace.root) as private:
        load_package(workspace.blobs, private, manifest)
        return has_landed(private, manifest.commit, branch, format_trailer(mission.id))


def _confirm_checks(
    workspace: Workspace, mission: Mission, observer: CheckObserver | None
) -> Iterator[str]:
    """Run the checks again if they passed according to the store, but never on this host."""
    if not mission.checks or workspace.store_url:
        return
    item = _read_integration(workspace, mission)
    report = CheckReport.from_artifacts(workspace.blobs, item.artifacts if item else ())
    if report is None or has_local_result("confirmed", report.tree, mission.id):
        return
    passed_commands = (check.command for check in report.checks if check.has_passed)
    if all(has_local_result("check", report.tree, command) for command in passed_commands):
        return
    if manifest := _find_submitted_manifest(workspace, mission):
        with lock_submission(workspace, mission.id), open_project(workspace.root) as private:
            load_package(workspace.blobs, private, manifest)
            checks = run_mission_checks(workspace, private, mission, manifest.commit, observer)
        record_local_result("confirmed", report.tree, mission.id)
        yield from (check.summary for check in checks)


def _read_integration(workspace: Workspace, mission: Mission) -> WorkItem | None:
    with workspace.authority.read_state() as state:
        return find_integration(state.list_records(WorkItem, mission.group_id))


def _find_submitted_manifest(workspace: Workspace, mission: Mission) -> GitManifest | None:
    item = _read_integration(workspace, mission)
    ref = find_manifest_artifact(item.artifacts if item else ())
    return read_manifest(workspace.blobs, ref.hash) if ref else None
