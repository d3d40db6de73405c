"""Results that mix `--files` with worktrees, submodules, and store edits to git Missions."""

import json

import pytest

from missiondeck.missions.workspace import Workspace
from tests.support.git import GitProject
from tests.support.programs import run_cli


def list_artifact_names(project, mission):
    names = {artifact["name"] for artifact in project.review(mission)["artifacts"]}
    return names - {"git-manifest.json", "git-objects.pack", "check-report.json"}


def submit_files(project, mission, files, other_files=None):
    started = project.start_work(mission, "first", worktree=False)
    project.write_files(files | (other_files or {}))
    project.finish_work(mission, "first", started, *(f"--files={name}" for name in files))


@pytest.mark.parametrize("relation", ["--supersedes", "--depends-on"])
def test_files_that_a_worktree_changes_later_are_not_signed(project, relation):
    mission = project.create_mission()
    submit_files(project, mission, {"auth.py": "first\n", "new.py": "new\n", "kept.py": "kept\n"})
    files = {"auth.py": "second\n", "new.py": None}
    project.complete_work(mission, "second", files, relation, "first")
    project.run_as_agent("submit-mission", mission)
    assert list_artifact_names(project, mission) == {"kept.py", "review-record.json"}
    assert project.get_no_gos(mission) == {}
    output = run_cli("review", mission, "--diff", cwd=project.root).stdout
    assert "+second" in output and "first\n+" not in output
    assert "Removed from the result" not in output and "dropped" not in output


def test_a_start_that_was_too_early_leaves_no_outdated_worktree(project):
    mission = project.create_mission()
    started = project.start_work(mission, "first")
    brief = ("--goal", "second", "--to", "lead", "--depends-on", "first")
    project.run_as_agent("plan", mission, "second", *brief)
    project.run_as_agent("accept", f"{mission}/second")
    project.run_as_agent("start", f"{mission}/second", "--worktree", expected_exit_code=2)
    GitProject(started["worktree"]).write_files({"new.py": "new\n"})
    project.finish_work(mission, "first", started)
    worktree = project.run_as_agent("start", f"{mission}/second", "--worktree")["worktree"]
    assert (GitProject(worktree).root / "new.py").read_text() == "new\n"


def test_a_file_that_git_converts_is_still_compared_with_the_disk(project):
    project.run("config", "core.autocrlf", "true")
    mission = project.create_mission()
    submit_files(project, mission, {"auth.py": "first\r\n"})
    project.run_as_agent("submit-mission", mission)
    project.write_files({"auth.py": "edited\r\n"})
    assert list(project.get_no_gos(mission)) == ["project"]


def test_store_edits_do_not_hide_an_omitted_change(project):
    mission = project.create_mission()
    submit_files(project, mission, {"cli.py": "new\n"}, {"auth.py": "allow = True\n"})
    project.run_as_agent("submit-mission", mission)
    assert list(project.get_no_gos(mission)) == ["omitted"]
    for statement in (
        "UPDATE notes SET body = replace(body, 'auth.py', 'cli.py') WHERE topic LIKE 'run-%'",
        "DELETE FROM notes WHERE topic LIKE 'run-%'",
    ):
        with Workspace(project.root) as workspace, workspace.store.begin_write(None) as queries:
            queries.execute_sql(statement, ())
        assert list(project.get_no_gos(mission)) == ["reports"]
    with Workspace(project.root) as workspace, workspace.store.begin_write(None) as queries:
        queries.execute_sql("UPDATE records SET body = json_remove(body, '$.report_hashes')", ())
    assert "integrity" in project.get_no_gos(mission)


@pytest.fixture
def submodule_project(project, tmp_path):
    (library := GitProject(tmp_path / "library")).commit_files({"lib.py": "version = 1\n"})
    project.run("-c", "protocol.file.allow=always", "submodule", "add", library.root, "vendor")
    project.commit_files({})
    return project


def test_checks_see_submodules_and_edits_in_one_are_not_dropped(submodule_project):
    project = submodule_project
    project.write_files({"vendor/lib.py": "uncommitted\n"})
    mission = project.create_mission("--check", "grep 'version = 1' vendor/lib.py")
    started = project.start_work(mission, "first")
    worktree = GitProject(started["worktree"])

    def require_rejection(path):
        arguments = ("submit", started["run"], "--evidence", "Ran it")
        error = project.run_as_agent(*arguments, expected_exit_code=2)
        assert f"{path} changed inside a submodule" in json.dumps(error)

    worktree.write_files({"cli.py": "new\n", "vendor/extra.py": "extra\n"})
    require_rejection("vendor/extra.py")
    worktree.write_files({"vendor/extra.py": None})
    worktree.run("-c", "protocol.file.allow=always", "submodule", "update", "--init")
    worktree.write_files({"vendor/lib.py": "version = 2\n"})
    require_rejection("vendor/lib.py")
    worktree.write_files({"vendor/lib.py": "version = 1\n"})
    project.finish_work(mission, "first", started)
    project.run_as_agent("submit-mission", mission)
    assert project.get_no_gos(mission) == {}


def test_the_log_names_a_submodule_that_is_not_checked_out(submodule_project):
    project = submodule_project
    project.commit_on_branch("feature", {"cli.py": "new\n"})
    project.run("submodule", "deinit", "--force", "vendor")
    mission = project.adopt_branch("--check", "test -f vendor/lib.py")
    [log] = [item for item in project.review(mission)["artifacts"] if item["name"] == "check-1.log"]
    with Workspace(project.root) as workspace, workspace.blobs.open_blob(log["hash"]) as stream:
        assert b"The submodule vendor was empty" in stream.read()
