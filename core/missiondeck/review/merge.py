"""Tagging an approved commit, and landing it on its target branch."""

import shlex
from typing import NamedTuple

from missiondeck.bridge.git.check_report import ExecutedCheck
from missiondeck.bridge.git.checks import CheckObserver, run_mission_checks
from missiondeck.bridge.git.follow import clean_up_worktrees
from missiondeck.bridge.git.integration import format_commit_message, format_trailer
from missiondeck.bridge.git.packages import load_package, open_project
from missiondeck.bridge.git.tags import get_tag_name, read_stored_tag, restore_tag, sign_tag
from missiondeck.errors import MissiondeckError, convert_to_incomplete
from missiondeck.git.manifest import GitManifest
from missiondeck.git.merge import apply_merge, has_landed, plan_merge
from missiondeck.git.private import MergeConflictError
from missiondeck.git.repository import BRANCH_PREFIX
from missiondeck.missions.briefs import MissionBrief
from missiondeck.missions.domain.records import Mission
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.git_terms import resolve_git_terms
from missiondeck.missions.owner import Owner
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.documents import Approval
from missiondeck.missions.workspace import Workspace
from missiondeck.review.changes.git_commit import GitCommitSource
from missiondeck.review.scope import load_review_scope

_MAX_OBJECTIVE_LENGTH = 10_000


class LandingError(MissiondeckError):
    """The approved change does not fit its target branch any more."""

    def __init__(
        self,
        mission: Mission,
        reason: str,
        failed_check: ExecutedCheck | None = None,
        note: str = "",
    ) -> None:
        self.reason, self.failed_check = reason, failed_check
        branch = mission.git and mission.git.branch
        self.can_rework = not branch
        self.advice = (
            _format_rebase_advice(branch)
            if branch
            else f"To send it back as a follow-up: missiondeck rework {ids.shorten_id(mission.id)}"
        )
        super().__init__(f"{reason} Nothing was changed. {note}{self.advice}")


class LandingConflictError(LandingError):
    code = MergeConflictError.code


class CheckFailedError(LandingError):
    code = "CHECK_FAILED"


class ApprovedCommit(NamedTuple):
    mission: Mission
    manifest: GitManifest


class MergeResult(NamedTuple):
    branch: str
    # The tip of `branch` afterwards.
    commit: str
    was_already_merged: bool
    # The checks that ran on the merged tree, because the branch had moved.
    checks: list[ExecutedCheck]
    # What happened to the Mission's worktrees.
    cleanup_steps: list[str]


def load_approved_commit(workspace: Workspace, mission_id: str) -> ApprovedCommit:
    """Return the commit that the owner's verified Approval of `mission_id` covers, or raise."""
    scope = load_review_scope(workspace, mission_id)
    mission, short_id = scope.view.mission, ids.shorten_id(mission_id)
    if scope.view.approval_status != "verified" or mission.parent_id:
        state = scope.view.approval_status or mission.state.replace("_", " ")
        raise CommandRejectedError(
            "APPROVAL_REQUIRED",
            f"Mission {short_id} has no verified Approval by its owner: it is {state}. "
            f"See: missiondeck review {short_id}",
        )
    source = GitCommitSource(workspace, scope)
    signed_hashes = Approval.parse_document(mission.approval).artifact_hashes
    record_hash = mission.submission and mission.submission.record_hash
    if source.manifest_artifact is None:
        raise CommandRejectedError(
            "INVALID_STATE_TRANSITION", f"Mission {short_id} submitted no git commit."
        )
    is_signed = source.manifest_artifact.hash in signed_hashes and record_hash in signed_hashes
    if not is_signed or scope.record_defect or source.manifest is None:
        raise CommandRejectedError(
            "REVISION_CONFLICT",
            f"The commit of Mission {short_id} is not the signed one. Run: missiondeck audit",
        )
    return ApprovedCommit(mission, source.manifest)


def tag_approved_commit(owner: Owner, mission_id: str) -> str:
    """Sign the tag of an approved Mission, write it to the repository, and return its name."""
    mission, manifest = load_approved_commit(owner.workspace, mission_id)
    assert mission.approval
    sign_tag(owner.workspace, owner.signer.key, mission_id, manifest, mission.approval)
    restore_tag(owner.workspace, mission_id)
    return get_tag_name(mission_id)


def merge(
    workspace: Workspace,
    mission_id: str,
    *,
    squash: bool = False,
    branch: str | None = None,
    observer: CheckObserver | None = None,
) -> MergeResult:
    """Land the approved change on `branch`, by default the Mission's target.

    If the branch has moved, the Mission's checks must pass on the merged tree. A conflict, a failed
    check or uncommitted work in the way raises an error and changes nothing.
    """
    mission, manifest = load_approved_commit(workspace, mission_id)
    short_id, checks = ids.shorten_id(mission_id), []
    if not (branch := branch or (mission.git.target if mission.git else None)):
        raise MissiondeckError(f"Mission {short_id} has no target branch. Pass --into BRANCH.")
    if read_stored_tag(workspace, mission_id) is None:
        raise MissiondeckError(
            f"Mission {short_id} has no signed tag, so its merge could not be verified. "
            f"Run: missiondeck tag {short_id}"
        )
    with open_project(workspace.worktree_root) as private:
        if manifest.base:
            private.project.require_commit(manifest.base)
        load_package(workspace.blobs, private, manifest)
        if has_landed(private, manifest.commit, branch, format_trailer(mission_id)):
            tip, is_merged = private.project.find_branch_commit(branch) or manifest.commit, True
        else:
            message = format_commit_message(mission)
            try:
                plan = plan_merge(private, manifest.commit, branch, message, squash=squash)
            except MergeConflictError as error:
                raise LandingConflictError(mission, str(error)) from error
            if plan.tree != manifest.tree:
                checks = run_mission_checks(workspace, private, mission, plan.new_commit, observer)
            if failed := next((check for check in checks if not check.has_passed), None):
                raise CheckFailedError(
                    mission,
                    f"On the merged tree, {failed.summary}.",
                    failed,
                    f"Its log is {workspace.blobs.path(failed.log_hash)}. ",
                )
            if observer and observer.is_cancelled():
                raise MissiondeckError(f"The merge of {short_id} was cancelled before any change.")
            restore_tag(workspace, mission_id)
            apply_merge(private, plan)
            tip, is_merged = plan.new_commit, False
    with convert_to_incomplete(
        f"Mission {short_id} is merged", "Run: missiondeck sync", commit=tip
    ):
        restore_tag(workspace, mission_id)
        cleanup_steps = list(clean_up_worktrees(workspace, mission))
    return MergeResult(branch, tip, is_merged, checks, cleanup_steps)


def format_push_command(mission_id: str, branch: str) -> str:
    """Return the shell command that publishes a merge together with its proof."""
    return shlex.join(["git", "push", "origin", branch, get_tag_name(mission_id)])


def _format_rebase_advice(ref: str) -> str:
    name = ref.removeprefix(BRANCH_PREFIX)
    return f"Rebase {name}, then run: missiondeck adopt --branch {shlex.quote(name)}"


def create_rework(owner: Owner, mission_id: str, message: str = "") -> str:
    """Create a follow-up that brings an approved change onto its target. Return its id."""
    workspace = owner.workspace
    mission, manifest = load_approved_commit(workspace, mission_id)
    assert mission.git
    if mission.git.branch:
        raise CommandRejectedError(
            "INVALID_STATE_TRANSITION",
            f"Mission {ids.shorten_id(mission_id)} adopted a branch, so it has no agents. "
            f"{_format_rebase_advice(mission.git.branch)}",
        )
    restore_tag(workspace, mission_id)
    instruction = (
        f"The approved commit {manifest.commit} (tag {get_tag_name(mission_id)}) no longer merges "
        f"into {mission.git.target}. Make the same change on the new base; `git show "
        f"{manifest.commit[:12]}` prints it."
    )
    objective = "\n\n".join(filter(None, (instruction, message, mission.objective)))
    brief = MissionBrief.parse_fields(
        {
            "title": mission.title,
            "objective": objective[:_MAX_OBJECTIVE_LENGTH],
            "done": [criterion.description for criterion in mission.criteria],
            "coordinator": ids.shorten_id(mission.coordinator.agent_id),
            "permissions": {grant.resource: grant.operations for grant in mission.permissions},
            "budget": mission.ledger.limits,
            "git": resolve_git_terms(workspace.worktree_root, mission.git.target),
            "checks": [check.model_dump() for check in mission.checks],
            "setup": mission.setup,
        }
    )
    return owner.create_mission(brief, follow_up_of=mission_id)
