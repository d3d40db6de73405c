"""Markup and control characters in any agent-written field are drawn as text in every view."""

import unicodedata

import pytest
from rich.cells import cell_len

from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck_console.presentation.location import Location
from tests.support import acp, receipts
from tests.support.console import HOSTILE_TEXT, start_console

pytestmark = pytest.mark.fault

LONG_TEXT = f"{HOSTILE_TEXT} {'x' * 1500}"
HOSTILE_FILENAME = "[blocking] \x1b[8m\u202e\n.md"
SCREEN_WIDTH = 140


def build_hostile_folder(root):
    folder = acp.build_folder(
        root / HOSTILE_FILENAME,
        "decision_review",
        objective=LONG_TEXT,
        participants=(HOSTILE_TEXT, "b"),
        gates=[LONG_TEXT],
    )
    folder.append_text(
        "proposal.md",
        f"\n# {HOSTILE_TEXT}\n\n[a]({HOSTILE_TEXT}) &#x202e; &#27;\n```{LONG_TEXT}\n{LONG_TEXT}",
    )
    folder.append_text("readiness.md", f"\n- [blocking] {LONG_TEXT}\n")
    return folder.log_blocked_event(LONG_TEXT)


def create_hostile_missions(harness):
    brief = {"objective": LONG_TEXT, "done": [HOSTILE_TEXT]}
    submitted_id = harness.create_submitted_mission(
        {"[blocking] 日本語.md": LONG_TEXT.encode()}, **brief
    )
    blocked_id = harness.create_mission(**brief)
    work_id = harness.create_active_work(blocked_id, goal=LONG_TEXT)
    harness.worker.post_message(blocked_id, LONG_TEXT)
    harness.worker.send_leased_command(
        CommandKind.BLOCK_WORK, work_id, reason=LONG_TEXT, checkpoint=LONG_TEXT
    )
    return submitted_id, blocked_id


def write_hostile_receipts(root):
    failure = {
        "triage": {"code": "a_unclassified_0123abcd", "cause": LONG_TEXT, "next_command": LONG_TEXT}
    }
    status = receipts.build_status("failed", goal=LONG_TEXT, changed=[LONG_TEXT], failure=failure)
    parent = receipts.build_receipt(
        HOSTILE_TEXT, producer=HOSTILE_TEXT, payload={"schema": HOSTILE_TEXT, LONG_TEXT: LONG_TEXT}
    )
    child = receipts.build_receipt(
        "second", parent, LONG_TEXT, producer=HOSTILE_TEXT, payload=status
    )
    receipts.write_receipts(root / f"{HOSTILE_FILENAME}.jsonl", parent, child)


async def test_every_view_draws_hostile_text_without_control_characters(harness):
    folder, (submitted_id, blocked_id) = (
        build_hostile_folder(harness.root),
        create_hostile_missions(harness),
    )
    write_hostile_receipts(harness.root)
    keys_by_location = {
        Location("inbox"): "s escape j j j j",
        Location("missions"): "j",
        Location("mission", blocked_id): "j K escape . R escape . left X escape",
        Location("review", submitted_id): "A escape R escape ] s c escape y",
        Location("collaborations"): "p escape N escape",
        Location("folder", str(folder)): "left . L s d . . .",
        Location("receipts"): "j p escape",
        Location("handoffs"): "",
        Location("triage"): "n",
        Location("search", "evil"): "",
    }
    async with start_console(harness.root, size=(SCREEN_WIDTH, 50)) as ui:
        for location, keys in keys_by_location.items():
            ui.open_location(location)
            await ui.wait_for_text("[/x][blocking]")
            for key in ["ctrl+l", *keys.split()]:
                await ui.press_keys(key)
                await ui.wait_until_idle()
                for row in ui.screen_text.split("\n"):
                    assert not {unicodedata.category(char) for char in row} & {"Cc", "Cf"}, row
                    assert cell_len(row) == SCREEN_WIDTH, row
