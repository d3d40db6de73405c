"""Adopting a branch as a Mission, and following it as it moves."""

from collections.abc import Sequence
from typing import NamedTuple

from missiondeck.bridge.git.check_report import CheckReport
from missiondeck.bridge.git.checks import CheckObserver
from missiondeck.bridge.git.integration import (
    build_integration,
    lock_submission,
    plan_integration,
    plan_submission,
    publish_integration,
)
from missiondeck.bridge.git.packages import open_project
from missiondeck.bridge.system_agents import SystemAgent, register_system_agents
from missiondeck.common.filesystem import StrPath
from missiondeck.errors import convert_to_incomplete
from missiondeck.git.branches import find_branch_base, squash_branch
from missiondeck.git.private import PrivateRepository
from missiondeck.git.process import GitError
from missiondeck.git.repository import BRANCH_PREFIX, ProjectRepository
from missiondeck.missions.briefs import MissionBrief
from missiondeck.missions.domain.records import LIVE_MISSION_STATES, Mission, WorkItem
from missiondeck.missions.domain.state import DomainState
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.git_terms import find_target_branch
from missiondeck.missions.owner import Owner
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.commands import MAX_LEASE_SECONDS
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.protocol.terms import GitTerms
from missiondeck.missions.workspace import Workspace


class AdoptableBranch(NamedTuple):
    name: str
    terms: GitTerms
    # The subject of its first commit.
    subject: str


class UnmergedBranch(NamedTuple):
    name: str
    committed_at: int
    # The subject of its last commit.
    subject: str


def list_unmerged_branches(directory: StrPath) -> list[UnmergedBranch]:
    """Return the branches with commits that the default or current branch lacks, newest first."""
    repository = ProjectRepository.require(directory)
    default_branch = repository.find_default_branch()
    options = (
        "--sort=-committerdate",
        "--format=%(refname:short) %(committerdate:unix) %(symref) %(subject)",
    )
    lines = dict.fromkeys(
        line
        for branch in dict.fromkeys((repository.find_current_branch(), default_branch))
        if branch and (tip := repository.find_branch_commit(branch))
        for line in repository.git.read_text(
            "for-each-ref", *options, f"--no-merged={tip}", BRANCH_PREFIX, "refs/remotes/"
        ).split("\n")
        if line
    )
    rows = (f"{line}  ".split(" ", 3) for line in lines)
    return [
        UnmergedBranch(name, int(committed_at or 0), subject.strip())
        for name, committed_at, symbolic_target, subject in rows
        if not symbolic_target and name != default_branch
    ]


def require_adoptable_branch(
    workspace: Workspace, branch: str, base_ref: str | None = None
) -> AdoptableBranch:
    """Return the terms for `branch`, or raise if it cannot be adopted. This needs no passphrase."""
    with open_project(workspace.worktree_root) as private:
        repository = private.project
        tip = repository.require_commit(branch)
        ref = repository.find_ref(branch) or tip
        target = find_target_branch(repository, base_ref)
        if base_ref is None and ref == f"{BRANCH_PREFIX}{target}":
            target = repository.find_default_branch()
        if not (start := base_ref or (target and BRANCH_PREFIX + target)):
            raise GitError(f"There is no branch to compare {branch} with. Pass --base REF.")
        base = find_branch_base(private, tip, repository.require_commit(start))
        if private.get_tree(base) == private.get_tree(tip):
            raise GitError(
                f"{branch} has no changes that {base_ref or target} lacks. "
                "Commit the work, or pass an earlier --base REF."
            )
        subjects = private.git.read_fields("log", "-z", "--format=%s", f"{base}..{tip}")
    with workspace.authority.read_state() as state:
        _require_unadopted(state, ref)
    subject = subjects[-1].decode(errors="replace").strip()
    terms = GitTerms(base=base, target=target, branch=ref)
    return AdoptableBranch(ref.removeprefix(BRANCH_PREFIX), terms, subject or branch)


def adopt_branch(
    owner: Owner,
    adoptable: AdoptableBranch,
    checks: Sequence[str] = (),
    observer: CheckObserver | None = None,
) -> str:
    """Create a Mission for `adoptable`, run `checks` on it, submit it, and return its id."""
    mission_id = create_branch_mission(owner, build_branch_brief(adoptable, checks))
    summary = f"Mission {ids.shorten_id(mission_id)} was created"
    advice = "Fix the cause, then run: missiondeck sync"
    with convert_to_incomplete(summary, advice, mission=mission_id):
        with owner.workspace.authority.read_state() as state:
            mission = state.get_mission(mission_id)
        sync_branch(owner.workspace, mission, observer)
    return mission_id


def build_branch_brief(adoptable: AdoptableBranch, checks: Sequence[str]) -> MissionBrief:
    branch, terms, subject = adoptable
    return MissionBrief.parse_fields(
        {
            "title": subject,
            "objective": f"Review the changes of {branch}.",
            "done": [f"The submission is the content of {branch}"],
            "coordinator": ids.shorten_id(ids.BRANCH_COORDINATOR_ID),
            "git": terms,
            "checks": list(checks),
        }
    )


def create_branch_mission(owner: Owner, brief: MissionBrief) -> str:
    """Create the Mission of a `build_branch_brief` result. `sync_branch` submits it."""
    assert brief.git
    workspace, mission_id = owner.workspace, ids.generate_mission_id()
    register_system_agents(workspace, [ids.BRANCH_COORDINATOR_ID, ids.CHECK_RUNNER_ID])
    payload = brief.build_payload(mission_id, "artifact_integrity")
    payload["coordinatorLeaseSeconds"] = MAX_LEASE_SECONDS
    group_id = ids.get_group_id(mission_id)
    with workspace.authority.begin_batch(ids.NO_GROUP) as batch:
        _require_unadopted(batch.state, brief.git.branch)
        batch.execute_command(
            owner.signer.sign_command(CommandKind.CREATE_MISSION, payload, group_id)
        )
    return mission_id


def sync_branch(
    workspace: Workspace, mission: Mission, observer: CheckObserver | None = None
) -> str | None:
    """Submit the adopted branch of `mission` if it has moved. Return what was done, if anything."""
    if not find_new_tip(workspace, mission):
        return None
    with lock_submission(workspace, mission.id), open_project(workspace.root) as private:
        # Another process may have submitted it while this one waited for the lock.
        if not (tip := find_new_tip(workspace, mission)):
            return None
        assert mission.git
        if (base := _find_current_base(private, mission.git, tip)) == tip:
            return None  # The branch was merged or reset, so the submission stands.
        squashed = squash_branch(private, tip, base)
        integration = build_integration(
            workspace,
            private,
            mission,
            squashed.commit,
            observer,
            tip=tip,
            history=squashed.history,
        )
        with workspace.authority.begin_batch(mission.group_id) as batch:
            if not batch.state.get_mission(mission.id).is_live:
                return None
            coordinator = SystemAgent(workspace, batch, ids.BRANCH_COORDINATOR_ID)
            items = batch.state.list_records(WorkItem, mission.group_id)
            work_id, commands = plan_integration(mission, items, integration)
            for kind, payload in commands:
                coordinator.send_command(kind, mission.group_id, payload)
            publish_integration(workspace, batch, work_id, integration)
            items = batch.state.list_records(WorkItem, mission.group_id)
            for kind, payload in plan_submission(items, work_id):
                coordinator.send_command(kind, mission.group_id, payload)
    return f"submitted commit {tip[:12]}"


def find_new_tip(workspace: Workspace, mission: Mission) -> str | None:
    """Return the tip of the branch that `mission` adopted, unless it was submitted already.

    Only the checkout that adopted the branch follows it.
    """
    if not (mission.git and mission.git.branch):
        return None
    with workspace.authority.read_state() as state:
        verified = state.list_records(WorkItem, mission.group_id, ["verified"])
    report = CheckReport.from_artifacts(workspace.blobs, verified[-1].artifacts if verified else ())
    repository = ProjectRepository.find(workspace.root)
    if repository is None or (report and not workspace.is_local_host(report.host)):
        return None
    tip = repository.find_commit(mission.git.branch)
    return None if report and tip == report.branch_tip else tip


def _find_current_base(private: PrivateRepository, terms: GitTerms, tip: str) -> str:
    """Return the signed base, or a later commit of the target if the branch was rebased on it."""
    assert terms.base
    base = find_branch_base(private, tip, terms.base)
    if target := terms.target and private.project.find_branch_commit(terms.target):
        target_base = find_branch_base(private, tip, target)
        if not private.is_ancestor(target_base, base):
            return target_base
    return base


def _require_unadopted(state: DomainState, ref: str | None) -> None:
    for mission in state.list_records(Mission, None, LIVE_MISSION_STATES):
        if mission.git and mission.git.branch == ref:
            short_id = ids.shorten_id(mission.id)
            raise CommandRejectedError(
                "INVALID_COMMAND",
                f"Mission {short_id} already follows {ref}. See: missiondeck review {short_id}",
            )
