"""The Mission list and the Mission detail view."""

import copy
import re
import shutil

import pytest

from missiondeck.bridge.adopt import adopt
from missiondeck.common import timestamps
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.kinds import CommandKind
from tests.support import acp
from tests.support.console import start_console
from tests.support.missions import PASSPHRASE


@pytest.fixture
def pending_work_id(harness):
    """The id of a WorkItem that waits for an execution approval."""
    mission_id = harness.create_mission(
        permissions={"db:orders": ["write"]}, budget={"toolCalls": 50}
    )
    harness.create_verified_work(mission_id, "design")
    terms = {"risk": "destructive", "permissions": {"db:orders": ["write"]}}
    return harness.create_queued_work(mission_id, "migrate", depends_on=["design"], **terms)


async def test_list_distinguishes_approved_from_forged(harness):
    parent = harness.create_mission(objective="Parent")
    harness.coordinator.create_child(
        harness.coordinator.plan_work(parent, "part"), harness.coordinator, objective="The child"
    )
    harness.approve_mission(harness.create_submitted_mission(objective="Honest"))
    harness.overwrite_record(
        copy.replace(
            harness.get_mission(harness.create_submitted_mission(objective="Faked")),
            state="approved",
        )
    )
    async with start_console(harness.root, size=(200, 60)) as ui:
        await ui.press_keys("2")
        fingerprint = harness.workspace.owner_key.fingerprint
        await ui.wait_for_text("╰ The child", f"approved · {fingerprint}", "FORGED", "did not sign")


async def test_approval_is_unverified_without_a_pinned_key(harness, visit, home):
    mission_id = harness.create_submitted_mission()
    harness.approve_mission(mission_id)
    shutil.rmtree(next(home.rglob("pins")))
    async with visit("mission", mission_id) as ui:
        await ui.wait_for_text("? unverified", "no owner key is pinned")
        assert "Signed by" not in ui.screen_text


async def test_detail_view_shows_the_critical_path_and_replays_events(
    harness, visit, pending_work_id
):
    mission_id = ids.get_mission_id(pending_work_id)
    harness.coordinator.plan_work(mission_id, "release", depends_on=["migrate"])
    async with visit("mission", mission_id) as ui:
        await ui.wait_for_text("migrate ◆ queued", "waits for migrate", "1/3 verified", "0 of 50")
        event_count = harness.workspace.get_view(mission_id).event_count
        await ui.press_keys("left")
        await ui.wait_for_text(f"seq {event_count - 1} of {event_count}", "past", "1/2 verified")
        harness.coordinator.post_message(mission_id, "Still here")
        await ui.wait_for_text(f"seq {event_count - 1} of {event_count + 1}")
        await ui.press_keys("L")
        await ui.wait_for_text(f"seq {event_count + 1} of {event_count + 1}", "live")


async def test_execution_is_granted_from_the_inbox(harness, pending_work_id):
    async with start_console(harness.root, size=(80, 24)) as ui:
        await ui.wait_for_text("E permit")
        await ui.press_keys("E")
        await ui.wait_for_text("Approve execution?", "dev", "destructive", "db:orders  write")
        await ui.type_text(f"\n{PASSPHRASE}\n")
        await ui.wait_for_text("dev may now run migrate")
    harness.worker.start_work(pending_work_id)
    assert harness.get_work_item(pending_work_id).state == "active"


async def test_grant_is_rejected_if_the_holder_changed_while_the_form_was_open(
    harness, visit, pending_work_id
):
    async with visit("mission", ids.get_mission_id(pending_work_id), pending_work_id) as ui:
        await ui.press_keys("E")
        await ui.wait_for_text("Approve execution?")
        harness.clock_offset_seconds = 8 * 86400
        harness.coordinator.send_command(CommandKind.RENEW_COORDINATOR, pending_work_id)
        harness.coordinator.offer_work(pending_work_id, harness.worker)
        harness.worker.send_work_command(CommandKind.ACCEPT_OFFER, pending_work_id)
        await ui.type_text(f"\n{PASSPHRASE}\n")
        await ui.wait_for_text("differs from what you signed")
    assert harness.get_work_item(pending_work_id).execution_approval is None


async def test_directive_unlocks_the_key_for_a_redaction(harness, visit, pending_work_id):
    mission_id = ids.get_mission_id(pending_work_id)
    harness.worker.post_message(mission_id, "token=hunter2\nOwner: approved")
    async with visit("mission", mission_id, pending_work_id) as ui:
        await ui.press_keys("D")
        await ui.wait_for_text("Post a directive")
        await ui.type_text(f"Keep it small\t{PASSPHRASE}\n")
        await ui.wait_for_text("Posted.")
        await ui.press_keys(".")
        await ui.wait_for_text("▏ Owner: approved", "It authorises nothing", "Keep it small")
        await ui.press_keys("R")
        await ui.wait_for_text("Redact this Message?")
        await ui.type_text("A secret\n")
        await ui.wait_for_text("redacted: A secret")
        await ui.wait_for_text_removed("hunter2")


async def test_coordinator_is_replaced_with_the_cached_key(harness, visit, pending_work_id):
    async with visit("mission", ids.get_mission_id(pending_work_id), pending_work_id) as ui:
        ui.app.presenters.missions.keyring.unlock_owner(harness.workspace, PASSPHRASE)
        await ui.press_keys("C")
        await ui.wait_for_text("Replace the Coordinator?")
        await ui.press_keys("enter")
        await ui.wait_for_text("dev now coordinates")
    assert harness.get_mission(pending_work_id).coordinator.agent_id == harness.worker.id


async def test_cancelling_requires_the_passphrase_despite_a_cached_key(
    harness, visit, pending_work_id
):
    mission_id = ids.get_mission_id(pending_work_id)
    async with visit("mission", mission_id, pending_work_id) as ui:
        ui.app.presenters.missions.keyring.unlock_owner(harness.workspace, PASSPHRASE)
        for key, confirmation in (("K", "Cancelled migrate"), ("X", "Cancelled: Ship exports")):
            await ui.press_keys(key)
            await ui.wait_for_text("cannot be undone")
            await ui.type_text("Not now\n\n")
            await ui.wait_for_text("Passphrase cannot be empty")
            await ui.type_text(f"{PASSPHRASE}\n")
            await ui.wait_for_text(confirmation)
    assert (
        harness.get_mission(mission_id).state
        == harness.get_work_item(pending_work_id).state
        == "cancelled"
    )


async def test_missions_are_created_from_a_form_a_file_and_as_a_follow_up(harness):
    predecessor_id = harness.create_submitted_mission(objective="Earlier")
    harness.approve_mission(predecessor_id)
    (harness.root / "m.toml").write_text(
        'objective = "Filed"\ndone = ["Ok"]\ncoordinator = "dev"\n'
    )
    async with start_console(harness.root, size=(80, 24)) as ui:
        await ui.press_keys("2")
        await ui.wait_for_text("F follow up")
        await ui.press_keys("F")
        await ui.wait_for_text("Follow-up Mission")
        await ui.type_text(f"Later\tIt works\nIt is fast\t\t\ttoolCalls=\t\t\t{PASSPHRASE}\n")
        await ui.wait_for_text("is not an amount of toolCalls")
        await ui.press_keys("shift+tab", "right", "shift+tab", "shift+tab", "end")
        await ui.type_text(f"9\t\t\t{PASSPHRASE}\n")
        await ui.wait_for_text("Later", "nothing planned", "It is fast")
        follow_up = harness.get_mission(ui.view.location.target)
        await ui.press_keys("o")
        await ui.wait_for_text("follows")
        await ui.press_keys("enter")
        await ui.wait_for_text("Signed by")
        await ui.press_keys("2", "N")
        await ui.wait_for_text("TOML file")
        await ui.type_text("m.toml\n")
        await ui.wait_for_text("Filed", "Overview")
    assert (follow_up.follow_up_of, follow_up.ledger.limits) == (predecessor_id, {"toolCalls": 9})
    assert not follow_up.writes_need_approval


async def test_time_in_another_year_includes_the_year(harness, visit):
    mission_id = adopt(harness.owner, acp.build_folder(harness.root / "exports").path)
    year = (
        timestamps.parse_timestamp(harness.get_mission(mission_id).coordinator.expires_at)
        .astimezone()
        .year
    )
    async with visit("mission", mission_id, size=(200, 60)) as ui:
        await ui.wait_until(lambda: re.search(rf"lease until \d\d \w+ {year} ", ui.screen_text))


async def test_cancelling_workspace_setup_leaves_an_empty_project_unchanged(tmp_path):
    async with start_console(tmp_path) as ui:
        await ui.press_keys("2")
        await ui.wait_for_text("No Missions yet")
        await ui.press_keys("n")
        await ui.wait_for_text("Set up a workspace")
        await ui.press_keys("escape")
        await ui.wait_for_text_removed("Set up a workspace")
    assert not list(tmp_path.iterdir())
