import os
import shutil

from tests.support.console import PtyProcess
from tests.support.git_missions import GitWorkspace
from tests.support.programs import MISSIONDECK, run_cli


def test_slow_command_shows_its_elapsed_time_until_it_prints(tmp_path, home):
    project, release_file = GitWorkspace(tmp_path / "project"), tmp_path / "release"
    project.write_files({"owner.pub": run_cli("key", cwd=project.root).stdout})
    (slow_git := tmp_path / "git").write_text(
        f"#!/bin/sh\nuntil [ -e '{release_file}' ]; do sleep 0.05; done\n"
        f'exec {shutil.which("git")} "$@"\n'
    )
    slow_git.chmod(0o755)
    script = 'cd "$1" && exec "$0" verify --range HEAD..HEAD --owner-key owner.pub'
    environment = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    with PtyProcess("sh", "-c", script, MISSIONDECK, project.root, env=environment) as terminal:
        try:
            terminal.wait_for_output("Verifying: ")
        finally:
            release_file.touch()
        terminal.wait_for_output("\r\x1b[KThe range has no commits.")
