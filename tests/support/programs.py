"""Run the installed command, and locate external test data and peer implementations."""

import json
import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import pytest

MISSIONDECK = str(Path(sys.executable).with_name("missiondeck"))
FORK_CONTEXT = multiprocessing.get_context("fork")
SHARED_DIRECTORY = Path(__file__).parents[3] / "shared"


def run_cli(*arguments, cwd=None, stdin="", under=()):
    result = subprocess.run(
        [*under, MISSIONDECK, *map(str, arguments)],
        cwd=cwd,
        input=stdin,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert "Traceback" not in result.stderr, result.stderr
    return result


def run_cli_json(*arguments, expected_exit_code=0, **options):
    result = run_cli(*arguments, "--json", **options)
    assert result.returncode == expected_exit_code, result.stderr or result.stdout
    return json.loads(result.stdout)


def require_shared_path(relative):
    """Return `relative` under ../shared, or skip the test if it does not exist."""
    path = SHARED_DIRECTORY / relative
    if not path.exists():
        pytest.skip(f"../shared/{relative} is absent")
    return path


def require_peer_path(variable):
    """Return the path in the environment variable `variable`, or skip the test if it is unset."""
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable])
