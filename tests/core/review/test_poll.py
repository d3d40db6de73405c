import copy
import json
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from missiondeck.bridge.adopt import adopt
from missiondeck.bridge.follow import sync
from missiondeck.bridge.mission_receipts import MissionReceiptGenerator, get_receipts_directory
from missiondeck.common import timestamps
from missiondeck.missions.audit import audit
from missiondeck.missions.protocol import ids
from missiondeck.review.poll import diff_reviews, list_changes_since_request, review
from missiondeck.review.record.export import export_record
from missiondeck.review.signoff import approve
from tests.support import receipts
from tests.support.acp import build_folder
from tests.support.missions import RawAgentClient, expect_rejection


def get_no_gos(harness, mission_id):
    return {
        check.name: check for check in review(harness.workspace, mission_id).checks if not check.go
    }


def approve_current_review(harness, mission_id, waivers=None):
    reviewed = review(harness.workspace, mission_id)
    return approve(harness.owner, mission_id, reviewed.revision, reviewed.hashes, waivers)


def test_completed_mission_is_approved_without_conditions(harness):
    assert approve_current_review(harness, harness.create_submitted_mission())["conditions"] == []


def test_folder_drift_cannot_be_waived(harness):
    folder = build_folder(harness.root / "talk")
    mission_id = adopt(harness.owner, folder)
    folder.append_text("conclusion.md", " ")
    with expect_rejection("INVALID_STATE_TRANSITION", "conclusion.md changed"):
        approve_current_review(
            harness, mission_id, {get_no_gos(harness, mission_id)["talk"].id: "It is only a space"}
        )


def test_do_not_proceed_outcome_is_go(harness):
    mission_id = adopt(harness.owner, build_folder(harness.root / "talk", outcome="do_not_proceed"))
    result = review(harness.workspace, mission_id)
    assert result.go
    assert any("[do_not_proceed]" in check.detail for check in result.checks)


def test_dropped_gates_require_waivers(harness):
    folder = build_folder(harness.root / "talk", "drafting", version=1, gates=("Easy", "Hard"))
    mission_id = adopt(harness.owner, folder)
    folder.advance_to("completed").update_protocol(completionGates=["Easy"])
    sync(harness.workspace)
    no_gos = get_no_gos(harness, mission_id)
    assert set(no_gos) == {"gates", "criteria"}
    with expect_rejection("APPROVAL_REQUIRED", "--waive"):
        approve_current_review(harness, mission_id)
    approval = approve_current_review(
        harness, mission_id, {check.id: "Agreed in standup" for check in no_gos.values()}
    )
    assert all("Agreed in standup" in text and "Hard" in text for text in approval["conditions"])


def test_missed_deadline_is_waivable(harness):
    mission_id = harness.create_submitted_mission(
        deadline=timestamps.add_seconds(harness.now(), 60)
    )
    harness.clock_offset_seconds += 61
    assert get_no_gos(harness, mission_id)["deadline"].waivable


def test_edited_receipt_is_no_go_until_restored(harness):
    mission_id = harness.create_submitted_mission()
    MissionReceiptGenerator(harness.workspace).write_files(mission_id)
    path = next(get_receipts_directory(harness.workspace).rglob("dispatch-*.json"))
    original = path.read_bytes()
    path.write_bytes(original.replace(b"offer", b"0ffer"))
    assert "dispatch" in get_no_gos(harness, mission_id)["receipts"].detail
    path.write_bytes(original)
    assert get_no_gos(harness, mission_id) == {}


def test_waiver_does_not_cover_later_failures(harness):
    mission_id = harness.create_submitted_mission()
    goal = harness.get_mission(mission_id).goal_hash
    escalation = receipts.build_receipt(
        "escalation", payload=receipts.build_status("needs_human"), goal=goal
    )
    receipts.write_receipts(harness.root / "escalation.json", escalation)
    receipts.write_receipts(
        harness.root / "unrelated.json", receipts.build_receipt("other", "absent")
    )
    waiver = {get_no_gos(harness, mission_id)["receipts"].id: "The token was renewed"}
    orphan = receipts.write_receipts(
        harness.root / "orphan.json", receipts.build_receipt("late", "gone", goal=goal)
    )
    with expect_rejection("APPROVAL_REQUIRED"):
        approve_current_review(harness, mission_id, waiver)
    orphan.unlink()
    assert (
        "The token was renewed"
        in approve_current_review(harness, mission_id, waiver)["conditions"][0]
    )


def test_approved_child_receipts_are_checked_for_root(harness):
    root, child_coordinator = harness.create_mission(), RawAgentClient(harness, "deputy")
    child = harness.coordinator.create_child(
        harness.coordinator.plan_work(root, "part", covers=["done-1"]), child_coordinator
    )
    harness.create_verified_work(child, lead=child_coordinator)
    child_coordinator.submit_mission(child)
    assert "children" in get_no_gos(harness, root)
    harness.coordinator.approve_mission(child)
    harness.coordinator.submit_mission(root)
    assert get_no_gos(harness, root) == {}
    broken = receipts.build_receipt("late", "gone", goal=harness.get_mission(child).goal_hash)
    receipts.write_receipts(harness.root / "late.json", broken)
    assert set(get_no_gos(harness, root)) == {"receipts"}


def test_changes_since_request_list_only_changed_files(harness):
    mission_id = harness.create_submitted_mission(
        files={"a.md": b"one\n", "b.md": b"same\n", "c.md": b"gone\n"}
    )
    reviewed = review(harness.workspace, mission_id)
    harness.owner.request_changes(mission_id, reviewed.revision, "a.md: Say two")
    files = {"a.md": b"two\n", "b.md": b"same\n"}
    harness.create_verified_work(
        mission_id,
        "again",
        files=files,
        remove=["c.md"],
        supersedes=ids.build_work_item_id(mission_id, "build"),
    )
    harness.coordinator.submit_mission(mission_id)
    current = review(harness.workspace, mission_id)
    changes = list_changes_since_request(current)
    assert current.view.mission.change_request.feedback == "a.md: Say two"
    assert [change[:2] for change in changes] == [("modified", "a.md"), ("removed", "c.md")]
    assert "a.md modified" in diff_reviews(reviewed, current)
    assert diff_reviews(current, review(harness.workspace, mission_id)) == []


@pytest.mark.parametrize("export_format", ["html", "markdown"])
def test_exported_record_escapes_agent_text(harness, export_format):
    name = "<script>x</script> [a](https://example.com) ![i](x) | `c`\n# h \x1b[2J"
    mission_id = harness.create_submitted_mission(files={name: b"content"})
    with expect_rejection("APPROVAL_REQUIRED"):
        export_record(harness.workspace, mission_id, export_format)
    approval = approve_current_review(harness, mission_id)
    page = export_record(harness.workspace, mission_id, export_format)
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    parser.handle_data = texts.append
    parser.feed(page if export_format == "html" else MarkdownIt("gfm-like").render(page))
    assert not {"script", "a", "img"} & set(tags)
    assert name.replace("\n", "↵").replace("\x1b", "␛") in texts
    assert json.loads(next(text for text in texts if text.startswith("{"))) == approval


def test_forged_change_request_is_ignored(harness):
    mission_id = harness.create_submitted_mission()
    harness.owner.request_changes(mission_id, harness.get_mission(mission_id).revision, "Again")
    harness.create_verified_work(mission_id, "unseen")
    harness.coordinator.submit_mission(mission_id)
    mission = harness.get_mission(mission_id)
    assert list_changes_since_request(review(harness.workspace, mission_id))
    harness.overwrite_record(
        copy.replace(
            mission,
            change_request=copy.replace(mission.change_request, submission=mission.submission),
        )
    )
    assert list_changes_since_request(review(harness.workspace, mission_id)) is None


@pytest.mark.parametrize(
    ("edit", "is_go"),
    [
        pytest.param(lambda content: b"", False, id="emptied"),
        pytest.param(lambda content: content[:-5], False, id="truncated"),
        pytest.param(lambda content: content.replace(b"patch-", b"patcx-"), False, id="renamed"),
        pytest.param(lambda content: content.replace(b"\n", b"\r\n"), True, id="CRLF line endings"),
    ],
)
def test_receipt_file_must_match_its_receipt_or_be_absent(harness, edit, is_go):
    mission_id = harness.create_submitted_mission()
    MissionReceiptGenerator(harness.workspace).write_files(mission_id)
    path = next(get_receipts_directory(harness.workspace).rglob("dispatch-*.json"))
    path.write_bytes(edit(path.read_bytes()))
    assert set(get_no_gos(harness, mission_id)) == (set() if is_go else {"receipts"})
    path.unlink()
    assert get_no_gos(harness, mission_id) == {}


@pytest.mark.fault
def test_clock_regression_does_not_block_approval(harness):
    mission_id = harness.create_mission()
    work_id = harness.create_active_work(mission_id, covers=["done-1"])
    harness.clock_offset_seconds -= 30 * 86400
    harness.worker.submit_work(work_id)
    harness.coordinator.verify_work(work_id)
    harness.coordinator.submit_mission(mission_id)
    assert approve_current_review(harness, mission_id)["conditions"] == []
    assert harness.workspace.get_view(mission_id).approval_status == "verified"
    assert audit(harness.workspace) == []


def test_adopted_work_item_is_cancelled_only_with_its_mission(harness):
    mission_id = adopt(harness.owner, build_folder(harness.root / "talk", "drafting"))
    with expect_rejection("AUTH_FORBIDDEN", "Cancel the Mission"):
        harness.owner.cancel_work_item(ids.build_work_item_id(mission_id, "folder-1"), "Not wanted")
    harness.owner.cancel_mission(mission_id, "Not wanted")
    assert harness.get_mission(mission_id).state == "cancelled"


@pytest.mark.parametrize("edit", ["work", "state"])
def test_child_edited_after_approval_is_hard_no_go(harness, edit):
    root, child_coordinator = harness.create_mission(), RawAgentClient(harness, "deputy")
    child = harness.coordinator.create_child(
        harness.coordinator.plan_work(root, "part", covers=["done-1"]), child_coordinator
    )
    work_id = harness.create_verified_work(child, lead=child_coordinator)
    child_coordinator.submit_mission(child)
    harness.coordinator.approve_mission(child)
    harness.coordinator.submit_mission(root)
    if edit == "work":
        harness.overwrite_record(copy.replace(harness.get_work_item(work_id), state="cancelled"))
    else:
        harness.overwrite_record(
            copy.replace(harness.get_mission(child), state="cancelled", approval=None)
        )
    assert not get_no_gos(harness, root)["integrity"].waivable
