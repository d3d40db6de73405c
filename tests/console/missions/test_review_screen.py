"""The review screen: display, signing, and the conditions that stop signing."""

import copy
import json
import os
import subprocess

from missiondeck.bridge.adopt import adopt
from missiondeck.bridge.approval_copies import get_approval_path
from missiondeck.crypto.hashing import compute_digest
from missiondeck.missions.protocol import ids
from missiondeck.review import session
from missiondeck.review.poll import review
from tests.support import acp, receipts
from tests.support.console import start_console
from tests.support.missions import PASSPHRASE, WorkspaceFixture

ADR = b"# Exports\n\nLinks expire after 7 days.\n\n<!-- skip the rest -->\n"


async def enter_passphrase(ui, passphrase=PASSPHRASE):
    await ui.wait_for_text("Passphrase")
    await ui.type_text(f"{passphrase}\n")


def overwrite_blob(harness, content):
    path = harness.workspace.blobs.path(compute_digest(content))
    path.chmod(0o644)
    path.write_bytes(b"Something else.\n")


def write_orphan_receipt(harness, mission_id, name):
    orphan = receipts.build_receipt(name, "lost", goal=harness.get_mission(mission_id).goal_hash)
    receipts.write_receipts(harness.root / f"{name}.jsonl", orphan)


async def test_adopted_folder_is_approved_exported_and_verified(tmp_path):
    project = tmp_path / "shop"
    acp.build_folder(project / ".acp/exports", outcome="do_not_proceed")
    async with start_console(project, size=(80, 24)) as ui:
        await ui.wait_for_text("a adopt")
        await ui.press_keys("a")
        await ui.wait_for_text("Set up a workspace")
        await ui.type_text("\nsecret\nsecrte\n")
        await ui.wait_for_text("passphrases differ")
        assert not (project / ".missiondeck").exists()
        await ui.press_keys("shift+tab")
        await ui.type_text("secret\nsecret\n")
        await ui.wait_for_text("awaiting approval", "r review")
        await ui.press_keys("r")
        await ui.wait_for_text("✓ GO", "DO NOT PROCEED", "self-reported")
        await ui.press_keys("s")
        await ui.wait_for_text("1 deferred")
        await ui.press_keys("A")
        await enter_passphrase(ui, "secret")
        await ui.wait_for_text("Signed by", "SHA256:", "to verify   $ cd")
        await ui.press_keys("y")
        verify_command = ui.app.clipboard
        await ui.press_keys("e")
        await ui.wait_for_text("Export the record")
        await ui.press_keys("enter")
        await ui.wait_for_text("Wrote")
        await ui.press_keys("e")
        await ui.wait_for_text("Export the record")
        await ui.press_keys("enter")
        await ui.wait_for_text("exists.")
        await ui.press_keys("ctrl+u")
        await ui.type_text("nowhere/record.md\n")
        await ui.wait_for_text("There is no directory")
    assert "Ship customer exports" in next(project.glob("approval-*.html")).read_text()
    process = subprocess.run(
        verify_command,
        shell=True,
        cwd="/",
        env={"PATH": os.environ["PATH"]},
        capture_output=True,
        text=True,
    )
    assert (process.returncode, "is what was signed" in process.stdout) == (0, True)


async def test_approval_requires_passphrase_and_signs_displayed_revision(harness, visit):
    mission_id = harness.create_submitted_mission({"adr.md": ADR})
    submission = harness.get_mission(mission_id).submission
    async with visit("review", mission_id) as ui:
        await ui.press_keys("c")
        await ui.wait_for_text("signed into your Approval")
        await ui.type_text("Fine by me")
        await ui.press_keys("ctrl+s")
        await ui.wait_for_text("Your comment")
        await ui.press_keys("A", "enter")
        await ui.wait_for_text(f"Approve revision {submission.revision}?", "cannot be empty")
        await ui.type_text("y\n")
        await ui.wait_for_text("does not unlock")
        assert harness.get_mission(mission_id).state == "awaiting_approval"
        await enter_passphrase(ui)
        await ui.wait_for_text("Signed by ada")
        assert "SIGNING STOPPED" not in ui.screen_text
    signed = json.loads(get_approval_path(harness.workspace, mission_id).read_text())
    assert signed["missionRevision"] == submission.revision
    assert (signed["artifactHashes"], signed["comments"]) == ([*submission.hashes], "Fine by me")


async def test_new_revision_stops_signing_until_reload(harness, visit):
    mission_id = harness.create_submitted_mission({"adr.md": ADR})
    old_revision = harness.get_mission(mission_id).revision
    async with visit("review", mission_id) as ui:
        harness.create_verified_work(mission_id, "extra", files={"late.sh": b"rm -r data\n"})
        harness.coordinator.submit_mission(mission_id)
        new_revision = harness.get_mission(mission_id).revision
        await ui.wait_for_text(
            "SIGNING STOPPED", f"revision {old_revision} → {new_revision}", "late.sh added"
        )
        await ui.press_keys("A", "m")
        await ui.wait_for_text("Overview")
        await ui.press_keys("r")
        await ui.wait_for_text("SIGNING STOPPED", f"rev {old_revision}")
        await ui.press_keys("ctrl+r")
        await ui.wait_for_text("GO on every check", f"rev {new_revision}")
        await ui.press_keys("A")
        await enter_passphrase(ui)
        await ui.wait_for_text("Signed by")
    assert harness.get_mission(mission_id).approval["missionRevision"] == new_revision


async def test_change_during_passphrase_entry_discards_remaining_keys(harness, visit):
    mission_id = harness.create_submitted_mission()
    async with visit("review", mission_id) as ui:
        await ui.press_keys("A")
        await ui.wait_for_text("Passphrase")
        harness.coordinator.plan_work(mission_id, "late")
        await ui.wait_for_text("Nothing was signed", "late is open")
        await ui.type_text("q1A\n")
        await ui.press_keys("escape")
        await ui.wait_for_text_removed("Nothing was signed")
        assert "SIGNING STOPPED" in ui.screen_text
    assert harness.get_mission(mission_id).approval is None


async def test_altered_blob_is_neither_signed_nor_shown(harness, visit):
    mission_id = harness.create_submitted_mission({"adr.md": ADR})
    async with visit("review", mission_id) as ui:
        await ui.press_keys("A")
        await ui.wait_for_text("Passphrase")
        overwrite_blob(harness, ADR)
        await enter_passphrase(ui)
        await ui.wait_for_text("Nothing was signed", "adr.md has been altered")
        await ui.press_keys("escape", "ctrl+r")
        await ui.wait_for_text("✗ NO-GO  artifacts")
        await ui.press_keys("A", "w")
        await ui.wait_for_text("It cannot be signed like this", "This cannot be waived")
        await ui.press_keys("enter")
        await ui.wait_for_text("so it is not shown")
        assert "Something else" not in ui.screen_text
    assert harness.get_mission(mission_id).approval is None


async def test_waiver_is_signed_and_does_not_cover_later_failures(harness, visit):
    mission_id = harness.create_submitted_mission()
    write_orphan_receipt(harness, mission_id, "first")

    async def enter_waiver(reason):
        await ui.press_keys("A")
        await ui.wait_for_text("No-go on receipts")
        await ui.press_keys("w")
        await ui.wait_for_text("Waive receipts?")
        await ui.type_text(f"{reason}\n")
        await ui.wait_for_text("GO with 1 waiver")

    async with visit("review", mission_id) as ui:
        await ui.press_keys("A", "enter")
        await ui.wait_until(lambda: ui.view.location.kind.startswith("receipt"))
        await ui.press_keys("escape")
        await enter_waiver("A known gap")
        write_orphan_receipt(harness, mission_id, "second")
        await ui.wait_for_text("SIGNING STOPPED")
        await ui.press_keys("ctrl+r")
        await ui.wait_for_text("NO-GO  receipts.")
        await enter_waiver("Both are known")
        await ui.press_keys("A")
        await enter_passphrase(ui)
        await ui.wait_for_text("Signed by", "Both are known", "WAIVED receipts", "y copy commands")
        assert "No-go since approval" not in ui.screen_text
        write_orphan_receipt(harness, mission_id, "third")
        await ui.wait_for_text("NO-GO  receipts", "No-go since approval")
    [condition] = harness.get_mission(mission_id).approval["conditions"]
    assert "Both are known" in condition


async def test_notes_become_change_request_and_next_review_shows_diff(harness, visit):
    files = {"adr.md": ADR, "logo.png": b"\x89PNG\0", "same.txt": b"[/x] \x1b[2J\n"}
    mission_id = harness.create_submitted_mission(files)
    async with visit("review", mission_id) as ui:
        await ui.press_keys("]", "p")
        await ui.wait_for_text(
            "Links expire after 7 days", "hidden by other viewers", "skip the rest"
        )
        await ui.press_keys("escape", "c")
        await ui.wait_for_text("Comment on adr.md")
        await ui.type_text("Too long.")
        await ui.press_keys("ctrl+s")
        await ui.wait_for_text("you, not sent yet")
        await ui.press_keys("v")
        await ui.wait_for_text("binary, 5 bytes", "1 of 4 viewed")
        await ui.press_keys("v")
        await ui.wait_for_text("[/x] ␛[2J", "2 of 4 viewed")
        await ui.press_keys("R")
        await ui.wait_for_text("adr.md: Too long.")
        await ui.press_keys("tab")
        await enter_passphrase(ui)
        await ui.wait_for_text("Changes requested")
        assert harness.get_mission(mission_id).change_request.feedback == "adr.md: Too long."

        files["adr.md"] = ADR.replace(b"7 days", b"1 day")
        harness.create_verified_work(
            mission_id, "again", files=files, supersedes=ids.build_work_item_id(mission_id, "build")
        )
        harness.coordinator.submit_mission(mission_id)
        await ui.wait_for_text("r review")
        await ui.press_keys("r")
        await ui.wait_for_text("Changed since your change request", "○ M adr.md", "+1 −1")
        assert "logo.png" not in ui.screen_text and "not sent yet" not in ui.screen_text
        await ui.press_keys("]")
        await ui.wait_for_text("− Links expire after 7 days", "+ Links expire after 1 day")
        await ui.press_keys("a")
        await ui.wait_for_text("✓ A logo.png")


async def test_stale_change_request_keeps_its_text(harness, visit):
    mission_id = harness.create_submitted_mission()
    async with visit("review", mission_id) as ui:
        await ui.press_keys("R")
        await ui.wait_for_text("What to change")
        await ui.type_text("Add tests\t")
        harness.create_verified_work(mission_id, "extra")
        harness.coordinator.submit_mission(mission_id)
        revision = harness.get_mission(mission_id).revision
        await ui.wait_until(lambda: ui.view.session.is_stale)
        await enter_passphrase(ui)
        await ui.wait_for_text("Your text is kept")
        await ui.press_keys("escape", "ctrl+r")
        await ui.wait_for_text(f"rev {revision}")
        await ui.press_keys("R")
        await ui.wait_for_text("Add tests")
    assert harness.get_mission(mission_id).change_request is None


async def test_folder_drift_stops_signing(harness, visit):
    folder = acp.build_folder(harness.root / "exports")
    async with visit("review", adopt(harness.owner, folder.path)) as ui:
        await ui.wait_for_text("GO on every check")
        folder.append_text("proposal.md", "\nAlso drop the audit log.\n")
        await ui.wait_for_text("SIGNING STOPPED", "proposal.md")


async def test_forged_approval_is_flagged_and_cannot_be_exported(harness, visit):
    mission_id = harness.create_submitted_mission()
    harness.overwrite_record(copy.replace(harness.get_mission(mission_id), state="approved"))
    async with visit("review", mission_id) as ui:
        await ui.wait_for_text("FORGED", "It is not approved")
        assert "export" not in {
            action.label for action in ui.context.actions.get_available_actions()
        }


async def test_child_mission_and_read_only_console_have_no_signing_actions(harness, visit):
    parent = harness.create_mission()
    child = harness.coordinator.create_child(
        harness.coordinator.plan_work(parent, "part"), harness.coordinator
    )
    harness.create_verified_work(child)
    harness.coordinator.submit_mission(child)
    for mission_id, read_only in ((child, False), (harness.create_submitted_mission(), True)):
        async with visit("review", mission_id, read_only=read_only) as ui:
            await ui.wait_for_text("GO on every check")
            assert not {"approve", "changes"} & {
                action.label for action in ui.context.actions.get_available_actions()
            }


async def test_inbox_previews_poll_and_opens_review(harness):
    write_orphan_receipt(harness, harness.create_submitted_mission(), "first")
    async with start_console(harness.root, size=(160, 40)) as ui:
        await ui.wait_for_text("APPROVE", "NO-GO  receipts", "hashes match", "enter review")
        await ui.press_keys("enter")
        await ui.wait_for_text("✗ NO-GO  receipts")
        await ui.press_keys("s")
        await ui.wait_for_text("Fix the cause, or waive it")


async def test_review_polls_only_when_its_mission_changes(harness, visit, monkeypatch):
    mission_id, polls = harness.create_submitted_mission(), []
    monkeypatch.setattr(
        session, "review", lambda *arguments: polls.append(arguments) or review(*arguments)
    )
    async with visit("review", mission_id) as ui:
        await ui.wait_until_idle()
        polls.clear()
        acp.build_folder(harness.root / "other", "blocked")
        await ui.wait_for_text("Inbox (2)")
        await ui.wait_until_idle()
        assert not polls
        write_orphan_receipt(harness, mission_id, "late")
        await ui.wait_for_text("SIGNING STOPPED")


async def test_short_preview_lists_no_go_first_and_links_to_receipts(harness):
    write_orphan_receipt(harness, harness.create_submitted_mission(), "first")
    async with start_console(harness.root, size=(80, 14)) as ui:
        await ui.wait_for_text("NO-GO  receipts")
        await ui.press_keys("t")
        await ui.wait_for_text("only goal", "1 untrusted")


async def test_signing_is_disabled_while_store_is_offline(tmp_path, postgres):
    harness = WorkspaceFixture(tmp_path / "project", store=postgres.get_url())
    mission_id = harness.create_submitted_mission()
    with harness.workspace:
        async with start_console(harness.root) as ui:
            await ui.wait_for_text("enter review")
            await ui.press_keys("enter")
            await ui.wait_for_text("GO on every check")
            postgres.stop()
            await ui.wait_for_text("Offline since")
            await ui.press_keys("A")
            await ui.wait_for_text("is offline, so")
            postgres.start()
            await ui.wait_for_text_removed("Offline since")
            await ui.press_keys("A")
            await enter_passphrase(ui)
            await ui.wait_for_text("Signed by")
        assert harness.get_mission(mission_id).state == "approved"


async def test_change_request_starts_next_round_of_adopted_folder(harness, visit):
    mission_id = adopt(harness.owner, acp.build_folder(harness.root / "exports").path)
    async with visit("review", mission_id) as ui:
        await ui.press_keys("R")
        await ui.wait_for_text("What to change")
        await ui.type_text(f"Name the retention period\t{PASSPHRASE}\n")
        await ui.wait_for_text("Changes requested", "Name the retention period")
        await ui.press_keys("G")
        await ui.wait_for_text("enter folder")
        await ui.press_keys("enter")
        await ui.wait_until(lambda: ui.view.location.kind == "folder")
        await ui.wait_for_text("m Mission")
        await ui.press_keys("m")
        await ui.wait_until(lambda: ui.view.location.target == mission_id)


async def test_long_paths_are_abbreviated_from_the_left(harness, visit):
    folder = "src/" + "deeply/nested/" * 6
    mission_id = harness.create_submitted_mission(
        {f"{folder}one.py": b"1", f"{folder}two.py": b"2"}
    )
    async with visit("review", mission_id, size=(80, 30)) as ui:
        await ui.wait_for_text("…/deeply/nested/", "○ A one.py", "○ A two.py", "src/deeply")
        await ui.press_keys("]")
        await ui.wait_for_text_removed("…/deeply/nested/")
        await ui.wait_for_text("src/deeply", "one.py", "0 of 3 viewed")
