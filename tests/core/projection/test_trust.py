import copy
import json
import shutil
import sqlite3
import zlib
from contextlib import closing

import pytest

from missiondeck.common.app_dirs import get_cache_directory, get_data_directory
from missiondeck.crypto.keys import PrivateKey
from missiondeck.crypto.trusted_keys import get_pin_path
from missiondeck.missions.owner import Owner
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.projection.check import check_paths
from missiondeck.projection.coverage import list_coverage_gaps
from missiondeck.projection.deck import Deck
from missiondeck.projection.inbox.protection import ProtectedRowError
from missiondeck.review.poll import review
from tests.support.decks import get_inbox_kinds, record_snapshots, take_snapshot
from tests.support.git import run_git
from tests.support.missions import PASSPHRASE, WorkspaceFixture
from tests.support.receipts import build_receipt, build_status, encode_json


def create_harness(root):
    root.mkdir(parents=True, exist_ok=True)
    return WorkspaceFixture(root)


def get_approve_row(snapshot):
    return next((row for row in snapshot.inbox if row.kind == "approve"), None)


def has_verdict(verdict):
    return lambda snapshot: getattr(get_approve_row(snapshot), "verdict", None) == verdict


def list_rules(*paths, **options):
    return [(entry.rule, entry.severity) for entry in check_paths(paths, **options).findings]


def write_status_receipt(harness, mission_id, state):
    receipt = build_receipt("status", payload=build_status(state))
    receipt["goal_hash"] = harness.get_mission(mission_id).goal_hash
    (path := harness.root / "status.json").write_bytes(encode_json(receipt))
    return path


async def test_workspace_below_the_root_is_followed_live(tmp_path):
    async with record_snapshots(tmp_path) as recorder:
        harness = create_harness(tmp_path / "code/shop")
        harness.create_submitted_mission()
        await recorder.wait_until(has_verdict("go"))
        harness.workspace.close()
        shutil.rmtree(tmp_path / "code")
        await recorder.wait_until(lambda snapshot: not (snapshot.missions or snapshot.problems))


async def test_cleaned_workspace_with_linked_worktrees_has_its_rows_once(tmp_path):
    (root := tmp_path / "shop").mkdir()
    run_git(root, "init")
    run_git(root, "commit", "--allow-empty", "-m", "Start")
    mission_id = WorkspaceFixture(root).create_submitted_mission()
    for name in ("a", "z"):
        run_git(root, "worktree", "add", str(tmp_path / name))
    run_git(root, "clean", "-ffdx")
    for paths in ([tmp_path], [tmp_path], [tmp_path / "a", tmp_path / "z"]):
        snapshot = await take_snapshot(*paths)
        assert ([row.subject for row in snapshot.inbox], snapshot.problems) == ([mission_id], ())
        assert check_paths(paths).mission_count == 1


async def test_verdict_equals_the_poll_and_is_not_cached(harness):
    mission_id = harness.create_submitted_mission()
    assert get_approve_row(await take_snapshot(harness.root)).reason == "GO"
    cached_row = get_approve_row(Deck([harness.root]).get_cached_snapshot())
    assert (cached_row.verdict, "GO" in cached_row.reason) == (None, False)
    harness.overwrite_blob(harness.get_mission(mission_id).submission.hashes[0], b"other")
    (check,) = (check for check in review(harness.workspace, mission_id).checks if not check.go)
    row = get_approve_row(await take_snapshot(harness.root))
    assert (row.verdict, check.detail in row.reason) == ("no_go", True)


async def test_verdict_covers_receipts_outside_the_root(harness):
    write_status_receipt(harness, harness.create_submitted_mission(), "failed")
    (harness.root / "below").mkdir()
    assert get_approve_row(await take_snapshot(harness.root / "below")).verdict == "no_go"


async def test_verdict_follows_files_and_receipts(harness):
    mission_id = harness.create_mission()
    (path := harness.root / "cli.py").write_text("print(1)\n")
    harness.create_verified_work(mission_id, files={"cli.py": path.read_bytes()})
    async with record_snapshots(harness.root) as recorder:
        harness.coordinator.submit_mission(mission_id)
        await recorder.wait_until(has_verdict("go"))
        path.write_text("print(2)\n")
        assert "cli.py" in get_approve_row(await recorder.wait_until(has_verdict("no_go"))).reason
        path.write_text("print(1)\n")
        await recorder.wait_until(has_verdict("go"))
        receipt_path = write_status_receipt(harness, mission_id, "failed")
        await recorder.wait_until(has_verdict("no_go"))
        receipt_path.unlink()
        await recorder.wait_until(has_verdict("go"))
        assert recorder.alert_kinds.count("approve") == 1


async def test_terminated_mission_is_hidden_only_with_the_owner_key(harness):
    mission_id = harness.create_submitted_mission()
    harness.coordinator.send_command(
        CommandKind.TERMINATE_MISSION, mission_id, {"reason": "giving up"}
    )
    async with Deck([harness.root]) as deck:
        (row,) = (await deck.refresh()).inbox
        assert (row.kind, row.reason.endswith("giving up")) == ("terminated", True)
        for key in (None, PrivateKey(bytes(32))):
            with pytest.raises(ProtectedRowError):
                deck.dismiss_row(row, key)
        deck.dismiss_row(row, Owner.unlock(deck.get_row_workspace(row), PASSPHRASE).signer.key)
    assert not (await take_snapshot(harness.root)).attention_rows


async def test_edited_marks_file_hides_no_protected_row(harness):
    harness.create_submitted_mission()
    write_status_receipt(harness, harness.create_mission(), "needs_human")
    forged_id = harness.create_submitted_mission()
    harness.overwrite_record(copy.replace(harness.get_mission(forged_id), state="approved"))
    async with Deck([harness.root]) as deck:
        snapshot = await deck.refresh()
        rows, row = snapshot.attention_rows, get_approve_row(snapshot)
        assert {"forged", "approve", "needs_human"} <= {row.kind for row in rows}
        with pytest.raises(ProtectedRowError):
            deck.dismiss_row(rows[0], harness.owner.signer.key)
        deck.snooze_row(row, 60, harness.owner.signer.key)
    path = get_data_directory() / "inbox.json"
    marks = json.loads(path.read_text())
    # The snooze's signature covers neither another row nor another expiry.
    marks["signatures"] = {entry.key: marks["signatures"][row.key] for entry in rows}
    marks["hidden"] = {entry.key: [entry.version, None] for entry in rows}
    path.write_text(json.dumps(marks))
    assert (await take_snapshot(harness.root)).attention_rows == rows


async def test_edited_cache_hides_no_row(harness):
    write_status_receipt(harness, harness.create_mission(), "needs_human")
    for _ in range(2):  # The second scan caches fingerprints that are old enough to be stable.
        await take_snapshot(harness.root)
    for path in get_cache_directory().glob("projections/*.db"):
        with closing(sqlite3.connect(path)) as connection, connection:
            for key, entry in connection.execute("SELECT key, entry FROM entries").fetchall():
                edited = entry.replace(b'"needs_you"', b'"hidden"')
                row = (key, edited, zlib.crc32(edited))
                connection.execute("REPLACE INTO entries VALUES (?, ?, ?)", row)
    attention_rows = (await take_snapshot(harness.root)).attention_rows
    assert [row.kind for row in attention_rows] == ["needs_human"]


async def test_unverifiable_approval_is_a_gap_and_a_warning(harness, monkeypatch, tmp_path_factory):
    harness.approve_mission(harness.create_submitted_mission())
    assert list_coverage_gaps(await take_snapshot(harness.root)) == list_rules(harness.root) == []
    monkeypatch.setenv("MISSIONDECK_HOME", str(tmp_path_factory.mktemp("ci")))
    assert list_coverage_gaps(await take_snapshot(harness.root)) == ["1 unverified Mission"]
    assert list_rules(harness.root) == [("mission.unverified", "warning")]


@pytest.mark.parametrize("content", [b"other", None])
async def test_check_rehashes_signed_artifacts_but_ignores_later_edits(harness, content):
    mission_id = harness.create_submitted_mission({"cli.py": b"print(1)\n"})
    harness.approve_mission(mission_id)
    (harness.root / "cli.py").write_text("print(2)\n")
    assert list_rules(harness.root) == get_inbox_kinds(await take_snapshot(harness.root)) == []
    harness.overwrite_blob(harness.get_mission(mission_id).submission.hashes[0], content)
    assert ("mission.artifact", "error") in list_rules(harness.root)


async def test_edited_mission_has_a_tampered_row_in_place_of_its_approve_row(harness):
    mission_id = harness.create_submitted_mission()
    async with record_snapshots(harness.root) as recorder:
        await recorder.wait_until(has_verdict("go"))
        harness.overwrite_record(copy.replace(harness.get_mission(mission_id), objective="Other"))
        snapshot = await recorder.wait_until(
            lambda snapshot: get_inbox_kinds(snapshot) == ["tampered"]
        )
    assert snapshot.inbox[0].hide_policy == "nobody"
    assert list_rules(harness.root) == [("mission.tampered", "error")]


async def test_vanished_mission_has_a_row_that_cannot_be_hidden(harness):
    group_id = harness.get_mission(harness.create_submitted_mission()).group_id
    for table in ("records", "events"):
        harness.execute_sql(f"DELETE FROM {table} WHERE group_id = ?", group_id)
    (row,) = (await take_snapshot(harness.root)).inbox
    assert (row.kind, row.hide_policy, row.link) == ("tampered", "nobody", None)
    assert ("mission.tampered", "error") in list_rules(harness.root)


async def test_deleted_workspace_is_a_problem_until_its_pin_is_deleted(tmp_path):
    harness = create_harness(tmp_path / "shop")
    harness.create_submitted_mission()
    harness.workspace.close()
    shutil.rmtree(harness.root / ".missiondeck")
    for path in (tmp_path, harness.root):
        assert list_coverage_gaps(await take_snapshot(path)) == ["1 problem"]
        assert list_rules(path) == [("mission.unreadable", "error")]
    get_pin_path(harness.root).unlink()
    assert list_rules(tmp_path) == []


async def test_verdict_follows_files_when_watchfiles_polls(harness, monkeypatch):
    monkeypatch.setenv("WATCHFILES_FORCE_POLLING", "1")
    async with record_snapshots(harness.root) as recorder:
        mission_id = harness.create_submitted_mission()
        await recorder.wait_until(has_verdict("go"))
        write_status_receipt(harness, mission_id, "failed")
        await recorder.wait_until(has_verdict("no_go"))
