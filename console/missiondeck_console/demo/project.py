"""Creating the demo's git project and its home directory."""

import json
import sys
from pathlib import Path

from missiondeck.common.settings import get_settings_path
from missiondeck.git.process import GitRunner, require_supported_version
from missiondeck_console.demo.scenario_schema import Scenario

_AGENT_PROGRAM = Path(__file__).with_name("coding_agent.py")


def create_repository(root: Path, scenario: Scenario) -> None:
    """Commit the scenario's files on `main`, whatever the user's git configuration says."""
    require_supported_version()
    for name, text in scenario.files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")
    # A commit would otherwise leave a maintenance process in the background.
    git = GitRunner(root, config={"maintenance.auto": "false"})
    git.run_command("init", "--initial-branch=main")
    git.run_command("config", "user.name", scenario.owner)
    git.run_command("config", "user.email", f"{scenario.owner}@shop.invalid")
    git.run_command("add", "--force", "--", *scenario.files)
    git.run_command("commit", "--no-gpg-sign", "--message=Add the checkout")


def write_agent_settings(step_seconds: float) -> None:
    """Define the agent `demo-agent`. The project file selects it, so no run calls a real model."""
    command = [sys.executable, "-P", str(_AGENT_PROGRAM), str(step_seconds)]
    path = get_settings_path()
    path.parent.mkdir(parents=True, exist_ok=True)
    text = f"[agents.demo-agent]\ncommand = {json.dumps(command, ensure_ascii=False)}\n"
    path.write_text(text, encoding="utf-8")
