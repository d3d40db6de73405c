"""Drafts, pasted text, suspension, and the loss of the terminal."""

import os
import signal
import stat

import pytest
from textual import events

from missiondeck.acp.notes import read_notes
from missiondeck.common.app_dirs import get_data_directory
from missiondeck_console.presentation.lines import make_line
from missiondeck_console.tui.widgets.form import FormDialog, FormField
from tests.support.acp import build_folder
from tests.support.console import PtyProcess, start_console
from tests.support.programs import MISSIONDECK

PASSPHRASE = "opensesame"
FIELDS = [
    FormField("reason", "Reason"),
    FormField("passphrase", "Passphrase", kind="secret", required=False),
    FormField("details", "Details", kind="text", required=False),
]


def read_drafts():
    return [path.read_text() for path in get_data_directory().glob("drafts/*.json")]


async def open_form(ui, subject="First Mission", **options):
    """Show a form, and return a list that receives its submitted values."""
    submitted_values = []

    async def submit_form(values):
        submitted_values.append(values)

    form = FormDialog("Form", FIELDS, body=[make_line(subject)], on_submit=submit_form, **options)
    ui.context.dialogs.push_dialog(form)
    await ui.wait_for_text("Passphrase")
    return submitted_values


async def close_form(ui, key):
    await ui.press_keys(key)
    await ui.wait_for_text_removed("Passphrase")


async def test_draft_survives_escape_and_a_restart_without_the_passphrase(tmp_path):
    async with start_console(tmp_path, size=(80, 24)) as ui:
        await open_form(ui)
        await ui.type_text(f"late\t{PASSPHRASE}\tone\ntwo")
        await close_form(ui, "escape")
        await ui.wait_until(lambda: "two" in "".join(read_drafts()))
        assert PASSPHRASE not in "".join(read_drafts())
        (path,) = get_data_directory().glob("drafts/*.json")
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
    async with start_console(tmp_path, size=(80, 24)) as ui:
        await open_form(ui, "Second Mission")
        assert "late" not in ui.screen_text
        await close_form(ui, "escape")
        submitted_values = await open_form(ui)
        await ui.wait_for_text("Restored your draft")
        await ui.type_text("r")
        await close_form(ui, "ctrl+s")
        assert submitted_values == [{"reason": "later", "passphrase": "", "details": "one\ntwo"}]
        await ui.wait_until(lambda: not read_drafts())


async def test_restored_draft_can_be_discarded(tmp_path):
    async with start_console(tmp_path) as ui:
        await open_form(ui)
        await ui.type_text("obsolete")
        await close_form(ui, "escape")
        await open_form(ui)
        await ui.wait_for_text("obsolete", "ctrl+r")
        await ui.press_keys("ctrl+r")
        await ui.wait_for_text_removed("obsolete")
        await ui.wait_until(lambda: not read_drafts())


async def test_passphrase_in_a_text_field_is_refused_and_not_stored(tmp_path):
    async with start_console(tmp_path) as ui:
        submitted_values = await open_form(ui)
        await ui.type_text(f"{PASSPHRASE}\t{PASSPHRASE}")
        await ui.press_keys("ctrl+s")
        await ui.wait_for_text("Reason contains your passphrase")
        await close_form(ui, "escape")
        await ui.wait_until(lambda: not read_drafts())
        assert submitted_values == []


async def test_passphrase_in_an_abandoned_draft_is_erased_at_the_next_unlock(tmp_path):
    async with start_console(tmp_path) as ui:
        await open_form(ui, "Abandoned")
        await ui.type_text(f"keep {PASSPHRASE}")
        await close_form(ui, "escape")
        await ui.wait_until(lambda: PASSPHRASE in "".join(read_drafts()))
        await open_form(ui)
        await ui.type_text(f"late\t{PASSPHRASE}")
        await close_form(ui, "ctrl+s")
        await ui.wait_until(lambda: PASSPHRASE not in "".join(read_drafts()))
        assert "keep" in "".join(read_drafts())


async def test_draft_stays_in_memory_if_it_cannot_be_saved(tmp_path):
    get_data_directory().mkdir(parents=True, exist_ok=True)
    (get_data_directory() / "drafts").touch()
    async with start_console(tmp_path) as ui:
        await open_form(ui)
        await ui.type_text("unsaved")
        await close_form(ui, "escape")
        await ui.wait_for_text("cannot be saved")
        await open_form(ui)
        await ui.wait_for_text("unsaved")


@pytest.mark.parametrize("content", ["{", '{"format": 1, "values": {"reason": 1}}'])
async def test_damaged_draft_is_ignored(tmp_path, content):
    async with start_console(tmp_path) as ui:
        await open_form(ui)
        await ui.type_text("x")
        await ui.wait_until(read_drafts)
        await close_form(ui, "escape")
    next(get_data_directory().glob("drafts/*.json")).write_text(content)
    async with start_console(tmp_path) as ui:
        await open_form(ui)
        assert "Restored" not in ui.screen_text


async def test_paste_keeps_every_line(tmp_path):
    async with start_console(tmp_path) as ui:
        submitted_values = await open_form(ui)
        for text in ("\rLegal objects.\r\nKeep them.\r", f"{PASSPHRASE}\n", "one\r\rtwo\x1b"):
            ui.app.post_message(events.Paste(text))
            await ui.press_keys("tab")
        await close_form(ui, "ctrl+s")
    assert submitted_values == [
        {"reason": "Legal objects. Keep them.", "passphrase": PASSPHRASE, "details": "one\n\ntwo␛"}
    ]


@pytest.mark.fault
def test_draft_survives_sigkill(tmp_path):
    folder = build_folder(tmp_path / "a", "reviewing")
    with PtyProcess(MISSIONDECK, tmp_path) as terminal:
        terminal.wait_for_output("Gates")
        terminal.send_keys("D")
        terminal.wait_for_output("Leave a note")
        terminal.send_keys("Keep 30 days")
        while "Keep 30 days" not in "".join(read_drafts()):
            assert terminal.process.poll() is None
            terminal.read_output(0.05)
    with PtyProcess(MISSIONDECK, tmp_path) as terminal:
        terminal.wait_for_output("Gates")
        terminal.send_keys("D")
        terminal.wait_for_output("Restored your draft")
        terminal.send_keys("\x13")
        terminal.wait_for_output("Supervisor's notes")
    assert [note.text for note in read_notes(str(folder.path))] == ["Keep 30 days"]


@pytest.mark.fault
def test_console_exits_when_its_terminal_closes_without_sighup(tmp_path):
    with PtyProcess(MISSIONDECK, tmp_path) as terminal:
        terminal.wait_for_output("Nothing to supervise")
        os.close(terminal.master)  # It is not a controlling terminal, so no signal is sent.
        assert terminal.process.wait(30) in (128 + signal.SIGHUP, 1)


def test_ctrl_z_suspends_the_job_and_fg_resumes_it(tmp_path):
    build_folder(tmp_path / "a", "reviewing")
    # Opening the terminal makes it the session's controlling terminal, which job control needs.
    # The inner shell stands for a launcher, such as `uv run`, that must be stopped too.
    script = f"""exec 3<>"$(tty)"; set -m; sh -c '{MISSIONDECK} {tmp_path}; exit'
        echo "status $?"; read; fg"""
    with PtyProcess("bash", "-c", script) as terminal:
        terminal.wait_for_output("Gates")
        terminal.send_keys("\x1a")
        terminal.wait_for_output(f"status {128 + signal.SIGTSTP}")
        offset = len(terminal.output)
        terminal.send_keys("\n")
        terminal.wait_for_output("Gates", start=offset)
        terminal.send_keys("q")
        terminal.wait_for_output("\x1b[?1049l", start=offset)


def test_ctrl_z_without_job_control_keeps_the_console_running(tmp_path):
    with PtyProcess(MISSIONDECK, tmp_path) as terminal:
        terminal.wait_for_output("Nothing to supervise")
        offset = len(terminal.output)
        terminal.send_keys("\x1a")
        terminal.wait_for_output("\x1b[?1049h", start=offset)
        terminal.wait_for_output("Nothing to supervise", start=offset)


@pytest.mark.parametrize(
    ("text", "expected"), [("👍🏽", "👍"), ("👩🏿\u200d💻", "👩💻"), ("⌚\ufe0e", "⌚")]
)
def test_emoji_sequence_is_reduced_to_characters_of_fixed_width(text, expected):
    assert make_line(text).plain_text == expected
