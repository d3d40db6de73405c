"""What agents are told and refused: notes, new rounds, advice, templates and closing events."""

import re
import subprocess

import pytest

from missiondeck.acp.create import Plan, create_folder
from missiondeck.acp.folder import read_folder
from missiondeck.acp.notes import MAX_NOTES_BYTES, SupervisorNote, add_note, read_notes
from missiondeck.acp.preconditions import AcpOperationError
from missiondeck.acp.steering import start_new_round, stop
from missiondeck.acp.templates import render_prompt
from missiondeck.acp.turns import read_turn
from missiondeck.acp.validation.readiness import parse_readiness
from missiondeck.acp.writer import append_event
from tests.support.acp import build_folder, snapshot_files
from tests.support.programs import MISSIONDECK, run_cli, run_cli_json

NOTES_FILE = "supervisor-notes.md"


@pytest.fixture
def folder(tmp_path):
    return build_folder(tmp_path / "exports", "reviewing")


@pytest.fixture
def owner(folder):
    return read_folder(folder).owner


@pytest.fixture
def reviewer(folder):
    return read_folder(folder).waiting_for[0]


@pytest.mark.parametrize(("event", "removed_count"), [("readiness_passed", 2), ("completed", 1)])
def test_closing_event_is_refused_while_the_folder_is_invalid(tmp_path, event, removed_count):
    folder = build_folder(tmp_path / "a", "completed")
    owner = read_folder(folder).owner
    log_lines = folder.read_file("events.jsonl").splitlines(keepends=True)
    folder.write_file("events.jsonl", "".join(log_lines[:-removed_count]))
    folder.update_protocol(currentPhase="readiness_check", waitingFor=[owner])
    review_text = folder.read_file("review.md")
    folder.write_file("review.md", "# Review\n")
    with pytest.raises(AcpOperationError, match=rf"{event} needs a valid folder: .*review\.md"):
        append_event(folder, owner, event, "Done", reply_to="last", doc="conclusion.md")
    folder.write_file("review.md", review_text)
    append_event(folder, owner, event, "Done", reply_to="last", doc="conclusion.md")
    assert read_folder(folder).valid


@pytest.mark.parametrize(
    ("line", "status"),
    [
        (r"- \[unresolved\] Who pays?", "unresolved"),
        ("- [ ] [unresolved] Who pays?", "unresolved"),
        ("• [Blocking] Who pays?", "blocking"),
        (r"1. \[x\] **\[deferred\_nonblocking\] Who pays?", "deferred_nonblocking"),
    ],
)
def test_readiness_item_is_parsed_as_editors_save_it(line, status):
    assert parse_readiness(line).items == ((status, "Who pays?", 1),)


def test_note_reaches_its_recipients_without_changing_the_state(folder, owner, reviewer):
    before = read_folder(folder)
    add_note(folder, "Keep 30 days.\r\n\r\n## not a note\n> quoted")
    add_note(folder, "Check the links.", reviewer)
    after = read_folder(folder)
    assert (after.events, after.state, after.findings) == (before.events, before.state, ())
    common_note = SupervisorNote("Keep 30 days.\n\n## not a note\n> quoted", len(before.events))
    assert read_turn(folder, owner).notes == (common_note,)
    assert [note.recipient for note in read_turn(folder, reviewer).notes] == [None, reviewer]


def test_next_and_wait_print_the_note(folder, owner, reviewer):
    assert run_cli("acp", "note", "--folder", folder.path, "--text", "A\nphase: x").returncode == 0
    for arguments, expected_exit_code in [
        (["next", "--participant", owner], 0),
        (["wait", "--participant", reviewer], 0),
        (["wait", "--participant", owner, "--timeout", "0.01"], 1),
    ]:
        result = run_cli("acp", *arguments, "--folder", folder.path)
        assert result.returncode == expected_exit_code
        assert re.search(r"^supervisor note \(after seq \d\): A\n  phase: x$", result.stdout, re.M)


@pytest.mark.parametrize(
    ("text", "recipient", "message"),
    [
        (" \n", None, "blank"),
        ("Hello", "nobody", "'nobody' is not a participant"),
        ("x" * MAX_NOTES_BYTES, None, "the limit is 16,000"),
    ],
    ids=["blank", "recipient", "size"],
)
def test_invalid_note_is_refused(folder, text, recipient, message):
    with pytest.raises(AcpOperationError, match=message):
        add_note(folder, text, recipient)
    assert not (folder.path / NOTES_FILE).exists()


def test_note_is_refused_in_a_final_phase(folder):
    stop(folder, "Enough")
    with pytest.raises(AcpOperationError, match="start a new round"):
        add_note(folder, "Too late")


def test_edited_notes_file_is_read(folder):
    (folder.path / NOTES_FILE).write_bytes(
        b"\xef\xbb\xbfBe brief.\r\n## Retention\r\n\r\n30 days\r\n"
    )
    assert read_notes(str(folder.path)) == (
        SupervisorNote("Be brief."),
        SupervisorNote("Retention\n30 days"),
    )


def test_symlinked_notes_file_is_not_followed(folder, owner, tmp_path):
    (tmp_path / "private.md").write_text("## Private\n")
    (folder.path / NOTES_FILE).symlink_to(tmp_path / "private.md")
    (note,) = read_turn(folder, owner).notes
    assert note.text.startswith(NOTES_FILE)
    assert "Private" not in note.text


def test_stopped_folder_names_the_latest_round(folder, owner):
    stop(folder, "Enough")
    assert read_turn(folder, owner).next_round is None
    files = snapshot_files(folder.path)
    second_path = start_new_round(folder, "Again")
    stop(second_path, "Enough")
    third_path = start_new_round(second_path, "Again", folder.path.parent / "final")
    report = run_cli_json("acp", "wait", "--folder", folder.path, "--participant", owner)
    assert (report["step"], report["nextRound"]) == ("blocked", third_path)
    assert third_path in report["nextAction"]
    assert snapshot_files(folder.path) == files


@pytest.mark.parametrize("line", ['{"seq": 99}\n', "not JSON\n"])
def test_replaced_folder_with_an_invalid_log_ends_the_wait(folder, owner, line):
    folder.append_text("events.jsonl", line)
    new_path = start_new_round(folder, "Again")
    turn = read_turn(folder, owner)
    assert (turn.is_ready, turn.step, turn.next_round) == (True, "blocked", new_path)


def test_wait_for_the_next_round_returns_once_it_starts(folder, owner):
    stop(folder, "Enough")
    options = ["--folder", folder.path, "--participant", owner, "--interval", "0.05"]
    command = [MISSIONDECK, "acp", "wait", *options, "--next-round", "--timeout", "60"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert "start a new round" in process.stdout.readline()
        new_path = start_new_round(folder, "Again")
        assert f"next round: {new_path}\n" in process.stdout.read()
    assert process.returncode == 0


def test_owner_is_told_not_to_edit_during_the_review(folder, owner, reviewer):
    turn = read_turn(folder, owner)
    assert (turn.step, "do not edit proposal.md" in turn.next_action) == ("wait", True)
    assert "do not edit" not in read_turn(folder, reviewer).next_action


def test_prompt_waits_with_a_timeout(folder, owner):
    assert re.findall(r"--timeout (\d+)", render_prompt(read_folder(folder), owner)) == ["100"]


@pytest.mark.parametrize(
    ("primary_type", "expected_heading"), [(None, "Completion Gates"), ("adr", "Objective Gates")]
)
def test_templates_have_a_blank_line_after_each_heading(tmp_path, primary_type, expected_heading):
    create_folder(tmp_path / "a", Plan("Ship", ["a", "b"], ["Agreed"], primary_type))
    texts = {path.name: path.read_text() for path in (tmp_path / "a").rglob("*.md")}
    assert f"## {expected_heading}\n\n- [ ] Agreed\n" in texts["readiness.md"]
    assert [name for name, text in texts.items() if re.search(r"(?m)^#.*\n(?!\n)", text)] == []
    assert read_folder(tmp_path / "a").findings == ()
