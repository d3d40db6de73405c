"""Compares full frames with stored text. After a layout change, run with UPDATE_FRAMES=1."""

import os
import re
from pathlib import Path

import pytest

from missiondeck.missions.protocol import ids
from missiondeck_console.presentation.location import Location
from tests.support import acp, receipts
from tests.support.console import start_console

FRAMES_DIRECTORY = Path(__file__).with_name("frames")
FILES = {"adr.md": "# 輸出\n\nLinks expire\nafter 7 days.\n".encode(), "export.py": b"days = 7\n"}
# Times and hashes. Each has a fixed width, so masking it keeps the layout.
VOLATILE_TEXT_PATTERN = re.compile(
    r"\d\d [A-Z][a-z]{2} \d\d:\d\d(:\d\d)?|\b\d\d:\d\d\b|<1m|\b[0-9a-f]{8,}\b"
)


@pytest.mark.parametrize("size", [(80, 24), (120, 24)], ids=["narrow", "wide"])
async def test_main_views_match_the_stored_frames(harness, monkeypatch, size):
    monkeypatch.setenv("HOME", str(harness.root.parent))
    mission_id = harness.create_submitted_mission(FILES)
    acp.build_folder(harness.root / "queue", "blocked", objective="Move the queue 🚀")
    goal = harness.get_mission(mission_id).goal_hash
    receipts.write_receipts(
        harness.root / "a.json",
        receipts.build_receipt("late", "lost", goal=goal, emitted_at=harness.now()),
    )
    expected_texts = {
        Location("inbox"): "NO-GO",
        Location("review", mission_id): "days = 7",
        Location("mission", mission_id, ids.build_work_item_id(mission_id, "build")): "Do build",
        Location("receipt", "late"): "Parent lost",
    }
    frames = []
    async with start_console(harness.root, size=size) as ui:
        for location, expected_text in expected_texts.items():
            ui.open_location(location)
            await ui.wait_for_text(expected_text)
            await ui.wait_until_idle()
            frames.append(
                VOLATILE_TEXT_PATTERN.sub(lambda match: "·" * len(match[0]), ui.screen_text)
            )
    actual_frames = "".join(
        f"{row.rstrip()}\n" for frame in frames for row in [*frame.split("\n"), ""]
    )
    expected_path = FRAMES_DIRECTORY / f"{size[0]}x{size[1]}.txt"
    if os.environ.get("UPDATE_FRAMES"):
        expected_path.write_text(actual_frames, encoding="utf-8")
    assert actual_frames == expected_path.read_text(encoding="utf-8")
