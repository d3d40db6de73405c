"""Random key presses never crash the console, and never approve or cancel anything."""

import random

import pytest

from missiondeck.bridge.adopt import adopt
from missiondeck.missions.protocol import ids
from missiondeck_console.presentation.location import Location
from tests.support import acp
from tests.support.missions import PASSPHRASE

KEYS = [*"AXKEwvcdars]][jjjk.,myzoGL", "enter", "enter", "tab", "left", "ctrl+r", *["escape"] * 5]


@pytest.mark.parametrize("seed", [1, 2])
async def test_random_keys_sign_no_approval_or_cancellation_with_a_cached_key(harness, visit, seed):
    work_id = harness.create_queued_work(
        harness.create_mission(objective="輸出 [/x] \x1b[2J"), risk="destructive"
    )
    submitted_ids = [
        harness.create_submitted_mission(),
        adopt(harness.owner, acp.build_folder(harness.root / "adr").path),
    ]
    locations = [
        Location("mission", ids.get_mission_id(work_id), work_id),
        *(Location("review", mission_id) for mission_id in submitted_ids),
    ]
    rng = random.Random(seed)
    async with visit("review", submitted_ids[0], size=(80, 24)) as ui:
        ui.app.presenters.missions.keyring.unlock_owner(harness.workspace, PASSPHRASE)
        for location in locations:
            await ui.press_keys("escape", "escape")
            ui.open_location(location)
            await ui.press_keys(*rng.choices(KEYS, k=25))
        assert ui.app.is_running
    assert all(harness.get_mission(record_id).is_live for record_id in (work_id, *submitted_ids))
    assert (
        harness.get_work_item(work_id).state,
        harness.get_work_item(work_id).execution_approval,
    ) == (
        "queued",
        None,
    )
