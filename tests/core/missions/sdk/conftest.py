import pytest

from tests.support.sdk import DeploymentBuilder


@pytest.fixture
def deployment(tmp_path):
    """A deployment with one Mission, `shop`."""
    deployment = DeploymentBuilder(tmp_path)
    deployment.add_mission("shop")
    return deployment
