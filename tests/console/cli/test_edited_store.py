"""Commands on a store whose rows were edited with sqlite3, as any agent could edit them.

MISSIONDECK_EDITS sets the number of random edits.
"""

import io
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, redirect_stdout
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from missiondeck.bridge.adopt import adopt
from missiondeck.bridge.mission_receipts import get_receipts_directory
from missiondeck.missions.protocol import ids
from missiondeck.missions.storage import migrations
from missiondeck_console.cli.main import main
from tests.support.acp import build_folder
from tests.support.fuzzing import mutate_json
from tests.support.missions import PASSPHRASE, WorkspaceFixture, write_fast_owner_key
from tests.support.programs import MISSIONDECK
from tests.support.tampering import delete_checkpoints

pytestmark = pytest.mark.fault

EDIT_COUNT = int(os.environ.get("MISSIONDECK_EDITS", 20))
INVALID_CELLS = st.sampled_from(["x", "null", "[]", "approved", b"\xff", b"{}", -1, 1.5])


@pytest.fixture
def run_command(harness, monkeypatch):
    """Run a command in this process. Return its exit code and JSON, and fail if it crashes."""
    monkeypatch.chdir(harness.root)

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["missiondeck", *arguments, "--json"])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(PASSPHRASE.encode())))
        with redirect_stdout(io.StringIO()) as output, pytest.raises(SystemExit) as exit_info:
            main()
        result = json.loads(output.getvalue())
        assert result.get("error", {}).get("code") != "INTERNAL", (arguments, result)
        return exit_info.value.code or 0, result

    return run_command


@dataclass
class StoreEdit:
    sql: str
    values: tuple


def open_database(harness):
    return closing(sqlite3.connect(harness.workspace.store.path, isolation_level=None))


def build_approve_arguments(harness, mission_id):
    submission = harness.get_mission(mission_id).submission
    hashes = (f"--artifact={item}" for item in submission.hashes)
    return [
        "approve",
        mission_id,
        f"--revision={submission.revision}",
        *hashes,
        "--passphrase-stdin",
    ]


@st.composite
def draw_edit(draw, database):
    # `records` is listed twice, because every reader starts from it.
    table = draw(
        st.sampled_from(
            [
                "records",
                "settings",
                *(item.name for item in migrations.STORE_FORMAT.get_data_tables()),
            ]
        )
    )
    cursor = database.execute(f"SELECT rowid, * FROM {table}")
    columns = [item[0] for item in cursor.description]
    row = dict(zip(columns, draw(st.sampled_from(cursor.fetchall())), strict=True))
    choice, where = draw(st.integers(0, 9)), f"WHERE rowid = {row['rowid']}"
    if choice == 9:
        return StoreEdit(f"DELETE FROM {table} {where}", ())
    if choice > 6 or table in ("settings", "texts"):
        column, value = draw(st.sampled_from(columns[1:])), draw(INVALID_CELLS)
    else:
        column, value = "body", json.dumps(draw(mutate_json(json.loads(row["body"]))))
    return StoreEdit(f"UPDATE OR REPLACE {table} SET {column} = ? {where}", (value,))


def test_random_edit_never_crashes_a_command_or_forges_an_approval(harness, run_command):
    approved_id = harness.create_submitted_mission()
    adopted_id = adopt(harness.owner, build_folder(harness.root / "talk"))
    harness.approve_mission(approved_id)
    run_command("agent", "register", "boss")
    live_id = harness.create_mission(coordinator="boss")
    harness.owner.post_message(live_id, "Take care")
    run_command("agent", "next", "--as=boss")
    reviews = {
        mission_id: run_command("review", mission_id) for mission_id in (approved_id, adopted_id)
    }
    commands = [
        *(["mission", verb, live_id] for verb in ("show", "events", "messages")),
        *(["agent", verb, live_id] for verb in ("show", "events", "messages")),
        ["agent", "agents"],
        ["record", approved_id],
        build_approve_arguments(harness, adopted_id),
        ["sync"],
    ]
    assert [exit_code for exit_code, _ in reviews.values()] == [0, 0]
    assert run_command("audit") == (0, {"findings": []})
    with open_database(harness) as database, closing(sqlite3.connect(":memory:")) as original:
        database.backup(original)
        assert [run_command(*command)[0] for command in commands] == [0] * len(commands)

        @settings(max_examples=EDIT_COUNT)
        @given(draw_edit(original))
        def check_example(edit):
            original.backup(database)
            delete_checkpoints(harness)  # Otherwise, the line above is a rollback.
            shutil.rmtree(get_receipts_directory(harness.workspace), ignore_errors=True)
            database.execute(edit.sql, edit.values)
            exit_code, status = run_command("status")
            assert exit_code == 0
            approved_ids = {row["id"] for row in status["missions"] if row["state"] == "approved"}
            assert approved_ids <= {approved_id}
            exit_code, report = run_command("audit")
            is_intact = report == {"findings": []}
            assert exit_code == (0 if is_intact else 2)
            for mission_id, expected in reviews.items():
                exit_code, result = run_command("review", mission_id)
                assert exit_code == (2 if "error" in result else 0)
                # An edit that changes a review must be one that audit reports.
                assert (exit_code, result) == expected or not is_intact
            assert run_command("review", "an unknown title")[0] == 2
            # These exit codes depend on the edit; `run_command` rejects a crash.
            for command in (["check"], ["agent", "next", "--as=boss"]):
                run_command(*command)
            for command in commands:
                exit_code, result = run_command(*command)
                is_failure = "error" in result or (
                    command == ["sync"] and any(row["error"] for row in result["missions"])
                )
                # `sync` exits with 1 if it updated only some Missions, or cannot write a copy.
                is_partial_sync = command == ["sync"] and "error" not in result and exit_code == 1
                assert is_partial_sync or exit_code == (2 if is_failure else 0)

        check_example()


@pytest.mark.parametrize(
    ("kind", "json_path"), [("Mission", "$.objective"), ("WorkItem", "$.contract.goal")]
)
def test_edited_record_fails_review_approval_and_audit(harness, run_command, kind, json_path):
    mission_id = harness.create_submitted_mission()
    with open_database(harness) as database:
        sql = "UPDATE records SET body = json_set(body, ?, 'Edited') WHERE kind = ?"
        database.execute(sql, (json_path, kind))
    exit_code, result = run_command("review", mission_id)
    no_gos = {check["id"]: check["detail"] for check in result["checks"] if not check["go"]}
    assert exit_code == 0
    assert "does not match its Events" in no_gos.pop("integrity")
    assert no_gos == {"artifacts": "the store no longer matches the review record; run audit"}
    exit_code, result = run_command(*build_approve_arguments(harness, mission_id))
    assert (exit_code, result["error"]["code"]) == (2, "INVALID_STATE_TRANSITION")
    exit_code, report = run_command("audit")
    assert (exit_code, {finding["rule"] for finding in report["findings"]}) == (2, {"audit.state"})


@pytest.mark.parametrize(
    ("sql", "rule"),
    [
        (
            "UPDATE settings SET value = 'urn:missiondeck:human:eve' WHERE name = 'owner'",
            "settings",
        ),
        ("UPDATE settings SET value = 'AAAA' WHERE name = 'owner_key'", "settings"),
        ("UPDATE records SET label = 'approved' WHERE kind = 'Mission'", "state"),
        ("UPDATE events SET sequence = 'x' WHERE kind = 'artifact.published'", "row"),
    ],
)
def test_audit_finds_edits_outside_the_signed_documents(harness, run_command, sql, rule):
    harness.create_submitted_mission()
    with open_database(harness) as database:
        database.execute(sql)
    exit_code, report = run_command("audit")
    assert (exit_code, {item["rule"] for item in report["findings"]}) == (2, {f"audit.{rule}"})


def test_approval_by_another_key_is_reported_as_forged(harness, run_command, tmp_path):
    other = WorkspaceFixture(
        tmp_path / "other", key_file=write_fast_owner_key(tmp_path / "other key")
    )
    mission_id = other.create_submitted_mission()
    other.approve_mission(mission_id)
    with open_database(other) as other_database, open_database(harness) as database:
        other_database.backup(database)
    other.workspace.close()
    [row] = run_command("status")[1]["missions"]
    review = run_command("review", mission_id)[1]
    for result in (row, review):
        assert (result["state"], result["approval"]) == ("awaiting_approval", "forged")
    assert not review["go"]
    assert run_command("agent", "show", ids.get_tag(mission_id))[1]["state"] == "awaiting_approval"
    for command in (["check"], ["audit"], ["record", mission_id]):
        assert run_command(*command)[0] == 2


def test_exactly_one_concurrent_approve_succeeds(harness, run_command):
    command = [MISSIONDECK, *build_approve_arguments(harness, harness.create_submitted_mission())]
    processes = [subprocess.Popen(command, stdin=subprocess.PIPE, text=True) for _ in range(3)]
    for process in processes:
        process.stdin.write(PASSPHRASE)
    for process in processes:
        process.stdin.close()
    assert sorted(process.wait() for process in processes) == [0, 2, 2]
    assert run_command("audit") == (0, {"findings": []})
