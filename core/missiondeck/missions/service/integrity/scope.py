"""The verified state of one scope: the checkpoint, plus the Events verified since."""

import heapq
from collections.abc import Iterable, Iterator, Mapping

from missiondeck.missions.domain.records import RECORD_TYPES, AgentRecord, Record
from missiondeck.missions.domain.state import DomainState
from missiondeck.missions.errors import StoreError, StoreUnavailableError
from missiondeck.missions.service.integrity.checkpoint import CheckpointQueries, OwnerCommand
from missiondeck.missions.service.integrity.faults import IntegrityFault, build_state_fault
from missiondeck.missions.service.integrity.rows import (
    GroupHead,
    RecordRow,
    compute_head,
    have_same_rows,
    iter_record_rows,
    list_record_rows,
)
from missiondeck.missions.service.integrity.snapshots import GroupSnapshot
from missiondeck.missions.storage.queries import Queries

_RECORD_TYPES_BY_KIND = {record_type.stored_kind: record_type for record_type in RECORD_TYPES}


class VerifiedScope:
    """A `ScopeUpdate`. Without `checkpoint`, it starts before the first Event."""

    def __init__(self, scope: str, checkpoint: CheckpointQueries | None) -> None:
        self.scope = scope
        self.base_heads: Mapping[str, GroupHead] = (
            checkpoint.read_heads(scope) if checkpoint else {}
        )
        self.heads = dict(self.base_heads)
        self.state = DomainState(checkpoint)
        self.new_agent_versions: list[AgentRecord] = []
        self.new_snapshots: list[GroupSnapshot] = []
        self.new_owner_commands: list[OwnerCommand] = []
        # The Artifacts that the newly verified Events name.
        self.blob_hashes: set[str] = set()
        self._checkpoint = checkpoint
        self._stored_agent_versions: dict[str, list[AgentRecord]] = {}

    @property
    def changed_records(self) -> Iterable[Record]:
        return self.state.changed_records

    def get_head(self, group_id: str) -> GroupHead:
        return self.heads.get(group_id) or GroupHead()

    def take_snapshot(self, group_id: str) -> None:
        records = [record for record in self.changed_records if record.group_id == group_id]
        sequence = self.get_head(group_id).sequence
        self.new_snapshots.append(GroupSnapshot(group_id, sequence, records))

    def list_agent_versions(self, agent_id: str) -> list[AgentRecord]:
        """Return the Agent's record with each Agent Card that it has had, newest first."""
        if agent_id not in self._stored_agent_versions:
            self._stored_agent_versions[agent_id] = (
                self._checkpoint.list_agent_versions(agent_id) if self._checkpoint else []
            )
        new_versions = (agent for agent in self.new_agent_versions if agent.id == agent_id)
        return [*self._stored_agent_versions[agent_id], *new_versions][::-1]

    def find_rewritten_groups(self, store: Queries) -> list[IntegrityFault]:
        """Return a fault for each Group whose checkpointed Event rows differ in `store`."""
        return [
            build_rollback_fault(group_id)
            for group_id, head in self.base_heads.items()
            if compute_head(store, group_id, head.sequence) != head
        ]

    def iter_expected_rows(self) -> Iterator[RecordRow]:
        """Yield the rows that the store's `records` table must have for this scope."""
        changed = {row[:3]: row for row in map(_build_record_row, self.changed_records)}
        rows = iter_record_rows(self._checkpoint, self.scope) if self._checkpoint else ()
        unchanged_rows = (row for row in rows if row[:3] not in changed)
        return heapq.merge(unchanged_rows, sorted(changed.values()))

    def find_edited_records(self, store: Queries) -> Iterator[IntegrityFault]:
        """Yield a fault for each row of `store` that is extra, different or missing."""
        if have_same_rows(iter_record_rows(store, self.scope), self.iter_expected_rows()):
            return
        stored_rows = list_record_rows(store, self.scope)
        expected_rows = set(self.iter_expected_rows())
        extra_rows = [row for row in stored_rows if row not in expected_rows]
        # The same record has more than one JSON encoding.
        normalized_rows = {_normalize_row(store, row) for row in extra_rows}
        normalized_rows |= expected_rows.intersection(stored_rows)
        keys = {tuple(map(str, row[:3])) for row in normalized_rows ^ expected_rows}
        for group_id, stored_kind, record_id in sorted(keys):
            yield build_state_fault(group_id, stored_kind, record_id)


def build_rollback_fault(group_id: str) -> IntegrityFault:
    cause = "Events that were verified on this host have been rolled back or rewritten"
    return IntegrityFault("rollback", group_id, None, cause)


def _build_record_row(record: Record) -> RecordRow:
    return (
        record.group_id,
        record.stored_kind,
        record.id,
        record.sequence,
        record.index_label,
        record.to_stored_json(),
    )


def _normalize_row(store: Queries, row: RecordRow) -> RecordRow:
    """Return `row` with its body serialized again, or unchanged if the body does not parse."""
    record_type = _RECORD_TYPES_BY_KIND.get(row[1])
    try:
        record = store.get_record(record_type, row[0], row[2]) if record_type else None
    except StoreUnavailableError:
        raise
    except StoreError:
        return row
    return (*row[:5], record.to_stored_json()) if record else row
