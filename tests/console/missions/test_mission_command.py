"""`missiondeck mission`, as a real process."""

import pytest

from missiondeck.missions.protocol import ids
from tests.support.missions import PASSPHRASE
from tests.support.programs import run_cli, run_cli_json


@pytest.fixture
def run_owner_command(harness):
    def run_command(*arguments, expected_exit_code=0, passphrase=PASSPHRASE):
        command = ("mission", *arguments, "--passphrase-stdin")
        return run_cli_json(
            *command, expected_exit_code=expected_exit_code, cwd=harness.root, stdin=passphrase
        )

    return run_command


def test_created_mission_is_shown_at_current_and_past_sequences(harness, run_owner_command):
    brief_options = ("--objective", "Ship \x1b[2J", "--done", "Ok", "--coordinator", "lead")
    mission_id = run_owner_command("create", *brief_options, "--budget", "toolCalls=9")["mission"]
    first = harness.coordinator.plan_work(mission_id, "first")
    second = harness.coordinator.plan_work(mission_id, "second", depends_on=["first"])
    document = run_cli_json("mission", "show", mission_id, cwd=harness.root)
    assert document["criticalPath"] == [first, second]
    assert document["workItems"][1]["blockers"] == [first]
    assert document["ledger"]["limits"] == {"toolCalls": 9}
    previous_sequence = document["eventCount"] - 1
    past_output = run_cli(
        "mission", "show", ids.shorten_id(mission_id), "--at", previous_sequence, cwd=harness.root
    ).stdout
    assert "Ship ␛[2J" in past_output and "first" in past_output and "second" not in past_output
    [last_line] = run_cli(
        "mission", "events", mission_id, "--after", previous_sequence, cwd=harness.root
    ).stdout.splitlines()
    assert "lead planned second" in last_line


def test_invalid_brief_error_names_the_file_and_key(harness):
    (harness.root / "m.toml").write_text('objective = "Ship"\ndone = []\ncoordinator = "lead"\n')
    process = run_cli("mission", "create", "m.toml", cwd=harness.root)
    assert process.returncode == 2
    assert "m.toml: done:" in process.stderr
    assert run_cli_json("mission", "list", cwd=harness.root)["missions"] == []


def test_piped_grant_requires_the_current_ownership_epoch(harness, run_owner_command):
    work_id = harness.create_queued_work(harness.create_mission(), risk="external")
    run_owner_command("grant", "Ship exports", "build", expected_exit_code=2)
    run_owner_command("grant", "Ship exports", "build", "--epoch", 2, expected_exit_code=2)
    assert harness.get_work_item(work_id).execution_approval is None
    approval = run_owner_command("grant", "Ship exports", "build", "--epoch", 1)
    assert harness.get_work_item(work_id).execution_approval == approval


def test_directive_is_posted_and_redacted(harness, run_owner_command):
    mission_id = harness.create_mission()
    message_id = run_owner_command("say", mission_id, "token=hunter2")["message"]
    run_owner_command("redact", mission_id, ids.shorten_id(message_id), "--reason", "Leaked")
    [message] = run_cli_json("mission", "messages", mission_id, cwd=harness.root)["messages"]
    assert (message["state"], message["text"]) == ("redacted", None)


def test_coordinator_is_replaced(harness, run_owner_command):
    mission_id = harness.create_mission()
    run_owner_command("coordinator", mission_id, "dev")
    assert harness.get_mission(mission_id).coordinator.agent_id == harness.worker.id


def test_cancel_requires_the_passphrase_and_a_valid_target(harness, run_owner_command):
    mission_id = harness.create_mission()
    run_owner_command(
        "cancel", mission_id, "--reason", "No", passphrase="wrong", expected_exit_code=2
    )
    run_owner_command("cancel", mission_id, "--work", "", "--reason", "No", expected_exit_code=2)
    assert harness.get_mission(mission_id).is_live
    run_owner_command("cancel", mission_id, "--reason", "No")
    assert harness.get_mission(mission_id).state == "cancelled"


def test_mark_saves_viewed_flags_and_notes(harness):
    command = ("mission", "mark", harness.create_submitted_mission({"adr.md": b"# Exports\n"}))
    marked = run_cli_json(*command, "adr.md", "--viewed", "--note", "Say more.", cwd=harness.root)
    assert [row["viewed"] for row in marked["artifacts"]] == [True, False]
    assert marked["feedback"] == "adr.md: Say more."
    run_cli_json(*command, "other.md", "--viewed", expected_exit_code=2, cwd=harness.root)


def test_json_documents_have_their_released_keys(harness):
    mission_id = harness.create_submitted_mission()
    harness.owner.post_message(mission_id, "Hello")
    mission = run_cli_json("mission", "show", mission_id, cwd=harness.root)
    [message] = run_cli_json("mission", "messages", mission_id, cwd=harness.root)["messages"]
    item = mission["workItems"][0]
    documents_and_keys = [
        (
            mission,
            "id groupId sequence title objective criteria owner coordinator deadline createdAt "
            "since state revision ledger currency permissions parentId parentWorkId failurePolicy "
            "gated followUpOf folder submission changeRequest approval endReason parent "
            "fingerprint eventCount progress goalHash children criticalPath needsYou workItems "
            "members writesNeedApproval git checks setup questions",
        ),
        (mission["coordinator"], "agentId epoch expiresAt"),
        (mission["ledger"], "limits used reserved"),
        (mission["submission"], "revision hashes recordHash at"),
        (mission["needsYou"][0], "kind reason since workItemId"),
        (
            mission["members"][0],
            "id groupId sequence actor roles state epoch visibleAfter presence",
        ),
        (
            item,
            "id groupId sequence contract since state revision dependsOn needsApproval folder "
            "supersedes ledger candidates offerExpiresAt holder ownershipEpoch ownershipExpiresAt "
            "lease failures checkpoint reason childId executionApproval artifacts evidence "
            "blockers holderIds childWorkerIds extendedDeadline previousArtifacts removedArtifacts "
            "reportHashes",
        ),
        (item["artifacts"][0], "hash name mediaType size workId producer"),
        (
            item["evidence"][0],
            "type criterionIds method result by artifactHashes selfReported level",
        ),
        (
            message,
            "id groupId sequence conversationId author at versions mentions state reason "
            "workItemId text authority",
        ),
    ]
    for document, expected_keys in documents_and_keys:
        assert set(document) == set(expected_keys.split())
