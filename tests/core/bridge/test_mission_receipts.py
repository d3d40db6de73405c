import json
import shutil

import pytest

from missiondeck.bridge.mission_receipts import MissionReceiptGenerator, get_receipts_directory
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.receipts.index import ReceiptIndex
from missiondeck.receipts.queries.lineage import find_first_broken_link


def test_each_lifecycle_event_generates_one_trusted_receipt(harness):
    mission_id, generator = harness.create_mission(), MissionReceiptGenerator(harness.workspace)
    blocked_id = harness.create_active_work(mission_id, "blocked_id")
    harness.worker.send_leased_command(CommandKind.BLOCK_WORK, blocked_id, reason="No access")
    generator.generate_jsonl(mission_id)
    harness.coordinator.send_work_command(CommandKind.FAIL_WORK, blocked_id, reason="Never will")
    harness.coordinator.send_work_command(CommandKind.CANCEL_WORK, blocked_id, reason="Dropped")
    harness.coordinator.post_message(mission_id, "Moving on")
    harness.create_verified_work(mission_id)
    harness.coordinator.submit_mission(mission_id)
    harness.approve_mission(mission_id)
    lines = generator.generate_jsonl(mission_id)
    assert lines == MissionReceiptGenerator(harness.workspace).generate_jsonl(mission_id)
    receipts = [json.loads(line) for line in lines.splitlines()]
    assert " ".join(item["receipt_id"].partition("-")[0] for item in receipts) == (
        "dispatch escalation failure dispatch handoff acceptance handoff closure"
    )
    assert all(ref["digest"] for item in receipts for ref in item["parent_refs"])
    index = ReceiptIndex()
    index.set_jsonl_source("generator", lines)
    assert index.count_goal_receipts(harness.get_mission(mission_id).goal_hash)["trusted"] == 8
    assert index.list_findings() == []


def test_deleted_files_are_regenerated_identically(harness):
    mission_id = harness.create_submitted_mission()
    directory = get_receipts_directory(harness.workspace)

    def write_and_read_files():
        MissionReceiptGenerator(harness.workspace).write_files(mission_id)
        return {path: path.read_bytes() for path in directory.rglob("*.json")}

    first = write_and_read_files()
    shutil.rmtree(directory)
    assert len(first) == 4
    assert write_and_read_files() == first


def build_receipt_index(harness, mission_id):
    """Return an index of the Mission's generated receipts and of their files."""
    generator, index = MissionReceiptGenerator(harness.workspace), ReceiptIndex()
    generator.write_files(mission_id)
    index.set_jsonl_source("generator", generator.generate_jsonl(mission_id))
    index.update(get_receipts_directory(harness.workspace).rglob("*.json"))
    return index


def test_any_edited_byte_reports_file_and_edge_until_restored(harness):
    mission_id = harness.create_submitted_mission()
    index = build_receipt_index(harness, mission_id)
    goal = harness.get_mission(mission_id).goal_hash
    path = next(get_receipts_directory(harness.workspace).rglob("acceptance-*.json"))
    parent = index.list_source_copies(str(path))[0].id
    [child], original = index.list_children(parent), path.read_bytes()
    for offset in range(len(original)):
        path.write_bytes(original[:offset] + bytes([original[offset] ^ 1]) + original[offset + 1 :])
        index.update([path])
        [problem] = index.problems()
        assert problem.reason.startswith(f"{child.id} → {parent}: ")
        assert problem.reason.endswith(f"{path.relative_to(harness.root)} was edited")
        assert (problem.goal_hashes >= {goal}, problem.affected_count) == (True, 2)
        assert find_first_broken_link(index, child).reason == problem.reason
        assert index.count_goal_receipts(goal)["trusted"] == 2
    path.write_bytes(original)
    index.update([path])
    assert (index.problems(), index.list_findings()) == ([], [])


@pytest.mark.parametrize("emptied", [False, True])
def test_edited_uncited_file_is_reported(harness, emptied):
    index = build_receipt_index(harness, harness.create_submitted_mission())
    [last] = (item for item in index.list_receipts() if not index.list_children(item.key))
    path = harness.root / last.primary_copy.source
    path.write_bytes(b"" if emptied else path.read_bytes().replace(b".lead", b".load"))
    index.update([path])
    [problem] = index.problems()
    assert problem.reason.startswith(f"{path.relative_to(harness.root)} was edited")
    assert ("receipt-edited", str(path)) in [
        (item.rule, item.file) for item in index.list_findings()
    ]


def test_duplicate_receipt_id_is_ambiguous(harness):
    index = build_receipt_index(harness, harness.create_submitted_mission())
    generated_path = next(get_receipts_directory(harness.workspace).rglob("dispatch-*.json"))
    duplicate_path = harness.root / generated_path.name
    duplicate_path.write_bytes(generated_path.read_bytes().replace(b"offer", b"0ffer"))
    index.update([duplicate_path])
    assert [item.kind for item in index.problems()] == ["ambiguous"]


def test_acceptance_of_child_mission_lists_its_artifacts(harness):
    parent_id = harness.create_mission()
    work_id = harness.coordinator.plan_work(parent_id, "part")
    child_id = harness.coordinator.create_child(work_id, harness.coordinator)
    harness.create_verified_work(child_id)
    harness.coordinator.submit_mission(child_id)
    harness.coordinator.approve_mission(child_id)
    lines = MissionReceiptGenerator(harness.workspace).generate_jsonl(parent_id).splitlines()
    hashes = json.loads(lines[-1])["payload"]["artifact_hashes"]
    assert sorted(hashes) == sorted(harness.get_mission(child_id).submission.hashes)
