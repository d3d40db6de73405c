import pytest

from missiondeck.git.private import open_private_repository
from tests.support.git import GitProject, format_lines


@pytest.fixture(autouse=True)
def global_config(tmp_path, monkeypatch):
    path = tmp_path / "gitconfig"
    path.touch()
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(path))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    return path


@pytest.fixture
def project(tmp_path, global_config):
    project = GitProject(tmp_path / "project")
    files = {"cli.py": format_lines(30), "legacy.py": "old\n", "src/auth.py": "allow = False\n"}
    project.commit_files(files | {".gitignore": "*.log\n"})
    return project


@pytest.fixture
def private(project):
    with open_private_repository(project.repository) as private:
        yield private
