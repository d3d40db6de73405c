import os
import signal

import pytest
from hypothesis import settings

from tests.support.missions import WorkspaceFixture

pytest_plugins = ["tests.support.postgres"]

# A shell starts a background job with SIGINT ignored, which the programs under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

# At import, so that no fixture of any scope, and no subprocess, reaches the developer's ssh-agent.
os.environ.pop("SSH_AUTH_SOCK", None)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Isolate every test from the user's keys, settings and cache."""
    path = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("MISSIONDECK_HOME", str(path))
    return path


@pytest.fixture
def harness(tmp_path, home):
    """A workspace in `tmp_path/project`, with an owner and two Agents."""
    harness = WorkspaceFixture(tmp_path / "project")
    yield harness
    harness.workspace.close()
