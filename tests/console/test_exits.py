"""On every failure path, the exit code is correct and `--json` prints one object."""

import json
import os
import signal
import subprocess
import sys

import pytest

from missiondeck_console.cli import main
from tests.support.acp import build_folder
from tests.support.programs import MISSIONDECK, run_cli, run_cli_json

ACP_COMMANDS = "init append next wait validate repair log show stop new-round prompt"
RECEIPT_COMMANDS = "check list show handoffs codes triage emit"
INVALID_COMMAND_LINES = [
    *(f"acp {name} --unknown" for name in ACP_COMMANDS.split()),
    *(f"receipts {name} --unknown" for name in RECEIPT_COMMANDS.split()),
    *(f"{name} --unknown" for name in ["status", "check", "watch", "search", "inbox snooze"]),
    *(f"{name} absent" for name in ["status", "check", "watch", "search x", "inbox dismiss x"]),
    *(f"acp {name} --folder absent" for name in ["repair", "log", "show"]),
    *(f"acp {name} --folder absent --participant a" for name in ["next", "wait", "prompt"]),
    *(f"receipts {name} --in absent" for name in ["list", "show x", "handoffs", "codes"]),
    *("acp", "acp absent", "receipts", "inbox", "receipts check absent", "receipts show absent"),
    "acp init --folder file/a --participant a --objective o --completion c",
    "acp append --folder absent --participant a --event blocked --summary s",
    "acp wait --folder absent --participant a --timeout soon",
    "acp stop --folder absent --reason r --yes",
    "acp new-round --folder file --feedback f --yes",
    "check /dev/null",
    "receipts check . --catalog absent",
    "receipts triage --catalog absent",
    "receipts emit absent --producer p",
]


def run_main(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["missiondeck", *arguments, "--json"])
    with pytest.raises(SystemExit) as exit_info:
        main.main()
    return exit_info.value.code


@pytest.mark.parametrize("line", INVALID_COMMAND_LINES)
def test_invalid_command_line_prints_one_error(tmp_path, monkeypatch, capsys, line):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gc.disable", lambda: None)  # Keep the test process's collector on.
    (tmp_path / "file").touch()
    assert run_main(monkeypatch, *line.split()) == 2
    out, err = capsys.readouterr()
    assert json.loads(out)["error"]["code"] != "INTERNAL"
    assert err.startswith("error: ")


@pytest.mark.parametrize(
    ("failure", "code"), [(ZeroDivisionError, 2), (MemoryError, 2), (KeyboardInterrupt, 130)]
)
def test_crash_never_exits_with_the_warning_code(monkeypatch, capsys, failure, code):
    def raise_failure(arguments):
        raise failure

    monkeypatch.setattr(main, "_dispatch_command", raise_failure)
    assert run_main(monkeypatch, "check") == code
    assert "error" in json.loads(capsys.readouterr().out)


@pytest.mark.fault
@pytest.mark.parametrize("line", ["check", "watch", "acp validate --json --folder"])
@pytest.mark.parametrize("is_disk_full", [False, True], ids=["closed pipe", "disk full"])
def test_unwritable_output_has_its_own_exit_code(tmp_path, line, is_disk_full):
    if is_disk_full:
        output = os.open("/dev/full", os.O_WRONLY)
    else:
        reader, output = os.pipe()
        os.close(reader)
    command = [MISSIONDECK, *line.split(), build_folder(tmp_path)]
    result = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, timeout=60)
    os.close(output)
    expected = (
        (2, b"error: No space left on device\n") if is_disk_full else (128 + signal.SIGPIPE, b"")
    )
    assert (result.returncode, result.stderr) == expected


def test_closed_streams_do_not_change_the_exit_code():
    close_streams_prefix = ["sh", "-c", '"$@" <&- >&-', "sh"]
    assert run_cli("receipts", "check", "-", "--json", under=close_streams_prefix).returncode == 2


def test_validating_a_missing_folder_reports_findings(tmp_path):
    report = run_cli_json("acp", "validate", "--folder", tmp_path / "absent", expected_exit_code=2)
    assert (report["phase"], report["waitingFor"], len(report["findings"])) == (None, [], 7)
