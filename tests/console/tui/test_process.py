"""Runs the installed console on a pseudo-terminal."""

import base64
import json
import os
import re
import signal
import subprocess
import sys
import termios

import pytest

from tests.support.acp import build_folder
from tests.support.console import HOSTILE_TEXT, PtyProcess
from tests.support.programs import MISSIONDECK, run_cli
from tests.support.settings import write_settings

EXIT_ALTERNATE_SCREEN = "\x1b[?1049l"


@pytest.mark.fault
@pytest.mark.parametrize("exit_trigger", ["q", "\x03", signal.SIGTERM, signal.SIGHUP])
def test_exit_restores_the_terminal(tmp_path, exit_trigger):
    build_folder(tmp_path / "a", "reviewing")
    with PtyProcess(MISSIONDECK, tmp_path) as terminal:
        terminal.wait_for_output("Gates")
        if isinstance(exit_trigger, str):
            terminal.send_keys(exit_trigger)
        else:
            terminal.process.send_signal(exit_trigger)
        terminal.wait_for_output(EXIT_ALTERNATE_SCREEN)
        assert terminal.process.wait(30) == (
            0 if isinstance(exit_trigger, str) else 128 + exit_trigger
        )
        assert termios.tcgetattr(terminal.master) == terminal.initial_attributes


@pytest.mark.fault
def test_terminal_hangup_ends_the_process(tmp_path):
    with PtyProcess(MISSIONDECK, tmp_path) as terminal:
        terminal.wait_for_output("Nothing to supervise")
        terminal.send_keys("3131" * 20)  # Keep it drawing during the hangup.
        terminal.read_output(30)
        os.close(terminal.master)
        terminal.process.send_signal(signal.SIGHUP)
        assert terminal.process.wait(30) != 0


def test_new_attention_row_triggers_each_notification_once(tmp_path):
    folder = build_folder(tmp_path / "project" / "a", "reviewing")
    command_log = tmp_path / "notifications.jsonl"
    script = f"import sys; open({str(command_log)!r}, 'a').write(sys.stdin.read()); sys.exit(3)"
    write_settings(f"[notifications]\ncommand = {json.dumps([sys.executable, '-c', script])}")
    with PtyProcess(MISSIONDECK, tmp_path / "project") as terminal:
        terminal.wait_for_output("Gates")
        folder.log_blocked_event()
        terminal.wait_for_output("\x1b]2;(1) missiondeck\a\a")
        terminal.wait_for_output("exited with 3")
        build_folder(tmp_path / "project" / "b", "drafting", objective="Another")
        terminal.wait_for_output("Another")
    assert terminal.output.count(b"\x1b]777;notify;BLOCKED Ship customer exports;") == 1
    assert [json.loads(row)["kind"] for row in command_log.read_text().splitlines()] == ["blocked"]


@pytest.mark.fault
def test_agent_text_emits_no_escape_sequence(tmp_path):
    folder = build_folder(tmp_path / "a", "reviewing", objective=f"Title {HOSTILE_TEXT}")
    with PtyProcess(MISSIONDECK, tmp_path) as terminal:
        terminal.wait_for_output("Title")
        folder.log_blocked_event(HOSTILE_TEXT)
        terminal.wait_for_output("notify;BLOCKED Title")
        terminal.wait_for_output("Needs you")
    for sequence in ("\x1b]0;", "\x1b[8m", "\x9b", "\u202e"):
        assert sequence.encode() not in terminal.output


@pytest.mark.parametrize(("theme", "env"), [("terminal", {}), ("dark", {"NO_COLOR": "1"})])
def test_native_color_modes_emit_no_fixed_colors(tmp_path, theme, env):
    build_folder(tmp_path / "a", "blocked")
    with PtyProcess(MISSIONDECK, "open", "--theme", theme, tmp_path, env=env) as terminal:
        terminal.wait_for_output("Gates")
        terminal.send_keys("n")
        terminal.wait_for_output("Participants")
    assert not re.findall(rb"[34]8;[25];[0-9;]*m", terminal.output)
    assert bool(re.search(rb"[\[;]31(;[0-9;]*)?m", terminal.output)) == (theme == "terminal")


def test_copy_emits_a_tmux_passthrough_sequence(tmp_path):
    folder = build_folder(tmp_path / "a", "reviewing")
    with PtyProcess(MISSIONDECK, tmp_path, env={"TMUX": "on"}) as terminal:
        terminal.wait_for_output("Gates")
        terminal.send_keys("y")
        terminal.wait_for_output(
            f"\x1bPtmux;\x1b\x1b]52;c;{base64.b64encode(bytes(folder.path)).decode()}"
        )


def test_editor_opens_at_the_finding_line_and_the_console_resumes(tmp_path):
    folder = build_folder(tmp_path / "a", "completed")
    folder.replace_text("readiness.md", "[resolved]", "[blocking]")
    with PtyProcess(MISSIONDECK, tmp_path, env={"EDITOR": "echo editing"}) as terminal:
        terminal.wait_for_output("Findings")
        terminal.send_keys("e\r")
        terminal.wait_for_output(f"editing +3 {folder}/readiness.md")
        terminal.wait_for_output("Findings", start=terminal.output.index(b"editing"))


def test_unknown_action_id_error_names_the_settings_line(tmp_path):
    write_settings('[keys]\n"step.live" = "v"\n"inbox.snoze" = "z"\n')
    with PtyProcess(MISSIONDECK, tmp_path) as terminal:
        terminal.wait_for_output("settings.toml:3: there is no action 'inbox.snoze'")
        assert terminal.process.wait(30) == 2


def test_missing_terminal_error_suggests_status(tmp_path):
    result = run_cli(tmp_path)
    assert (result.returncode, "missiondeck status" in result.stderr) == (2, True)


CRASHING_PROGRAM = """
import sys
from missiondeck_console.tui.launch import create_app

def sign(passphrase="hun" + "ter2"):
    raise RuntimeError("a " + "bug")

async def sign_in_task():
    sign()

app = create_app([sys.argv[1]])
type(app).on_ready = lambda self: {trigger}
app.run()
sys.exit(app.return_code)
"""


@pytest.mark.parametrize(
    "trigger", ["sign()", "self.context.tasks.spawn_task(sign_in_task())"], ids=["handler", "task"]
)
def test_crash_report_has_no_local_variables(tmp_path, trigger):
    program = tmp_path / "crash.py"
    program.write_text(CRASHING_PROGRAM.format(trigger=trigger))
    with PtyProcess(sys.executable, program, tmp_path) as terminal:
        terminal.wait_for_output("RuntimeError: a bug")
        assert terminal.process.wait(30) == 1
        while terminal.read_output(0.1):
            pass
    assert b"in sign" in terminal.output
    assert b"hunter2" not in terminal.output


def test_creating_the_app_imports_only_the_inbox_screen(tmp_path):
    script = (
        "import sys; from missiondeck_console.tui.launch import create_app; "
        "create_app([sys.argv[1]]); print(*sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    modules = set(output.split())
    screen_modules = {name for name in modules if ".tui.screens." in name}
    assert screen_modules == {"missiondeck_console.tui.screens.inbox"}
    assert not modules & {"pydantic", "markdown_it", "missiondeck_console.tui.widgets.dialog"}
