"""Supervised runs in the console, with the real supervisor and fake agents."""

import json
import shlex
import time

import pytest

from missiondeck.common.settings import get_settings_path
from missiondeck.common.transcripts import TranscriptEntry, TranscriptWriter
from missiondeck.runs.control import answer_permission, stop_all_runs
from missiondeck_console.presentation.run_output import TranscriptFormatter, format_patch
from tests.support.console import HOSTILE_TEXT, PtyProcess, start_console
from tests.support.git_missions import shorten
from tests.support.missions import PASSPHRASE
from tests.support.programs import MISSIONDECK, run_cli
from tests.support.runs import RunProject, write_step

WAIT_STEP = {"sleep": 600}


@pytest.fixture
def project(tmp_path, home):
    project = RunProject(tmp_path / "project")
    yield project
    if (project.root / ".missiondeck").exists():
        stop_all_runs(project.runs)


def configure_agent(project, name, turns):
    command = json.dumps(shlex.split(project.write_agent(turns)))
    path = get_settings_path()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'default_agent = "{name}"\n[agents.{name}]\ncommand = {command}\n')


async def test_one_sentence_starts_a_run_in_a_new_repository(project):
    configure_agent(project, "fake", [[{"say": "Adding it."}, write_step("flag.py", "x = 1\n")]])
    project.commit_files({"missiondeck.toml": 'checks = ["test -f flag.py"]\n'})
    async with start_console(project.root, size=(80, 24)) as ui:
        await ui.wait_for_text("start a coding agent from one sentence")
        await ui.press_keys("n")
        await ui.wait_for_text("Set up a workspace")
        await ui.type_text(f"\n{PASSPHRASE}\n")
        for objective in ("Add a flag", "Add another flag"):
            await ui.wait_for_text("New run", "Objective")
            assert "Restored" not in ui.screen_text
            await ui.type_text(objective)
            await ui.press_keys("ctrl+s")
            await ui.wait_for_text("sign these terms?", "test -f flag.py", "enter start")
            assert "Passphrase" not in ui.screen_text
            await ui.press_keys("enter")
            await ui.wait_for_text(f"▶ submitted {objective}", "Adding it.", "cost unknown")
            await ui.press_keys("n")
        await ui.wait_for_text("New run")
        await ui.press_keys("escape", "r")
        await ui.wait_for_text("A flag.py", "✓ GO")


async def test_missing_agent_is_reported_before_signing(project):
    project.run_as_owner("init")
    get_settings_path().parent.mkdir(parents=True, exist_ok=True)
    get_settings_path().write_text('default_agent = "gone"\n[agents.gone]\ncommand = ["gone"]\n')
    async with start_console(project.root) as ui:
        await ui.press_keys("5")
        await ui.wait_for_text("No runs yet")
        await ui.press_keys("n")
        await ui.wait_for_text("New run")
        await ui.type_text("Add a flag")
        await ui.press_keys("ctrl+s")
        await ui.wait_for_text("not installed")
        assert not ui.context.snapshot.missions


async def test_requests_are_answered_from_the_inbox(project):
    names = ["once", "denied", "always", "always", "elsewhere"]
    project.start_run([[{"ask": f"echo >> {name}"} for name in names]])
    assert "asks: echo >> once" in run_cli("status", cwd=project.root).stdout
    async with start_console(project.root, size=(80, 24)) as ui:
        for name, key in [("once", "y"), ("denied", "d"), ("always", "A"), ("elsewhere", "y")]:
            await ui.wait_for_text("ALLOW", f"asks: echo >> {name}")
            await ui.press_keys("space")
            await ui.wait_for_text("to run a command?", "y allow once")
            if name == "elsewhere":
                answer_permission(project.runs, project.get_run().permission_requests[0].id, "deny")
            await ui.press_keys(key)
        await ui.wait_for_text("answered", "APPROVE")
    assert project.get_changes(project.mission) == {"once": "added", "always": "added"}


async def test_long_request_is_allowed_only_after_its_end_was_shown(project):
    command = f"echo '{HOSTILE_TEXT}'\n" + "true\n" * 60 + "touch last-line"
    project.start_run([[{"ask": command}]])
    async with start_console(project.root, size=(80, 24)) as ui:
        await ui.wait_for_text("ALLOW")
        await ui.press_keys("space")
        await ui.wait_for_text("read on", "[/x][blocking]")
        assert "\x1b" not in ui.screen_text
        await ui.press_keys("y")
        assert "read on" in ui.screen_text
        await ui.press_keys("G")
        await ui.wait_for_text("touch last-line", "y allow once")
        await ui.press_keys("y")
        await ui.wait_for_text("APPROVE")


async def test_fault_row_names_the_next_step_and_resumes(project):
    turns = [[{"fault": "auth"}], [write_step("flag.py", "x\n")]]
    fault = project.start_run(turns, expected_exit_code=1).fault
    [row] = project.run_json("status")["inbox"]
    assert (row["kind"], row["reason"]) == ("fault", f"{fault.cause} {fault.next_step}")
    async with start_console(project.root, size=(200, 30)) as ui:
        await ui.wait_for_text("FAULT", fault.next_step[:40], "space/R resume")
        await ui.press_keys("space")
        await ui.wait_for_text("APPROVE")
        assert "FAULT" not in ui.screen_text


async def test_killed_supervisor_gives_a_fault_row(project):
    project.start_command(project.write_agent([[WAIT_STEP]]))
    project.wait_for_state("running")
    async with start_console(project.root) as ui:
        await ui.wait_for_text("is working")
        project.kill_supervisor()
        await ui.wait_for_text("FAULT", "The supervisor ended")


async def test_run_is_watched_messaged_stopped_resumed_and_handed_over(project):
    first_turn = [{"plan": ["Write it"]}, {"cost": 1.25}, write_step("a.py", "first = 1\n")]
    turns = [[*first_turn, {"say": "Wrote a."}, WAIT_STEP]]
    turns += [[{"say": "Heard: {prompt}"}, WAIT_STEP], [{"say": "Back again."}, WAIT_STEP]]
    configure_agent(project, "other", [[{"say": "Taking over."}, write_step("b.py", "b\n")]])
    project.start_command(project.write_agent(turns))
    async with start_console(project.root, size=(140, 40)) as ui:
        await ui.press_keys("5")
        await ui.wait_for_text("running", "plan 0/1", "$1.25", "Wrote a.")
        await ui.press_keys("d")
        await ui.wait_for_text("a.py ─", "+ first = 1")
        await ui.press_keys(".")
        await ui.wait_for_text("Write it", "worktree")
        await ui.press_keys(".", "i")
        await ui.wait_for_text("Message to")
        await ui.type_text("Use tabs")
        await ui.press_keys("ctrl+s")
        await ui.wait_for_text("Heard:", "Use tabs")
        await ui.press_keys("X")
        await ui.wait_for_text("▶ stopped", "R resume")
        await ui.press_keys("1")
        await ui.wait_for_text("you stopped", "space/R resume")
        await ui.press_keys("enter")
        await ui.wait_for_text("Heard:", "R resume")
        await ui.press_keys("R")
        await ui.wait_for_text("Back again.")
        await ui.press_keys("H")
        await ui.wait_for_text("Hand the work over")
        await ui.type_text("other\n")
        await ui.wait_for_text("Taking over.", "▶ submitted")
    assert project.get_changes(project.mission) == {"a.py": "added", "b.py": "added"}


async def test_new_output_does_not_move_a_scrolled_transcript(project):
    text = "".join(f"line {number}\n" for number in range(100))
    project.start_command(project.write_agent([[{"say": text}, WAIT_STEP]]))
    async with start_console(project.root, size=(80, 24)) as ui:
        await ui.press_keys("5")
        await ui.wait_for_text("line 99")
        await ui.press_keys("enter", "pageup")
        await ui.wait_for_text("L live")
        visible_text = ui.screen_text
        writer = TranscriptWriter(project.runs.get_conversation_path(project.get_run()))
        writer.append_entry("message", "later\n" * 50)
        await ui.wait_until(lambda: ui.view.transcript.has_pending_lines)
        assert ui.screen_text == visible_text
        await ui.press_keys("L")
        await ui.wait_for_text("later")


async def test_log_of_a_running_check_opens_from_the_run(project):
    check = "echo step $((40 + 2)); sleep 600"
    project.start_command(project.write_agent([[write_step("a.py", "a\n")]]), "--check", check)
    async with start_console(project.root, size=(80, 24)) as ui:
        await ui.press_keys("5")
        await ui.wait_for_text("▶ checking", "L log")
        await ui.press_keys("L")
        await ui.wait_for_text("Running check", "step 42")


async def test_conflicting_work_returns_to_its_agent_and_then_merges(project):
    turns = [[write_step("auth.py", "allow = True\n")]] * 2
    project.start_run(turns)
    project.approve(project.mission)
    project.commit_files({"auth.py": "allow = None\n"})
    async with start_console(project.root, size=(80, 24)) as ui:
        await ui.wait_for_text("MERGE")
        await ui.press_keys("space")
        await ui.wait_for_text("F send back")
        await ui.press_keys("F")
        await ui.wait_for_text("Send it back?")
        await ui.type_text(f"\t{PASSPHRASE}\n")
        await ui.wait_for_text("awaiting approval")
        project.approve(shorten(ui.view.location.target))
        await ui.press_keys("1")
        await ui.wait_for_text_removed("APPROVE")
        await ui.wait_for_text("MERGE", "Not merged yet")
        await ui.press_keys("space")
        await ui.wait_for_text("Merged into main, now at")
        await ui.press_keys("escape")
        await ui.wait_for_text("Nothing needs you")
    assert (project.root / "auth.py").read_text() == "allow = True\n"


async def test_read_only_console_offers_no_control(project):
    project.start_run([[{"ask": "true"}]])
    async with start_console(project.root, read_only=True) as ui:
        await ui.wait_for_text("ALLOW", "▌ true")
        await ui.press_keys("enter")
        await ui.wait_for_text("Transcript")
        action_ids = {bound.action.id for bound in ui.context.actions.get_available_actions()}
    assert {name for name in action_ids if name.startswith("run.")} == {"run.diff"}


def test_shell_opens_in_the_worktree(project):
    project.start_run([[write_step("a.py", "agent wrote this\n"), {"ask": "true"}]])
    with PtyProcess(MISSIONDECK, project.root, env={"SHELL": "/bin/sh"}) as terminal:
        terminal.wait_for_output("worktree")
        terminal.send_keys("!")
        terminal.wait_for_output("outside the sandbox")
        terminal.send_keys("cat a.py; exit\n")
        terminal.wait_for_output("agent wrote this")
        terminal.wait_for_output("ALLOW", terminal.output.index(b"agent wrote this"))


@pytest.mark.parametrize("chunk_length", [1, 3, 100])
def test_transcript_does_not_depend_on_chunk_boundaries(chunk_length):
    text, formatter = "one two\n\nthree\nfour", TranscriptFormatter()
    for start in range(0, len(text), chunk_length):
        chunk = text[start : start + chunk_length]
        formatter.append_entries([TranscriptEntry(time.time(), "message", chunk)])
    assert [line.plain_text.strip() for line in formatter.lines] == text.split("\n")


def test_patch_keeps_removed_lines_that_look_like_headers():
    patch = b"diff --git a/a b b/a b\nindex 1..2\n--- a/a b\n+++ b/a b\n@@ -1 +0,0 @@\n--- sql\n"
    texts = [line.plain_text.strip() for line in format_patch(patch)]
    assert texts == ["1 file changed so far", "a b", "@@ -1 +0,0 @@", "- -- sql"]
