import pytest

from tests.support.missions import WorkspaceFixture


@pytest.fixture
def harness(tmp_path, home, store_url):
    """Run every Mission test on each store backend."""
    harness = WorkspaceFixture(tmp_path / "project", store=store_url)
    yield harness
    harness.workspace.close()
