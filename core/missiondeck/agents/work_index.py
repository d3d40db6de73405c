"""An in-memory index of one Group's WorkItems, so that a step reads only those that changed."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from itertools import repeat

from missiondeck.missions.domain.records import UNRESOLVED_WORK_STATES, WorkItem
from missiondeck.missions.storage.queries import Queries

# After more Events than this, listing the unresolved WorkItems is faster than reading the Events.
_MAX_INCREMENTAL_EVENTS = 1000
HELD_STATES = ("active", "queued")


class NeedCandidates:
    """The unresolved WorkItems that may produce a need in one role.

    A WorkItem without a need is dropped until it changes, a dependency changes, or a lease or
    offer on it expires.
    """

    def __init__(self, group_id: str, sequences_by_id: dict[str, int]) -> None:
        self._group_id = group_id
        self._sequences_by_id = sequences_by_id
        self._dependants_by_id: defaultdict[str, dict[str, int]] = defaultdict(dict)
        # A heap of expiry time, WorkItem id and sequence.
        self._expiries: list[tuple[str, str, int]] = []

    def add_changed_item(self, item: WorkItem) -> None:
        self._sequences_by_id[item.id] = item.sequence
        self._sequences_by_id |= self._dependants_by_id.pop(item.id, {})

    def iter_needs[T](
        self,
        queries: Queries,
        now: str,
        due_times: Mapping[str, int],
        find_need: Callable[[WorkItem], T | None],
    ) -> Iterator[T]:
        """Yield the results of `find_need`, by `due_times` and then in order of creation."""
        candidates = self._sequences_by_id
        while self._expiries and self._expiries[0][0] <= now:
            _, work_id, sequence = heapq.heappop(self._expiries)
            candidates[work_id] = sequence
        keys = map(due_times.get, candidates, repeat(0))
        for _, _, work_id in sorted(zip(keys, candidates.values(), candidates, strict=True)):
            item = queries.get_record(WorkItem, self._group_id, work_id)
            if item and item.state in UNRESOLVED_WORK_STATES:
                if need := find_need(item):
                    yield need
                    continue
                self._defer_item(item, now)
            candidates.pop(work_id, None)

    def _defer_item(self, item: WorkItem, now: str) -> None:
        for dependency_id in item.depends_on:
            self._dependants_by_id[dependency_id][item.id] = item.sequence
        lease_expires_at = item.lease.expires_at if item.lease else None
        expiries = (item.offer_expires_at, item.ownership_expires_at, lease_expires_at)
        if future_expiries := [expiry for expiry in expiries if expiry and expiry > now]:
            heapq.heappush(self._expiries, (min(future_expiries), item.id, item.sequence))


class WorkIndex:
    """Call `apply_new_events` in each transaction before a query. Not thread-safe."""

    def __init__(self, group_id: str, agent_id: str) -> None:
        self._group_id = group_id
        self._agent_id = agent_id
        self._last_sequence = 0
        self._candidates_by_role: dict[Hashable, NeedCandidates] = {}
        self._held_states_by_id: dict[str, str] | None = None

    def apply_new_events(self, queries: Queries) -> None:
        last_sequence = queries.get_last_sequence(self._group_id)
        event_count = last_sequence - self._last_sequence
        if not (self._last_sequence and 0 <= event_count <= _MAX_INCREMENTAL_EVENTS):
            self._candidates_by_role, self._held_states_by_id = {}, None
        elif event_count:
            events = queries.list_events(self._group_id, self._last_sequence)
            for work_id in {event["payload"].get("workItemId") for event in events} - {None}:
                if item := queries.get_record(WorkItem, self._group_id, work_id):
                    self._apply_change(item)
        self._last_sequence = last_sequence

    def get_candidates(self, queries: Queries, role: Hashable) -> NeedCandidates:
        """Return the candidates for `role`, which includes every other input of its needs."""
        if role not in self._candidates_by_role:
            sequences = queries.get_record_sequences(
                WorkItem, self._group_id, UNRESOLVED_WORK_STATES
            )
            self._candidates_by_role[role] = NeedCandidates(self._group_id, sequences)
        return self._candidates_by_role[role]

    def list_held_states(self, queries: Queries) -> list[str]:
        """Return the state of each active or queued WorkItem that the Agent holds."""
        if self._held_states_by_id is None:
            items = queries.list_records(WorkItem, self._group_id, HELD_STATES)
            self._held_states_by_id = {
                item.id: item.state for item in items if item.holder == self._agent_id
            }
        return list(self._held_states_by_id.values())

    def _apply_change(self, item: WorkItem) -> None:
        for candidates in self._candidates_by_role.values():
            candidates.add_changed_item(item)
        if self._held_states_by_id is not None:
            self._held_states_by_id.pop(item.id, None)
            if item.holder == self._agent_id and item.state in HELD_STATES:
                self._held_states_by_id[item.id] = item.state
