"""Comparing a submitted file set with the project, in the poll and offline."""

import json
import os
import shutil
import unicodedata

import pytest

from missiondeck.bridge.approval_copies import get_approval_path, get_records_path
from missiondeck.missions.briefs import WorkBrief
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol.documents import Approval
from missiondeck.review import poll, signoff
from missiondeck.review.changes.source import VerificationError
from missiondeck.review.checks.project import read_project_version
from missiondeck.review.project import tree_scan
from missiondeck.review.verify_content import compare_content
from tests.support.agents import AgentTeam, expand_mission_id
from tests.support.git import create_repository, run_git
from tests.support.missions import WorkspaceFixture


@pytest.fixture
async def team(harness):
    async with AgentTeam(harness) as agent_team:
        yield agent_team


def write_files(root, contents):
    for name, text in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


async def finish_work(team, started, contents, proof=()):
    write_files(team.harness.root, contents)
    files = [name for name in contents if name not in proof]
    await team.worker.submit(started.run, evidence="Ran it", files=files, proof=proof)
    await team.coordinator.verify(started.work, evidence="Read it")


async def submit_files(team, contents, name="build", proof=()):
    await finish_work(team, await team.start_work(name), contents, proof)
    await team.coordinator.submit_mission(team.mission)


def poll_mission(team):
    return poll.review(team.harness.workspace, expand_mission_id(team.mission))


def get_no_gos(review):
    return {
        check.name: [cause.text for cause in check.causes]
        for check in review.checks
        if not check.go
    }


def get_check(review, name):
    return next(check for check in review.checks if check.name == name)


def approve_review(harness, review):
    waivers = {check.id: "Expected" for check in review.checks if not check.go}
    mission_id = review.view.mission.id
    return signoff.approve(harness.owner, mission_id, review.revision, review.hashes, waivers)


def compare_directory(harness, approval, directory):
    approval = Approval.parse_document(approval)
    approval_path = get_approval_path(harness.workspace, approval.mission_id)
    return compare_content(
        approval, directory, get_records_path(approval_path, approval.mission_id)
    )


def replace_with_symlink(path):
    path.rename(path.with_name("moved"))
    path.symlink_to("moved")


@pytest.mark.parametrize(
    ("change_file", "expected_reason"),
    [
        (lambda path: path.write_text("two"), "differs"),
        (os.unlink, "is missing"),
        (replace_with_symlink, "now resolves through a symbolic link"),
        (lambda path: replace_with_symlink(path.parent), "now resolves through a symbolic link"),
        (lambda path: (path.unlink(), os.mkfifo(path)), "is not a regular file"),
    ],
)
async def test_changed_file_is_a_no_go(team, change_file, expected_reason):
    await submit_files(team, {"src/app.py": "one"})
    before = poll_mission(team)
    version = read_project_version(before.source, before.record)
    assert before.go
    change_file(team.harness.root / "src/app.py")
    after = poll_mission(team)
    assert get_no_gos(after) == {
        "project": [f"submitted file src/app.py {expected_reason} on disk"]
    }
    assert after.is_signable
    assert poll.diff_reviews(before, after)
    assert read_project_version(before.source, before.record) != version


async def test_waiver_covers_only_the_shown_edit_and_approval_ends_the_comparison(team):
    await submit_files(team, {"app.py": "one"})
    write_files(team.harness.root, {"app.py": "two"})
    shown = poll_mission(team)
    write_files(team.harness.root, {"app.py": "six"})
    with pytest.raises(CommandRejectedError, match="No-go on project"):
        approve_review(team.harness, shown)
    approve_review(team.harness, poll_mission(team))
    write_files(team.harness.root, {"app.py": "later work"})
    assert list(get_no_gos(poll_mission(team))) == ["state"]


@pytest.mark.parametrize("second_name", ["café.py", "CAFÉ.py", "cafe\u0301.py"])
async def test_two_versions_of_one_path_are_a_no_go(team, second_name):
    await finish_work(team, await team.start_work("a"), {"café.py": "one"})
    await submit_files(team, {second_name: "two"}, "b")
    assert "has 2 versions, from a, b" in get_no_gos(poll_mission(team))["versions"][0]


async def test_disk_must_hold_the_latest_version(team):
    await finish_work(team, await team.start_work("a"), {"app.py": "one"})
    await submit_files(team, {"app.py": "two"}, "b")
    assert list(get_no_gos(poll_mission(team))) == ["versions"]
    write_files(team.harness.root, {"app.py": "one"})
    assert list(get_no_gos(poll_mission(team))) == ["versions", "project"]


async def test_proof_files_may_be_overwritten(team):
    first_files = {"a.py": "a", "test.log": "1 passed"}
    await finish_work(team, await team.start_work("a"), first_files, ["test.log"])
    await submit_files(team, {"b.py": "b", "test.log": "2 passed"}, "b", ["test.log"])
    write_files(team.harness.root, {"test.log": "3 passed"})
    review = poll_mission(team)
    assert review.go
    assert (
        get_check(review, "project").detail == "2 files unchanged on disk · not compared: 2 proof"
    )
    comparison = compare_directory(
        team.harness, approve_review(team.harness, review), team.harness.root
    )
    assert comparison[:2] == (2, ("The signed proof file test.log differs.",))


async def test_result_file_that_is_also_proof_is_compared(team):
    started = await team.start_work()
    write_files(team.harness.root, {"app.py": "one"})
    await team.worker.submit(started.run, evidence="Ran it", files=["app.py"], proof=["./app.py"])
    await team.coordinator.verify(started.work, evidence="Read it")
    await team.coordinator.submit_mission(team.mission)
    write_files(team.harness.root, {"app.py": "two"})
    assert list(get_no_gos(poll_mission(team))) == ["project"]


async def test_file_from_another_host_is_reported_as_not_compared(team, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(team.harness.workspace, "host_id", "another-host")
        await submit_files(team, {"app.py": "one"})
    (team.harness.root / "app.py").unlink()
    check = get_check(poll_mission(team), "project")
    assert (check.go, check.detail) == (True, "not compared: 1 from another host")


def test_child_mission_files_are_compared_without_their_prefix(harness):
    mission_id, coordinator = harness.create_mission(), harness.coordinator
    work_id = coordinator.plan_work(mission_id, "part", covers=["done-1"])
    child_id = coordinator.create_child(work_id, coordinator)
    harness.create_verified_work(child_id, files={"src/app.py": b"one"})
    coordinator.submit_mission(child_id)
    coordinator.approve_mission(child_id)
    coordinator.submit_mission(mission_id)
    write_files(harness.root, {"src/app.py": "two"})
    review = poll.review(harness.workspace, mission_id)
    assert get_no_gos(review) == {"project": ["submitted file src/app.py differs on disk"]}
    write_files(harness.root, {"src/app.py": "one"})
    approval = approve_review(harness, poll.review(harness.workspace, mission_id))
    assert compare_directory(harness, approval, harness.root) == (1, (), ())


async def test_changes_left_out_of_the_submission_are_a_no_go(team):
    root = team.harness.root
    write_files(root, {"old.py": "old", "lib/util.py": "old", "untouched.py": "old"})
    started = await team.start_work()
    (root / "old.py").unlink()
    write_files(root, {"lib/util.py": "edited", "extra.py": "new", "scratch.txt": "new"})
    write_files(root, {"node_modules/a.js": "", "env/pyvenv.cfg": "", "env/lib/a.py": ""})
    await team.worker.receipts_emit(payload={"schema": "acme.report.v1"})
    await finish_work(team, started, {"app.py": "one"})
    await team.coordinator.submit_mission(team.mission)
    (root / "scratch.txt").unlink()
    shown = poll_mission(team)
    assert get_no_gos(shown) == {
        "omitted": [
            "extra.py was added during build, but not submitted",
            "lib/util.py was modified during build, but not submitted",
            "old.py was deleted during build, but not submitted",
        ]
    }
    write_files(root, {"extra.py": "edited again"})
    assert get_check(poll_mission(team), "omitted").id != get_check(shown, "omitted").id


async def test_only_a_concurrent_submission_excuses_a_change(team):
    other_mission = team.create_mission()
    await finish_work(team, await team.start_work("early", mission=other_mission), {"a.py": "a"})
    started = await team.start_work()
    await finish_work(team, await team.start_work("late", mission=other_mission), {"b.py": "b"})
    write_files(team.harness.root, {"a.py": "edited"})
    await finish_work(team, started, {"app.py": "one"})
    await team.coordinator.submit_mission(team.mission)
    expected = {"omitted": ["a.py was modified during build, but not submitted"]}
    assert get_no_gos(poll_mission(team)) == expected


async def test_changes_between_runs_are_not_attributed_to_them(team):
    started = await team.start_work()
    write_files(team.harness.root, {"during.py": ""})
    await team.worker.checkpoint(started.run, progress="Half done")
    write_files(team.harness.root, {"between.py": ""})
    await finish_work(team, await team.worker.start(started.work), {"app.py": "one"})
    await team.coordinator.submit_mission(team.mission)
    expected = {"omitted": ["during.py was added during build, but not submitted"]}
    assert get_no_gos(poll_mission(team)) == expected


async def test_truncated_scan_is_reported(team, monkeypatch):
    monkeypatch.setattr(tree_scan, "MAX_SCANNED_ENTRIES", 10)
    write_files(team.harness.root, {f"data/{index}.csv": "" for index in range(20)})
    await submit_files(team, {"app.py": "one"})
    check = get_check(poll_mission(team), "omitted")
    assert (check.go, check.detail) == (True, "none found, but 1 run not fully scanned")


async def test_directory_is_verified_by_name_and_content(team, tmp_path):
    contents, directory = {"a.py": "a", "src/café.py": "b"}, tmp_path / "copy"
    await submit_files(team, contents)
    approval = approve_review(team.harness, poll_mission(team))
    write_files(
        directory, {unicodedata.normalize("NFD", name): contents[name] for name in contents}
    )
    assert compare_directory(team.harness, approval, directory) == (2, (), ())
    write_files(directory, {"a.py": "b"})  # Signed content, under another name.
    with pytest.raises(VerificationError, match=r"a\.py differs"):
        compare_directory(team.harness, approval, directory)
    (directory / "a.py").unlink()
    with pytest.raises(VerificationError, match=r"a\.py is missing"):
        compare_directory(team.harness, approval, directory)


async def test_edited_review_records_are_rejected(team):
    await submit_files(team, {"a.py": "a", "b.py": "b"})
    approval = approve_review(team.harness, poll_mission(team))
    mission_id = expand_mission_id(team.mission)
    path = get_records_path(get_approval_path(team.harness.workspace, mission_id), mission_id)
    records = json.loads(path.read_text())
    records[0]["artifacts"].pop()
    for document in (records, [], {}, [1]):
        path.write_text(json.dumps(document))
        with pytest.raises(VerificationError, match="does not hold the review records"):
            compare_directory(team.harness, approval, team.harness.root)


async def test_rework_may_remove_a_file_and_overwrite_an_earlier_proof(team):
    root, first = team.harness.root, await team.start_work("first")
    await finish_work(team, first, {"a.py": "a", "b.py": "b", "test.log": "1"}, ["test.log"])
    brief = WorkBrief(goal="Rework", covers=["done-1"])
    planned = await team.coordinator.plan(
        team.mission, "second", brief, to=["builder"], supersedes="first"
    )
    await team.worker.accept(planned.work)
    started = await team.worker.start(planned.work)
    (root / "b.py").unlink()
    await team.worker.submit(started.run, evidence="Ran it", remove=["b.py"])
    await team.coordinator.verify(started.work, evidence="Read it")
    await team.coordinator.submit_mission(team.mission)
    write_files(root, {"test.log": "2"})
    assert get_no_gos(poll_mission(team)) == {}


async def test_file_is_compared_in_the_worktree_that_supplied_it(tmp_path):
    root, worktree = tmp_path / "repository", tmp_path / "linked"
    run_git(create_repository(root), "worktree", "add", worktree)
    harness = WorkspaceFixture(root)
    with harness.workspace:
        async with AgentTeam(harness) as team:
            write_files(root, {"app.py": "base"})
            await submit_files(team, {str(worktree / "app.py"): "one"})
            assert poll_mission(team).go
            write_files(worktree, {"app.py": "two"})
            expected_text = f"submitted file app.py differs in the worktree {worktree}"
            assert get_no_gos(poll_mission(team)) == {"project": [expected_text]}
            shutil.rmtree(worktree)
            assert "was removed" in get_no_gos(poll_mission(team))["project"][0]
            write_files(root, {"app.py": "one"})
            assert poll_mission(team).go


def test_writes_in_progress_at_the_start_are_not_deletions(tmp_path):
    write_files(tmp_path, {".report.json.1f2e.tmp": "", "talk/proposal.md": "", "old.py": ""})
    before = tree_scan.scan_tree(str(tmp_path))
    for name in (".report.json.1f2e.tmp", "old.py"):
        (tmp_path / name).unlink()
    write_files(tmp_path, {"talk/protocol.json": "{}", "talk/events.jsonl": ""})
    after = tree_scan.scan_tree(str(tmp_path))
    assert list(tree_scan.diff_scans(before, after)) == [("old.py", "deleted")]
