"""The inbox rows of a git Mission: its verdict as its branch moves, and its pending merge."""

import pytest

from missiondeck.projection.indexers import landings
from tests.support.decks import get_inbox_kinds, record_snapshots, take_snapshot
from tests.support.git_missions import GitWorkspace


@pytest.fixture
def project(tmp_path, home):
    project = GitWorkspace(tmp_path / "project")
    project.commit_on_branch("feature", {"auth.py": "allow = True\n", "legacy.py": None})
    project.mission = project.adopt_branch()
    return project


async def test_the_verdict_follows_the_branch(project):
    async with record_snapshots(project.root) as recorder:
        snapshot = await recorder.wait_until(lambda snapshot: snapshot.inbox[0].verdict == "go")
        assert snapshot.inbox[0].size == (2, 1, 2)
        project.run("update-ref", "refs/heads/feature", "main")
        snapshot = await recorder.wait_until(lambda snapshot: snapshot.inbox[0].verdict == "no_go")
        assert "feature has moved" in snapshot.inbox[0].reason


@pytest.mark.parametrize("route", ["missiondeck", "squash"])
async def test_a_merge_row_lasts_until_the_change_lands(project, route, monkeypatch):
    project.approve(project.mission)
    calls, is_merged = [], landings.is_merged
    monkeypatch.setattr(landings, "is_merged", lambda *args: calls.append(1) or is_merged(*args))
    for _ in range(2):
        (row,) = (await take_snapshot(project.root)).inbox
        assert (row.kind, row.reason, len(calls)) == ("merge", "approved, not on main yet", 1)

    if route == "squash":
        project.run("merge", "--squash", "feature")
        project.commit_files({})
    else:
        project.run_json("merge", project.mission)
    assert get_inbox_kinds(await take_snapshot(project.root)) == []

    project.commit_files({"later.py": "pass\n"})
    assert (get_inbox_kinds(await take_snapshot(project.root)), len(calls)) == ([], 2)
