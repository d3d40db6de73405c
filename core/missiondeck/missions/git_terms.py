"""Choosing the base commit and target branch of a new Mission."""

from pathlib import Path

from missiondeck.git.process import GitError
from missiondeck.git.repository import BRANCH_PREFIX, ProjectRepository
from missiondeck.missions.protocol.terms import GitTerms

_REMOTE_PREFIX = "refs/remotes/"


def resolve_git_terms(root: Path, base_ref: str | None = None) -> GitTerms | None:
    """Return the terms of a Mission that starts from `base_ref`, or by default from HEAD.

    Return None if `root` is not in a git repository and there is no `base_ref`.
    """
    repository = ProjectRepository.require(root) if base_ref else ProjectRepository.find(root)
    if repository is None:
        return None
    target = find_target_branch(repository, base_ref)
    base = repository.require_commit(base_ref) if base_ref else repository.find_commit("HEAD")
    if base is None and repository.find_current_branch() is None:
        raise GitError(f"HEAD in {repository.location.work_tree} is not a commit. Run: git status")
    return GitTerms(base=base, target=target, branch=None)


def find_target_branch(repository: ProjectRepository, base_ref: str | None) -> str | None:
    """Return the local branch that `base_ref` names or mirrors, else the current or default one."""
    ref = (base_ref and repository.find_ref(base_ref)) or ""
    if ref.startswith(BRANCH_PREFIX):
        return ref.removeprefix(BRANCH_PREFIX)
    if ref.startswith(_REMOTE_PREFIX):
        branch = ref.removeprefix(_REMOTE_PREFIX).partition("/")[2]
        if repository.find_branch_commit(branch):
            return branch
    return repository.find_current_branch() or repository.find_default_branch()
