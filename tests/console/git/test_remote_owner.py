from missiondeck.missions.setup import get_default_key_file
from tests.support.git_missions import GitWorkspace
from tests.support.programs import run_cli


def test_owner_without_the_repository_reviews_and_approves(tmp_path, home, postgres, monkeypatch):
    project = GitWorkspace(tmp_path / "project", store_url=postgres.get_url())
    base, key_file = project.run("rev-parse", "HEAD"), get_default_key_file()
    project.commit_on_branch("feature", {"auth.py": "allow = True\n", "legacy.py": None})
    mission = project.adopt_branch("--check", "test ! -f legacy.py")

    with monkeypatch.context() as laptop:
        laptop.setenv("MISSIONDECK_HOME", str(tmp_path / "laptop-home"))
        laptop.setattr(project, "directory", tmp_path / "laptop")
        project.directory.mkdir()
        project.run_as_owner("join", postgres.get_url(), "--key", key_file)
        report = run_cli("review", mission, "--diff", cwd=project.directory).stdout
        assert "-allow = False" in report
        assert "ran on another host" in report
        project.approve(mission)

    project.run_json("merge", mission)
    assert project.verify_clone(base) == ["exact"]
