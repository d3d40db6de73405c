"""Running the manual's code blocks as a user would: in a shell, on a terminal."""

import os
import re
import textwrap
import time
from pathlib import Path

from tests.support.console import PtyProcess
from tests.support.missions import PASSPHRASE
from tests.support.programs import MISSIONDECK

REPOSITORY_ROOT = Path(__file__).parents[2]
PAGES = [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]

_CODE_BLOCK = re.compile(r"^( *)```\w+\n(.*?)^\1```", re.DOTALL | re.MULTILINE)
_PASSPHRASE_PROMPT = re.compile(rb"(?i)(passphrase|again)[^\n]*: $")
_COLOR_CODE = re.compile(rb"\x1b\[[0-9;]*m")
_CONSOLE_STARTED = b"\x1b[?1049h"
_CONSOLE_DRAWN = b"Inbox"
_TIMEOUT_SECONDS = 120


def list_code_blocks(page):
    """Return the blocks of `page` that name a language. The others are diagrams or output."""
    return [textwrap.dedent(block) for _, block in _CODE_BLOCK.findall(page.read_text())]


class ManualPage:
    """One page's examples, run in `directory`. `unused_blocks` are those not yet asked for."""

    def __init__(self, page, directory, user_home):
        self.directory, self.user_home = directory, user_home
        self.environment = {"HOME": str(user_home), "TMUX_TMPDIR": str(user_home)}
        self._blocks = list_code_blocks(page)
        self.unused_blocks = set(self._blocks)

    def get_block(self, marker, substitutions=None):
        """Return the one block that contains `marker`, with its placeholders substituted."""
        [block] = [block for block in self._blocks if marker in block]
        self.unused_blocks.discard(block)
        for placeholder, value in (substitutions or {}).items():
            assert placeholder in block
            block = block.replace(placeholder, str(value))
        return block

    def run_block(self, marker, substitutions=None, expected_exit_code=0):
        return self.run_script(self.get_block(marker, substitutions), expected_exit_code)

    def run_script(self, script, expected_exit_code=0):
        """Run `script` until a command fails. Type each passphrase, and quit each console."""
        path = f"{Path(MISSIONDECK).parent}{os.pathsep}{os.environ['PATH']}"
        command = ("bash", "-e", "-o", "pipefail", "-c", f'cd "$0"\n{script}', self.directory)
        deadline, offset = time.monotonic() + _TIMEOUT_SECONDS, 0
        with PtyProcess(*command, env={"PATH": path} | self.environment) as shell:
            while shell.read_output(0.05) or shell.process.poll() is None:
                assert time.monotonic() < deadline, shell.output[-2000:]
                recent = shell.output[offset:]
                if _CONSOLE_DRAWN in recent.partition(_CONSOLE_STARTED)[2]:
                    offset = len(shell.output)
                    shell.send_keys("q")
                elif _PASSPHRASE_PROMPT.search(recent):
                    offset = len(shell.output)
                    shell.send_keys(f"{PASSPHRASE}\n")
            output = _COLOR_CODE.sub(b"", shell.output).decode(errors="replace").replace("\r", "")
            assert shell.process.returncode == expected_exit_code, output[-2000:]
        return output
