"""The state that handlers and reducers use: in-memory changes over a read-only base."""

from collections.abc import Collection, Iterable
from typing import Protocol, cast

from missiondeck.missions.domain.records import AgentRecord, Mission, Record, WorkItem
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol import ids

_RecordKey = tuple[type[Record], str, str]


class RecordReader(Protocol):
    def get_record[R: Record](
        self, record_type: type[R], group_id: str, record_id: str
    ) -> R | None: ...

    def list_records[R: Record](
        self, record_type: type[R], group_id: str | None, labels: Collection[str] | None = None
    ) -> list[R]:
        """Return the records of `group_id`, or of all Groups if None, in creation order."""

    def get_last_sequence(self, group_id: str) -> int:
        """Return the sequence of the last Event of `group_id`, or 0."""


class DomainState:
    """Without a `base`, this is the empty state from which a replay starts."""

    def __init__(self, base: RecordReader | None = None) -> None:
        self._base = base
        self._read_cache: dict[_RecordKey, Record | None] = {}
        self._changed: dict[_RecordKey, Record] = {}
        self._last_sequences: dict[str, int] = {}

    @property
    def changed_records(self) -> Iterable[Record]:
        return self._changed.values()

    def get_record[R: Record](
        self, record_type: type[R], group_id: str, record_id: str
    ) -> R | None:
        key = (record_type, group_id, record_id)
        if key in self._changed:
            return cast(R, self._changed[key])
        if key not in self._read_cache and self._base:
            self._read_cache[key] = self._base.get_record(record_type, group_id, record_id)
        return cast("R | None", self._read_cache.get(key))

    def list_records[R: Record](
        self, record_type: type[R], group_id: str | None, labels: Collection[str] | None = None
    ) -> list[R]:
        base_records = self._base.list_records(record_type, group_id, labels) if self._base else []
        records = [
            record
            for record in base_records
            if (record_type, record.group_id, record.id) not in self._changed
        ]
        records += (
            record
            for record in self._changed.values()
            if isinstance(record, record_type)
            and group_id in (None, record.group_id)
            and (labels is None or record.index_label in labels)
        )
        return sorted(records, key=lambda record: record.sequence)

    def put_record(self, record: Record) -> None:
        self._changed[type(record), record.group_id, record.id] = record

    def get_last_sequence(self, group_id: str) -> int:
        if group_id not in self._last_sequences:
            self._last_sequences[group_id] = (
                self._base.get_last_sequence(group_id) if self._base else 0
            )
        return self._last_sequences[group_id]

    def set_last_sequence(self, group_id: str, sequence: int) -> None:
        self._last_sequences[group_id] = sequence

    def get_mission(self, any_id: str) -> Mission:
        """Return the Mission of `any_id`, which is a Mission, Group or WorkItem id."""
        if mission := self.get_record(
            Mission, ids.get_group_id(any_id), ids.get_mission_id(any_id)
        ):
            return mission
        raise CommandRejectedError(
            "GROUP_NOT_FOUND", f"There is no Mission for {any_id}. Check the id."
        )

    def get_work_item(self, group_id: str, work_id: str) -> WorkItem:
        if item := self.get_record(WorkItem, group_id, work_id):
            return item
        raise CommandRejectedError(
            "INVALID_COMMAND", f"This Mission has no WorkItem {ids.shorten_id(work_id)}."
        )

    def get_agent(self, agent_id: str) -> AgentRecord:
        if agent := self.get_record(AgentRecord, ids.NO_GROUP, agent_id):
            return agent
        name = ids.shorten_id(agent_id)
        raise CommandRejectedError(
            "AUTH_REQUIRED",
            f"No Agent is named {name}. Check the name, or run: missiondeck agent register {name}",
        )
