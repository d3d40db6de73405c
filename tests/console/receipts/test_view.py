"""The Receipts tab, driven by key presses."""

import re

import pytest

from missiondeck.bridge.mission_receipts import MissionReceiptGenerator, get_receipts_directory
from missiondeck_console.presentation.lanes import compute_lane_layout
from missiondeck_console.presentation.location import Location
from tests.support.console import start_console
from tests.support.receipts import (
    OTHER_GOAL_HASH,
    PAYLOAD_SCHEMA,
    build_chain,
    build_receipt,
    build_status,
    write_receipts,
)


def get_selected_key(ui):
    rows = ui.view.rows
    return rows.selected_item and rows.selected_item.key


def render_lanes(parents):
    return [
        f"{row.left}{row.key}{row.right}" for row in compute_lane_layout(list(parents), parents)
    ]


def test_lanes_branch_and_merge():
    assert render_lanes({"a": "", "b": "a", "c": "a", "d": "bc"}) == ["a", "├─b", "c │", "d─╯"]


def test_leaf_is_not_drawn_above_an_unrelated_node():
    assert render_lanes({"a": "", "b": "a", "c": "a", "d": "a"}) == ["a", "├─b", "├───c", "d"]


@pytest.mark.parametrize("size", [(80, 24), (140, 40)])
async def test_editing_and_restoring_a_parent_updates_descendants(tmp_path, size):
    log = write_receipts(tmp_path / "log.jsonl", *build_chain(4))
    original = log.read_bytes()
    async with start_console(tmp_path, size=size) as ui:
        await ui.press_keys("4")
        await ui.wait_for_text("4 trusted", "Lineage")
        log.write_bytes(original.replace(b"step r1", b"Step r1"))
        await ui.wait_for_text("2 untrusted", "upstream, r2 → r1: digest mismatch")
        assert get_selected_key(ui) == "r3"
        await ui.press_keys("b")
        await ui.wait_for_text("Parent r1", "expected", "found", "✗ digest")
        assert get_selected_key(ui) == "r2"
        log.write_bytes(original)
        await ui.wait_for_text_removed("untrusted")
        await ui.wait_for_text_removed("mismatch")
        assert get_selected_key(ui) == "r2"


async def test_inbox_row_for_a_root_cause_opens_the_receipt(tmp_path):
    write_receipts(tmp_path / "log.jsonl", *build_chain(30)[1:])
    async with start_console(tmp_path) as ui:
        await ui.wait_for_text("r1 → r0: parent is missing", "Parent r0")
        assert len(ui.context.snapshot.attention_rows) == 1
        await ui.press_keys("enter")
        await ui.wait_for_text("Chains", "r0  missing")
        await ui.wait_until(lambda: get_selected_key(ui) == "r1")


async def test_filters_apply_and_opening_a_filtered_out_receipt_clears_them(tmp_path):
    other = build_receipt("elsewhere", "lost", goal=OTHER_GOAL_HASH, producer="tester")
    write_receipts(tmp_path / "log.jsonl", build_receipt("alone"), other)
    async with start_console(tmp_path) as ui:
        await ui.press_keys("4")
        await ui.wait_for_text("alone", "elsewhere")
        await ui.press_keys("t")
        await ui.wait_for_text("Filter by trust")
        await ui.press_keys("down", "enter")
        await ui.wait_for_text("only trust trusted")
        await ui.wait_for_text_removed("elsewhere")
        ui.open_location(Location("receipts", OTHER_GOAL_HASH))
        await ui.wait_for_text("only goal", "elsewhere")
        await ui.wait_for_text_removed("alone")
        ui.open_location(Location("receipt", "alone"))
        await ui.wait_until(lambda: get_selected_key(ui) == "alone")
        await ui.wait_for_text_removed("only")


async def test_arrow_keys_follow_edges_and_enter_zooms(tmp_path):
    write_receipts(tmp_path / "log.jsonl", *build_chain(20))
    async with start_console(tmp_path) as ui:
        await ui.press_keys("4")
        await ui.wait_for_text("more ancestors")
        await ui.press_keys("left")
        await ui.wait_until(lambda: get_selected_key(ui) == "r18")
        await ui.press_keys("right")
        await ui.wait_until(lambda: get_selected_key(ui) == "r19")
        await ui.press_keys("enter")
        await ui.wait_for_text_removed("more ancestors")
        await ui.press_keys("escape")
        await ui.wait_for_text("more ancestors")
        await ui.press_keys("down")
        assert get_selected_key(ui) == "r18"


async def test_status_text_is_sanitized(tmp_path):
    remaining_items = [{"item": "[/x] docs\x1b[2J", "next_command": "make docs"}]
    payload = build_status(
        "continuing", not_done=remaining_items, verified=build_status("done")["verified"]
    )
    write_receipts(tmp_path / "r.json", build_receipt("r", payload=payload))
    async with start_console(tmp_path) as ui:
        await ui.press_keys("4")
        await ui.wait_for_text(
            "Agent status", "pytest → 12 passed", "not done", "[/x] docs␛[2J → make docs"
        )


async def test_handoff_row_filters_by_child_producer(tmp_path):
    write_receipts(
        tmp_path / "log.jsonl",
        build_receipt("built"),
        build_receipt("tested", "built", producer="tester"),
    )
    async with start_console(tmp_path) as ui:
        await ui.press_keys("4", "h")
        await ui.wait_for_text(f"{PAYLOAD_SCHEMA} ─▶ tester")
        await ui.press_keys("enter")
        await ui.wait_for_text("only producer tester")


async def test_recurring_code_entry_can_be_copied(tmp_path):
    write_receipts(tmp_path / "log.jsonl", *build_chain(2, payload=build_status("failed")))
    async with start_console(tmp_path) as ui:
        await ui.press_keys("4", "c")
        await ui.wait_for_text("promote or alias", "×2")
        await ui.press_keys("e")
        assert '"match": ["disk is full"]' in ui.app.clipboard


async def test_empty_project_shows_the_emit_hint(tmp_path):
    async with start_console(tmp_path) as ui:
        await ui.press_keys("4")
        await ui.wait_for_text("missiondeck receipts emit")


async def test_generated_receipts_are_grouped_by_mission_and_link_to_it(harness):
    mission_id = harness.create_submitted_mission()
    write_receipts(harness.root / "other.json", build_receipt("unrelated"))
    async with start_console(harness.root, read_only=True) as ui:
        await ui.wait_until(lambda: ui.context.snapshot.missions)
        ui.open_location(Location("receipts", harness.get_mission(mission_id).goal_hash))
        await ui.wait_for_text("only goal", "Ship exports ─", "dispatch-")
        assert "unrelated" not in ui.screen_text
        await ui.press_keys("m")
        await ui.wait_until(lambda: ui.view.location[:2] == ("mission", mission_id), 5)


async def test_edited_generated_file_is_reported_with_its_broken_edge(harness):
    MissionReceiptGenerator(harness.workspace).write_files(harness.create_submitted_mission())
    path = next(get_receipts_directory(harness.workspace).rglob("dispatch-*.json"))
    original = path.read_bytes()
    async with start_console(harness.root, read_only=True, size=(240, 50)) as ui:
        await ui.press_keys("4")
        await ui.wait_for_text("4 trusted")
        path.write_bytes(original.replace(b"offer", b"0ffer"))
        await ui.wait_for_text("4 untrusted", f"→ {path.stem}@", "digest mismatch", path.name)
        path.write_bytes(original)
        await ui.wait_for_text_removed("untrusted")


async def test_edge_table_does_not_wrap_in_a_narrow_pane(tmp_path):
    parent, child = build_chain(2)
    write_receipts(tmp_path / "log.jsonl", parent | {"emitted_at": "2026-01-01T00:00:00Z"}, child)
    async with start_console(tmp_path, size=(104, 34)) as ui:
        await ui.press_keys("4")
        await ui.wait_for_text("✗ digest")
        assert re.search(r"✗ digest +[0-9a-f]{12}… +[0-9a-f]{12}…", ui.screen_text)
