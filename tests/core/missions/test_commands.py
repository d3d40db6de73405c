import pytest

from missiondeck.errors import MissiondeckError
from missiondeck.missions.audit import audit
from missiondeck.missions.briefs import MissionBrief
from missiondeck.missions.domain.replay import EventReplay
from missiondeck.missions.history import format_verified_event_summary
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.service.signer import hash_salted_text
from tests.support.missions import expect_rejection

SECRET = "hunter2-hunter2-hunter2"


def test_repeated_command_returns_its_original_events(harness):
    mission_id = harness.create_mission()
    command = harness.coordinator.build_command(CommandKind.RENEW_COORDINATOR, mission_id)
    first = harness.authority.execute_command(command)
    harness.clock_offset_seconds += 3600
    assert harness.authority.execute_command(command) == first
    assert harness.workspace.list_events(mission_id)[-1] == first[0]


def test_different_command_with_a_used_action_id_is_rejected(harness):
    mission_id = harness.create_mission()
    command = harness.coordinator.build_command(CommandKind.RENEW_COORDINATOR, mission_id)
    harness.authority.execute_command(command)
    harness.clock_offset_seconds += 3600
    with expect_rejection("ACTION_ID_COLLISION"):
        harness.coordinator.send_command(
            CommandKind.RENEW_COORDINATOR, mission_id, action_id=command["actionId"]
        )


def test_edited_command_is_rejected(harness):
    command = harness.coordinator.build_command(
        CommandKind.RENEW_COORDINATOR, harness.create_mission()
    )
    with expect_rejection("AUTH_INVALID_SIGNATURE"):
        harness.authority.execute_command(command | {"payload": {"leaseSeconds": 5}})


def test_stale_command_is_rejected(harness):
    command = harness.coordinator.build_command(
        CommandKind.RENEW_COORDINATOR, harness.create_mission()
    )
    harness.clock_offset_seconds += 301
    with expect_rejection("AUTH_INVALID_SIGNATURE", "stale"):
        harness.authority.execute_command(command)


@pytest.mark.parametrize(
    ("payload", "options", "code"),
    [
        ({"surprise": 1}, {}, "SCHEMA_VALIDATION_FAILED"),
        ({"leaseSeconds": "5"}, {}, "SCHEMA_VALIDATION_FAILED"),
        ({"note": "x" * 2**20}, {}, "PROTOCOL_VIOLATION"),
        ({"leaseSeconds": float("nan")}, {}, "PROTOCOL_VIOLATION"),
        ({}, {"expected_revision": 7}, "REVISION_CONFLICT"),
    ],
)
def test_malformed_command_changes_nothing(harness, payload, options, code):
    mission_id = harness.create_mission()
    before = harness.workspace.get_mission_versions()
    with expect_rejection(code):
        harness.coordinator.send_command(
            CommandKind.RENEW_COORDINATOR, mission_id, payload, **options
        )
    assert harness.workspace.get_mission_versions() == before


def test_message_amendments_apply_and_escape_sequences_are_sanitized(harness):
    mission_id = harness.create_mission()
    message_id = harness.coordinator.post_message(mission_id, "Deploy now")
    salted_text, content_hash = hash_salted_text("Do \x1b[2Jnot deploy" + "!" * 600)
    amendment = {"messageId": message_id, "reason": "Typo"}
    harness.coordinator.send_command(
        CommandKind.CORRECT_MESSAGE,
        mission_id,
        amendment | {"contentHash": content_hash},
        salted_text,
    )
    harness.coordinator.send_command(CommandKind.RETRACT_MESSAGE, mission_id, amendment)
    [stored] = harness.workspace.list_messages(mission_id)
    assert (stored.text, stored.message.state) == ("Do ␛[2Jnot deploy" + "!" * 600, "retracted")
    assert harness.get_mission(mission_id).revision == 1


def test_redaction_erases_text_from_disk_after_approval(harness):
    mission_id = harness.create_submitted_mission()
    message_id = harness.coordinator.post_message(mission_id, f"The password is {SECRET}")
    with expect_rejection("AUTH_FORBIDDEN"):
        harness.worker.send_command(
            CommandKind.REDACT_MESSAGE, mission_id, {"messageId": message_id, "reason": "Mine now"}
        )
    harness.approve_mission(mission_id)
    harness.owner.redact_message(mission_id, message_id, "A leaked secret")
    files = [path for path in harness.workspace.directory.rglob("*") if path.is_file()]
    assert not [path for path in files if SECRET.encode() in path.read_bytes()]
    assert harness.workspace.list_messages(mission_id)[0].text is None
    assert harness.workspace.get_view(mission_id).approval_status == "verified"
    assert audit(harness.workspace) == []


def test_replay_returns_the_state_after_each_event(harness):
    mission_id = harness.create_submitted_mission()
    events = harness.workspace.list_events(mission_id)
    replay = EventReplay(events)
    started = next(event["sequence"] for event in events if event["kind"] == "work.started")
    assert [replay.get_view_at(n).work_items[0].state for n in (started - 1, started)] == [
        "queued",
        "active",
    ]
    assert (
        format_verified_event_summary(harness.workspace, mission_id, events[started - 1])
        == "started build"
    )
    assert (
        replay.get_view_at(len(events)).mission.to_stored_json()
        == harness.get_mission(mission_id).to_stored_json()
    )


@pytest.mark.parametrize(
    ("sql", "rule"),
    [
        ("UPDATE events SET body = replace(body, 'Do build', 'Do worse')", "signature"),
        ("UPDATE events SET body = 'torn' WHERE sequence = 6", "event"),
        ("DELETE FROM events WHERE sequence = 6", "sequence"),
        ("DELETE FROM events WHERE kind = 'message.posted'", "command"),
        ("UPDATE events SET sequence = 99 WHERE sequence = 6", "sequence"),
        ("UPDATE commands SET body = replace(body, 'Do build', 'Do worse')", "signature"),
        ("UPDATE records SET body = replace(body, 'Do build', 'Do worse')", "state"),
        ("DELETE FROM records WHERE kind = 'Mission'", "state"),
        ("UPDATE texts SET body = body || '!'", "text"),
    ],
)
def test_audit_detects_direct_store_edits(harness, sql, rule):
    harness.coordinator.post_message(harness.create_submitted_mission(), "Ready")
    harness.execute_sql(sql)
    assert f"audit.{rule}" in {finding.rule for finding in audit(harness.workspace)}


def test_audit_detects_a_changed_blob(harness):
    content_hash = harness.get_mission(harness.create_submitted_mission()).submission.hashes[0]
    harness.overwrite_blob(content_hash, b"changed")
    assert [(finding.rule, finding.file) for finding in audit(harness.workspace)] == [
        ("audit.blob", content_hash)
    ]


def test_brief_loads_from_toml_with_bom_and_crlf(tmp_path):
    path = tmp_path / "mission.toml"
    text = '\ufeffobjective = "輸出"\r\n\r\ndone = ["Works"]\r\ncoordinator = "lead"\r\n'
    path.write_bytes(text.encode())
    assert MissionBrief.from_toml(path).objective == "輸出"
    for addition, cause in [("budgett = 1", "budgett"), ("deadline = ", "line 5")]:
        path.write_bytes((text + addition + "\n").encode())
        with pytest.raises(MissiondeckError, match=cause):
            MissionBrief.from_toml(path)


@pytest.mark.parametrize("store_url", [None])
def test_long_feedback_is_not_truncated(harness):
    mission_id, feedback = harness.create_submitted_mission(), "Change it. " * 500
    harness.owner.request_changes(mission_id, harness.get_mission(mission_id).revision, feedback)
    assert harness.workspace.get_view(mission_id).mission.change_request.feedback == feedback


@pytest.mark.parametrize("store_url", [None])
def test_long_history_is_not_truncated(harness):
    mission_id = harness.create_mission()
    renewals = [
        harness.coordinator.build_command(CommandKind.RENEW_COORDINATOR, mission_id)
        for _ in range(1000)
    ]
    with harness.authority.begin_batch(harness.get_mission(mission_id).group_id) as batch:
        for command in renewals:
            batch.execute_command(command)
    view = harness.workspace.get_view(mission_id)
    assert len(harness.workspace.list_events(mission_id)) == view.event_count > 1000


def test_approval_event_summary_requires_a_valid_approval(harness):
    mission_id = harness.create_submitted_mission()
    event = {"kind": "mission.approved", "payload": {}}
    assert "FORGED" in format_verified_event_summary(harness.workspace, mission_id, event)
    harness.approve_mission(mission_id)
    assert (
        format_verified_event_summary(harness.workspace, mission_id, event)
        == "approved the Mission"
    )
