"""Reads who worked on each WorkItem from Events, for records that release 0.1 wrote without it."""

from collections import defaultdict
from collections.abc import Sequence

from missiondeck.missions.domain.evidence import WorkerIndex
from missiondeck.missions.domain.records import WorkItem
from missiondeck.missions.errors import StoreError, StoreUnavailableError
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.kinds import EventKind
from missiondeck.missions.storage.queries import Queries

_EVENT_KINDS = (EventKind.OFFER_ACCEPTED, EventKind.CHILD_CREATED)


def read_unrecorded_workers(queries: Queries, work_items: Sequence[WorkItem]) -> WorkerIndex:
    """Return the workers of one Group's `work_items`, or nothing if the records list them all."""
    if not any(map(_has_unrecorded_workers, work_items)):
        return {}
    try:
        return _read_workers(queries, work_items[0].group_id)
    except StoreUnavailableError:
        raise
    except StoreError, KeyError, TypeError, AttributeError:
        # An Event is damaged, so no author is known to be independent.
        author_ids = {entry.author_id for item in work_items for entry in item.evidence}
        return {item.id: author_ids for item in work_items}


def _has_unrecorded_workers(item: WorkItem) -> bool:
    is_child_unrecorded = item.state == "verified" and item.child_id and not item.child_worker_ids
    return len(item.holder_ids) < item.ownership_epoch or bool(is_child_unrecorded)


def _read_workers(queries: Queries, group_id: str) -> WorkerIndex:
    workers: dict[str, set[str]] = defaultdict(set)
    for event in queries.list_events(group_id, kinds=_EVENT_KINDS):
        payload = event["payload"]
        worker_ids = workers[payload["workItemId"]]
        if event["kind"] == EventKind.OFFER_ACCEPTED:
            worker_ids.add(payload["assigneeId"])
        elif ids.get_parent_id(payload["childMissionId"]) == ids.get_mission_id(group_id):
            child_workers = _read_workers(queries, ids.get_group_id(payload["childMissionId"]))
            worker_ids.update(*child_workers.values())
    return dict(workers)
