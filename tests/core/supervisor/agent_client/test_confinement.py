"""Every file and socket here is the test's own."""

import os
import shlex
import socket
import subprocess
import sys
import tempfile
import venv
from contextlib import ExitStack
from pathlib import Path

import pytest

from missiondeck.common.app_dirs import get_data_directory
from missiondeck.common.settings import get_settings_path
from missiondeck.supervisor.agent_client.confinement import wrap_setup_command
from missiondeck.supervisor.agent_client.faults import AgentFaultError
from tests.support.agent_client import requires_bubblewrap

pytestmark = requires_bubblewrap


def write_file(path, text="secret"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


async def list_successes(driver, template, paths):
    """Return the `paths` for which the shell command `template` succeeds in the sandbox."""
    command = "; ".join(
        f"({template.format(path)}) >/dev/null 2>&1 && echo {path}" for path in paths
    )
    return [Path(line) for line in (await driver.run_shell(command)).splitlines()]


@pytest.fixture
def visible_home(driver, monkeypatch):
    """Put the home directory in the project, which the private /tmp does not hide."""
    home = driver.project.root / "home"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("MISSIONDECK_HOME", str(home / "missiondeck"))
    return home


async def test_keys_store_and_credentials_are_unreadable(driver, visible_home):
    driver.set_options(store_directory=driver.project.root / ".missiondeck")
    secrets = [
        driver.options.store_directory / "store.sqlite3",
        driver.project.root / ".git/missiondeck/subdirectories/other/store.sqlite3",
        get_data_directory() / "keys/owner.key",
        get_data_directory() / "trusted/pin.json",
        get_data_directory() / "worktrees/other/app.py",
        driver.options.directory / "private",
        visible_home / ".ssh/id_ed25519",
        visible_home / ".codex/auth.json",
    ]
    paths = [write_file(path) for path in (visible_home / "notes", *secrets)]
    assert await list_successes(driver, "grep secret {}", paths) == [visible_home / "notes"]
    assert driver.clients[0].sandbox == "bubblewrap"


async def test_untracked_credentials_in_the_checkout_are_unreadable(driver):
    root = driver.project.root
    driver.project.commit_files({".gitignore": ".env\nlocal/\n", "api/test.pem": "secret"})
    secrets = [root / name for name in (".env", "api/.env.local", "local/deploy.key", "secrets/a")]
    readable = [root / "api/test.pem", root / "notes.txt"]
    paths = list(map(write_file, [*secrets, *readable]))
    assert await list_successes(driver, "grep secret {}", paths) == readable


async def test_configuration_files_are_readable_without_their_credentials(driver, visible_home):
    registry = "registry=https://registry.test/\n"
    npmrc = write_file(visible_home / ".npmrc", f"{registry}//registry.test/:_authToken=secret\n")
    pip_text = "[global]\nindex-url = https://me:secret@index.test/simple\n"
    write_file(visible_home / ".config/pip/pip.conf", pip_text)
    driver.project.run("remote", "add", "origin", "https://secret@git.test/shop")
    driver.project.run("config", "http.https://git.test/.extraheader", "Authorization: secret")
    command = "cat ~/.npmrc ~/.config/pip/pip.conf; git config --list"
    output = await driver.run_shell(command)
    assert "secret" not in output and registry in output
    assert "= https://index.test/simple" in output and "url=https://git.test/shop" in output

    write_file(get_settings_path(), 'sandbox_shared_paths = ["~/.npmrc", "~/.netrc"]')
    paths = [npmrc, write_file(visible_home / ".netrc"), write_file(visible_home / ".pgpass")]
    driver.set_options(directory=driver.options.directory.with_name("two"))
    assert await list_successes(driver, "grep secret {}", paths) == paths[:2]


async def test_subproject_directory_that_became_a_link_is_refused(driver, visible_home):
    (root := driver.project.root / "service").mkdir()
    (worktree := driver.worktree / "service").symlink_to(visible_home)
    driver.set_options(project_root=root, worktree=worktree)
    with pytest.raises(AgentFaultError, match="is now a symbolic link"):
        await driver.run_shell("touch made")
    assert not (visible_home / "made").exists()


async def test_only_the_worktree_and_temporary_directory_are_writable(driver):
    root, worktree = driver.project.root, driver.worktree
    writable = [worktree / "app.py", Path("/tmp", driver.directory.name + "-file")]
    protected = [
        *(root / "app.py", root / ".git/config", root / ".git/hooks/pre-commit"),
        *(root / ".git/worktrees/one/HEAD", worktree / ".git", write_file(worktree / ".mcp.json")),
        *(worktree / ".claude/settings.local.json", worktree / ".codex/config.toml"),
    ]
    assert await list_successes(driver, "echo x >> {}", writable + protected) == writable
    assert not writable[1].exists()


async def test_git_reads_the_worktree(driver):
    assert await driver.run_shell("echo x > app.py; git status --short") == "M app.py"


async def test_subproject_can_write_its_whole_worktree(driver):
    for root in (driver.project.root, driver.worktree):
        (root / "service").mkdir()
    root, worktree = driver.project.root / "service", driver.worktree / "service"
    driver.set_options(project_root=root, worktree=worktree)
    paths = [Path("../app.py"), Path("../.git")]
    assert await list_successes(driver, "echo x >> {}", paths) == paths[:1]


async def test_sockets_are_unreachable(driver, monkeypatch):
    with ExitStack() as stack:
        # A short path, which the sandbox shows because it is on the PATH.
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{directory}")
        monkeypatch.setenv("SSH_AUTH_SOCK", str(directory / "ssh-agent"))
        (directory / "supervisor").mkdir()
        driver.set_options(hidden_paths=[directory / "supervisor"])
        paths = [directory / name for name in ("ssh-agent", "tmux", "supervisor/socket")]
        for path in paths:
            listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(str(path))
            listener.listen()
        code = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])"
        template = shlex.join([sys.executable, "-c", code]) + " {}"
        subprocess.run(template.format(paths[0]), shell=True, check=True)
        assert await list_successes(driver, template, paths) == []


async def test_agent_state_is_private_and_its_settings_are_read_only(driver, visible_home):
    directory = visible_home / ".claude"
    settings = write_file(directory / "settings.json", "{}")
    write_file(directory / "hooks/start.sh", "true")
    write_file(directory / "projects/other/session.jsonl")
    write_file(directory / ".credentials.json", "old")
    write_file(visible_home / ".claude.json", "{}")
    first = """cd ~/.claude; cat settings.json; grep -r secret .
        exec 2>/dev/null; mkdir projects; echo turn > projects/own; printf new > .credentials.json
        for path in settings.json settings.local.json hooks/new.sh ../.claude.json; do
            echo changed > $path
        done; rm settings.json"""
    second = "cd ~/.claude; cat projects/own settings*"
    driver.set_script(*([{"shell": command}, {"say": "{output}"}] for command in (first, second)))
    driver.set_options(program=driver.options.program._replace(preset_name="claude"))
    for expected in ("{}", "turn\n{}"):
        client = await driver.start_client()
        assert (await client.prompt("Continue.")).message == expected
        await client.stop()
    assert settings.read_text() == (visible_home / ".claude.json").read_text() == "{}"
    assert (directory / ".credentials.json").read_text() == "new"
    names = {path.name for path in directory.rglob("*") if path.is_file()}
    assert names == {"settings.json", "start.sh", "session.jsonl", ".credentials.json"}


async def test_environment_is_an_allow_list(driver, each_sandbox):
    names = ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GITHUB_TOKEN", "EXTRA_ONE", "TMUX")
    driver.set_script([{"shell": "env | grep =placeholder | sort"}, {"say": "{output}"}])
    driver.set_options(
        environment=dict(os.environ) | dict.fromkeys(names, "placeholder"),
        program=driver.options.program._replace(preset_name="claude", variables=("EXTRA_*",)),
    )
    result = await (await driver.start_client()).prompt("Start.")
    assert result.message == "ANTHROPIC_API_KEY=placeholder\nEXTRA_ONE=placeholder"


async def test_owners_virtual_environment_runs_the_worktrees_code(driver, each_sandbox):
    venv.create(driver.project.root / ".venv", symlinks=True)
    [site_packages] = driver.project.root.glob(".venv/lib/*/site-packages")
    (site_packages / "dependency.py").touch()
    (site_packages / "project.pth").write_text(str(driver.project.root))
    (driver.worktree / "app.py").write_text("VERSION = 2\n")
    command = "cd /; python -Bc 'import app, dependency; print(app.VERSION)'"
    driver.set_script(*[[{"shell": command}, {"say": "{output}"}]] * 2)
    for _ in range(2):
        client = await driver.start_client()
        assert (await client.prompt("Continue.")).message == "2"
        await client.stop()
    assert driver.project.run("-C", driver.worktree, "status", "--short") == " M app.py"


async def test_wrapper_from_the_settings_replaces_bubblewrap(driver):
    write_file(get_settings_path(), 'sandbox_command = ["env", "WRAPPED=yes"]')
    assert await driver.run_shell("echo $WRAPPED") == "yes"
    assert driver.clients[0].sandbox == "custom"


async def test_setup_command_has_the_worktree_but_no_credentials(driver, visible_home, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "placeholder")
    write_file(visible_home / ".claude/.credentials.json")
    script = "echo key=$ANTHROPIC_API_KEY > result; cat ~/.claude/.credentials.json >> result"
    command = wrap_setup_command(script, driver.options)
    subprocess.run(command.arguments, env=command.environment, cwd=command.working_directory)
    assert (driver.worktree / "result").read_text() == "key=\n"
