"""Queries for the unparsed rows of one scope: a Mission tree, or the Organization."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import zip_longest
from typing import NamedTuple

from missiondeck.missions.protocol import ids
from missiondeck.missions.storage.queries import Queries

# sequence, kind, body
type EventRow = tuple[int, str, str]
# group_id, kind, id, sequence, label, body
type RecordRow = tuple[str, str, str, int, str, str]

_BATCH_SIZE = 250
# One index lookup per Group. GROUP BY would read the index entry of every Event.
_LAST_SEQUENCES_SQL = """
    WITH RECURSIVE tree(id) AS (
        SELECT min(group_id) FROM events WHERE group_id >= ? AND group_id < ?
        UNION ALL
        SELECT (SELECT min(group_id) FROM events WHERE group_id > tree.id AND group_id < ?)
        FROM tree WHERE id IS NOT NULL)
    SELECT id, (SELECT max(sequence) FROM events WHERE group_id = tree.id)
    FROM tree WHERE id IS NOT NULL"""


class GroupHead(NamedTuple):
    """The last verified Event of a Group, and a hash chain over the rows up to it."""

    sequence: int = 0
    digest: bytes = b""

    def append_rows(self, rows: Iterable[EventRow]) -> GroupHead:
        sequence, digest = self
        for sequence, kind, body in rows:
            digest = hashlib.sha256(digest + f"{sequence} {kind} {body}".encode()).digest()
        return GroupHead(sequence, digest)


def compute_head(queries: Queries, group_id: str, event_count: int) -> GroupHead:
    """Hash the first `event_count` Event rows of `group_id`, without parsing them."""
    head = GroupHead()
    for after in range(0, event_count, _BATCH_SIZE):
        limit = min(_BATCH_SIZE, event_count - after)
        head = head.append_rows(queries.list_event_rows(group_id, after, limit))
    return head


def read_last_sequences(queries: Queries, scope: str) -> dict[str, object]:
    """Map each Group of `scope` to its highest stored sequence, which may have any type."""
    if not scope:
        rows = queries.execute_sql("SELECT max(sequence) FROM events WHERE group_id = ''", ())
        return {ids.NO_GROUP: rows[0][0] or 0}
    start, end = _get_group_id_range(scope)
    rows = queries.execute_sql(_LAST_SEQUENCES_SQL, (start, end, end))
    return {group_id: last for group_id, last in rows if ids.get_root_tag(group_id) == scope}


def iter_record_rows(queries: Queries, scope: str) -> Iterator[RecordRow]:
    """Yield the rows of `scope`, reading one batch at a time."""
    start, end = _get_group_id_range(scope) if scope else (ids.NO_GROUP, ids.NO_GROUP)
    lower_bound, lower_key = "group_id >= ?", [start]
    is_in_scope = cache(lambda group_id: ids.get_root_tag(group_id) == scope)
    while True:
        rows = queries.execute_sql(
            f"SELECT * FROM records WHERE {lower_bound} AND group_id <= ? "
            "ORDER BY group_id, kind, id LIMIT ?",
            [*lower_key, end, _BATCH_SIZE],
        )
        yield from (row for row in rows if is_in_scope(row[0]))
        if len(rows) < _BATCH_SIZE:
            return
        lower_bound, lower_key = "(group_id, kind, id) > (?, ?, ?)", rows[-1][:3]


def list_record_rows(queries: Queries, scope: str) -> list[RecordRow]:
    return list(iter_record_rows(queries, scope))


def have_same_rows(first: Iterable[RecordRow], second: Iterable[RecordRow]) -> bool:
    """Compare two sets of rows. Only the rows that are out of step are held in memory."""
    surplus_counts: Counter[RecordRow | None] = Counter()
    for first_row, second_row in zip_longest(first, second):
        if first_row != second_row:
            surplus_counts[first_row] += 1
            surplus_counts[second_row] -= 1
    return not any(surplus_counts.values())


def list_tree_scopes(queries: Queries) -> set[str]:
    """Return the root tag of every Group that has an Event or a record."""
    rows = queries.execute_sql(
        "SELECT DISTINCT group_id FROM events UNION SELECT DISTINCT group_id FROM records", ()
    )
    return {ids.get_root_tag(str(group_id)) for (group_id,) in rows} - {""}


def _get_group_id_range(scope: str) -> tuple[str, str]:
    # "z" sorts after every character of a tag, in PostgreSQL's collations too.
    return f"{ids.PREFIX}group:{scope}", f"{ids.PREFIX}group:{scope}z"
