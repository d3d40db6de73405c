"""Runs `scenarios.py` with each real agent, in a network namespace that has only loopback."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from missiondeck.supervisor.agent_client.presets import PRESETS
from tests.support.agent_client import requires_bubblewrap
from tests.support.confinement import isolate_network
from tests.support.programs import require_shared_path


@requires_bubblewrap
@pytest.mark.timeout(900)
@pytest.mark.parametrize("agent_name", ["claude", "codex"])
def test_real_agent(agent_name, tmp_path, request):
    if not shutil.which(program := PRESETS[agent_name].command[0]):
        pytest.skip(f"{program} is not on the PATH")
    require_shared_path("tools/scripted_model.py")
    scenarios = Path(__file__).with_name("scenarios.py")
    options = ["-q", "--tb=short", "-k", agent_name, f"--basetemp={tmp_path}"]
    result = subprocess.run(
        [*isolate_network(), sys.executable, "-m", "pytest", scenarios, *options],
        cwd=request.config.rootpath,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
