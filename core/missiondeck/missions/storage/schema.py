"""The tables of store format 1, and bulk access to whole tables.

Never edit the definitions here. To change the schema, add a migration to `migrations.py`.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, chain
from typing import NamedTuple

from missiondeck.missions.storage.queries import Queries, format_placeholders

type TableRow = Sequence[object]

_BATCH_SIZE = 100

INITIAL_SCHEMA = (
    "CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    """CREATE TABLE events (
        group_id TEXT NOT NULL, sequence BIGINT NOT NULL, kind TEXT NOT NULL, body TEXT NOT NULL,
        PRIMARY KEY (group_id, sequence))""",
    """CREATE TABLE commands (
        actor_id TEXT NOT NULL, action_id TEXT NOT NULL, hash TEXT NOT NULL, body TEXT NOT NULL,
        places TEXT NOT NULL, PRIMARY KEY (actor_id, action_id))""",
    """CREATE TABLE records (
        group_id TEXT NOT NULL, kind TEXT NOT NULL, id TEXT NOT NULL, sequence BIGINT NOT NULL,
        label TEXT NOT NULL, body TEXT NOT NULL, PRIMARY KEY (group_id, kind, id))""",
    "CREATE INDEX records_by_label ON records (kind, label, group_id, sequence)",
    "CREATE TABLE texts (hash TEXT PRIMARY KEY, body TEXT NOT NULL)",
    """CREATE TABLE notes (
        topic TEXT NOT NULL, name TEXT NOT NULL, body TEXT NOT NULL, PRIMARY KEY (topic, name))""",
)


class TableSpec(NamedTuple):
    """A table's primary key and column types. The key's columns come first in each row."""

    name: str
    key_columns: tuple[str, ...]
    column_types: tuple[type, ...]

    def read_rows(self, queries: Queries) -> Iterator[TableRow]:
        """Yield every row in key order, fetching one batch at a time."""
        key = ", ".join(self.key_columns)
        select = f"SELECT * FROM {self.name}"
        after_key = f"WHERE ({key}) > ({format_placeholders(self.key_columns)})"
        order = f"ORDER BY {key} LIMIT {_BATCH_SIZE}"
        batch = queries.execute_sql(f"{select} {order}", ())
        while batch:
            yield from batch
            last_key = batch[-1][: len(self.key_columns)]
            batch = queries.execute_sql(f"{select} {after_key} {order}", last_key)

    def insert_rows(self, queries: Queries, rows: Iterable[TableRow]) -> None:
        row_placeholders = f"({format_placeholders(self.column_types)})"
        for batch in batched(rows, _BATCH_SIZE, strict=False):
            placeholders = ", ".join([row_placeholders] * len(batch))
            queries.execute_sql(
                f"INSERT INTO {self.name} VALUES {placeholders}", list(chain.from_iterable(batch))
            )


# Every table of `INITIAL_SCHEMA` except `settings`.
INITIAL_DATA_TABLES = (
    TableSpec("events", ("group_id", "sequence"), (str, int, str, str)),
    TableSpec("commands", ("actor_id", "action_id"), (str, str, str, str, str)),
    TableSpec("records", ("group_id", "kind", "id"), (str, str, str, int, str, str)),
    TableSpec("texts", ("hash",), (str, str)),
    TableSpec("notes", ("topic", "name"), (str, str, str)),
)
