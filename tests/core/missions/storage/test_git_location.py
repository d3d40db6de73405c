"""In a git project the store is under the common directory, and every worktree finds it."""

import os
import shutil

import pytest

from missiondeck.errors import MissiondeckError
from missiondeck.missions.audit import audit
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.setup import init_workspace
from missiondeck.missions.storage.project_paths import (
    resolve_project_path,
    resolve_worktree_path,
)
from missiondeck.missions.storage.workspace_directory import find_workspace, list_workspaces
from missiondeck.missions.workspace import Workspace
from tests.support.git import create_repository, run_git
from tests.support.missions import PASSPHRASE, WorkspaceFixture


@pytest.fixture
def repository(tmp_path):
    return create_repository(tmp_path / "repository")


@pytest.fixture(params=[".", "services/api"])
def project(request, repository):
    """A workspace with one submitted Mission, at the top level or in a tracked subdirectory."""
    harness = WorkspaceFixture(repository / request.param)
    harness.mission_id = harness.create_submitted_mission()
    (harness.root / "tracked.txt").write_text("tracked")
    run_git(repository, "add", "-A")
    run_git(repository, "commit", "-m", "Add a file")
    yield harness
    harness.workspace.close()


def assert_has_mission(start, root, mission_id):
    with Workspace.find(start) as workspace:
        assert (workspace.root, list(workspace.get_mission_versions())) == (root, [mission_id])
        assert workspace.pin and audit(workspace) == [] and workspace.list_findings() == []


@pytest.mark.parametrize("arguments", [("clean", "-ffdx"), ("stash", "--all")])
def test_store_survives_cleaning(project, repository, arguments):
    run_git(repository, *arguments)
    assert not project.workspace.directory.exists()
    assert [location.root for location in list_workspaces(repository.parent)] == [project.root]
    assert_has_mission(project.root, project.root, project.mission_id)
    assert project.workspace.store_directory.is_relative_to(repository / ".git/missiondeck")
    assert run_git(repository, "status", "--porcelain") == ""


def test_stash_pops_after_the_workspace_was_opened(project, repository):
    run_git(repository, "stash", "--all")
    Workspace(project.root).close()
    run_git(repository, "stash", "pop")
    assert_has_mission(project.root, project.root, project.mission_id)


@pytest.mark.parametrize("worktree_path", ["sibling", "repository/.worktrees/nested"])
def test_linked_worktree_shares_the_workspace(project, repository, tmp_path, worktree_path):
    worktree = tmp_path / worktree_path
    run_git(repository, "worktree", "add", worktree)
    directory = worktree / project.root.relative_to(repository)
    assert_has_mission(directory, project.root, project.mission_id)
    assert find_workspace(directory).worktree_root == directory
    path = directory / "src/cli.py"
    assert resolve_worktree_path(project.root, path) == (path, "src/cli.py")
    assert [location.root for location in list_workspaces(tmp_path)] == [project.root]
    with pytest.raises(MissiondeckError, match="already exists"):
        init_workspace(directory, PASSPHRASE)


def test_owner_may_work_in_a_linked_worktree(repository, tmp_path):
    run_git(repository, "worktree", "add", worktree := tmp_path / "owner")
    harness = WorkspaceFixture(worktree)
    mission_id = harness.create_mission()
    harness.workspace.close()
    assert_has_mission(repository, worktree, mission_id)
    run_git(repository, "worktree", "remove", "--force", worktree)
    assert_has_mission(repository, repository, mission_id)


def test_agent_paths_stay_out_of_stores_and_other_repositories(project, repository, tmp_path):
    other = create_repository(tmp_path / "other")
    (project.root / "link").symlink_to(project.workspace.store_directory)
    for path in (
        project.workspace.store_directory / "authority.sqlite",
        project.root / "link/authority.sqlite",
        project.root / "nested/.MISSIONDECK/authority.sqlite",
        repository / ".git/config",
        other / project.root.relative_to(repository) / "cli.py",
    ):
        for resolve_path in (resolve_project_path, resolve_worktree_path):
            with pytest.raises(CommandRejectedError) as raised:
                resolve_path(project.root, path)
            assert raised.value.code == "AUTH_FORBIDDEN"


def test_separate_git_directory_in_the_project_is_guarded(tmp_path):
    (root := tmp_path / "project").mkdir()
    run_git(root, "init", "--separate-git-dir", "metadata")
    with (
        init_workspace(root, PASSPHRASE) as workspace,
        pytest.raises(CommandRejectedError, match="own data"),
    ):
        resolve_project_path(root, workspace.store_directory / "authority.sqlite")


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_moved_or_copied_repository_has_its_own_root(project, repository, tmp_path, move):
    project.workspace.close()
    move(repository, tmp_path / "elsewhere")
    root = tmp_path / "elsewhere" / project.root.relative_to(repository)
    assert_has_mission(root, root, project.mission_id)


@pytest.mark.parametrize("project", ["api"], indirect=True)
@pytest.mark.parametrize("new_path", ["repository/renamed", "outside"])
def test_store_follows_a_renamed_subdirectory_but_not_a_copy(project, tmp_path, new_path):
    project.workspace.close()
    shutil.copytree(project.root, tmp_path / "repository/copy")
    assert find_workspace(tmp_path / "repository/copy") is None
    root = project.root.rename(tmp_path / new_path)
    assert_has_mission(root, root, project.mission_id)
    assert [location.root for location in list_workspaces(tmp_path)] == [root]


@pytest.mark.parametrize("project", ["api"], indirect=True)
def test_store_moves_into_a_new_inner_repository(project, repository):
    run_git(repository, "clean", "-ffdx")
    create_repository(project.root)
    assert_has_mission(project.root, project.root, project.mission_id)
    assert project.workspace.store_directory == project.root / ".git/missiondeck/workspace"


def test_existing_workspace_of_a_linked_worktree_stays_separate(repository, tmp_path):
    run_git(repository, "worktree", "add", worktree := tmp_path / "worktree")
    mission_ids = {}
    for root in (worktree, repository):
        harness = WorkspaceFixture(tmp_path / f"old-{root.name}")
        mission_ids[root] = harness.create_mission()
        harness.workspace.close()
        harness.workspace.directory.rename(root / ".missiondeck")
    for _ in range(2):
        for root, mission_id in mission_ids.items():
            assert_has_mission(root, root, mission_id)
            run_git(root, "clean", "-ffdx")


def test_second_store_in_the_checkout_is_reported_and_kept(project, tmp_path):
    with init_workspace(tmp_path / "other", PASSPHRASE) as other:
        pass
    shutil.copytree(other.directory, project.workspace.directory, dirs_exist_ok=True)
    with Workspace(project.root) as workspace:
        assert list(workspace.get_mission_versions()) == [project.mission_id]
        assert [finding.rule for finding in workspace.list_findings()] == ["second-store"]
    assert (project.workspace.directory / "authority.sqlite").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="needs to create another user's directory")
def test_repository_of_another_user_is_not_used(repository):
    os.chown(repository / ".git", 12345, 12345)
    (root := repository / "mine").mkdir()
    with init_workspace(root, PASSPHRASE) as workspace:
        assert workspace.store_directory == root / ".missiondeck"
