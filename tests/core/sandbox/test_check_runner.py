"""Every file and socket here is the test's own."""

import os
import socket
import sys
import venv
from pathlib import Path

import pytest

from missiondeck.common.app_dirs import get_data_directory
from missiondeck.git.private import open_private_repository
from missiondeck.sandbox import check_runner
from missiondeck.sandbox.check_runner import CheckCancelledError, CheckOptions, run_check
from missiondeck.sandbox.launcher import get_sandbox_kind
from tests.support.git import GitProject

requires_bubblewrap = pytest.mark.skipif(
    get_sandbox_kind() != "bubblewrap", reason="bubblewrap cannot run here"
)
both_sandboxes = pytest.mark.parametrize("wrapper", [(), ("env",)], ids=["default", "custom"])


@pytest.fixture
def project(tmp_path):
    project = GitProject(tmp_path / "project")
    project.commit_files({"lib/shop.py": "VERSION = 'owner'\n", ".gitignore": ".venv\n"})
    project.commit_on_branch("feature", {"lib/shop.py": "VERSION = 'submitted'\n"})
    return project


def run_command(project, command, **options):
    with open_private_repository(project.repository) as private:
        commit = project.run("rev-parse", "feature")
        return run_check(private, commit, command, CheckOptions(**options))


@both_sandboxes
def test_outcome_has_exit_code_log_and_tree(project, wrapper):
    outcome = run_command(project, "cat lib/shop.py; echo failed >&2; exit 3", wrapper=wrapper)
    assert (outcome.exit_code, outcome.log) == (3, b"VERSION = 'submitted'\nfailed\n")
    assert outcome.tree == project.run("rev-parse", "feature^{tree}")


@both_sandboxes
def test_editable_install_imports_the_submitted_code(project, wrapper):
    venv.create(project.root / ".venv", symlinks=True)
    [site_packages] = project.root.glob(".venv/lib/python*/site-packages")
    (site_packages / "shop.pth").write_text(f"{project.root / 'lib'}\n")
    (site_packages / "dependency.py").touch()
    command = "python -c 'import dependency, shop; print(shop.VERSION)'"
    assert run_command(project, command, wrapper=wrapper).log == b"submitted\n"


@both_sandboxes
def test_git_works_in_the_checkout(project, wrapper):
    outcome = run_command(project, "git status --short; git rev-list --count HEAD", wrapper=wrapper)
    assert outcome.log == b"2\n"


@both_sandboxes
def test_timeout_ends_the_command(project, wrapper):
    outcome = run_command(project, "sleep 600 & sleep 600", timeout_seconds=0.2, wrapper=wrapper)
    assert outcome.exit_code is None


@both_sandboxes
def test_background_process_does_not_delay_the_outcome(project, wrapper):
    assert run_command(project, "sleep 600 &", wrapper=wrapper).exit_code == 0


def test_cancellation_raises(project):
    with pytest.raises(CheckCancelledError):
        run_command(project, "sleep 600", is_cancelled=lambda: True)


def test_long_log_keeps_its_start_and_end(project, monkeypatch):
    monkeypatch.setattr(check_runner, "MAX_LOG_BYTES", 12)
    assert run_command(project, "seq 1000").log == b"1\n2\n3\n\n[3,881 bytes omitted]\n\n1000\n"


def test_environment_is_an_allow_list(project, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "secret")
    assert b"secret" not in run_command(project, "env").log


@requires_bubblewrap
def test_secrets_are_unreadable_even_inside_a_visible_directory(project, tmp_path, monkeypatch):
    visible = tmp_path / "visible"
    monkeypatch.setenv("PATH", f"{visible}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(visible))
    monkeypatch.setenv("MISSIONDECK_HOME", str(visible / "missiondeck"))
    secrets = [visible / ".ssh/id", visible / "key", get_data_directory() / "owner_ed25519"]
    secrets.append(project.root / ".git/missiondeck/authority.sqlite")
    for path in (*secrets, visible / "tool"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("secret" if path in secrets else "public")
    command = f"cat {visible}/tool {' '.join(map(str, secrets))} 2>/dev/null"
    assert run_command(project, command, hidden_paths=[visible / "key"]).log == b"public"


@requires_bubblewrap
def test_owner_checkout_and_toolchain_are_unwritable(project):
    venv.create(project.root / ".venv", symlinks=True)
    names = ["lib/new.py", ".venv/new.py", ".git/new"]
    run_command(project, f"cd {project.root}; touch {' '.join(names)}")
    assert [name for name in names if (project.root / name).exists()] == []


@requires_bubblewrap
def test_unix_socket_in_a_visible_directory_is_unreachable(project, tmp_path_factory, monkeypatch):
    visible = tmp_path_factory.mktemp("s")
    monkeypatch.setenv("PATH", f"{visible}{os.pathsep}{os.environ['PATH']}")
    with socket.create_server(str(visible / "s"), family=socket.AF_UNIX):
        script = f"import socket; socket.socket(socket.AF_UNIX).connect('{visible}/s')"
        outcome = run_command(project, f'{Path(sys.executable).resolve()} -c "{script}"')
    assert (outcome.sandbox, outcome.exit_code) == ("bubblewrap", 1)
    assert b"ConnectionRefusedError" in outcome.log or b"PermissionError" in outcome.log
