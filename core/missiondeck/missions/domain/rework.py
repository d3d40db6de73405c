"""Rework: which WorkItems and files count after work is superseded or attempted again."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from missiondeck.missions.domain.records import WorkItem
from missiondeck.missions.domain.state import DomainState
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.references import ArtifactRef

_MAX_PATHS_IN_ERROR = 10


class MergedResult(NamedTuple):
    artifacts: list[ArtifactRef]
    # The files that this or an earlier attempt removed explicitly.
    removed_artifacts: list[ArtifactRef]


def list_effective_work(work_items: Iterable[WorkItem]) -> list[WorkItem]:
    """Return the verified `work_items` that no verified WorkItem supersedes, even indirectly."""
    work_items = list(work_items)
    predecessor_ids = {item.id: item.supersedes for item in work_items}
    superseded_ids: set[str] = set()
    for item in work_items:
        predecessor_id = item.supersedes if item.state == "verified" else None
        while predecessor_id and predecessor_id not in superseded_ids:
            superseded_ids.add(predecessor_id)
            predecessor_id = predecessor_ids.get(predecessor_id)
    return [
        item for item in work_items if item.state == "verified" and item.id not in superseded_ids
    ]


def list_effective_artifacts(work_items: Sequence[WorkItem]) -> list[ArtifactRef]:
    """Return the files of the effective work, each once.

    Two WorkItems that supersede the same one both carry its files over. A carried file that either
    of them replaced or removed is omitted.
    """
    items_by_id = {item.id: item for item in work_items}
    effective_work = list_effective_work(work_items)
    obsolete: set[ArtifactRef] = set()
    for item in effective_work:
        predecessors = _iter_predecessors(item, items_by_id.get)
        inherited = {ref for predecessor in predecessors for ref in _get_result(predecessor) or ()}
        obsolete |= inherited.difference(item.artifacts)
    artifacts = dict.fromkeys(ref for item in effective_work for ref in item.artifacts)
    return [ref for ref in artifacts if ref not in obsolete]


def list_removed_artifacts(
    work_items: Sequence[WorkItem], artifacts: Iterable[ArtifactRef]
) -> list[ArtifactRef]:
    """Return the files that the effective work removed, unless `artifacts` has their paths."""
    removed = {
        get_project_path(ref, item.id): ref
        for item in list_effective_work(work_items)
        for ref in item.removed_artifacts
    }
    if not removed:
        return []
    present_paths = {get_project_path(ref, work_items[0].id) for ref in artifacts}
    return [ref for path, ref in removed.items() if path not in present_paths]


def list_work_versions(state: DomainState, item: WorkItem) -> list[WorkItem]:
    """Return `item` and the WorkItems that it supersedes, newest first."""
    find_item = partial(state.get_record, WorkItem, item.group_id)
    return [item, *_iter_predecessors(item, find_item)]


def get_project_path(ref: ArtifactRef, mission_id: str) -> str:
    """Return the name under which `ref` was published. Each child Mission adds one prefix to it."""
    depth = ids.get_tag(ref.work_id or mission_id).count(".") - ids.get_tag(mission_id).count(".")
    return ref.name.split("/", max(depth, 0))[-1]


def merge_with_previous_result(
    state: DomainState,
    item: WorkItem,
    new_artifacts: Sequence[ArtifactRef],
    removed_paths: Collection[str] = (),
) -> MergedResult:
    """Add each file of the previous result of `item` that is neither replaced nor removed."""
    previous_artifacts, previously_removed = find_previous_result(state, item)
    # A child's review record has no WorkItem, and describes only the result that it came with.
    previous = [(get_project_path(ref, item.id), ref) for ref in previous_artifacts if ref.work_id]
    new_paths = {get_project_path(ref, item.id) for ref in new_artifacts}
    removed_names = set(removed_paths)
    removed = {
        ref: path for path, ref in previous if not removed_names.isdisjoint((path, ref.name))
    }
    if unknown_paths := removed_names - {*removed.values(), *(ref.name for ref in removed)}:
        known_paths = ", ".join(path for path, _ in previous[:_MAX_PATHS_IN_ERROR]) or "no files"
        suffix = ", …" if previous[_MAX_PATHS_IN_ERROR:] else ""
        raise CommandRejectedError(
            "INVALID_COMMAND",
            f"Cannot remove {min(unknown_paths)}: the previous result of {item.name} has "
            f"{known_paths}{suffix}. Omit it from `remove`.",
        )
    if conflicting_paths := new_paths.intersection(removed.values()):
        raise CommandRejectedError(
            "INVALID_COMMAND",
            f"{min(conflicting_paths)} is both submitted and removed. Pass it only once.",
        )
    carried = [ref for path, ref in previous if path not in new_paths and ref not in removed]
    still_removed = [
        ref for ref in previously_removed if get_project_path(ref, item.id) not in new_paths
    ]
    return MergedResult([*new_artifacts, *carried], [*still_removed, *removed])


def find_previous_result(
    state: DomainState, item: WorkItem
) -> tuple[Sequence[ArtifactRef], Sequence[ArtifactRef]]:
    """Return the files and the removals of the last result of `item` or of a predecessor."""
    for candidate in list_work_versions(state, item):
        if candidate.change_source:
            break  # A snapshot of a change source is complete, and is valid only as a whole.
        if (artifacts := _get_result(candidate)) is not None:
            return artifacts, candidate.removed_artifacts
    return (), ()


def _get_result(item: WorkItem) -> Sequence[ArtifactRef] | None:
    """Return the files that `item` last submitted, or None. Every result has Evidence."""
    return item.artifacts if item.evidence else item.previous_artifacts


def _iter_predecessors(
    item: WorkItem, find_item: Callable[[str], WorkItem | None]
) -> Iterator[WorkItem]:
    # The sequence decreases along the chain, so an edited store cannot make this loop forever.
    while (
        item.supersedes
        and (predecessor := find_item(item.supersedes))
        and predecessor.sequence < item.sequence
    ):
        yield (item := predecessor)
