"""`missiondeck key` and `agent revoke`, run as subprocesses."""

import json

import pytest

from missiondeck.bridge.system_agents import register_system_agents
from missiondeck.missions.protocol import ids
from missiondeck.missions.revocation import revoke_agent
from missiondeck.missions.service.signer import DocumentSigner
from tests.support.missions import PASSPHRASE, RawAgentClient, expect_rejection
from tests.support.programs import run_cli, run_cli_json


@pytest.fixture(autouse=True)
def enter_project(harness, monkeypatch):
    monkeypatch.chdir(harness.root)


def run_with_passphrases(command, *passphrases, expected_exit_code=0):
    stdin = "".join(f"{passphrase}\n" for passphrase in passphrases)
    result = run_cli(*command.split(), "--passphrase-stdin", stdin=stdin)
    assert result.returncode == expected_exit_code, result.stderr
    return result.stdout + result.stderr


def test_rotate_then_verify_with_each_form_of_key_file(harness):
    approval = harness.approve_mission(harness.create_submitted_mission())
    (harness.root / "approval.json").write_text(json.dumps(approval))
    (harness.root / "old.pub").write_text(old_line := run_cli("key").stdout)
    assert "Line 2" in run_with_passphrases("key rotate", PASSPHRASE, expected_exit_code=2)
    assert "not unlock" in run_with_passphrases("key rotate", "no", "new", expected_exit_code=2)
    assert "Rotated" in run_with_passphrases("key rotate", PASSPHRASE, "new")
    (harness.root / "new.pub").write_text(new_line := run_cli("key").stdout)
    (harness.root / "all.pub").write_text(run_cli("key", "export").stdout)
    assert new_line != old_line
    assert [key["status"] for key in run_cli_json("key", "list")["keys"]] == ["current", "retired"]
    for names in (["all.pub"], ["new.pub", "old.pub"]):
        options = [f"--owner-key={name}" for name in names]
        result = run_cli_json("verify", "approval.json", *options)
        assert result["fingerprint"] == harness.owner.signer.key.public_key.fingerprint
    assert "key export" in run_cli("verify", "approval.json", "--owner-key=new.pub").stderr


def test_passphrase_change_keeps_the_key(harness):
    run_with_passphrases("key passphrase", PASSPHRASE, "new")
    assert "not unlock" in run_with_passphrases(
        "agent revoke dev", PASSPHRASE, expected_exit_code=2
    )
    assert "Revoked" in run_with_passphrases("agent revoke dev", "new")


def test_recovery_is_reported_by_every_reader(harness):
    tag = ids.shorten_id(harness.create_submitted_mission())
    run_with_passphrases("key recover", "new")
    for command in ("key", "audit", "check", f"mission show {tag}", f"review {tag}"):
        result = run_cli(*command.split())
        assert result.returncode == 0, result.stderr
        assert "was recovered at" in result.stdout + result.stderr, command


def test_exported_registry_verifies_the_events(harness, tmp_path):
    harness.approve_mission(mission_id := harness.create_submitted_mission())
    revoke_agent(harness.owner, "dev", "")
    run_with_passphrases("key rotate", PASSPHRASE, "new")
    registry_file, events_file = tmp_path / "registry.json", tmp_path / "events.jsonl"
    registry_file.write_text(run_cli("key", "registry").stdout)
    events = run_cli_json("mission", "events", ids.shorten_id(mission_id))["events"]
    events_file.write_text("".join(json.dumps(event) + "\n" for event in events))
    report = run_cli_json("check", events_file, "--registry", registry_file)
    assert [finding["rule"] for finding in report["findings"]] == ["artifacts.unchecked"]
    assert report["checked"]["missions"] == 1
    for command in ("show", "events", "messages"):
        arguments = ["mission", command, mission_id, "--source", events_file]
        assert run_cli(*arguments).returncode == 0
    events_file.write_text(events_file.read_text().replace("Ship exports", "Ship imports"))
    result = run_cli("check", events_file, "--registry", registry_file)
    assert (result.returncode, "edited after it was signed" in result.stdout) == (2, True)


def test_revocation_reopens_work_and_is_permanent(harness):
    work_id = harness.create_active_work(mission_id := harness.create_mission())
    tag = ids.shorten_id(mission_id)
    assert f"Reopened {tag}/build" in run_with_passphrases("agent revoke dev", PASSPHRASE)
    item = harness.get_work_item(work_id)
    assert (item.state, item.holder, item.lease) == ("open", None, None)
    with expect_rejection("AUTH_FORBIDDEN", "revoked"):
        harness.worker.post_message(mission_id, "Still here")
    with expect_rejection("AUTH_FORBIDDEN", "revoked"):
        harness.worker.log_in()
    with expect_rejection("AUTH_FORBIDDEN", "revoked"):
        RawAgentClient(harness, "dev")
    assert f"mission coordinator {tag}" in run_with_passphrases("agent revoke lead", PASSPHRASE)
    RawAgentClient(harness, "deputy")
    harness.owner.replace_coordinator(mission_id, "deputy")
    assert run_cli_json("audit")["findings"] == []


def test_revoked_agent_cannot_read_or_register():
    for command in ("register builder", "next --as builder"):
        assert run_cli("agent", *command.split()).returncode == 0
    run_with_passphrases("agent revoke builder", PASSPHRASE)
    for command in ("next --as builder", "register builder", "login builder"):
        result = run_cli("agent", *command.split())
        assert (result.returncode, "is revoked" in result.stderr) == (2, True), result


def test_only_the_owner_revokes_and_never_a_system_agent(harness):
    harness.owner.signer = DocumentSigner(harness.owner.signer.actor, harness.worker.signer.key)
    with expect_rejection("AUTH_FORBIDDEN", "Only the owner may revoke lead"):
        revoke_agent(harness.owner, "lead", "")
    harness.coordinator.log_in()
    register_system_agents(harness.workspace)
    with expect_rejection("AUTH_FORBIDDEN", "built-in"):
        revoke_agent(harness.owner, "acp-bridge", "")
