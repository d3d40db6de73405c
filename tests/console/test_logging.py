"""The debug log, and the modules that start-up must not load."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import missiondeck
import missiondeck_console
from tests.support.acp import build_folder
from tests.support.programs import run_cli, run_cli_json


def run_python(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def list_loaded_modules(*arguments):
    script = (
        "import atexit, sys; from missiondeck_console.cli.main import main\n"
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); main()"
    )
    result = run_python(script, *arguments)
    assert result.returncode == 0, result.stderr
    return set(result.stderr.split())


def test_log_file_is_private_and_appended_to(tmp_path, home, monkeypatch):
    log_path = home / "debug.log"
    monkeypatch.setenv("MISSIONDECK_LOG", str(log_path))
    assert run_cli("status", tmp_path).stderr == ""
    (cache_path,) = home.glob("cache/projections/" + "?" * 24 + ".db")
    cache_path.write_bytes(b"not a database" * 100)
    assert run_cli("status", tmp_path).stderr == ""
    assert log_path.read_text().count("Logging started") == 2
    assert "INFO missiondeck.projection.cache.database: Deleting the cache" in log_path.read_text()
    assert log_path.stat().st_mode & 0o077 == 0


def test_log_records_are_sanitized(tmp_path):
    script = (
        "import logging, sys; from missiondeck_console.cli.log_file import enable_file_logging\n"
        "enable_file_logging(sys.argv[1])\n"
        r"logging.getLogger('missiondeck.x').info('postgresql://ada:hunter2@db/x \x1b[2J\nnext')"
    )
    assert run_python(script, tmp_path / "log").stderr == ""
    _, record = (tmp_path / "log").read_text().splitlines()
    assert "hunter2" not in record
    assert record.endswith("␛[2J↵next")


def test_log_file_that_cannot_be_opened_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("MISSIONDECK_LOG", str(tmp_path / "absent/debug.log"))
    error = run_cli_json("status", tmp_path, expected_exit_code=2)["error"]
    assert "MISSIONDECK_LOG" in error["message"]


@pytest.mark.parametrize("package", [missiondeck, missiondeck_console])
def test_no_module_logs_at_a_level_that_prints_without_a_handler(package):
    """`logging.lastResort` prints WARNING and above to standard error."""
    pattern = re.compile(r"logger\.(warning|error|exception|critical)\(")
    paths = Path(package.__path__[0]).rglob("*.py")
    assert [os.fspath(path) for path in paths if pattern.search(path.read_text())] == []


def test_acp_agent_commands_load_neither_logging_nor_click(tmp_path):
    folder = build_folder(tmp_path, "reviewing")
    modules = list_loaded_modules("acp", "next", "--folder", folder, "--participant", "billing")
    assert modules.isdisjoint({"logging", "click"})


def test_root_help_loads_no_command():
    modules = list_loaded_modules("--help")
    assert {name for name in modules if name.startswith("missiondeck_console.")} == {
        f"missiondeck_console.cli{suffix}"
        for suffix in ("", ".main", ".output", ".progress", ".root")
    }
