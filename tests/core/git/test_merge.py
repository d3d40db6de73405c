import pytest

from missiondeck.git.merge import UncommittedWorkError, apply_merge, plan_merge
from missiondeck.git.private import MergeConflictError
from missiondeck.git.process import GitError
from tests.support.git import GitProject, format_lines

CHANGE = {"cli.py": format_lines(30, line_1="first"), "legacy.py": None, "out/new.txt": "new"}


@pytest.fixture
def commit(project):
    return project.commit_on_branch("feature", CHANGE)


def merge_commit(private, commit, **options):
    plan = plan_merge(private, commit, "main", "Land the change", **options)
    apply_merge(private, plan)
    return plan


def get_state(project):
    files = {path: path.read_bytes() for path in project.root.glob("[!.]*/**/*") if path.is_file()}
    return project.run("rev-parse", "main"), project.run("diff", "HEAD"), files


def test_unmoved_branch_is_fast_forwarded(project, private, commit):
    merge_commit(private, commit)
    assert (project.run("rev-parse", "HEAD"), project.run("status", "--porcelain")) == (commit, "")


@pytest.mark.parametrize(("squash", "parent_count"), [(False, 2), (True, 1)])
def test_moved_branch_gets_both_changes(project, private, commit, squash, parent_count):
    project.commit_files({"cli.py": format_lines(30, line_30="last")})
    merge_commit(private, commit, squash=squash)
    assert (project.root / "cli.py").read_text() == format_lines(30, line_1="first", line_30="last")
    assert len(project.run("log", "-1", "--format=%P").split()) == parent_count
    assert project.run("status", "--porcelain") == ""
    project.run("fsck", "--strict")


@pytest.mark.parametrize("squash", [False, True])
def test_second_merge_changes_nothing(project, private, commit, squash):
    project.commit_files({"other": "x"})
    first = merge_commit(private, commit, squash=squash)
    assert merge_commit(private, commit, squash=squash).new_commit == first.new_commit


def test_conflict_names_the_path(project, private, commit):
    project.commit_files({"cli.py": format_lines(30, line_1="other")})
    with pytest.raises(MergeConflictError, match=r"cli\.py"):
        merge_commit(private, commit)


def test_unreviewed_commits_below_the_base_do_not_land(project, private):
    commit = project.commit_on_branch("stacked", {"backdoor": "x"}, {"reviewed": "y"})
    with pytest.raises(MergeConflictError, match="not reviewed"):
        merge_commit(private, commit)


@pytest.mark.parametrize(
    "files", [{"cli.py": "mine"}, {"legacy.py": "mine"}, {"out/new.txt": "mine"}, {"out": "mine"}]
)
def test_uncommitted_and_ignored_files_are_never_overwritten(project, private, commit, files):
    (project.root / ".git/info").mkdir(exist_ok=True)
    project.write_files(files | {".git/info/exclude": "out\n"})
    before = get_state(project)
    with pytest.raises(UncommittedWorkError, match=next(iter(files))):
        merge_commit(private, commit)
    assert get_state(project) == before
    assert not list(project.root.glob(".git/**/*.lock"))


def test_unrelated_uncommitted_work_is_kept(project, private, commit):
    project.write_files({"src/auth.py": "mine", "staged": "mine"})
    project.run("add", "staged")
    merge_commit(private, commit)
    assert project.run("status", "--porcelain") == " M src/auth.py\nA  staged"


def test_files_that_already_have_the_approved_content_merge(project, private, commit):
    project.write_files(CHANGE)
    merge_commit(private, commit)
    assert (project.run("rev-parse", "HEAD"), project.run("status", "--porcelain")) == (commit, "")


def test_branch_checked_out_in_another_worktree_is_updated(project, private, commit, tmp_path):
    project.run("checkout", "--quiet", "--detach")
    project.run("worktree", "add", tmp_path / "other", "main")
    merge_commit(private, commit)
    assert (tmp_path / "other/out/new.txt").exists()
    assert GitProject(tmp_path / "other").run("status", "--porcelain") == ""
    assert not (project.root / "out").exists()


def test_sparse_checkout_stays_sparse(project, private):
    commit = project.commit_on_branch("feature", {"src/auth.py": "new", "cli.py": "new"})
    project.run("sparse-checkout", "set", "docs")
    merge_commit(private, commit)
    assert (project.root / "cli.py").read_text() == "new"
    assert (project.run("status", "--porcelain"), (project.root / "src").exists()) == ("", False)


def test_branch_that_moves_after_planning_is_left_alone(project, private, commit):
    plan = plan_merge(private, commit, "main", "Land the change")
    project.commit_files({"other": "x"})
    before = get_state(project)
    with pytest.raises(GitError, match="cannot lock ref"):
        apply_merge(private, plan)
    assert get_state(project) == before
