import hashlib
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from missiondeck.acp.folder import read_folder
from missiondeck_console.cli.acp.dispatch import parse_agent_command
from missiondeck_console.cli.acp.group import acp
from tests.support import acp as acp_support
from tests.support.acp import build_folder, run_reference_script, snapshot_files
from tests.support.programs import run_cli, run_cli_json

START = datetime(2026, 10, 3, 9, tzinfo=UTC)


def test_validate_reports_valid_folder_and_notices(tmp_path):
    folder = build_folder(tmp_path, "reviewing", start=START)
    assert run_cli("acp", "validate", "--folder", folder).stdout == "ACP validation passed\n"
    report = run_cli_json("acp", "validate", "--folder", folder)
    assert (report["phase"], report["waitingFor"]) == ("reviewing", ["billing", "security"])
    assert [finding["rule"] for finding in report["findings"]] == ["acp.stalled"]


def test_validate_exits_1_on_warning(tmp_path):
    folder = build_folder(tmp_path, "reviewing")
    folder.append_text("readiness.md", "- [deferred_nonblocking] Later\n")
    result = run_cli("acp", "validate", "--folder", folder)
    assert result.returncode == 1
    assert result.stdout.startswith(
        "ACP validation passed with warnings\nWARNING: readiness.md:8: "
    )


def test_validate_exits_2_on_error(tmp_path):
    result = run_cli("acp", "validate", "--folder", tmp_path / "absent")
    assert (result.returncode, result.stdout[:29]) == (2, "ACP validation failed\nERROR: ")


@pytest.mark.fault
def test_corrupt_history_and_settings_do_not_change_exit_code(tmp_path, home):
    for name in ("data/acp-history.sqlite3", "config/settings.toml"):
        (home / name).parent.mkdir()
        (home / name).write_text("damaged " * 100)
    result = run_cli("acp", "validate", "--folder", build_folder(tmp_path), "--json")
    assert (result.returncode, result.stderr.count("warning: ")) == (0, 2)


def test_unencodable_characters_are_escaped(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert (
        "Zo\\xeb"
        in run_cli("acp", "show", "--folder", build_folder(tmp_path, objective="Zoë")).stdout
    )


def test_wait_prints_stored_state_when_ready(tmp_path):
    folder = build_folder(tmp_path, "reviewing")
    options = ("--folder", folder, "--participant")
    assert run_cli("acp", "wait", *options, "billing").stdout.splitlines()[:5] == [
        "ready: billing is listed in waitingFor",
        "phase: reviewing",
        "proposal owner: platform",
        "waiting for: billing, security",
        "last event: seq 3 proposal_submitted from platform",
    ]


def test_wait_exits_1_on_timeout(tmp_path):
    options = ("--folder", build_folder(tmp_path, "reviewing"), "--participant")
    result = run_cli("acp", "wait", *options, "platform", "--timeout", "0.05")
    reason = "waiting for billing, security after seq 3\n"
    assert (result.returncode, result.stdout, result.stderr) == (
        1,
        f"waiting: {reason}",
        f"timeout: {reason}",
    )


def test_next_rejects_unknown_participant(tmp_path):
    options = ("--folder", build_folder(tmp_path, "reviewing"), "--participant", "nobody")
    assert (
        run_cli_json("acp", "next", *options, expected_exit_code=2)["error"]["code"]
        == "ACP_REFUSED"
    )


def test_next_exits_1_on_unknown_phase(tmp_path):
    folder = build_folder(tmp_path, "reviewing")
    folder.update_protocol(currentPhase="undefined")
    options = ("--folder", folder, "--participant", "billing")
    assert run_cli_json("acp", "next", *options, expected_exit_code=1)["phase"] == "undefined"


def test_log_and_show_stop_at_invalid_event(tmp_path):
    folder = build_folder(tmp_path, "revising", start=START)
    folder.replace_text("review.md", "In favour", "\x1b[2JIn favour")
    folder.log_event("billing", "proposal_revised")
    log = run_cli_json("acp", "log", "--folder", folder, expected_exit_code=2)
    assert [event["phase"] for event in log["events"]][-2:] == ["reviewing", "revising"]
    assert "only the owner" in log["fault"]["message"]
    step = run_cli_json("acp", "show", "--folder", folder, "--at", 4)
    assert (step["waitingFor"], step["took"], step["readiness"]) == (["billing"], 60, None)
    text = run_cli("acp", "show", "--folder", folder, "--at", 4).stdout
    assert "␛[2JIn favour" in text
    assert "proposal.md: no version from this step is known" in text
    assert "The log is invalid after seq 5" in text


def test_show_prints_earlier_version_and_diff(tmp_path):
    folder = build_folder(tmp_path, "revising", start=START)
    show_arguments = ("acp", "show", "--folder", folder, "--doc", "proposal.md")
    earlier_text = run_cli(*show_arguments).stdout
    folder.advance_step()
    assert run_cli(*show_arguments, "--at", 5).stdout == earlier_text
    assert run_cli(*show_arguments, "--diff").stdout.endswith("+A download needs a login.\n")
    assert run_cli(*show_arguments, "--at", 2).returncode == 2


def test_stop_requires_confirmation(tmp_path):
    folder = build_folder(tmp_path / "a", "reviewing")
    before = snapshot_files(tmp_path)
    stop_arguments = ("acp", "stop", "--folder", folder, "--reason", "Wrong scope")
    declined = run_cli(*stop_arguments, stdin="n\n")
    assert (declined.returncode, snapshot_files(tmp_path)) == (2, before)
    assert "only a new round" in declined.stderr
    assert run_cli_json(*stop_arguments, stdin="y\n")["event"] == "blocked"


def test_new_round_returns_same_prompts_as_prompt_command(tmp_path):
    folder = build_folder(tmp_path / "a", "blocked")
    new_round = run_cli_json(
        "acp", "new-round", "--folder", folder, "--feedback", "Narrow it", "--yes"
    )
    prompt = run_cli(
        "acp", "prompt", "--folder", new_round["folder"], "--participant", "billing"
    ).stdout
    assert prompt == new_round["prompts"]["billing"]
    assert f"acp wait --folder {tmp_path}/a-round-2 --participant billing" in prompt


def test_repair_reports_actions(tmp_path):
    build_folder(tmp_path, "reviewing").append_text("events.jsonl", '{"seq":4,')
    [action] = run_cli_json("acp", "repair", "--folder", tmp_path)["actions"]
    assert "torn last line" in action


@pytest.mark.parametrize(
    "line",
    [
        "init --folder=~ --objective --x --participant a --participant=b= --completion g --resume",
        "append --folder a --participant p --event e --summary= --reply-to 3 --reply-to 4 --json",
        "wait --timeout 1.5 --participant p --folder a",
    ],
)
def test_fast_parser_matches_click(line):
    name, *arguments = line.split()
    assert (
        parse_agent_command(line.split()).keywords
        == acp.commands[name].make_context(name, arguments).params
    )


@pytest.mark.parametrize(
    "arguments", ["", "--folder", "--folder a -h", "--folder a --json=1", "--folder a b"]
)
def test_fast_parser_defers_invalid_arguments_to_click(arguments):
    assert parse_agent_command(["validate", *arguments.split()]) is None


def test_abbreviated_flags_are_accepted(tmp_path):
    result = run_cli("acp", "next", "--fo", build_folder(tmp_path), "--part=billing")
    assert result.stdout.startswith("phase: completed\n")


def test_agent_command_imports_no_slow_module(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "missiondeck_console", "acp", "append"]
    command += [
        "--folder",
        build_folder(tmp_path),
        "--participant",
        "billing",
        "--event",
        "blocked",
    ]
    result = subprocess.run(
        [*command, "--summary", "x", "--reply-to", "1"], capture_output=True, text=True, check=True
    )
    loaded_modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "missiondeck.acp.writer" in loaded_modules
    assert not loaded_modules & {
        "click",
        "pydantic",
        "sqlite3",
        "subprocess",
        "dataclasses",
        "logging",
    }


@pytest.mark.parametrize("is_owner_on_missiondeck", [True, False])
@pytest.mark.parametrize("version", [1, 2])
def test_commands_interoperate_with_reference_scripts(tmp_path, version, is_owner_on_missiondeck):
    owner, *reviewers = participants = ["ana", "ben", "cho", "dee"]
    ref = "deliverables/adr.md" if version == 2 else None
    primary = ("--role", "primary", "--doc", ref)

    def run_command(name, command, *arguments):
        arguments = (command, "--folder", tmp_path, *arguments)
        uses_missiondeck = participants.index(name) % 2 != is_owner_on_missiondeck
        result = (
            run_cli("acp", *arguments)
            if uses_missiondeck
            else run_reference_script(version, *arguments)
        )
        assert result.returncode == 0, result.stderr or result.stdout
        return result.stdout

    def append_reply(name, event, *extra_options):
        seq = len(read_folder(tmp_path).events)
        flags = ("--participant", name, "--event", event, "--summary", "Done é", "--reply-to", seq)
        assert (
            run_command(name, "append", *flags, *extra_options)
            == f"appended seq {seq + 1}: {event}\n"
        )
        return seq + 1

    participant_options = [
        argument for name in participants for argument in ("--participant", name)
    ]
    type_options = ("--primary-deliverable-type", "adr") if ref else ()
    run_command(
        owner,
        "init",
        *participant_options,
        "--objective",
        "Ship",
        "--completion",
        "Agreed",
        *type_options,
    )
    if ref:
        append_reply(owner, "deliverable_drafted", *primary)
    seq = append_reply(owner, "proposal_submitted")
    for name in reviewers:
        assert run_command(name, "wait", "--participant", name).startswith(
            f"ready: {name} is listed"
        )
        with open(tmp_path / "review.md", "a") as file:
            file.write(acp_support.make_review_text(name, seq + 1, ref))
        seq = append_reply(name, "review_submitted")
    append_reply(owner, "proposal_revised")
    gates = [gate.text for gate in read_folder(tmp_path).gates]
    (tmp_path / "readiness.md").write_text(
        acp_support.make_readiness_text(acp_support.CLASSIFIED_ITEMS, gates, True)
    )
    append_reply(owner, "question_classified")
    states = {
        run_command(name, "next", "--participant", owner).split("next action")[0]
        for name in participants[:2]
    }
    assert len(states) == 1
    for name in participants:
        append_reply(name, "decision_accepted")
    if ref:
        (tmp_path / ref).write_text(acp_support.make_deliverable_text("Frozen"))
        digest = hashlib.sha256((tmp_path / ref).read_bytes()).hexdigest()
        append_reply(owner, "deliverable_frozen", *primary, "--sha256", digest)
    append_reply(owner, "readiness_passed")
    (tmp_path / "conclusion.md").write_text(acp_support.make_conclusion_text(version, ref))
    append_reply(owner, "completed", "--doc", "conclusion.md")
    assert {run_command(name, "validate") for name in participants[:2]} == {
        "ACP validation passed\n"
    }
