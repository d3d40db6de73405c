"""A workspace nested in another has the same owner key, or is not trusted."""

import shutil

import pytest

from missiondeck.crypto.trusted_keys import read_pin, replace_pin
from missiondeck.missions.backup import export_workspace, import_workspace
from missiondeck.missions.key_replacement import recover_key, rotate_key
from missiondeck.missions.owner import Owner
from missiondeck.missions.owner_key import SigningKeyError
from missiondeck.missions.setup import OwnerKey, init_workspace, join_workspace
from missiondeck.missions.workspace import Workspace
from tests.support.git import create_repository, run_git
from tests.support.missions import PASSPHRASE, write_fast_owner_key


@pytest.fixture
def store_url():
    return None


@pytest.fixture
def other_key(tmp_path):
    return write_fast_owner_key(tmp_path / "other_key")


def expect_conflict():
    return pytest.raises(SigningKeyError, match="overlaps the workspace at")


def test_init_requires_the_same_key(harness, other_key, tmp_path):
    for key_file in (other_key, tmp_path / "new_key"):
        with expect_conflict():
            init_workspace(harness.root / "src/deep", PASSPHRASE, key_file=key_file)
    assert not (harness.root / "src").exists() and not (tmp_path / "new_key").exists()
    with init_workspace(harness.root / "src", PASSPHRASE) as nested:
        assert nested.pin and nested.list_findings() == []


def test_init_does_not_enclose_another_key(harness, other_key, tmp_path):
    init_workspace(tmp_path / "outer/inner", PASSPHRASE).close()
    with expect_conflict():
        init_workspace(tmp_path / "outer", PASSPHRASE, key_file=other_key)


def test_init_in_a_linked_worktree_is_nested_too(harness, other_key, tmp_path):
    run_git(create_repository(harness.root), "worktree", "add", tmp_path / "worktree")
    with expect_conflict():
        init_workspace(tmp_path / "worktree/src", PASSPHRASE, key_file=other_key)


def test_workspace_moved_under_another_key_is_not_verified(harness, other_key, tmp_path):
    harness.approve_mission(mission_id := harness.create_submitted_mission())
    export_workspace(harness.workspace, tmp_path / "export.zip")
    harness.workspace.close()
    init_workspace(tmp_path / "outer", PASSPHRASE, key_file=other_key).close()
    root = harness.root.rename(tmp_path / "outer/src")
    with Workspace(root) as workspace:
        assert workspace.get_view(mission_id).approval_status == "unverified"
        assert [finding.rule for finding in workspace.list_findings()] == ["nested-workspace"]
        with expect_conflict():
            Owner.unlock(workspace, PASSPHRASE)
        with expect_conflict():
            join_workspace(root, OwnerKey(workspace.owner_key))
    with expect_conflict():
        import_workspace(tmp_path / "outer/imported", tmp_path / "export.zip")
    assert read_pin(root) is None


@pytest.mark.parametrize("is_outer_deleted", [False, True])
def test_rotation_keeps_a_nested_workspace_trusted(harness, tmp_path, is_outer_deleted):
    init_workspace(tmp_path / "outer", PASSPHRASE).close()
    init_workspace(tmp_path / "outer/src", PASSPHRASE).close()
    if is_outer_deleted:
        shutil.rmtree(tmp_path / "outer/.missiondeck")
    result = rotate_key(harness.workspace, PASSPHRASE, "another passphrase")
    with Workspace(tmp_path / "outer/src") as nested:
        assert (nested.pin.key, nested.list_findings()) == (result.key, [])


def test_an_unendorsed_key_does_not_replace_the_enclosing_key(harness):
    outer_pin = read_pin(harness.root)
    with init_workspace(harness.root / "src", PASSPHRASE) as nested:
        recover_key(nested, "another passphrase")
    replace_pin(harness.root, outer_pin)  # As if the recovery could not open the outer store.
    with Workspace(harness.root / "src") as nested:
        assert nested.pin is None and "overlaps" in nested.nesting_conflict
