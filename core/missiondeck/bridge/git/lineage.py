"""The commit from which each WorkItem starts.

A WorkItem's result is one commit on its start commit, which merges the results that it builds on.
Git can therefore find the right merge base when the results are integrated.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from missiondeck.bridge.git.packages import find_manifest_artifact, load_package, read_manifest
from missiondeck.git.private import Commit, MergeConflictError, PrivateRepository
from missiondeck.missions.domain.records import Mission, WorkItem
from missiondeck.missions.domain.rework import list_work_versions
from missiondeck.missions.domain.state import DomainState
from missiondeck.missions.protocol import ids
from missiondeck.missions.storage.interface import BlobStore

# Constant, so that merging the same results always gives the same commit.
_SIGNATURE = "missiondeck <missiondeck@localhost> 0 +0000"


class MergedResults(NamedTuple):
    commit: str
    # These files contain conflict markers.
    conflict_paths: list[bytes]


def is_integration(item: WorkItem) -> bool:
    """Return whether `item` is one in which missiondeck builds a Mission's submission."""
    return ids.CHECK_RUNNER_ID in (item.holder, *item.candidates)


def list_input_manifests(state: DomainState, item: WorkItem) -> list[str]:
    """Return the manifest hashes of the results from which `item` starts."""
    dependency_ids = list(item.depends_on)
    # Rework starts from everything that was last integrated, even if that ended in a conflict.
    earlier_integrations = [
        other
        for other in state.list_records(WorkItem, item.group_id)
        if is_integration(other) and other.sequence < item.sequence
    ]
    if earlier_integrations:
        dependency_ids += earlier_integrations[-1].depends_on
    hashes = list_inherited_manifests(state, state.get_mission(item.id))
    hashes += _iter_dependency_manifests(state, item.group_id, dependency_ids)
    for version in list_work_versions(state, item):
        if manifest := find_manifest_artifact(
            version.artifacts or version.previous_artifacts or ()
        ):
            hashes.append(manifest.hash)
            break
    return list(dict.fromkeys(hashes))


def list_inherited_manifests(state: DomainState, mission: Mission) -> list[str]:
    """Return the inputs of the WorkItem that the child `mission` carries out. A root has none."""
    if (work_id := mission.parent_work_id) is None:
        return []
    return list_input_manifests(state, state.get_work_item(ids.get_group_id(work_id), work_id))


def merge_results(
    blobs: BlobStore, private: PrivateRepository, base: str | None, manifest_hashes: Iterable[str]
) -> MergedResults:
    """Load the results `manifest_hashes` into `private`, and merge them with `base`."""
    if base:
        merged = private.project.require_commit(base)
    else:
        merged = private.write_commit(
            Commit(private.empty_tree, (), _SIGNATURE, _SIGNATURE, "Start")
        )
    commits = []
    for manifest_hash in manifest_hashes:
        manifest = read_manifest(blobs, manifest_hash)
        load_package(blobs, private, manifest)
        commits.append(manifest.commit)
    if len(commits) > 1:
        # A result that another one builds on would conflict with changes that the other resolved.
        heads = private.git.read_text("merge-base", "--independent", *commits).split()
        commits = [commit for commit in dict.fromkeys(commits) if commit in heads]
    merged = commits[0] if commits else merged
    conflict_paths: list[bytes] = []
    for commit in commits[1:]:
        try:
            tree = private.merge_commits(merged, commit)
        except MergeConflictError as conflict:
            tree = conflict.tree
            conflict_paths += conflict.paths
        merge = Commit(tree, (merged, commit), _SIGNATURE, _SIGNATURE, "Merge parallel results")
        merged = private.write_commit(merge)
    return MergedResults(merged, list(dict.fromkeys(conflict_paths)))


def _iter_dependency_manifests(
    state: DomainState, group_id: str, work_ids: Iterable[str]
) -> Iterator[str]:
    """Yield the result of each of `work_ids`, or its own dependencies' if it has no commit."""
    pending_ids, visited_ids = list(work_ids), set()
    for work_id in pending_ids:
        if work_id not in visited_ids:
            visited_ids.add(work_id)
            item = state.get_work_item(group_id, work_id)
            if manifest := find_manifest_artifact(item.artifacts):
                yield manifest.hash
            else:
                pending_ids += item.depends_on
