"""Matching the commits of a branch with approved changes.

A landing takes the branch from BEFORE to AFTER. It is covered by an approved commit if their only
merge base is the approved base, and merging them gives exactly the tree of AFTER. That accepts a
merge, a squash and a rebase, and rejects any extra edit or resolved conflict.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from missiondeck.git.manifest import GitManifest
from missiondeck.git.paths import format_path, parse_path
from missiondeck.git.private import MergeConflictError, PrivateRepository
from missiondeck.git.process import GitError
from missiondeck.git.tags import ApprovalTag

LandingVerdict = Literal["exact", "rebased", "uncovered"]


class BranchCommit(NamedTuple):
    id: str
    tree: str
    first_parent: str | None
    subject: str


class Landing(NamedTuple):
    commit: BranchCommit
    verdict: LandingVerdict
    tag: ApprovalTag | None = None


def list_first_parent_commits(
    private: PrivateRepository, start: str | None, end: str
) -> list[BranchCommit]:
    """Return the first-parent commits of `start..end`, oldest first."""
    revisions = [end, f"^{start}"] if start else [end]
    options = ("-z", "--first-parent", "--reverse", "--format=%H %T %P%n%s")
    commits = []
    for entry in private.git.read_fields("log", *options, *revisions):
        header, _, subject = entry.decode(errors="replace").partition("\n")
        commit_id, tree, *parents = header.split()
        commits.append(BranchCommit(commit_id, tree, parents[0] if parents else None, subject))
    if commits and not commits[0].first_parent and private.read_commit(commits[0].id).parents:
        raise GitError(
            f"This shallow clone lacks the parent of commit {commits[0].id[:12]}. "
            "Run: git fetch --unshallow --tags"
        )
    return commits


def match_landings(
    private: PrivateRepository, commits: Sequence[BranchCommit], tags: Iterable[ApprovalTag]
) -> Iterator[Landing]:
    """Yield a verdict for each of `commits`. The caller has verified `tags`."""
    matcher, index = _LandingMatcher(private, tags), 0
    while index < len(commits):
        if match := matcher.find_landing(commits, index):
            tag, last_index = match
            is_exact = commits[last_index].tree == tag.manifest.tree
            verdict: LandingVerdict = "exact" if is_exact else "rebased"
            yield from (Landing(commit, verdict, tag) for commit in commits[index : last_index + 1])
            index = last_index + 1
        else:
            yield Landing(commits[index], "uncovered")
            index += 1


class _LandingMatcher:
    def __init__(self, private: PrivateRepository, tags: Iterable[ApprovalTag]) -> None:
        self._private = private
        self._tags = [(tag, _get_touched_paths(tag.manifest)) for tag in tags]
        self._tags_by_tree: dict[tuple[str | None, str], ApprovalTag] = {}
        self._indexes_by_path: dict[str, set[int]] = defaultdict(set)
        for index, (tag, paths) in enumerate(self._tags):
            self._tags_by_tree[tag.manifest.base, tag.manifest.tree] = tag
            for path in paths:
                self._indexes_by_path[path].add(index)

    def find_landing(
        self, commits: Sequence[BranchCommit], start: int
    ) -> tuple[ApprovalTag, int] | None:
        """Return the tag of a landing that begins with `commits[start]`, and its last index."""
        first = commits[start]
        if tag := self._tags_by_tree.get((first.first_parent, first.tree)):
            return tag, start
        if not self._tags:
            return None
        before_tree = self._private.get_tree(first.first_parent)
        for index in self._iter_candidates(first, before_tree):
            tag = self._tags[index][0]
            expected_tree = self._compute_expected_tree(first.first_parent, tag.manifest)
            if expected_tree == first.tree:
                return tag, start
            if not tag.manifest.history or expected_tree in (None, before_tree):
                continue
            series = commits[start : start + tag.manifest.history.commit_count]
            trees = [commit.tree for commit in series]
            if expected_tree in trees:
                count = trees.index(expected_tree)
                # The steps were not reviewed, so they may touch only what the branch touched.
                allowed = self._tags[index][1] | self._list_paths(before_tree, trees[count])
                if all(self._list_paths(before_tree, tree) <= allowed for tree in trees[:count]):
                    return tag, start + count
        return None

    def _iter_candidates(self, commit: BranchCommit, before_tree: str) -> Iterator[int]:
        """Yield the indexes of tags that could cover `commit`, since a trial merge is costly."""
        paths = self._list_paths(before_tree, commit.tree)
        matches = set(range(len(self._tags)))
        for path in paths:
            matches &= self._indexes_by_path.get(path, set())
        yield from sorted(matches, key=lambda index: len(self._tags[index][1]))
        # A merge follows files that the branch has renamed, so their approved paths are gone.
        arguments = ("ls-tree", "-r", "-z", "--name-only", before_tree)
        existing = set(self._private.git.read_fields(*arguments))
        for index, (tag, tag_paths) in enumerate(self._tags):
            old_paths = (c.old_path or c.path for c in tag.manifest.changes if c.before)
            is_plausible = index not in matches and len(paths) <= len(tag_paths)
            if is_plausible and not existing.issuperset(map(parse_path, old_paths)):
                yield index

    def _compute_expected_tree(self, before: str | None, manifest: GitManifest) -> str | None:
        if before == manifest.base:
            return manifest.tree
        expected_bases = [manifest.base] if manifest.base else []
        if not before or self._private.list_merge_bases(before, manifest.commit) != expected_bases:
            return None
        try:
            return self._private.merge_commits(before, manifest.commit)
        except MergeConflictError:
            return None

    def _list_paths(self, old_tree: str, new_tree: str) -> set[str]:
        changes = self._private.list_changes(old_tree, new_tree)
        return {format_path(change.path) for change in changes}


def _get_touched_paths(manifest: GitManifest) -> set[str]:
    return manifest.changed_paths.union(
        manifest.history.transient_paths if manifest.history else ()
    )
