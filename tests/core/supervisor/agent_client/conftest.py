import os

import pytest

from tests.support.agent_client import ClientHarness


@pytest.fixture
async def driver(tmp_path, monkeypatch):
    (tmp_path / "user").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME"):
        monkeypatch.delenv(name, raising=False)
    driver = ClientHarness(tmp_path)
    yield driver
    await driver.stop_clients()


@pytest.fixture
def without_bubblewrap(tmp_path, monkeypatch):
    """Put a `bwrap` that fails first on the PATH, as on a host that forbids namespaces."""
    program = tmp_path / "broken" / "bwrap"
    program.parent.mkdir()
    program.write_text("#!/bin/sh\nexit 1\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")


@pytest.fixture(params=["default", "unsandboxed"])
def each_sandbox(request):
    if request.param == "unsandboxed":
        request.getfixturevalue("without_bubblewrap")
