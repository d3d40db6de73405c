import pytest

from tests.support.git_missions import GitWorkspace


@pytest.fixture
def project(tmp_path, home):
    return GitWorkspace(tmp_path / "project")
