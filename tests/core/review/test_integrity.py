"""The poll, the authority and `audit` on a store that was edited, signed again or rolled back."""

import os
import shutil
from copy import replace

import pytest

from missiondeck.common.versioned_file import DamagedFileError
from missiondeck.missions.audit import audit
from missiondeck.missions.backup import export_workspace, import_workspace
from missiondeck.missions.owner import Owner
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.kinds import CommandKind, EventKind
from missiondeck.missions.service import registry
from missiondeck.missions.service.integrity.checkpoint import get_checkpoint_path
from missiondeck.missions.service.integrity.monitor import IntegrityMonitor
from missiondeck.missions.service.integrity.replay import CommandReplay
from missiondeck.missions.workspace import Workspace
from missiondeck.review.poll import review
from missiondeck.review.signoff import approve
from tests.support.missions import PASSPHRASE, RawAgentClient, WorkspaceFixture, expect_rejection
from tests.support.programs import run_cli
from tests.support.tampering import delete_checkpoints, roll_back_store, tamper_with_store


@pytest.fixture
def harness(tmp_path, home, store_url):
    harness = WorkspaceFixture(tmp_path / "project", store=store_url)
    yield harness
    harness.workspace.close()


sqlite_only = pytest.mark.parametrize("store_url", [None], ids=["sqlite"])


def list_open_faults(verifier):
    return [fault for fault in verifier.verify_workspace() if not fault.is_acknowledged]


def list_fault_rules(workspace):
    return [fault.rule for fault in list_open_faults(workspace.verifier)]


def get_integrity_detail(workspace, mission_id):
    [check] = [check for check in review(workspace, mission_id).checks if check.id == "integrity"]
    assert not check.go and not check.waivable
    return check.detail


def acknowledge_all_faults(harness):
    harness.owner.acknowledge_faults(list_open_faults(harness.workspace.verifier))


def create_gated_mission(harness):
    mission_id = harness.create_mission()
    work_id = harness.create_queued_work(mission_id, covers=["done-1"], risk="destructive")
    harness.owner.grant_execution(harness.get_mission(mission_id), harness.get_work_item(work_id))
    harness.worker.start_work(work_id)
    harness.worker.submit_work(work_id)
    harness.coordinator.verify_work(work_id)
    harness.coordinator.submit_mission(mission_id)
    return mission_id


def test_resubmission_does_not_launder_edited_criteria(harness):
    mission_id = harness.create_submitted_mission()
    harness.execute_sql("UPDATE records SET body = replace(body, 'Exports work', 'It compiles')")
    with expect_rejection("REVISION_CONFLICT", "does not match its Events"):
        harness.coordinator.send_command(
            CommandKind.WITHDRAW_SUBMISSION, mission_id, {"reason": "A typo"}
        )
    with tamper_with_store(harness) as editor:
        editor.resubmit_mission(mission_id)
    assert "audit --acknowledge" in get_integrity_detail(harness.workspace, mission_id)
    current = review(harness.workspace, mission_id)
    with expect_rejection("INVALID_STATE_TRANSITION", "No-go on integrity"):
        approve(harness.owner, mission_id, current.revision, current.hashes, {"integrity": "Fine"})


def test_start_is_refused_on_an_edited_gate(harness):
    work_id = harness.create_queued_work(harness.create_mission(), risk="destructive")
    harness.overwrite_record(replace(harness.get_work_item(work_id), needs_approval=False))
    with expect_rejection("REVISION_CONFLICT", "WorkItem build does not match its Events"):
        harness.worker.start_work(work_id)
    acknowledge_all_faults(harness)
    with expect_rejection("APPROVAL_REQUIRED"):
        harness.worker.start_work(work_id)
    assert audit(harness.workspace) == []


@sqlite_only
@pytest.mark.parametrize(
    ("kind", "edit_payload"),
    [
        (EventKind.MISSION_CREATED, lambda p: p["definitionOfDone"][0].update(description="None")),
        (EventKind.MISSION_CREATED, lambda p: p.update(failurePolicy="fail_parent_mission")),
        (EventKind.MISSION_CREATED, lambda p: p.pop("writesNeedApproval")),
        (EventKind.WORK_AUTHORIZED, lambda p: p.update(needsExecutionApproval=False)),
        (EventKind.WORK_AUTHORIZED, lambda p: p["contract"].update(sideEffectRisk="none")),
        (EventKind.OFFER_ACCEPTED, lambda p: p.pop("holderIds")),
        (EventKind.ARTIFACT_PUBLISHED, lambda p: p.update(name="other.md")),
        (EventKind.WORK_SUBMITTED, lambda p: p["evidence"][0].update(method="Invented")),
        (EventKind.WORK_SUBMITTED, lambda p: p["artifacts"][0].update(name="other.md")),
    ],
)
def test_resigned_event_is_detected_without_a_checkpoint(harness, kind, edit_payload):
    mission_id = create_gated_mission(harness)
    with tamper_with_store(harness) as editor:
        editor.edit_event(mission_id, kind, edit_payload)
        editor.resubmit_mission(mission_id)
    delete_checkpoints(harness)
    assert "is not the result of its" in get_integrity_detail(harness.workspace, mission_id)


@sqlite_only
def test_rewritten_terms_need_the_owners_signature(harness):
    mission_id = harness.create_submitted_mission()
    with tamper_with_store(harness) as editor:
        editor.replace_text(mission_id, "Exports work", "It compiles")
        editor.resubmit_mission(mission_id)
    delete_checkpoints(harness)
    assert "that the owner did not sign" in get_integrity_detail(harness.workspace, mission_id)


@sqlite_only
def test_start_without_an_execution_approval_is_detected(harness):
    mission_id = harness.create_mission()
    item = harness.get_work_item(harness.create_queued_work(mission_id, risk="destructive"))
    harness.overwrite_record(replace(item, needs_approval=False))
    with tamper_with_store(harness) as editor:
        payload = {"workItemId": item.id, "ownershipEpoch": 1}
        editor.send_unchecked_command(harness.worker, CommandKind.START_WORK, item.id, payload)
        editor.write_events(mission_id, editor.read_events(mission_id))
    assert "APPROVAL_REQUIRED" in get_integrity_detail(harness.workspace, mission_id)


@sqlite_only
def test_checkpoint_detects_a_contract_that_its_agent_signed_again(harness):
    mission_id = harness.create_submitted_mission()
    with tamper_with_store(harness) as editor:
        editor.replace_text(mission_id, "Do build", "Do nothing")
        editor.resubmit_mission(mission_id)
    assert "rolled back or rewritten" in get_integrity_detail(harness.workspace, mission_id)


@sqlite_only
@pytest.mark.parametrize("is_same_group", [True, False])
def test_owner_command_cannot_be_used_again(harness, is_same_group):
    mission_id, other_id = harness.create_mission(), harness.create_mission()
    harness.owner.replace_coordinator(mission_id, "lead")
    target_id = mission_id if is_same_group else other_id
    with tamper_with_store(harness) as editor:
        event, events = editor.read_events(mission_id)[-1], editor.read_events(target_id)
        event["payload"]["coordinatorEpoch"] += int(is_same_group)
        editor.write_events(target_id, [*events, event])
        positions = f'[["{ids.get_group_id(target_id)}",{len(events) + 1}]]'
        sql = "UPDATE commands SET places = ? WHERE action_id = ?"
        editor.queries.execute_sql(sql, (positions, event["cause"]["id"]))
    expected = "reuses the owner's" if is_same_group else "is not the result of"
    assert expected in get_integrity_detail(harness.workspace, target_id)


@sqlite_only
@pytest.mark.parametrize(
    ("sql", "rule"),
    [
        ("UPDATE records SET label = 'cancelled' WHERE kind = 'WorkItem'", "state"),
        ("UPDATE records SET sequence = 99 WHERE kind = 'Message'", "state"),
        ("UPDATE records SET kind = 'Other' WHERE kind = 'Message'", "state"),
        ("DELETE FROM records WHERE kind = 'Agent'", "state"),
        ("DELETE FROM texts", "text"),
        ("UPDATE events SET body = CAST(x'ff' AS TEXT) WHERE kind = 'work.started'", "event"),
    ],
)
def test_edited_row_is_no_go(harness, sql, rule):
    mission_id = harness.create_submitted_mission()
    harness.owner.post_message(mission_id, "Do not ship on Friday")
    harness.execute_sql(sql)
    assert set(list_fault_rules(harness.workspace)) == {rule}


def test_rollback_past_a_cancellation_is_no_go_until_acknowledged(harness):
    mission_id = harness.create_submitted_mission()
    with roll_back_store(harness):
        harness.owner.cancel_mission(mission_id, "Never ship")
    assert "The owner's mission.cancel of" in get_integrity_detail(harness.workspace, mission_id)
    assert {"audit.lost", "audit.rollback"} == {item.rule for item in audit(harness.workspace)}
    with expect_rejection("REVISION_CONFLICT", "fails verification"):
        harness.coordinator.post_message(mission_id, "Still here")
    acknowledge_all_faults(harness)
    assert review(harness.workspace, mission_id).go
    assert audit(harness.workspace) == []


@sqlite_only
def test_acknowledgement_covers_only_the_listed_faults(harness):
    mission_id = harness.create_submitted_mission()
    with roll_back_store(harness):
        harness.owner.post_message(mission_id, "Hello")
    shown_faults = list_open_faults(harness.workspace.verifier)
    with roll_back_store(harness):
        harness.owner.cancel_mission(mission_id, "Never ship")
    with expect_rejection("REVISION_CONFLICT", "mission.cancel"):
        harness.owner.acknowledge_faults(shown_faults)


@sqlite_only
def test_deleted_mission_is_reported_and_an_older_copy_is_not_trusted(harness):
    with roll_back_store(harness):
        mission_id = harness.create_submitted_mission()
        with tamper_with_store(harness) as editor:
            older_events = editor.read_events(mission_id)
        harness.owner.cancel_mission(mission_id, "Never ship")
    [fault] = list_open_faults(harness.workspace.verifier)
    assert (fault.rule, fault.mission_id, fault.title) == ("deleted", mission_id, "Ship exports")
    assert [finding.rule for finding in audit(harness.workspace)] == ["audit.deleted"]
    acknowledge_all_faults(harness)
    assert audit(harness.workspace) == []
    with tamper_with_store(harness) as editor:
        editor.write_events(mission_id, older_events)
    assert "mission.cancel" in get_integrity_detail(harness.workspace, mission_id)


@sqlite_only
def test_invalid_history_stays_no_go_and_can_be_cancelled(harness):
    mission_id = harness.create_submitted_mission()
    with tamper_with_store(harness) as editor:
        editor.edit_event(mission_id, EventKind.WORK_AUTHORIZED, lambda p: p.update(supersedes="x"))
    acknowledge_all_faults(harness)
    assert "cancel the Mission" in get_integrity_detail(harness.workspace, mission_id)
    harness.owner.cancel_mission(mission_id, "Its history is invalid")
    assert harness.get_mission(mission_id).state == "cancelled"
    assert list_fault_rules(harness.workspace) == []
    assert {finding.severity for finding in audit(harness.workspace)} == {"warning"}


@sqlite_only
def test_invalid_organization_event_blocks_commands_until_acknowledged(harness):
    mission_id = harness.create_submitted_mission()
    harness.execute_sql("INSERT INTO events VALUES ('', 9, 'x', '{}')")
    with expect_rejection("REVISION_CONFLICT", "Event 5 has been removed"):
        harness.worker.post_message(mission_id, "Hello")
    acknowledge_all_faults(harness)
    harness.worker.log_in()
    harness.worker.post_message(mission_id, "Hello")
    assert review(harness.workspace, mission_id).go


@sqlite_only
@pytest.mark.parametrize("has_checkpoint", [True, False])
def test_approved_mission_is_drawn_from_verified_state(harness, has_checkpoint):
    mission_id = harness.create_submitted_mission()
    harness.approve_mission(mission_id)
    expected = harness.workspace.get_view(mission_id)
    harness.execute_sql("UPDATE records SET body = replace(body, 'Do build', 'Drop the table')")
    if not has_checkpoint:
        delete_checkpoints(harness)
    assert harness.workspace.get_view(mission_id) == expected
    assert list_fault_rules(harness.workspace) == ["state"]


@sqlite_only
def test_edited_approved_mission_without_valid_events_is_forged(harness):
    mission_id = harness.create_submitted_mission()
    harness.approve_mission(mission_id)
    with tamper_with_store(harness) as editor:
        editor.replace_text(mission_id, "Do build", "Drop the table")
    delete_checkpoints(harness)
    assert harness.workspace.get_view(mission_id).approval_status == "forged"


def test_history_with_children_sessions_and_new_cards_verifies_from_the_start(harness):
    root, deputy = harness.create_mission(), RawAgentClient(harness, "deputy")
    work_id = harness.coordinator.plan_work(root, "part", covers=["done-1"])
    child = harness.coordinator.create_child(work_id, deputy)
    child_work_id = harness.create_active_work(child, lead=deputy, covers=["done-1"])
    harness.worker.send_leased_command(
        CommandKind.RECORD_USAGE, child_work_id, usageDelta={"modelTokens": 5}
    )
    registry.register_agent(harness.authority, "dev", harness.worker.signer.key.public_key)
    harness.worker.log_in()
    harness.owner.replace_coordinator(root, "dev")
    harness.owner.cancel_mission(root, "Not needed")
    delete_checkpoints(harness)
    assert audit(harness.workspace) == []


@sqlite_only
def test_edit_that_is_undone_during_the_review_is_no_go(harness, monkeypatch):
    mission_id, get_view = harness.create_submitted_mission(), harness.workspace.get_view

    def get_edited_view(any_id):
        with roll_back_store(harness):
            harness.overwrite_record(replace(harness.get_mission(any_id), title="Edited"))
            return get_view(any_id)

    monkeypatch.setattr(harness.workspace, "get_view", get_edited_view)
    assert "changed while it was being read" in get_integrity_detail(harness.workspace, mission_id)


@sqlite_only
def test_rework_by_release_0_1_verifies(harness):
    mission_id = harness.create_mission(write_approval="not_required")
    first_id = harness.create_verified_work(mission_id, "first")
    harness.create_verified_work(mission_id, "second", supersedes=first_id)
    with tamper_with_store(harness) as editor:
        for event in (events := editor.read_events(mission_id)):
            event["payload"].pop("holderIds", None)
            del event["payload"].get("artifacts", [])[1:], event["signature"]
        editor.write_events(mission_id, events)
    delete_checkpoints(harness)
    assert audit(harness.workspace) == []


@sqlite_only
def test_checkpointed_events_are_not_replayed(harness, monkeypatch):
    mission_id = harness.create_submitted_mission()
    monkeypatch.delattr(CommandReplay, "replay_tree")
    assert review(harness.workspace, mission_id).go


@sqlite_only
def test_failed_batch_does_not_advance_the_checkpoint(harness):
    mission_id = harness.create_submitted_mission()
    command = harness.coordinator.build_command(
        CommandKind.WITHDRAW_SUBMISSION, mission_id, {"reason": "A typo"}
    )
    group_id = ids.get_group_id(mission_id)
    with expect_rejection("PROTOCOL_VIOLATION"), harness.authority.begin_batch(group_id) as batch:
        batch.execute_command(command)
        batch.execute_command({"payload": float("nan")})
    assert review(harness.workspace, mission_id).go


@sqlite_only
def test_import_of_an_older_backup_is_acknowledged_with_the_key(harness, tmp_path):
    mission_id, restored = harness.create_submitted_mission(), tmp_path / "restored"
    export_workspace(harness.workspace, tmp_path / "backup.zip")
    harness.owner.cancel_mission(mission_id, "Never ship")
    import_workspace(restored, tmp_path / "backup.zip")
    arguments = ("audit", "--acknowledge", "--passphrase-stdin")
    assert run_cli(*arguments, cwd=restored, stdin="incorrect").returncode == 2
    with Workspace(restored) as workspace:
        assert "mission.cancel" in get_integrity_detail(workspace, mission_id)
        assert "mission.cancel" in run_cli(*arguments, cwd=restored, stdin=PASSPHRASE).stderr
        current = review(workspace, mission_id)
        approve(Owner.unlock(workspace, PASSPHRASE), mission_id, current.revision, current.hashes)


@sqlite_only
def test_init_forgets_the_workspace_that_it_replaces(harness):
    harness.create_mission()
    harness.workspace.close()
    shutil.rmtree(harness.root)
    with WorkspaceFixture(harness.root).workspace as workspace:
        assert audit(workspace) == []


@sqlite_only
def test_read_only_checkpoint_still_detects_a_rollback(harness, monkeypatch):
    mission_id = harness.create_submitted_mission()
    with roll_back_store(harness):
        harness.owner.cancel_mission(mission_id, "Never ship")
    harness.workspace.verifier.close()
    # Permission bits do not restrict root, which runs these tests in a container.
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    assert list_fault_rules(harness.workspace) == ["lost", "rollback"]


@sqlite_only
def test_damaged_checkpoint_is_an_error(harness):
    mission_id = harness.create_submitted_mission()
    harness.workspace.verifier.close()
    get_checkpoint_path(harness.workspace.root).write_bytes(b"x" * 4096)
    with pytest.raises(DamagedFileError, match="restore it or delete it"):
        review(harness.workspace, mission_id)


@sqlite_only
def test_monitor_finds_an_edit_that_changes_no_version(harness):
    mission_id, times = harness.create_submitted_mission(), [0]
    monitor = IntegrityMonitor(harness.workspace.verifier, lambda: times[-1])
    versions = harness.workspace.get_mission_versions()
    assert monitor.list_faults(versions) == []
    harness.execute_sql("UPDATE records SET label = 'open' WHERE kind = 'WorkItem'")
    times.append(5)
    assert [fault.mission_id for fault in monitor.list_faults(versions)] == [mission_id]
    acknowledge_all_faults(harness)
    times.append(10)
    assert monitor.list_faults(versions) == []
