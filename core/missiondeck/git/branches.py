"""Reducing a branch to the one commit that is reviewed."""

from typing import NamedTuple

from missiondeck.git.manifest import BranchHistory
from missiondeck.git.paths import format_path
from missiondeck.git.private import PrivateRepository
from missiondeck.git.process import GitError


class SquashedBranch(NamedTuple):
    commit: str
    # None if the branch is already one commit.
    history: BranchHistory | None


def find_branch_base(private: PrivateRepository, tip: str, target_commit: str) -> str:
    """Return the commit of the target branch on which `tip` is based."""
    bases = private.list_merge_bases(target_commit, tip)
    if len(bases) == 1:
        return bases[0]
    lacks_history = not bases and private.project.is_shallow
    advice = "Run: git fetch --unshallow" if lacks_history else "Rebase the branch."
    raise GitError(
        f"Commits {tip[:12]} and {target_commit[:12]} have {len(bases)} merge bases; "
        f"expected one. {advice}"
    )


def squash_branch(private: PrivateRepository, tip: str, base: str) -> SquashedBranch:
    """Return one commit on `base` with the tree of `tip`. Equal arguments give an equal result."""
    tip_commit = private.read_commit(tip)
    if tip_commit.parents == (base,):
        return SquashedBranch(tip, None)
    commit_range = f"{base}..{tip}"
    subjects = private.git.read_fields("log", "-z", "--reverse", "--format=%s", commit_range)
    summary = [subject.decode(errors="replace") for subject in subjects]
    message = "\n".join([*summary[:1], "", *(f"- {subject}" for subject in summary[1:])])
    commit = private.write_commit(tip_commit._replace(parents=(base,), message=message))
    if len(subjects) < 2:
        return SquashedBranch(commit, None)
    options = ("-z", "--name-only", "--no-renames", "--ignore-submodules=none", "--format=")
    touched = set(private.git.read_fields("log", *options, commit_range))
    changes = private.list_changes(private.get_tree(base), tip_commit.tree)
    transient = sorted(map(format_path, touched - {b"", *(change.path for change in changes)}))
    history = {"commitCount": len(subjects), "transientPaths": tuple(transient)}
    return SquashedBranch(commit, BranchHistory.model_validate(history))
