import os

import pytest

from tests.support.git import GitProject, format_lines
from tests.support.git_missions import GitWorkspace, shorten
from tests.support.programs import run_cli


@pytest.fixture
def mission(project):
    return project.create_mission()


def submit_and_merge(project, mission):
    project.run_as_agent("submit-mission", mission)
    project.approve(mission)
    return project.run_json("merge", mission)


def test_worktree_submits_everything_that_is_not_ignored(project, mission):
    base = project.run("rev-parse", "HEAD")
    files = {"cli.py": "new\n", "auth.py": "allow = True\n", "legacy.py": None}
    worktree = project.complete_work(mission, "flag", files | {"__pycache__/.gitignore": "*"})
    project.run_as_agent("submit-mission", mission)
    assert project.get_changes(mission) == {
        "auth.py": "modified",
        "cli.py": "modified",
        "legacy.py": "deleted",
    }
    assert project.run_json("review", mission, cwd=worktree.root)["go"]
    assert len(project.run_json("status", project.root, worktree.root)["inbox"]) == 1
    project.approve(mission)
    project.run_json("merge", mission)
    assert project.verify_clone(base) == ["exact"]
    assert not worktree.root.exists()


def test_files_give_the_base_plus_those_files(project, mission):
    started = project.start_work(mission, "flag", worktree=False)
    project.write_files({"cli.py": "new\n", "legacy.py": None, "tests.log": "passed"})
    options = ("--files", "cli.py", "--files", "legacy.py", "--proof", "tests.log")
    project.finish_work(mission, "flag", started, *options)
    submit_and_merge(project, mission)
    assert project.get_changes(mission) == {"cli.py": "modified", "legacy.py": "deleted"}
    assert project.run("status", "--porcelain") == ""


def test_changes_left_out_are_a_no_go(project, mission):
    project.write_files({"notes.txt": "the owner's, from before the run"})
    started = project.start_work(mission, "flag", worktree=False)
    project.write_files({"cli.py": "new\n", "auth.py": "allow = True\n", "legacy.py": None})
    project.write_files({"build.log": "ignored"})
    project.finish_work(mission, "flag", started, "--files", "cli.py")
    project.run_as_agent("submit-mission", mission)
    [omitted] = [check for check in project.review(mission)["checks"] if not check["go"]]
    assert [cause["text"].split()[0] for cause in omitted["causes"]] == ["auth.py", "legacy.py"]


def test_file_that_changes_after_submission_is_a_no_go(project, mission):
    started = project.start_work(mission, "flag", worktree=False)
    project.write_files({"cli.py": "new\n"})
    project.finish_work(mission, "flag", started, "--files", "cli.py")
    project.run_as_agent("submit-mission", mission)
    project.write_files({"cli.py": "never reviewed\n"})
    assert "cli.py" in project.get_no_gos(mission)["project"]


def test_review_does_not_list_the_commits_of_work_items_as_removed_files(project, mission):
    project.complete_work(mission, "a", {"cli.py": "new\n"})
    project.run_as_agent("submit-mission", mission)
    output = run_cli("review", mission, "--diff", cwd=project.root).stdout
    assert "+new" in output
    assert "dropped" not in output
    assert "D git-manifest.json" not in output


def test_dependent_and_parallel_results_are_integrated(project, mission):
    project.complete_work(mission, "a", {"cli.py": format_lines(30, line_1="a")})
    project.complete_work(
        mission, "b", {"cli.py": format_lines(30, line_1="b")}, "--depends-on", "a"
    )
    started = project.start_work(mission, "c", "--depends-on", "a")
    worktree = GitProject(started["worktree"])
    assert (worktree.root / "cli.py").read_text() == format_lines(30, line_1="a")
    worktree.write_files({"cli.py": format_lines(30, line_1="a", line_30="c")})
    project.finish_work(mission, "c", started)
    submit_and_merge(project, mission)
    assert (project.root / "cli.py").read_text() == format_lines(30, line_1="b", line_30="c")


def test_conflict_is_a_need_that_a_new_work_item_resolves(project, mission):
    for name in ("a", "b"):
        project.complete_work(mission, name, {"auth.py": f"allow = '{name}'\n"})
    project.run_as_agent("submit-mission", mission, expected_exit_code=2)
    [need] = project.run_as_agent("next")["needs"]
    assert (need["kind"], "conflict in auth.py" in need["text"]) == ("blocked", True)
    started = project.start_work(mission, "resolve")
    assert started["conflicts"] == ["auth.py"]
    project.run_as_agent("submit", started["run"], "--evidence", "None", expected_exit_code=2)
    GitProject(started["worktree"]).write_files({"auth.py": "allow = 'ab'\n"})
    project.finish_work(mission, "resolve", started)
    submit_and_merge(project, mission)
    assert (project.root / "auth.py").read_text() == "allow = 'ab'\n"


def test_rework_starts_from_the_last_submission(project, mission):
    project.complete_work(mission, "a", {"a": "1\n"})
    project.complete_work(mission, "b", {"b": "1\n"})
    project.run_as_agent("submit-mission", mission)
    revision = project.review(mission)["revision"]
    project.run_as_owner("request-changes", mission, "--revision", revision, "--message", "Again")
    worktree = project.complete_work(mission, "a2", {"a": "2\n"}, "--supersedes", "a")
    assert (worktree.root / "b").exists()
    submit_and_merge(project, mission)
    assert [(project.root / name).read_text() for name in "ab"] == ["2\n", "1\n"]


def test_rework_with_files_keeps_earlier_files_unless_removed(project, mission):
    started = project.start_work(mission, "a", worktree=False)
    project.write_files({"kept": "1", "dropped": "1", "cli.py": "1"})
    project.finish_work(mission, "a", started, "--files=kept", "--files=dropped", "--files=cli.py")
    started = project.start_work(mission, "b", "--supersedes", "a", worktree=False)
    project.write_files({"cli.py": "2", "dropped": None})
    project.finish_work(mission, "b", started, "--files=cli.py", "--remove=dropped")
    project.run_as_agent("submit-mission", mission)
    assert project.get_changes(mission) == {"cli.py": "modified", "kept": "added"}
    assert project.get_no_gos(mission) == {}


def test_failed_check_is_reported_to_the_coordinator(project):
    mission = project.create_mission("--check", "grep -q new cli.py")
    project.complete_work(mission, "flag", {"cli.py": "wrong\n"})
    project.write_files({"cli.py": "new, but only in the owner's checkout\n"})
    [check] = project.run_as_agent("submit-mission", mission)["checks"]
    assert (check["passed"], list(project.get_no_gos(mission))) == (False, ["check-1"])


@pytest.mark.parametrize("files", [{"draft.py": "unsubmitted"}, {"notes.log": "ignored"}])
def test_cancelled_worktree_is_kept_while_it_has_the_only_copy(project, mission, files):
    worktree = GitProject(project.start_work(mission, "flag")["worktree"])
    worktree.write_files(files)
    project.run_as_owner("mission", "cancel", mission, "--reason", "Not needed")
    [result] = project.run_json("sync")["missions"]
    assert f"only copy of {next(iter(files))}" in result["steps"][0]
    worktree.write_files(dict.fromkeys(files))
    project.run_json("sync")
    assert not worktree.root.exists()


def test_approved_work_that_conflicts_is_sent_back(project, mission):
    project.complete_work(mission, "flag", {"auth.py": "allow = 1\n"})
    project.run_as_agent("submit-mission", mission)
    project.approve(mission)
    moved = project.commit_files({"auth.py": "allow = 2\n"})
    assert "rework" in project.run_json("merge", mission, expected_exit_code=2)["error"]["message"]
    follow_up = shorten(project.run_as_owner("rework", mission)["mission"])
    project.run_as_agent("next")
    project.complete_work(follow_up, "again", {"auth.py": "allow = 3\n"})
    submit_and_merge(project, follow_up)
    assert project.verify_clone(moved) == ["exact"]


@pytest.mark.parametrize("case", ["no commit", "detached", "sha256", "subdirectory", "shallow"])
def test_unusual_repository(tmp_path, home, case):
    root, options = tmp_path / "project", {}
    if case == "shallow":
        origin = GitProject(tmp_path / "origin")
        origin.commit_files({"a": "1"})
        origin.commit_files({"a": "2"})
        origin.clone_to(root, "--depth=1")
    if case in ("no commit", "shallow"):
        options = {"files": None}
    elif case == "subdirectory":
        options = {"files": {"app/cli.py": "old\n"}, "subdirectory": "app"}
    project = GitWorkspace(
        root, f"--object-format={'sha256' if case == 'sha256' else 'sha1'}", **options
    )
    if case == "detached":
        project.run("checkout", "--quiet", "--detach")
    mission = project.create_mission("--check", "test -f cli.py")
    started = project.start_work(mission, "flag")
    for name in ("cli.py", os.fsdecode(b"caf\xe9")):
        with open(f"{started['worktree']}/{name}", "w") as file:
            file.write("new\n")
    project.finish_work(mission, "flag", started)
    commit = submit_and_merge(project, mission)["commit"]
    assert project.run("rev-parse", "main") == commit
    assert project.run("show", f"main:{project.directory.relative_to(root) / 'cli.py'}") == "new"
    project.run("fsck", "--strict")
