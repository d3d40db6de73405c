"""Rotation and recovery of the owner's key."""

import copy
import json
import os
import shutil
import signal

import pytest

from missiondeck.crypto.keys import PrivateKey
from missiondeck.crypto.signer import sign_document
from missiondeck.crypto.trusted_keys import read_pin
from missiondeck.errors import MissiondeckError
from missiondeck.missions import key_replacement, owner_key
from missiondeck.missions.audit import audit
from missiondeck.missions.backup import export_workspace, import_workspace
from missiondeck.missions.domain.approvals import build_final_approval
from missiondeck.missions.key_replacement import recover_key, rotate_key
from missiondeck.missions.keys.history import KeyHistory, RetiredKey
from missiondeck.missions.keys.trust import write_history
from missiondeck.missions.owner import Owner
from missiondeck.missions.owner_key import SigningKeyError, get_default_key_file, unlock_key
from missiondeck.missions.public_keys import format_keyring, read_keyring
from missiondeck.missions.setup import OwnerKey, join_workspace
from missiondeck.missions.workspace import Workspace
from missiondeck.review.verify import VerificationError, verify_approval
from tests.support.missions import (
    PASSPHRASE,
    WorkspaceFixture,
    expect_rejection,
    write_fast_owner_key,
)
from tests.support.programs import FORK_CONTEXT

NEW_PASSPHRASE = "a new passphrase"


@pytest.fixture(autouse=True)
def fast_kdf(monkeypatch):
    monkeypatch.setattr(owner_key, "_KDF_ROUNDS", 1)


def create_approved_mission(harness):
    mission_id = harness.create_submitted_mission()
    harness.approve_mission(mission_id)
    return mission_id


def read_approval_status(root, mission_id):
    with Workspace(root) as workspace:
        return workspace.get_view(mission_id).approval_status


def list_audit_rules(root):
    with Workspace(root) as workspace:
        return [finding.rule for finding in audit(workspace)]


def sign_backdated_approval(harness, mission_id, key):
    mission = harness.get_mission(mission_id)
    signed_at, actor = mission.created_at, harness.owner.signer.actor
    hashes = mission.submission.hashes
    unsigned = build_final_approval(mission, actor, mission.revision, hashes, signed_at)
    return sign_document(unsigned, key, signed_at)


def store_approval(harness, mission_id, approval):
    mission = copy.replace(harness.get_mission(mission_id), state="approved", approval=approval)
    with harness.workspace.store.begin_write(None) as queries:
        queries.put_record(mission)


def build_history(harness, retired_key, reason, key, endorsing_key=None):
    fields = {"key": retired_key.base64url, "reason": reason, "retiredAt": harness.now()}
    retired = RetiredKey.parse_document(fields | {"signedDigests": []})
    return KeyHistory.sign_history(harness.workspace.organization.id, [retired], key, endorsing_key)


def store_history(harness, history):
    with harness.workspace.store.begin_write(None) as queries:
        write_history(queries, history)


def test_rotations_keep_earlier_signatures_verified(harness):
    first_id, first_key = create_approved_mission(harness), harness.workspace.owner_key
    live_id = harness.create_mission()
    work_id = harness.create_queued_work(live_id, risk="high_risk")
    assert harness.workspace.get_view(live_id).awaiting_execution
    harness.owner.grant_execution(harness.get_mission(live_id), harness.get_work_item(work_id))
    submitted_id = harness.create_submitted_mission()

    rotate_key(harness.workspace, PASSPHRASE, NEW_PASSPHRASE)
    harness.owner = Owner.unlock(harness.workspace, NEW_PASSPHRASE)
    harness.approve_mission(submitted_id)
    rotate_key(harness.workspace, NEW_PASSPHRASE, "third")

    harness.worker.start_work(work_id)
    with Workspace(harness.root) as workspace:
        views = [workspace.get_view(mission_id) for mission_id in (first_id, submitted_id)]
        assert [view.approval_status for view in views] == ["verified", "verified"]
        assert views[0].fingerprint == first_key.fingerprint != views[1].fingerprint
        assert audit(workspace) == []


def test_retired_key_signs_nothing_new_even_backdated(harness, tmp_path):
    approved_id, mission_id = create_approved_mission(harness), harness.create_submitted_mission()
    old_key = harness.owner.signer.key
    with Workspace(harness.root) as other_process:
        rotate_key(other_process, PASSPHRASE, NEW_PASSPHRASE)
    with expect_rejection("AUTH_INVALID_SIGNATURE"):
        harness.approve_mission(mission_id)

    backdated = sign_backdated_approval(harness, mission_id, old_key)
    store_approval(harness, mission_id, backdated)
    assert read_approval_status(harness.root, mission_id) == "forged"

    exported, plain, file = (tmp_path / name for name in ("all.pub", "old.pub", "approval.json"))
    exported.write_text("\ufeff" + "\r\n\r\n".join(format_keyring(harness.workspace.owner_keys)))
    plain.write_text(old_key.public_key.openssh_line)
    file.write_text(json.dumps(harness.get_mission(approved_id).approval))
    for paths in ([exported], [plain]):
        assert verify_approval(file, read_keyring(paths)).mission_id == approved_id
    file.write_text(json.dumps(backdated))
    with pytest.raises(VerificationError, match="signed by the retired key"):
        verify_approval(file, read_keyring([plain, exported]))


def test_retired_key_cannot_endorse_another_key(harness):
    old_key, other_key = harness.owner.signer.key, PrivateKey(os.urandom(32))
    result = rotate_key(harness.workspace, PASSPHRASE, NEW_PASSPHRASE)
    store_history(
        harness, build_history(harness, old_key.public_key, "rotation", other_key, old_key)
    )
    with Workspace(harness.root) as workspace:
        assert workspace.owner_key == result.key
        assert other_key.public_key not in workspace.owner_keys


@pytest.mark.parametrize("is_self_endorsed", [False, True])
def test_unendorsed_history_moves_no_pin(harness, is_self_endorsed):
    key, other_key = harness.workspace.owner_key, PrivateKey(os.urandom(32))
    endorsing_key = other_key if is_self_endorsed else None
    store_history(harness, build_history(harness, key, "rotation", other_key, endorsing_key))
    assert "key.unendorsed" in list_audit_rules(harness.root)
    with pytest.raises(MissiondeckError, match="Another owner key"):
        join_workspace(harness.root, OwnerKey(other_key.public_key), harness.workspace.store_url)
    assert read_pin(harness.root).key == key


def test_rotation_covers_every_workspace_with_the_key(harness, tmp_path):
    second, moved = WorkspaceFixture(tmp_path / "second"), WorkspaceFixture(tmp_path / "moved")
    second_id, moved_id = create_approved_mission(second), create_approved_mission(moved)
    second.workspace.close()
    moved.workspace.close()
    moved_root = moved.root.rename(tmp_path / "renamed")

    result = rotate_key(harness.workspace, PASSPHRASE, NEW_PASSPHRASE)
    assert result.updated_roots == [harness.root, second.root]
    assert unlock_key(get_default_key_file(), NEW_PASSPHRASE).public_key == result.key
    assert read_approval_status(second.root, second_id) == "verified"
    assert read_pin(second.root).key == result.key

    assert list_audit_rules(moved_root) == ["key.unfinished"]
    with Workspace(moved_root) as workspace:
        with pytest.raises(SigningKeyError, match="unfinished replacement"):
            rotate_key(workspace, PASSPHRASE, "a typo")
        assert rotate_key(workspace, PASSPHRASE, NEW_PASSPHRASE).key == result.key
    assert read_approval_status(moved_root, moved_id) == "verified"
    assert list_audit_rules(moved_root) == []


def test_rotation_leaves_other_key_files_unchanged(harness, tmp_path):
    key_file = write_fast_owner_key(tmp_path / "id")
    contents = {path: path.read_bytes() for path in (key_file, get_default_key_file())}
    with WorkspaceFixture(tmp_path / "second", key_file=key_file).workspace as workspace:
        assert rotate_key(workspace, PASSPHRASE, NEW_PASSPHRASE).updated_roots == [workspace.root]
        Owner.unlock(workspace, NEW_PASSPHRASE)
    assert {path: path.read_bytes() for path in contents} == contents


def rotate_until_killed(root, step_count):
    """Rotate, and die by SIGKILL before or after the `step_count`th rename or store write."""
    remaining = [step_count]

    def count_step():
        remaining[0] -= 1
        if remaining[0] == 0:
            os.kill(os.getpid(), signal.SIGKILL)

    def wrap_step(function):
        def run_step(*arguments):
            count_step()
            function(*arguments)
            count_step()

        return run_step

    os.replace = wrap_step(os.replace)
    key_replacement.write_history = wrap_step(write_history)
    rotate_key(Workspace(root), PASSPHRASE, NEW_PASSPHRASE)


def find_passphrase(root):
    with Workspace(root) as workspace:
        try:
            Owner.unlock(workspace, PASSPHRASE)
        except SigningKeyError:
            Owner.unlock(workspace, NEW_PASSPHRASE)
            return NEW_PASSPHRASE
    return PASSPHRASE


def test_rotation_survives_sigkill_at_every_step(tmp_path, home):
    projects, mission_ids = tmp_path / "projects", {}
    for name in ("first", "first/nested"):
        harness = WorkspaceFixture(projects / name)
        mission_ids[harness.root] = create_approved_mission(harness)
        harness.workspace.close()
    backups = {
        path: shutil.copytree(path, tmp_path / f"{path.name}.bak") for path in (home, projects)
    }
    for step_count in range(1, 100):
        for path, backup in backups.items():
            shutil.rmtree(path)
            shutil.copytree(backup, path)
        process = FORK_CONTEXT.Process(
            target=rotate_until_killed, args=(projects / "first", step_count)
        )
        process.start()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL)
        passphrases = {root: find_passphrase(root) for root in mission_ids}
        if passphrases[projects / "first"] == PASSPHRASE:
            with Workspace(projects / "first") as workspace:
                rotate_key(workspace, PASSPHRASE, NEW_PASSPHRASE)
        for root, mission_id in mission_ids.items():
            assert find_passphrase(root) == NEW_PASSPHRASE
            assert read_approval_status(root, mission_id) == "verified"
        if process.exitcode == 0:
            break
    assert 16 < step_count < 99


def test_backups_from_before_and_after_a_rotation_import(harness, tmp_path, monkeypatch):
    mission_id, old_key = create_approved_mission(harness), harness.workspace.owner_key
    export_workspace(harness.workspace, tmp_path / "before.zip")
    new_key = rotate_key(harness.workspace, PASSPHRASE, NEW_PASSPHRASE).key
    export_workspace(harness.workspace, tmp_path / "after.zip")
    cases = [
        ("before.zip", None),
        ("after.zip", OwnerKey(old_key)),
        ("after.zip", OwnerKey(new_key)),
    ]
    for index, (archive, key) in enumerate(cases):
        if key:
            monkeypatch.setenv("MISSIONDECK_HOME", str(tmp_path / f"home{index}"))
        import_workspace(root := tmp_path / f"restored{index}", tmp_path / archive, key=key)
        assert read_approval_status(root, mission_id) == "verified"
        assert (read_pin(root).key, list_audit_rules(root)) == (new_key, [])


def test_explicit_keys_follow_a_rotation_without_a_pin(tmp_path, monkeypatch):
    harness = WorkspaceFixture(tmp_path / "project")
    mission_id, keys = create_approved_mission(harness), [harness.workspace.owner_key]
    keys.append(rotate_key(harness.workspace, PASSPHRASE, NEW_PASSPHRASE).key)
    harness.workspace.close()
    monkeypatch.setenv("MISSIONDECK_HOME", str(tmp_path / "ci"))
    assert read_approval_status(harness.root, mission_id) == "unverified"
    for key in keys:
        (tmp_path / "owner.pub").write_text(key.openssh_line)
        with Workspace(harness.root) as workspace:
            workspace.trust_keys(read_keyring([tmp_path / "owner.pub"]))
            assert workspace.get_view(mission_id).approval_status == "verified"
    assert read_pin(harness.root) is None


def test_another_host_follows_a_rotation_but_not_a_recovery(tmp_path, postgres, home, monkeypatch):
    harness = WorkspaceFixture(tmp_path / "shared", store=(url := postgres.get_url()))
    mission_id, laptop = create_approved_mission(harness), tmp_path / "laptop"

    def switch_home(path):
        monkeypatch.setenv("MISSIONDECK_HOME", str(path))

    switch_home(tmp_path / "laptop home")
    with (
        harness.workspace,
        join_workspace(laptop, OwnerKey(harness.workspace.owner_key), url) as remote,
    ):
        assert remote.get_view(mission_id).approval_status == "verified"
        switch_home(home)
        rotated_key = rotate_key(harness.workspace, PASSPHRASE, NEW_PASSPHRASE).key
        switch_home(tmp_path / "laptop home")
        assert remote.get_view(mission_id).approval_status == "verified"
        assert read_pin(laptop).key == rotated_key

        switch_home(home)
        recovered_key = recover_key(harness.workspace, "third").key
        switch_home(tmp_path / "laptop home")
        assert [finding.rule for finding in remote.list_key_findings()] == ["key.unendorsed"]
        assert read_pin(laptop).key == rotated_key
        join_workspace(laptop, OwnerKey(recovered_key), url).close()
        assert [finding.rule for finding in remote.list_key_findings()] == ["key.recovered"]
        assert remote.get_view(mission_id).approval_status == "verified"


def test_recovery_stays_visible_and_verifies_nothing_forged(harness):
    approved_id, forged_id = create_approved_mission(harness), harness.create_submitted_mission()
    forged = sign_backdated_approval(harness, forged_id, PrivateKey(os.urandom(32)))
    store_approval(harness, forged_id, forged)
    get_default_key_file().unlink()
    with Workspace(harness.root) as workspace:
        recover_key(workspace, NEW_PASSPHRASE)
        with pytest.raises(SigningKeyError, match=r"does not unlock.*was recovered at"):
            Owner.unlock(workspace, PASSPHRASE)
        rotate_key(workspace, NEW_PASSPHRASE, "third")
    harness.execute_sql("DELETE FROM notes WHERE topic = 'owner_keys'")
    with Workspace(harness.root) as workspace:
        view = workspace.get_view(approved_id)
        assert view.approval_status == "verified"
        assert ["was recovered at" in notice for notice in view.key_notices] == [True]
    assert read_approval_status(harness.root, forged_id) == "forged"
    assert "key.recovered" in list_audit_rules(harness.root)


def test_rotation_that_omits_a_recovery_is_not_followed(harness):
    recovered_key = recover_key(harness.workspace, NEW_PASSPHRASE).key
    key = unlock_key(get_default_key_file(), NEW_PASSPHRASE)
    next_key = PrivateKey(os.urandom(32))
    store_history(harness, build_history(harness, recovered_key, "rotation", next_key, key))
    assert {"key.recovered", "key.unendorsed"} <= set(list_audit_rules(harness.root))


def test_distrust_drops_the_named_key_and_its_successors(harness):
    owner_id, intruder_id = create_approved_mission(harness), harness.create_submitted_mission()
    fingerprint = recover_key(harness.workspace, "intruder").key.fingerprint
    harness.owner = Owner.unlock(harness.workspace, "intruder")
    harness.approve_mission(intruder_id)
    rotate_key(harness.workspace, "intruder", "intruder")
    with pytest.raises(SigningKeyError, match="No owner key has the fingerprint 'typo'"):
        recover_key(harness.workspace, NEW_PASSPHRASE, distrust="typo")
    recover_key(harness.workspace, NEW_PASSPHRASE, distrust=fingerprint)
    assert read_approval_status(harness.root, owner_id) == "verified"
    assert read_approval_status(harness.root, intruder_id) == "forged"


def test_recovery_requires_a_pin(tmp_path, monkeypatch):
    (harness := WorkspaceFixture(tmp_path / "project")).workspace.close()
    monkeypatch.setenv("MISSIONDECK_HOME", str(tmp_path / "empty"))
    with Workspace(harness.root) as workspace, pytest.raises(SigningKeyError, match="No owner key"):
        recover_key(workspace, NEW_PASSPHRASE)
