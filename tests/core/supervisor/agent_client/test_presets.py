import json
import subprocess
import sys

import pytest

from missiondeck.common.settings import SettingsError
from missiondeck.supervisor.agent_client.presets import (
    AgentProgram,
    UnknownAgentError,
    list_programs,
    resolve_program,
)
from tests.support.settings import write_settings


def test_default_is_the_setting_or_else_the_first_installed_agent(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert resolve_program().name == "claude"
    (tmp_path / "gemini").touch(mode=0o755)
    assert resolve_program().command == ("gemini", "--acp")
    write_settings('default_agent = "opencode"')
    assert resolve_program().command == ("opencode", "acp")


def test_settings_extend_a_preset_and_add_an_agent():
    write_settings(
        '[agents.codex]\nvariables = ["AZURE_*"]\n'
        '[agents.goose]\ncommand = ["goose", "acp"]\nmode = "approve"\nstate_directories = ["~/g"]'
    )
    _, codex, _, _, goose = list_programs()
    assert codex == AgentProgram("codex", ("codex-acp",), "codex", variables=("AZURE_*",))
    assert goose == AgentProgram("goose", ("goose", "acp"), None, "approve", (), ("~/g",))
    assert AgentProgram.from_document(json.loads(json.dumps(goose.to_document()))) == goose


def test_command_has_absolute_paths_and_the_rules_of_its_preset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("my agent.py", "python"):
        (tmp_path / name).touch()
    program = resolve_program(command="python 'my agent.py' --model gemini")
    assert program.command == ("python", str(tmp_path / "my agent.py"), "--model", "gemini")
    assert program.preset_name is None
    assert resolve_program(command="npx @agentclientprotocol/codex-acp@2").preset_name == "codex"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"name": "clod"}, "no agent 'clod'. Use one of claude, codex, gemini, opencode"),
        ({"command": " "}, "is empty"),
        ({"command": "agent 'open"}, "No closing quotation"),
        ({"name": "claude", "command": "agent"}, "not both"),
    ],
)
def test_invalid_choice_is_refused(arguments, expected):
    with pytest.raises(UnknownAgentError, match=expected):
        resolve_program(**arguments)


def test_invalid_agent_setting_names_its_line():
    write_settings('[agents.goose]\ncomand = ["goose"]')
    with pytest.raises(SettingsError, match=r"settings\.toml:2: .* Did you mean 'command'"):
        resolve_program()


def test_importing_the_client_does_not_load_the_protocol_library():
    code = "import sys, missiondeck.supervisor.agent_client.client; print('acp' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"False\n"
