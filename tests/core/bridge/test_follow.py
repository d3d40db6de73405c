import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from missiondeck.acp.folder import read_folder
from missiondeck.acp.steering import start_new_round
from missiondeck.bridge.adopt import adopt
from missiondeck.bridge.drift import list_folder_states
from missiondeck.bridge.follow import prepare_folder_delegation, sync
from missiondeck.bridge.pinning import build_folder_link
from missiondeck.bridge.system_agents import SYSTEM_WORKER_ID
from missiondeck.missions.audit import audit
from missiondeck.missions.owner import Owner
from missiondeck.missions.protocol.kinds import CommandKind
from missiondeck.missions.workspace import Workspace
from missiondeck.review.poll import review
from missiondeck.review.signoff import request_changes
from tests.support.acp import build_folder, snapshot_files
from tests.support.missions import PASSPHRASE, WorkspaceFixture, expect_rejection


def get_states(harness, mission_id):
    view = harness.workspace.get_view(mission_id)
    return view.mission.state, [item.state for item in view.work_items]


@pytest.mark.parametrize("version", [1, 2])
def test_completed_folder_is_submitted_once_and_not_modified(harness, version):
    folder = build_folder(harness.root / "talk", "reviewing", version=version)
    mission_id = adopt(harness.owner, folder)
    assert get_states(harness, mission_id) == ("active", ["active"])
    before = snapshot_files(folder.advance_to("completed").path)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: sync(harness.workspace), range(4)))
    assert sum(map(len, results)) == 1
    assert get_states(harness, mission_id) == ("awaiting_approval", ["verified"])
    assert review(harness.workspace, mission_id).go
    assert snapshot_files(folder.path) == before
    assert audit(harness.workspace) == []


def test_changed_folder_is_pinned_at_new_revision(harness):
    folder = build_folder(harness.root / "talk")
    mission_id = adopt(harness.owner, folder)
    first = review(harness.workspace, mission_id)
    folder.append_text("proposal.md", "One more line.\n")
    assert not review(harness.workspace, mission_id).is_signable
    sync(harness.workspace)
    second = review(harness.workspace, mission_id)
    assert second.go
    assert second.revision > first.revision
    assert len(second.artifacts) == len(first.artifacts)


def test_invalid_folder_stays_withdrawn_until_repaired(harness):
    folder = build_folder(harness.root / "talk")
    mission_id = adopt(harness.owner, folder)
    folder.write_file("discussion.md", "banned")
    sync(harness.workspace)
    assert get_states(harness, mission_id) == ("active", ["verified", "active"])
    (folder.path / "discussion.md").unlink()
    sync(harness.workspace)
    assert review(harness.workspace, mission_id).go


def test_drift_after_approval_is_reported_without_state_change(harness):
    folder = build_folder(harness.root / "talk")
    mission_id = adopt(harness.owner, folder)
    harness.approve_mission(mission_id)
    folder.append_text("review.md", "Later.\n")
    assert sync(harness.workspace) == []
    [state] = list_folder_states(harness.workspace, harness.workspace.get_view(mission_id))
    assert state.error == "review.md changed since it was pinned"


def test_change_request_starts_new_round(harness):
    folder = build_folder(harness.root / "talk")
    mission_id, before = adopt(harness.owner, folder), snapshot_files(folder.path)
    path = request_changes(
        harness.owner, mission_id, harness.get_mission(mission_id).revision, "Shorter"
    )
    assert read_folder(path).is_awaiting_agents
    assert (
        harness.workspace.get_view(mission_id).work_items[-1].change_source.path == "talk-round-2"
    )
    assert get_states(harness, mission_id) == ("active", ["verified", "active"])
    assert snapshot_files(folder.path) == before


def test_sync_starts_round_of_interrupted_change_request(harness):
    mission_id = adopt(harness.owner, build_folder(harness.root / "talk"))
    link = build_folder_link(harness.workspace, harness.root / "talk-round-2")
    harness.owner.request_changes(
        mission_id, harness.get_mission(mission_id).revision, "Shorter", link
    )
    sync(harness.workspace)
    assert read_folder(harness.root / "talk-round-2").valid


def test_rejected_snapshot_is_not_resubmitted(harness):
    mission_id = adopt(harness.owner, build_folder(harness.root / "talk"))
    harness.owner.request_changes(mission_id, harness.get_mission(mission_id).revision, "Shorter")
    sync(harness.workspace)
    assert get_states(harness, mission_id) == ("active", ["verified"])


@pytest.mark.parametrize("by_request", [False, True])
def test_blocked_folder_continues_in_next_round(harness, by_request):
    folder = build_folder(harness.root / "talk", "reviewing").log_blocked_event()
    mission_id = adopt(harness.owner, folder)
    assert get_states(harness, mission_id) == ("active", ["blocked"])
    if by_request:
        request_changes(
            harness.owner, mission_id, harness.get_mission(mission_id).revision, "Go on"
        )
    else:
        start_new_round(folder, "Go on")
        sync(harness.workspace)
    assert get_states(harness, mission_id) == ("active", ["cancelled", "active"])


def test_folder_cannot_be_adopted_twice(harness):
    folder = build_folder(harness.root / "talk")
    adopt(harness.owner, folder)
    with expect_rejection("INVALID_COMMAND", "already follows"):
        adopt(harness.owner, folder)


def test_paths_outside_project_are_never_pinned(harness, tmp_path):
    for folder in (
        build_folder(tmp_path / "outside"),
        build_folder(harness.root / "talk", repo_root="../.."),
    ):
        with expect_rejection("AUTH_FORBIDDEN"):
            adopt(harness.owner, folder)
    folder = build_folder(harness.root / "greedy", "reviewing", repo_root="..")
    mission_id = adopt(harness.owner, folder)
    (harness.root / "docs" / "store").symlink_to(harness.workspace.directory)
    folder.advance_to("completed").update_deliverables(attachments=[{"file": "store"}])
    sync(harness.workspace)
    assert get_states(harness, mission_id) == ("active", ["blocked"])
    assert not (harness.workspace.directory / "artifacts").exists()


def test_delegated_folder_drift_withdraws_submission(harness):
    mission_id, folder = harness.create_mission(), build_folder(harness.root / "talk")
    link = prepare_folder_delegation(harness.workspace, folder)
    work_id = harness.coordinator.plan_work(mission_id, "decide", folder=link, covers=["done-1"])
    harness.coordinator.send_work_command(
        CommandKind.OFFER_WORK, work_id, candidateAgentIds=[SYSTEM_WORKER_ID]
    )
    sync(harness.workspace)
    harness.coordinator.verify_work(work_id)
    harness.coordinator.submit_mission(mission_id)
    assert review(harness.workspace, mission_id).go
    folder.append_text("proposal.md", "Changed.\n")
    assert [len(sync(harness.workspace)) for _ in range(2)] == [1, 0]
    view = harness.workspace.get_view(mission_id)
    assert (view.mission.state, view.proposals[0].supersedes) == ("active", work_id)


def test_moved_project_keeps_its_folders(harness, tmp_path):
    other = WorkspaceFixture(tmp_path / "other")
    mission_id = adopt(other.owner, build_folder(other.root / "talk"))
    for fixture in (harness, other):
        fixture.workspace.close()
    shutil.rmtree(harness.root)
    with Workspace(other.root.rename(harness.root)) as moved:
        # It replaces another store, which this host had verified at that path.
        Owner.unlock(moved, PASSPHRASE).acknowledge_faults(moved.verifier.verify_workspace())
        assert review(moved, mission_id).go
        (moved.root / "talk/proposal.md").write_text("# Something else\n")
        assert not review(moved, mission_id).is_signable
