"""Replays that start from a snapshot, and audits that verify signatures in parallel."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from missiondeck.missions.audit import audit
from missiondeck.missions.domain.replay import EventReplay
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.service.integrity import checkpoint, replay, rows, signature_queue
from missiondeck.missions.workspace import Workspace


@pytest.fixture
def mission_id(harness, monkeypatch):
    for module in (checkpoint, replay):
        monkeypatch.setattr(module, "SNAPSHOT_INTERVAL", 5)
    monkeypatch.setattr(signature_queue, "_BATCH_SIZE", 4)
    monkeypatch.setattr(signature_queue, "_MAX_PENDING_BATCHES", 2)
    mission_id = harness.create_mission()
    for name in "abc":
        work_id = harness.create_active_work(mission_id, name, covers=["done-1"])
        message_id = harness.worker.post_message(mission_id, "Started")
        harness.worker.send_leased_command(
            CommandKind.RECORD_USAGE, work_id, usageDelta={"modelTokens": 7}
        )
        harness.worker.submit_work(work_id)
        harness.coordinator.verify_work(work_id)
        payload = {"messageId": message_id, "reason": "Outdated"}
        harness.worker.send_command(CommandKind.RETRACT_MESSAGE, mission_id, payload)
    harness.coordinator.submit_mission(mission_id)
    return mission_id


@pytest.mark.parametrize("is_rebuilt", [False, True])
def test_every_step_equals_a_full_replay(harness, mission_id, monkeypatch, is_rebuilt):
    events = harness.workspace.list_events(mission_id)
    full_replay = EventReplay(events)
    if is_rebuilt:
        checkpoint.delete_checkpoint(harness.root)
    with Workspace(harness.root) as workspace:
        assert workspace.verifier.verify_workspace() == []
        first_sequences, list_events = [], workspace.list_events

        def record_read(mission_id, after, limit):
            first_sequences.append(after)
            return list_events(mission_id, after, limit)

        monkeypatch.setattr(workspace, "list_events", record_read)
        mission_replay = workspace.open_replay(mission_id)
        for sequence in [*range(len(events) - 1, 0, -1), 20, 3, len(events), 21]:
            assert mission_replay.get_view_at(sequence) == full_replay.get_view_at(sequence)
    assert first_sequences[0] >= len(events) - 10


@pytest.mark.parametrize("table", ["events", "commands"])
@pytest.mark.parametrize("field", ["signature", "correlationId"])
@pytest.mark.parametrize("offset", [0, 24])
def test_parallel_audit_finds_what_a_serial_one_does(harness, mission_id, table, field, offset):
    with ThreadPoolExecutor(2) as executor:
        assert audit(harness.workspace, executor) == []
        bodies = harness.execute_sql(f"SELECT body FROM {table} WHERE body LIKE ?", "%groupId%")
        [body] = bodies[-1 - offset]
        document = json.loads(body)
        if field == "signature":
            document[field]["value"] = json.loads(bodies[0][0])[field]["value"]
        else:
            document[field] = "urn:other:1"
        sql = f"UPDATE {table} SET body = ? WHERE body = ?"
        harness.execute_sql(sql, json.dumps(document), body)
        findings = audit(harness.workspace, executor)
    assert "audit.signature" in {finding.rule for finding in findings}
    assert findings == audit(harness.workspace)


def test_an_edit_is_found_in_every_batch_of_records(harness, mission_id, monkeypatch):
    monkeypatch.setattr(rows, "_BATCH_SIZE", 3)
    verifier = harness.workspace.verifier
    assert verifier.verify_workspace() == []
    sql = "UPDATE records SET sequence = sequence + ? WHERE group_id = ? AND kind = ? AND id = ?"
    for key in harness.execute_sql("SELECT group_id, kind, id FROM records"):
        harness.execute_sql(sql, 1, *key)
        assert [fault.rule for fault in verifier.verify_workspace()] == ["state"]
        harness.execute_sql(sql, -1, *key)
