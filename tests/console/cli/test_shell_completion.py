"""Runs the completion scripts in bash, fish and zsh."""

import os
import shutil
import subprocess

import pytest

from tests.support.console import PtyProcess
from tests.support.programs import MISSIONDECK, run_cli


def build_shell_env(home):
    return {"HOME": str(home), "PATH": f"{os.path.dirname(MISSIONDECK)}:{os.environ['PATH']}"}


def test_bash_completes_an_option():
    script = run_cli("completion", "bash").stdout
    completion_command = (
        "COMP_WORDS=(missiondeck open --rea); COMP_CWORD=2; "
        f"_missiondeck_completion {MISSIONDECK}; echo $COMPREPLY"
    )
    result = subprocess.run(
        ["bash", "-c", script + completion_command], capture_output=True, text=True
    )
    assert result.stdout == "--read-only\n"


@pytest.mark.skipif(not shutil.which("fish"), reason="fish is not installed")
@pytest.mark.parametrize(
    ("typed", "expected_completion"),
    [
        ("open --rea", "--read-only"),
        ("--rea", "--read-only"),
        ("{}/sh", "shop/"),
        ("acp next --folder {}/sh", "shop/"),
    ],
)
def test_fish_completes_options_and_paths(tmp_path, typed, expected_completion):
    (tmp_path / "shop").mkdir()
    completion_command = f"complete -C 'missiondeck {typed.format(tmp_path)}'"
    script = f"missiondeck completion fish | source; {completion_command}"
    with PtyProcess("fish", "--no-config", "-c", script, env=build_shell_env(tmp_path)) as terminal:
        terminal.wait_for_output(expected_completion)


@pytest.mark.skipif(not shutil.which("zsh"), reason="zsh is not installed")
def test_zsh_completes_an_option(tmp_path):
    startup = 'autoload compinit; compinit -u -D; eval "$(missiondeck completion zsh)"; PS1=ready'
    (tmp_path / ".zshrc").write_text(startup)
    with PtyProcess("zsh", "--no-globalrcs", env=build_shell_env(tmp_path)) as terminal:
        terminal.wait_for_output("ready")
        terminal.send_keys("missiondeck open --rea\t")
        terminal.wait_for_output("d-only")
