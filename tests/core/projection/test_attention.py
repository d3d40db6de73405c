"""The order and content of inbox rows, and the rules for stalls."""

import fcntl
import os
import time
from datetime import UTC, datetime, timedelta

import pytest

from missiondeck.acp.folder import read_folder
from missiondeck.acp.history.notices import find_stall_notices
from missiondeck.common.settings import Settings
from missiondeck.missions.domain.questions import QuestionContent
from missiondeck.missions.key_replacement import recover_key
from missiondeck.missions.presence import report_presence
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.service.question_texts import hash_question_content
from missiondeck.projection.deck import Deck
from missiondeck.runs.directory import RunDirectory
from missiondeck.runs.records import Run
from tests.support.acp import build_folder
from tests.support.busy_project import block_work, submit_mission
from tests.support.decks import get_inbox_kinds, record_snapshots, take_snapshot
from tests.support.missions import PASSPHRASE
from tests.support.programs import run_cli, run_cli_json


def send_heartbeat(harness, client, status="online", ttl_seconds=120):
    report_presence(
        harness.workspace, client.agent, client.session_epoch, status, 0, 0, ttl_seconds=ttl_seconds
    )


async def list_reasons(harness, **options):
    return [(row.kind, row.reason) for row in (await take_snapshot(harness.root, **options)).inbox]


async def test_order_includes_urgency_and_blocked_dependants(harness):
    submit_mission(harness, "Typo", {"a": b"a"}, urgency="routine")
    submit_mission(harness, "Feature", {"b": b"b"})
    block_work(harness, "Leaf", "No access")
    block_work(harness, "Trunk", "No access", dependant_count=3)
    submit_mission(harness, "Hotfix", {"c": b"c"}, urgency="critical")
    inbox = (await take_snapshot(harness.root)).inbox
    assert [(row.title, row.dependant_count) for row in inbox] == [
        ("Hotfix", 0),
        ("Trunk", 3),
        ("Leaf", 0),
        ("Feature", 0),
        ("Typo", 0),
    ]


async def test_blocked_work_inherits_the_urgency_of_dependants_and_parents(harness):
    mission_id, _ = block_work(harness, "Parent", "No access", urgency="routine")
    harness.coordinator.plan_work(mission_id, "ship", depends_on=["build"], urgency="high")
    parent_work_id = harness.create_active_work(mission_id, "part", urgency="critical")
    harness.coordinator.plan_work(mission_id, "announce", depends_on=["part"])
    child_id = harness.coordinator.create_child(parent_work_id, harness.coordinator)
    child_work_id = harness.create_active_work(child_id)
    harness.worker.send_leased_command(CommandKind.BLOCK_WORK, child_work_id, reason="No disk")
    inbox = (await take_snapshot(harness.root)).inbox
    assert [(row.title, row.urgency, row.dependant_count) for row in inbox] == [
        ("A part", "critical", 1),
        ("Parent", "high", 1),
    ]


def test_a_submission_has_its_size_risk_cost_and_project(harness):
    usage = {"financialMicrounits": 1_200_000, "modelTokens": 900}
    files = {"a.py": b"1\n2\n", "b.py": b"3\n"}
    submit_mission(harness, "Hotfix", files, usage, urgency="critical", risk="reversible")
    for _ in range(2):  # The second run starts from the cache.
        (row,) = run_cli_json("status", cwd=harness.root)["inbox"]
        assert (row["verdict"], row["urgency"], row["risk"]) == ("go", "critical", "reversible")
        assert row["size"] == {"files": 2, "added": 3, "removed": 0}
        assert row["cost"] == {"amount": 1.2, "currency": "USD", "tokens": 900}
        assert row["project"] == str(harness.root)
    assert "GO · critical · 2 files +3 · $1.20" in run_cli("status", cwd=harness.root).stdout


async def test_a_large_submission_has_only_a_file_count(harness):
    submit_mission(harness, "Data", {"data.csv": b"1,2\n" * 300_000})
    assert (await take_snapshot(harness.root)).inbox[0].size == (1, None, None)


async def test_a_mission_stalls_when_the_awaited_agent_is_offline(harness):
    harness.clock_offset_seconds = -120
    harness.create_active_work(harness.create_mission())
    send_heartbeat(harness, harness.worker)
    assert await list_reasons(harness) == [("running", "0/1 verified")]

    send_heartbeat(harness, harness.worker, "offline", 0)
    harness.clock_offset_seconds = 0
    send_heartbeat(harness, harness.coordinator)
    assert await list_reasons(harness) == [("stalled", "dev is offline · 0/1 verified")]


async def test_a_mission_stalls_without_progress_and_an_event_ends_the_stall(harness):
    harness.clock_offset_seconds = -120
    mission_id = harness.create_mission()
    harness.clock_offset_seconds = 0
    send_heartbeat(harness, harness.coordinator)
    settings = Settings(stall_minutes=1)
    assert await list_reasons(harness, settings=settings) == [
        ("stalled", "no progress · no WorkItems yet")
    ]
    harness.coordinator.plan_work(mission_id, "build")
    assert await list_reasons(harness, settings=settings) == [("running", "0/1 verified")]


async def test_a_mission_stall_alerts_without_any_write(harness):
    async with record_snapshots(harness.root, settings=Settings(stall_minutes=0.02)) as recorder:
        harness.create_mission(objective="Not started")
        harness.coordinator.plan_work(harness.create_mission(), "build")
        snapshot = await recorder.wait_until(lambda snapshot: snapshot.attention_rows)
        assert recorder.alert_kinds == ["stalled"]
        assert [row.title for row in snapshot.attention_rows] == ["Ship exports"]


async def test_a_mission_with_a_live_run_does_not_stall(harness):
    harness.clock_offset_seconds = -2400
    mission_id = harness.create_mission()
    runs = RunDirectory.from_workspace(harness.workspace)
    runs.create_directories()
    runs.write_run(Run("0000abcd", mission_id, "T", "solo", "lead", {}, "c", 0, 0, "running"))
    with runs.lock_path.open("wb") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        assert get_inbox_kinds(await take_snapshot(harness.root)) == ["running"]
    assert len((await take_snapshot(harness.root)).attention_rows) == 1


@pytest.mark.parametrize("name", ["proposal.md", "review.md"])
async def test_a_folder_does_not_stall_while_a_document_is_written(tmp_path, name):
    folder = build_folder(tmp_path, "reviewing", start=datetime.now(UTC) - timedelta(hours=2))
    for path in tmp_path.rglob("*"):
        os.utime(path, (time.time() - 3600,) * 2)
    assert get_inbox_kinds(await take_snapshot(tmp_path)) == ["stalled"]
    folder.append_text(name, "\n")
    assert "stalled" not in get_inbox_kinds(await take_snapshot(tmp_path))
    assert find_stall_notices(read_folder(tmp_path), 1800) == []
    assert find_stall_notices(read_folder(tmp_path), 1800, datetime.now(UTC) + timedelta(hours=1))


async def test_one_cause_has_one_row(harness):
    mission_id = harness.create_mission()
    base_id = harness.coordinator.plan_work(mission_id, "base")
    for name in ("a", "b", "c"):
        harness.coordinator.plan_work(mission_id, name, depends_on=["base"])
    harness.owner.cancel_work_item(base_id, "Unneeded")
    assert await list_reasons(harness) == [
        ("blocked", "a waits for base, which was cancelled (and 2 more)")
    ]


async def test_the_lapsed_leases_of_one_agent_have_one_row(harness):
    harness.clock_offset_seconds = -7200
    mission_id = harness.create_mission()
    for name in ("a", "b"):
        harness.create_active_work(mission_id, name)
    assert await list_reasons(harness) == [("lapsed", "the lease of dev on a lapsed (and 1 more)")]


@pytest.mark.parametrize("kind", [CommandKind.FAIL_WORK, CommandKind.BLOCK_WORK])
async def test_stopped_work_has_one_row(harness, kind):
    work_id = harness.create_active_work(harness.create_mission())
    harness.worker.send_leased_command(kind, work_id, reason="No disk")
    assert get_inbox_kinds(await take_snapshot(harness.root)) == ["blocked"]


async def test_a_question_replaces_the_row_of_its_blocked_work(harness):
    _, work_id = block_work(harness, "Asker", "No disk", dependant_count=2)
    salted_text, content_hash = hash_question_content(QuestionContent(text="Which disk?"))
    payload = {"contentHash": content_hash, "workItemId": work_id}
    harness.worker.send_command(CommandKind.ASK_QUESTION, work_id, payload, salted_text)
    (row,) = (await take_snapshot(harness.root)).inbox
    assert (row.kind, row.dependant_count) == ("needs_human", 2)


def test_a_key_recovery_has_a_row_that_only_the_owner_can_dismiss(harness):
    recover_key(harness.workspace, "a new passphrase")
    (row,) = run_cli_json("status", cwd=harness.root)["inbox"]
    assert (row["kind"], "--distrust" in row["reason"]) == ("key", True)
    dismiss = ["inbox", "dismiss", row["key"], "--passphrase-stdin"]
    assert run_cli(*dismiss, cwd=harness.root, stdin=PASSPHRASE).returncode == 2
    run_cli_json(*dismiss, cwd=harness.root, stdin="a new passphrase")
    assert run_cli_json("status", cwd=harness.root)["inbox"][0]["section"] == "hidden"


async def test_a_signed_mark_outlives_a_key_rotation(harness):
    harness.create_submitted_mission()
    async with Deck([harness.root]) as deck:
        deck.dismiss_row((await deck.refresh()).inbox[0], harness.owner.signer.key)
    passphrases = f"{PASSPHRASE}\na new passphrase\n"
    run_cli_json("key", "rotate", "--passphrase-stdin", cwd=harness.root, stdin=passphrases)
    assert [row.section for row in (await take_snapshot(harness.root)).inbox] == ["hidden"]
