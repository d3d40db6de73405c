"""Detecting and reading the SDK's databases without modifying them."""

import json
import sqlite3
import traceback
from contextlib import closing

import pytest

from missiondeck.errors import MissiondeckError
from missiondeck.missions.errors import StoreError, StoreUnavailableError
from missiondeck.missions.interfaces import resolve_mission_id
from missiondeck.missions.sources import detect_source_address, open_source
from tests.support import acp, receipts
from tests.support.postgres import PASSWORD, PASSWORD_ROLE
from tests.support.sdk import STATE_TABLE, load_state_into_postgres


def snapshot_files(directory):
    files = (path for path in directory.iterdir() if path.is_file())
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def test_only_deployments_are_detected(deployment, tmp_path):
    acp.build_folder(tmp_path / "folder")
    receipts.write_receipts(tmp_path / "receipts.jsonl", receipts.build_receipt("one"))
    (tmp_path / "wrapped.jsonl").write_text(
        json.dumps({"payload": json.loads(deployment.build_wire_lines()[0])})
    )
    for name in ("folder", "folder/events.jsonl", "receipts.jsonl", "wrapped.jsonl", "absent"):
        assert open_source(tmp_path / name) is None
    assert detect_source_address(deployment.write_event_file()).kind == "events"
    assert detect_source_address(deployment.write_database()) == detect_source_address(
        f"sqlite+aiosqlite://{deployment.database}"
    )


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
def test_reading_modifies_and_creates_no_file(deployment, journal):
    with closing(sqlite3.connect(deployment.write_database())) as connection:
        connection.execute(f"PRAGMA journal_mode = {journal}")
    before = snapshot_files(deployment.directory)
    with open_source(deployment.database) as source:
        assert source.get_view("shop").mission.title == "Shop"
        assert snapshot_files(deployment.directory) == before
    assert snapshot_files(deployment.directory) == before


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
def test_write_is_detected(deployment, journal):
    with (
        closing(sqlite3.connect(deployment.write_database())) as writer,
        open_source(deployment.database) as source,
    ):
        writer.execute(f"PRAGMA journal_mode = {journal}")
        writer.execute(f"SELECT revision FROM {STATE_TABLE}").fetchall()
        monitor, versions = source.open_change_monitor(), source.get_mission_versions()
        assert not monitor.wait_for_change(0)
        deployment.post_message("shop", "Hello")
        deployment.write_database()
        assert monitor.wait_for_change(20) and source.get_mission_versions() != versions
        assert [message.text for message in source.list_messages("shop")] == ["Hello"]


def test_redacted_text_stays_hidden_after_a_correction(deployment):
    kept = deployment.post_message("shop", "tpyo")
    leaked = deployment.post_message("shop", "the key is hunter2")
    deployment.amend_message("shop", "corrected", kept, "typo")
    deployment.amend_message("shop", "redacted", leaked)
    deployment.amend_message("shop", "corrected", leaked, "no, hunter3")
    for source in map(open_source, (deployment.write_database(), deployment.write_event_file())):
        messages = source.list_messages("shop")
        assert [(entry.message.state, entry.text) for entry in messages] == [
            ("corrected", "typo"),
            ("redacted", None),
        ]
        assert "hunter" not in repr([messages, source.list_events("shop"), source.get_view("shop")])
        assert source.list_messages("shop", limit=1) == messages[1:]


@pytest.mark.parametrize(
    "damage", [{"status": "paused"}, {"deadline": "soon"}, {"owner": None}, {"budget": []}]
)
def test_malformed_mission_does_not_hide_others(deployment, damage):
    deployment.add_mission("odd").update(damage)
    deployment.state["missions"]["nothing"] = None
    deployment.state["workItems"]["stray"] = 7
    source = open_source(deployment.write_database())
    assert resolve_mission_id(source, "SHOP") == "shop"
    for name in ("odd", "nothing"):
        with pytest.raises(StoreError, match=f"Mission {name} cannot be shown"):
            source.get_view(name)


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        (f"DROP TABLE {STATE_TABLE}", "not a MissionWeave SDK database"),
        (f"DELETE FROM {STATE_TABLE}", "damaged state document"),
        (f"UPDATE {STATE_TABLE} SET document = '[1'", "damaged state document"),
    ],
)
def test_foreign_or_damaged_database_is_reported(deployment, sql, message):
    with closing(sqlite3.connect(deployment.write_database())) as connection, connection:
        connection.execute(sql)
    with pytest.raises(StoreError, match=message):
        open_source(deployment.database).get_mission_versions()


def test_postgres_source_reconnects_after_a_restart(deployment, postgres):
    load_state_into_postgres(postgres, json.dumps(deployment.state))
    url = postgres.get_url(f"{PASSWORD_ROLE}:{PASSWORD}").replace("://", "+asyncpg://")
    with open_source(url) as source:
        assert source.name == postgres.get_url(PASSWORD_ROLE)
        monitor = source.open_change_monitor()
        assert source.get_view("shop").event_count == 1
        postgres.stop()
        assert monitor.wait_for_change(20)
        with pytest.raises(StoreUnavailableError):
            source.get_view("shop")
        postgres.start()
        deployment.post_message("shop", "Back")
        load_state_into_postgres(postgres, json.dumps(deployment.state))
        assert monitor.wait_for_change(20) and source.get_view("shop").event_count == 2


def test_wrong_password_is_not_an_outage(postgres):
    with pytest.raises(StoreError, match="password authentication failed") as raised:
        open_source(postgres.get_url(f"{PASSWORD_ROLE}:wrong")).get_mission_versions()
    assert not isinstance(raised.value, StoreUnavailableError)


@pytest.mark.parametrize(
    "template",
    [
        "{role}:{secret}@{server}",
        "{role}:a@{secret}@{server}",
        "{role}:12/{secret}@{server}",
        "{role}:%zz{secret}@{server}",
        "{role}:a?{secret}@{server}",
        "{role}@{server}?password={secret}",
        "{role}@{server}?password=a&{secret}",
        "{role}@{server}?password=a@{secret}",
    ],
)
def test_errors_never_contain_the_password(postgres, template):
    server, secret = postgres.get_url().partition("@")[2], "sw0rd" + "fish"
    url = "postgresql://" + template.format(role=PASSWORD_ROLE, secret=secret, server=server)
    with pytest.raises(MissiondeckError) as raised:
        assert secret not in repr(detect_source_address(url))
        open_source(url).get_mission_versions()
    assert secret not in "".join(traceback.format_exception(raised.value))


def test_displayed_url_keeps_tls_parameters():
    url = "postgresql://deck@db.example.com/shop?sslmode=verify-full&sslrootcert=/ca.crt"
    assert detect_source_address(f"{url}&password=a&sslpassword=b").name == url
