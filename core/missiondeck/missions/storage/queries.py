"""The queries on a store's tables, in the SQL subset that SQLite and PostgreSQL share."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, cast
from weakref import WeakValueDictionary

from pydantic import ValidationError
from pydantic_core import from_json, to_json

from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.missions.domain.records import Record
from missiondeck.missions.errors import StoreError
from missiondeck.missions.protocol import ids

# Runs one statement, with a `?` for each parameter, and returns all its rows.
type ExecuteSql = Callable[[str, Sequence[object]], list[Any]]
# An Event's Group id and sequence.
type EventPosition = tuple[str, int]

_LIVE_RECORDS: WeakValueDictionary[tuple[type[Record], str], Record] = WeakValueDictionary()


class AcceptedCommand(NamedTuple):
    """A signed Command, with the positions of the Events that it caused."""

    hash: str
    command: JsonObject
    event_positions: list[EventPosition]


class Note(NamedTuple):
    """The arguments of `Queries.put_note`."""

    topic: str
    name: str
    value: object


class Queries:
    """The queries of one transaction. A row that cannot be parsed raises `StoreError`."""

    def __init__(self, execute_sql: ExecuteSql) -> None:
        self.execute_sql = execute_sql

    def read_settings(self) -> dict[str, str]:
        """Return the raw settings. `StoreFormat.read_settings` also checks the format version."""
        return dict(self.execute_sql("SELECT name, value FROM settings", ()))

    def put_settings(self, settings: Mapping[str, str]) -> None:
        for name, value in settings.items():
            self.execute_sql(
                "INSERT INTO settings VALUES (?, ?) "
                "ON CONFLICT (name) DO UPDATE SET value = excluded.value",
                (name, value),
            )

    def get_record[R: Record](
        self, record_type: type[R], group_id: str, record_id: str
    ) -> R | None:
        records = self._select_records(
            record_type, "AND group_id = ? AND id = ?", [group_id, record_id]
        )
        return records[0] if records else None

    def list_records[R: Record](
        self, record_type: type[R], group_id: str | None, labels: Collection[str] | None = None
    ) -> list[R]:
        """Return records in order of creation. None for `group_id` or `labels` matches all."""
        clause, parameters = ("", []) if group_id is None else ("AND group_id = ?", [group_id])
        if labels is not None:
            clause += f" AND label IN ({format_placeholders(labels)})"
            parameters += labels
        records = self._select_records(record_type, clause, parameters)
        return sorted(records, key=lambda record: record.sequence)

    def list_latest_records[R: Record](
        self, record_type: type[R], group_id: str, label: str, limit: int
    ) -> list[R]:
        """Return the last `limit` records that have `label`, oldest first."""
        clause = "AND label = ? AND group_id = ? ORDER BY sequence DESC LIMIT ?"
        return self._select_records(record_type, clause, [label, group_id, limit])[::-1]

    def has_records(
        self, record_type: type[Record], group_id: str, labels: Collection[str], after: int = 0
    ) -> bool:
        """Return whether a record with one of `labels` was created after sequence `after`."""
        rows = self.execute_sql(
            f"SELECT 1 FROM records WHERE kind = ? AND label IN ({format_placeholders(labels)}) "
            "AND group_id = ? AND sequence > ? LIMIT 1",
            [record_type.stored_kind, *labels, group_id, after],
        )
        return bool(rows)

    def get_record_sequences(
        self, record_type: type[Record], group_id: str, labels: Collection[str]
    ) -> dict[str, int]:
        """Map the id of each record that has one of `labels` to its sequence, without parsing."""
        rows = self.execute_sql(
            "SELECT id, CAST(sequence AS BIGINT) FROM records "
            f"WHERE kind = ? AND label IN ({format_placeholders(labels)}) AND group_id = ?",
            [record_type.stored_kind, *labels, group_id],
        )
        return dict(rows)

    def list_record_groups(self, record_type: type[Record], labels: Collection[str]) -> list[str]:
        """Return the id of each Group that has a record with one of `labels`."""
        rows = self.execute_sql(
            "SELECT DISTINCT group_id FROM records "
            f"WHERE kind = ? AND label IN ({format_placeholders(labels)})",
            [record_type.stored_kind, *labels],
        )
        return [group_id for (group_id,) in rows]

    def list_labels(self, record_type: type[Record], group_id: str) -> set[str]:
        rows = self.execute_sql(
            "SELECT label FROM records WHERE group_id = ? AND kind || '' = ?",
            (group_id, record_type.stored_kind),
        )
        return {label for (label,) in rows}

    def put_record(self, record: Record) -> None:
        self.execute_sql(
            "INSERT INTO records VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (group_id, kind, id) "
            "DO UPDATE SET label = excluded.label, body = excluded.body",
            (
                record.group_id,
                record.stored_kind,
                record.id,
                record.sequence,
                record.index_label,
                record.to_stored_json(),
            ),
        )

    def get_last_sequence(self, group_id: str) -> int:
        """Return the sequence of the Group's last Event, or 0 if it has none."""
        rows = self.execute_sql("SELECT max(sequence) FROM events WHERE group_id = ?", [group_id])
        if not isinstance(last_sequence := rows[0][0] or 0, int):
            raise _build_damage_error(f"The last Event of {group_id}")
        return last_sequence

    def get_mission_versions(self) -> dict[str, tuple[int, int, int]]:
        """Map each Mission's id to a value that changes with its record, Events and note count."""
        rows = self.execute_sql(
            "SELECT id, body, (SELECT max(sequence) FROM events WHERE group_id = records.group_id),"
            " (SELECT count(*) FROM notes WHERE topic = records.id)"
            " FROM records WHERE kind = 'Mission'",
            (),
        )
        return {
            str(mission_id): (last_sequence or 0, hash(body), note_count)
            for mission_id, body, last_sequence, note_count in rows
        }

    def list_descendant_ids(self, mission_id: str) -> list[str]:
        """Return the ids of the Missions below `mission_id`, at any depth."""
        group_id = ids.get_group_id(mission_id)
        # "z" sorts after every character of a tag, in PostgreSQL's collations too. With the
        # concatenation, the planner uses the range instead of the index on `kind`.
        rows = self.execute_sql(
            "SELECT id FROM records WHERE group_id > ? AND group_id < ? AND kind || '' = 'Mission'",
            (group_id, f"{group_id}z"),
        )
        return [key for (key,) in rows if str(key).startswith(f"{mission_id}.")]

    def list_group_ids(self) -> list[str]:
        rows = self.execute_sql(
            "SELECT group_id FROM events UNION SELECT group_id FROM records", ()
        )
        return sorted(group_id for (group_id,) in rows)

    def append_event(self, position: EventPosition, event: JsonObject) -> tuple[int, str, str]:
        """Insert `event`, and return its row as `list_event_rows` does."""
        row = (position[1], event["kind"], _dump_json(event))
        self.execute_sql("INSERT INTO events VALUES (?, ?, ?, ?)", (position[0], *row))
        return row

    def list_event_rows(
        self, group_id: str, after: int, limit: int, kinds: Collection[str] = ()
    ) -> list[tuple[int, str, str]]:
        """Return the sequence, kind and unparsed body of the Events after sequence `after`."""
        kind_clause = f"AND kind IN ({format_placeholders(kinds)})" if kinds else ""
        return self.execute_sql(
            f"SELECT sequence, kind, body FROM events WHERE group_id = ? AND sequence > ? "
            f"{kind_clause} ORDER BY sequence LIMIT ?",
            [group_id, after, *map(str, kinds), limit],
        )

    def get_event_kinds(self, group_id: str, kinds: Collection[str]) -> dict[int, str]:
        """Map the sequence of each Event that has one of `kinds` to its kind."""
        rows = self.execute_sql(
            "SELECT sequence, kind FROM events "
            f"WHERE group_id = ? AND kind IN ({format_placeholders(kinds)})",
            [group_id, *map(str, kinds)],
        )
        return dict(rows)

    def list_events(
        self, group_id: str, after: int = 0, limit: int = 2**31, kinds: Collection[str] = ()
    ) -> list[JsonObject]:
        rows = self.list_event_rows(group_id, after, limit, kinds)
        return [_parse_event_body(body, group_id, sequence) for sequence, _, body in rows]

    def insert_command(self, accepted: AcceptedCommand) -> None:
        command = accepted.command
        self.execute_sql(
            "INSERT INTO commands VALUES (?, ?, ?, ?, ?)",
            (
                command["actor"]["id"],
                command["actionId"],
                accepted.hash,
                _dump_json(command),
                _dump_json(accepted.event_positions),
            ),
        )

    def get_command(self, actor_id: str, action_id: str) -> AcceptedCommand | None:
        rows = self.execute_sql(
            "SELECT hash, body, places FROM commands WHERE actor_id = ? AND action_id = ?",
            (actor_id, action_id),
        )
        if not rows:
            return None
        command_hash, body, positions_json = rows[0]
        description = f"Command {action_id}"
        command = _load_json(body, description)
        if not isinstance(command, dict):
            raise _build_damage_error(description)
        return AcceptedCommand(command_hash, command, _parse_positions(positions_json, description))

    def list_command_keys(self) -> list[tuple[str, str]]:
        """Return the actor id and action id of every accepted Command."""
        return self.execute_sql("SELECT actor_id, action_id FROM commands", ())

    def get_text(self, content_hash: str) -> str | None:
        rows = self.execute_sql("SELECT body FROM texts WHERE hash = ?", [content_hash])
        return str(rows[0][0]) if rows else None

    def put_text(self, content_hash: str, body: str) -> None:
        self.execute_sql("INSERT INTO texts VALUES (?, ?)", (content_hash, body))

    def delete_texts(self, hashes: Iterable[str]) -> None:
        for content_hash in hashes:
            self.execute_sql("DELETE FROM texts WHERE hash = ?", [content_hash])

    def list_notes(self, topic: str) -> dict[str, Any]:
        """Return the notes of `topic` by name. A note is shared data that no Event records."""
        rows = self.execute_sql("SELECT name, body FROM notes WHERE topic = ?", [topic])
        return {name: _load_json(body, f"Note {topic} {name}") for name, body in rows}

    def put_note(self, topic: str, name: str, value: object) -> None:
        self.execute_sql(
            "INSERT INTO notes VALUES (?, ?, ?) "
            "ON CONFLICT (topic, name) DO UPDATE SET body = excluded.body",
            (topic, name, _dump_json(value)),
        )

    def _select_records[R: Record](
        self, record_type: type[R], clause: str, parameters: Sequence[object]
    ) -> list[R]:
        rows = self.execute_sql(
            f"SELECT group_id, id, body FROM records WHERE kind = ? {clause}",
            [record_type.stored_kind, *parameters],
        )
        return [
            cast(R, _parse_record(cast(Any, record_type), group_id, record_id, body))
            for group_id, record_id, body in rows
        ]


def format_placeholders(values: Collection[object]) -> str:
    """Return one comma-separated `?` for each of `values`."""
    return ", ".join("?" * len(values))


@lru_cache(maxsize=256)
def _parse_record(record_type: type[Record], group_id: str, record_id: str, body: str) -> Record:
    """Parse `body`, unless its record is still referenced. Records are immutable."""
    if (record := _LIVE_RECORDS.get((record_type, body))) is None:
        try:
            record = _LIVE_RECORDS[record_type, body] = record_type.model_validate_json(body)
        except ValidationError as error:
            raise _build_damage_error(f"{record_type.stored_kind} {record_id}") from error
    if (record.group_id, record.id) != (group_id, record_id):
        raise _build_damage_error(f"{record_type.stored_kind} {record_id}")
    return record


def _parse_event_body(body: str, group_id: str, sequence: int) -> JsonObject:
    """Parse `body` and check the types of its envelope. The payload's contents are not checked."""
    description = f"Event {sequence} of {group_id}"
    event: JsonObject = _load_json(body, description)
    match event:
        case {"kind": str(), "actor": {"id": str()}, "occurredAt": str(), "payload": dict()}:
            if not group_id or event.get("sequence") == sequence:
                return event
    raise _build_damage_error(description)


def _parse_positions(positions_json: str, description: str) -> list[EventPosition]:
    pairs = _load_json(positions_json, description)
    if not isinstance(pairs, list):
        raise _build_damage_error(description)
    positions = []
    for pair in pairs:
        match pair:
            case [str(group_id), int(sequence)]:
                positions.append((group_id, sequence))
            case _:
                raise _build_damage_error(description)
    return positions


def _load_json(body: object, description: str) -> Any:
    if not isinstance(body, (str, bytes)):  # A SQLite column can hold a value of any type.
        raise _build_damage_error(description)
    try:
        return from_json(body, cache_strings="keys")  # Ids and signatures rarely repeat.
    except ValueError as error:
        raise _build_damage_error(description) from error


def _dump_json(value: object) -> str:
    return to_json(value).decode()


def _build_damage_error(description: str) -> StoreError:
    return StoreError(f"{description} is damaged in the store. Run: missiondeck audit")
