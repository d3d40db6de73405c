import json
import os
import time
from datetime import UTC, datetime, timedelta

import pytest

from missiondeck.acp.steering import start_new_round
from missiondeck.common.settings import Settings
from missiondeck.errors import MissiondeckError
from missiondeck.projection.deck import Deck
from tests.support.acp import build_folder, make_review_text
from tests.support.decks import get_inbox_kinds, record_snapshots, take_snapshot
from tests.support.receipts import build_chain, build_receipt, build_status, encode_json


def compute_past_time(hours):
    return datetime.now(UTC) - timedelta(hours=hours)


async def test_rows_are_sorted_by_priority_then_by_longest_wait(tmp_path):
    build_folder(tmp_path / "done", "completed")
    build_folder(tmp_path / "running", "reviewing")
    build_folder(tmp_path / "slow", "reviewing", start=compute_past_time(2))
    build_folder(tmp_path / "slower", "reviewing", start=compute_past_time(5))
    build_folder(tmp_path / "broken", "reviewing").append_text("events.jsonl", "{\n")
    build_folder(tmp_path / "stopped", "blocked")
    (tmp_path / "ask.json").write_bytes(
        encode_json(build_receipt("ask", payload=build_status("needs_human")))
    )

    inbox = (await take_snapshot(tmp_path)).inbox

    assert [(row.kind, os.path.basename(row.subject)) for row in inbox] == [
        ("needs_human", "ask"),
        ("blocked", "stopped"),
        ("invalid", "broken"),
        ("stalled", "slower"),
        ("stalled", "slow"),
        ("running", "running"),
        ("completed", "done"),
    ]
    assert "legal opinion" in inbox[1].reason
    assert inbox[2].reason.startswith("events.jsonl:4: ")
    assert inbox[3].reason == "reviewing, waiting for billing, security"
    assert time.time() - inbox[3].since == pytest.approx(5 * 3600, abs=300)


async def test_stall_threshold_comes_from_settings(tmp_path):
    build_folder(tmp_path, "reviewing", start=compute_past_time(2))
    assert get_inbox_kinds(await take_snapshot(tmp_path, settings=Settings(stall_minutes=180))) == [
        "running"
    ]


async def test_stall_is_reported_without_a_file_change(tmp_path):
    build_folder(tmp_path, "reviewing")
    async with record_snapshots(tmp_path, settings=Settings(stall_minutes=0.03)) as recorder:
        assert get_inbox_kinds(
            await recorder.wait_until(lambda snapshot: snapshot.attention_rows)
        ) == ["stalled"]


async def test_unlogged_review_is_reported_only_after_the_grace_period(tmp_path):
    folder = build_folder(tmp_path, "reviewing")
    folder.append_text("review.md", make_review_text("security", folder.seq + 1, folder.ref))
    snapshot = await take_snapshot(tmp_path)
    assert (snapshot.folders[0].is_valid, get_inbox_kinds(snapshot)) == (False, ["running"])

    os.utime(tmp_path / "review.md", (time.time() - 300,) * 2)
    assert get_inbox_kinds(await take_snapshot(tmp_path)) == ["invalid"]


async def test_new_round_replaces_the_row_of_the_previous_round(tmp_path):
    second = start_new_round(build_folder(tmp_path / "a", "blocked"), "Ask legal first.")
    (row,) = (await take_snapshot(tmp_path)).inbox
    assert (row.subject, "no agent has joined" in row.reason) == (second, True)


async def test_a_broken_chain_is_one_row(tmp_path):
    (tmp_path / "log.jsonl").write_text("".join(json.dumps(r) + "\n" for r in build_chain(5)[1:]))
    snapshot = await take_snapshot(tmp_path)
    assert snapshot.receipts == (0, 4, 0)
    assert [(row.kind, row.subject) for row in snapshot.inbox] == [("untrusted", "r0")]


async def test_many_completed_folders_collapse_into_one_row(tmp_path):
    for number in range(5):
        build_folder(tmp_path / str(number), "completed")
    (row,) = (await take_snapshot(tmp_path)).inbox
    assert (row.title, row.section, row.link) == ("5 completed collaborations", "done", None)


async def test_dismissal_survives_cache_deletion_and_ends_when_the_row_changes(tmp_path, home):
    folder = build_folder(tmp_path, "reviewing", start=compute_past_time(2))
    async with Deck([tmp_path]) as deck:
        deck.dismiss_row((await deck.refresh()).inbox[0])
    for file in home.glob("cache/projections/*"):
        file.unlink()
    assert [row.section for row in (await take_snapshot(tmp_path)).inbox] == ["hidden"]

    folder.log_blocked_event()
    assert [row.section for row in (await take_snapshot(tmp_path)).inbox] == ["needs_you"]


async def test_snooze_is_shared_between_decks_and_alerts_on_expiry(tmp_path):
    build_folder(tmp_path, "blocked")
    async with record_snapshots(tmp_path) as first, record_snapshots(tmp_path) as second:
        row = first.snapshots[-1].inbox[0]
        first.deck.snooze_row(row, 3600)
        await first.wait_until(lambda snapshot: not snapshot.attention_rows)
        await second.wait_until(lambda snapshot: not snapshot.attention_rows)
        first.deck.snooze_row(row, 0.1)
        await first.wait_until(lambda snapshot: snapshot.attention_rows)
        assert first.alert_kinds == ["blocked"]


async def test_dismissed_error_is_shown_again_when_it_recurs(tmp_path):
    parent, child = build_chain(2)
    (tmp_path / "child.json").write_bytes(encode_json(child))
    async with record_snapshots(tmp_path) as recorder:
        recorder.deck.dismiss_row(recorder.snapshots[-1].inbox[0])
        await recorder.wait_until(lambda snapshot: not snapshot.attention_rows)
        (tmp_path / "parent.json").write_bytes(encode_json(parent))
        await recorder.wait_until(lambda snapshot: not snapshot.inbox)
        (tmp_path / "parent.json").unlink()
        assert get_inbox_kinds(
            await recorder.wait_until(lambda snapshot: snapshot.attention_rows)
        ) == ["untrusted"]


async def test_rows_since_the_last_visit_are_new_and_refresh_is_not_a_visit(tmp_path):
    build_folder(tmp_path / "old", "blocked", start=compute_past_time(1))
    async with record_snapshots(tmp_path) as recorder:
        assert not recorder.snapshots[-1].inbox[0].is_new
    build_folder(tmp_path / "fresh", "blocked", start=compute_past_time(-1))
    for _ in range(2):
        assert [row.is_new for row in (await take_snapshot(tmp_path)).inbox] == [False, True]


async def test_alerts_fire_once_per_transition_and_not_for_existing_rows(tmp_path):
    build_folder(tmp_path / "old", "blocked")
    folder = build_folder(tmp_path / "a", "reviewing")
    other = build_folder(tmp_path / "b", "drafting")
    async with record_snapshots(tmp_path) as recorder:
        folder.log_blocked_event()
        await recorder.wait_until(lambda snapshot: len(snapshot.attention_rows) == 2)
        other.advance_to("completed")
        await recorder.wait_until(lambda snapshot: "completed" in get_inbox_kinds(snapshot))
        assert recorder.alert_kinds == ["blocked"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"format": 2}', "Upgrade missiondeck"),
        ("[", "damaged"),
        ('{"format": 1, "hidden": {"k": 1}, "visits": {}}', "'hidden' is not"),
        ('{"format": 1, "hidden": {}, "visits": {"k": "x"}}', "'visits' is not"),
    ],
)
@pytest.mark.fault
async def test_unreadable_marks_file_is_reported_and_preserved(tmp_path, home, content, cause):
    build_folder(tmp_path, "blocked")
    (home / "data").mkdir()
    (home / "data/inbox.json").write_text(content)
    async with record_snapshots(tmp_path) as recorder:
        (problem,) = recorder.snapshots[-1].problems
        assert cause in problem.message
        with pytest.raises(MissiondeckError, match=cause):
            recorder.deck.dismiss_row(recorder.snapshots[-1].inbox[0])
    assert (home / "data/inbox.json").read_text() == content
