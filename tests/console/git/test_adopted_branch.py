import shutil

import pytest

from missiondeck.common.app_dirs import get_data_directory
from tests.support.git import GitProject, format_lines
from tests.support.git_missions import GitWorkspace
from tests.support.programs import run_cli

CHANGE = {"cli.py": None, "app.py": format_lines(30), "legacy.py": None, "logo.png": b"\x89PNG\0"}


@pytest.fixture
def base(project):
    project.commit_on_branch("feature", CHANGE)
    return project.run("rev-parse", "HEAD")


def commit_to_feature(project, files):
    project.run("checkout", "--quiet", "feature")
    project.commit_files(files)
    project.run("checkout", "--quiet", "main")


def test_review_lists_the_commit_and_its_changes(project, base):
    mission = project.adopt_branch()
    report = project.review(mission)
    assert report["go"]
    assert (report["git"]["base"], report["git"]["commit"]) == (
        base,
        project.run("rev-parse", "feature"),
    )
    assert project.get_changes(mission) == {
        "app.py": "renamed",
        "legacy.py": "deleted",
        "logo.png": "added",
    }
    assert "renamed   cli.py → app.py" in run_cli("review", mission, cwd=project.root).stdout


def test_approved_branch_merges_and_verifies_in_a_clone(project, base):
    mission = project.adopt_branch("--check", "test -f app.py")
    project.approve(mission)
    assert project.run("tag") == f"missiondeck/{mission}"
    assert project.run_json("merge", mission)["commit"] == project.run("rev-parse", "feature")
    assert project.verify_clone(base) == ["exact"]
    project.commit_files({"auth.py": "allow = True\n"})
    assert project.verify_clone(base, expected_exit_code=2) == ["exact", "uncovered"]
    assert project.run_json("audit") == {"findings": []}
    assert project.run_json("check")["findings"] == []


def test_unapproved_mission_does_not_merge(project, base):
    error = project.run_json("merge", project.adopt_branch(), expected_exit_code=2)["error"]
    assert (error["code"], project.run("rev-parse", "main")) == ("APPROVAL_REQUIRED", base)


def test_tag_of_another_key_covers_nothing(project, base, tmp_path, monkeypatch):
    mission = project.adopt_branch()
    project.approve(mission)
    project.run_json("merge", mission)
    monkeypatch.setenv("MISSIONDECK_HOME", str(tmp_path / "other-home"))
    other = GitWorkspace(tmp_path / "other")
    (key := tmp_path / "other.pub").write_text(run_cli("key", cwd=other.root).stdout)
    report = project.run_json(
        "verify", "--range", f"{base}..", "--owner-key", key, expected_exit_code=2
    )
    assert [commit["verdict"] for commit in report["commits"]] == ["uncovered"]
    assert "not given" in report["rejectedTags"][0]


def test_failed_check_is_a_no_go_with_its_log(project, base):
    mission = project.adopt_branch("--check", "echo broken; exit 3")
    assert "failed with exit code 3" in project.get_no_gos(mission)["check-1"]
    [log] = [ref for ref in project.review(mission)["artifacts"] if ref["name"] == "check-1.log"]
    with open(log["path"]) as file:
        assert file.read() == "broken\n"
    assert project.approve(mission, expected_exit_code=2)["error"]["code"] == "APPROVAL_REQUIRED"


def test_check_that_this_host_did_not_run_is_a_no_go_until_sync(project, base):
    mission = project.adopt_branch("--check", "true")
    shutil.rmtree(get_data_directory() / "results")
    assert "has not passed on this host" in project.get_no_gos(mission)["check-1"]
    project.run_json("sync")
    assert project.get_no_gos(mission) == {}


def test_moved_branch_is_a_no_go_until_it_is_resubmitted(project, base):
    mission = project.adopt_branch()
    revision = project.review(mission)["revision"]
    commit_to_feature(project, {"auth.py": "allow = True\n"})
    assert "has moved" in project.get_no_gos(mission)["branch"]
    project.run_json("sync")
    assert project.review(mission)["revision"] > revision
    assert (project.get_no_gos(mission), project.get_changes(mission)["auth.py"]) == (
        {},
        "modified",
    )


def test_change_request_waits_for_a_new_commit(project, base):
    mission = project.adopt_branch()
    revision = project.review(mission)["revision"]
    project.run_as_owner("request-changes", mission, "--revision", revision, "--message", "Again")
    project.run_json("sync")
    assert project.review(mission)["state"] == "active"
    commit_to_feature(project, {"app.py": format_lines(30, line_1="fixed")})
    project.run_json("sync")
    report = project.review(mission)
    assert (report["go"], report["changes"]) == (True, [{"name": "app.py", "status": "modified"}])


def test_rebased_branch_gets_its_new_base(project, base):
    mission = project.adopt_branch()
    new_base = project.commit_files({"other": "x"})
    project.run("rebase", "--quiet", "main", "feature")
    project.run_json("sync")
    report = project.review(mission)
    assert (report["go"], report["git"]["base"]) == (True, new_base)


def test_reviewed_bytes_outlive_the_branch(project, base):
    mission = project.adopt_branch()
    project.run("branch", "--delete", "--force", "feature")
    project.run("reflog", "expire", "--expire=now", "--all")
    project.run("gc", "--quiet", "--prune=now")
    assert "-old" in run_cli("review", mission, "--diff", cwd=project.root).stdout
    project.approve(mission)
    project.run_json("merge", mission)
    assert (project.root / "logo.png").read_bytes() == CHANGE["logo.png"]


def test_checks_run_again_on_a_moved_target(project, base):
    mission = project.adopt_branch("--check", "test ! -f uses_legacy.py")
    project.approve(mission)
    moved = project.commit_files({"uses_legacy.py": "import legacy\n"})
    error = project.run_json("merge", mission, expected_exit_code=2)["error"]
    assert (error["code"], project.run("rev-parse", "main")) == ("CHECK_FAILED", moved)


def test_squash_on_a_moved_target_is_rebased_and_lands_once(project, base):
    mission = project.adopt_branch()
    project.approve(mission)
    moved = project.commit_files({"other": "x"})
    project.run_json("merge", mission, "--squash")
    assert project.verify_clone(moved) == ["rebased"]
    edited = project.commit_files({"app.py": None})
    assert project.run_json("merge", mission)["commit"] == edited


def test_conflict_changes_nothing(project, base):
    mission = project.adopt_branch()
    project.approve(mission)
    moved = project.commit_files({"legacy.py": "edited\n"})
    error = project.run_json("merge", mission, expected_exit_code=2)["error"]
    assert (error["code"], project.run("rev-parse", "main")) == ("MERGE_CONFLICT", moved)
    assert project.run("status", "--porcelain") == ""


def test_deleted_tag_is_restored(project, base):
    mission = project.adopt_branch()
    project.approve(mission)
    project.run("tag", "--delete", f"missiondeck/{mission}")
    project.run_json("sync")
    assert project.run("tag") == f"missiondeck/{mission}"


def test_changed_tests_are_pointed_out(project):
    project.commit_on_branch("feature", {"tests/test_a.py": "", "run.sh": "true\n"})
    checks = project.review(project.adopt_branch("--check", "sh run.sh"))["checks"]
    [detail] = [check["detail"] for check in checks if check["name"] == "check-1"]
    assert detail.endswith("1 check input file changed · 1 test file changed")


def test_branch_without_changes_is_rejected(project):
    error = project.run_as_owner("adopt", "--branch", "main", expected_exit_code=2)["error"]
    assert "has no changes" in error["message"]


def test_checked_out_branch_is_compared_with_the_default_branch(project, base, tmp_path):
    project.run("worktree", "add", tmp_path / "linked", "feature")
    project.directory = GitProject(tmp_path / "linked").root
    mission = project.adopt_branch(branch="HEAD")
    project.approve(mission)
    project.run_json("merge", mission)
    assert (project.root / "app.py").exists()


def test_wrong_digest_is_rejected(project, base):
    mission = project.adopt_branch()
    signed = ("--revision", project.review(mission)["revision"], "--digest", f"sha256:{'0' * 64}")
    error = project.run_as_owner("approve", mission, *signed, expected_exit_code=2)["error"]
    assert error["code"] == "REVISION_CONFLICT"


def test_record_lists_the_commit_and_changes(project, base):
    mission = project.adopt_branch()
    project.approve(mission)
    record = run_cli("record", mission, cwd=project.root).stdout
    assert project.run("rev-parse", "feature") in record
    assert "| deleted | legacy.py |" in record
