"""The `Store` protocol. Each test runs on SQLite and on PostgreSQL."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from io import BytesIO

import pytest

from missiondeck.common.filesystem import MEGABYTE, UnreadableFileError
from missiondeck.crypto.hashing import compute_digest
from missiondeck.errors import MissiondeckError
from missiondeck.missions.errors import StoreError
from missiondeck.missions.storage import migrations
from missiondeck.missions.storage.schema import INITIAL_DATA_TABLES, INITIAL_SCHEMA
from missiondeck.missions.storage.store_directory import StoreDirectory
from missiondeck.missions.workspace import open_store

SAMPLE_EVENT = {"kind": "noted", "actor": {"id": "me"}, "occurredAt": "now", "payload": {}}

SPECIAL_TEXTS = [
    "\0",
    "a\0b",
    "\x01",
    "\x010",
    "\x011\0\x01",
    "'; DROP TABLE texts; --",
    "%s ? $1",
    "字🙂",
]


@pytest.fixture
def open_client(tmp_path, store_url):
    stores = {}

    def open_client():
        stores[len(stores)] = store = open_store(StoreDirectory(tmp_path), store_url)
        return store

    yield open_client
    for store in stores.values():
        store.close()


@pytest.fixture
def store(open_client):
    store = open_client()
    with store.begin_create({"name": "test"}):
        pass
    return store


def append_event(store, group="g", root_tag="a"):
    with store.begin_write(root_tag) as queries:
        sequence = queries.get_last_sequence(group) + 1
        queries.append_event((group, sequence), SAMPLE_EVENT | {"sequence": sequence})


def read_last_sequence(store, group="g"):
    with store.begin_read() as queries:
        return queries.get_last_sequence(group)


def test_commit_is_visible_to_another_client(store, open_client):
    append_event(store)
    with open_client().begin_read() as queries:
        assert queries.list_events("g") == [SAMPLE_EVENT | {"sequence": 1}]
        assert queries.read_settings()["name"] == "test"


def test_exception_rolls_back_the_transaction(store):
    with pytest.raises(ZeroDivisionError), store.begin_write("a") as queries:
        queries.append_event(("g", 1), SAMPLE_EVENT)
        raise ZeroDivisionError
    assert read_last_sequence(store) == 0


def test_duplicate_sequence_is_rejected_and_store_stays_usable(store):
    append_event(store)
    with pytest.raises(StoreError), store.begin_write("a") as queries:
        queries.append_event(("g", 1), {"kind": "other"})
    append_event(store)
    assert read_last_sequence(store) == 2


def test_read_transaction_keeps_its_snapshot(store, open_client):
    with store.begin_read() as queries:
        assert queries.get_last_sequence("g") == 0
        append_event(open_client())
        assert queries.get_last_sequence("g") == 0
    assert read_last_sequence(store) == 1


def test_tree_and_global_writers_are_serialized(store):
    with ThreadPoolExecutor(6) as pool:
        list(
            pool.map(
                lambda number: append_event(store, root_tag="a" if number % 3 else None), range(90)
            )
        )
    assert read_last_sequence(store) == 90


def test_store_cannot_be_created_twice(store, open_client):
    with pytest.raises(MissiondeckError, match="already holds a workspace"):
        open_client().require_empty()
    with (
        pytest.raises(MissiondeckError, match="already holds a workspace"),
        open_client().begin_create({}),
    ):
        pass


@pytest.mark.fault
def test_newer_format_is_rejected(store):
    with store.begin_write(None) as queries:
        queries.execute_sql("UPDATE settings SET value = '99' WHERE name = 'format'", ())
    with pytest.raises(StoreError, match=r"format 99.*Upgrade"), store.begin_read() as queries:
        migrations.STORE_FORMAT.read_settings(queries, store.location)


def test_special_characters_round_trip(store):
    with store.begin_write("a") as queries:
        for text in SPECIAL_TEXTS:
            queries.put_text(text, text)
            queries.put_note("topic", text, text)
    with store.begin_read() as queries:
        assert [queries.get_text(text) for text in SPECIAL_TEXTS] == SPECIAL_TEXTS
        assert queries.list_notes("topic") == {text: text for text in SPECIAL_TEXTS}


def test_change_monitor_reports_only_commits(store, open_client):
    with closing(store.open_change_monitor()) as monitor:
        with open_client().begin_write("a") as queries:
            queries.get_last_sequence("g")
        assert not monitor.wait_for_change(0.05)
        append_event(open_client())
        assert monitor.wait_for_change(30)
        assert not monitor.wait_for_change(0)
        threading.Thread(target=append_event, args=[open_client()]).start()
        assert monitor.wait_for_change(30)
        assert read_last_sequence(store) == 2
        append_event(store)
        while not monitor.wait_for_change(0):
            pass


@pytest.mark.parametrize("size", [0, 5, MEGABYTE, 2 * MEGABYTE + 1])
def test_blob_round_trips(store, open_client, size):
    content = random.Random(size).randbytes(size)
    stored = store.blobs.put_blob(BytesIO(content))
    assert stored == store.blobs.put_blob(BytesIO(content)) == (compute_digest(content), size)
    blobs = open_client().blobs
    with blobs.open_blob(stored[0]) as stream:
        assert stream.read(3) + stream.read() == content
    assert blobs.get_size(stored[0]) == size
    assert blobs.path(stored[0]).read_bytes() == content
    assert blobs.list_hashes() == [stored[0]]


def test_missing_blob_and_invalid_hash_are_reported(store):
    absent = compute_digest(b"absent")
    assert store.blobs.get_size(absent) is None
    assert not store.blobs.path(absent).exists()
    with pytest.raises(UnreadableFileError, check=lambda error: error.is_missing):
        store.blobs.open_blob(absent)
    for method in (store.blobs.get_size, store.blobs.open_blob, store.blobs.path):
        with pytest.raises(StoreError, match="not a SHA-256 hash"):
            method("sha256:../\0")


@pytest.mark.fault
def test_failed_blob_write_stores_nothing(store):
    class FailingStream(BytesIO):
        def read(self, size):
            return super().read(size) or 1 / 0

    with pytest.raises(ZeroDivisionError):
        store.blobs.put_blob(FailingStream(b"half"))
    assert store.blobs.list_hashes() == []


def test_table_rows_round_trip_across_batches(store):
    events = INITIAL_DATA_TABLES[0]
    rows = [(group, number, "kind", "{}") for group in "ab" for number in range(1, 131)]
    with store.begin_write(None) as queries:
        events.insert_rows(queries, rows)
        assert list(events.read_rows(queries)) == rows


def test_data_tables_cover_the_schema():
    created = {sql.split()[2] for sql in INITIAL_SCHEMA if sql.startswith("CREATE TABLE")}
    assert created == {"settings", *(table.name for table in INITIAL_DATA_TABLES)}
