from contextlib import closing

import pytest

from tests.support.runs import RunProject


@pytest.fixture
def project(tmp_path, home):
    with closing(RunProject(tmp_path / "shop")) as project:
        yield project
