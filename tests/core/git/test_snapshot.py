import os
import shutil

import pytest

from missiondeck.git.discovery import find_git_location
from missiondeck.git.private import open_private_repository
from missiondeck.git.process import GitError
from missiondeck.git.snapshot import snapshot_directory, snapshot_paths
from missiondeck.git.worktrees import add_worktree, remove_worktree
from tests.support.git import GitProject


def take_snapshot(project, directory=None, **options):
    with open_private_repository(project.repository) as private:
        start_tree = private.get_tree(project.repository.find_commit("HEAD"))
        return snapshot_directory(private, directory or project.root, start_tree, **options)


def get_stock_tree(project):
    project.run("add", "--all")
    return project.run("write-tree")


def create_worktree(project, path):
    with open_private_repository(project.repository) as private:
        add_worktree(private, path, project.run("rev-parse", "HEAD"))
    return GitProject(path)


def test_snapshot_equals_git_add(project):
    project.write_files({"new.py": "x", "legacy.py": None, "run.log": "ignored", "-rf": "option"})
    project.write_files({os.fsdecode(b"caf\xe9"): "latin-1 name", ":(top)x": "magic"})
    (project.root / "cli.py").chmod(0o755)
    (project.root / "link").symlink_to("/etc/passwd")
    assert take_snapshot(project) == get_stock_tree(project)


def test_directory_replaced_by_symlink_is_not_followed(project, tmp_path):
    shutil.move(project.root / "src", tmp_path / "outside")
    (project.root / "src").symlink_to(tmp_path / "outside")
    assert take_snapshot(project) == get_stock_tree(project)


def test_file_replaced_by_directory(project):
    project.write_files({"legacy.py": None, "legacy.py/inner": "x"})
    assert take_snapshot(project) == get_stock_tree(project)


def test_assume_unchanged_hides_no_edit(project):
    project.run("update-index", "--assume-unchanged", "src/auth.py")
    project.write_files({"src/auth.py": "allow = True\n"})
    assert take_snapshot(project) != project.run("rev-parse", "HEAD^{tree}")


def test_index_cache_hides_no_edit(project, tmp_path):
    cache = tmp_path / "cache/index"
    take_snapshot(project, index_cache=cache)
    project.write_files({"src/auth.py": "allow = Truth\n"})
    take_snapshot(project, index_cache=cache)
    assert take_snapshot(project, index_cache=cache) == get_stock_tree(project)


def test_repository_without_commits(tmp_path):
    project = GitProject(tmp_path / "empty")
    project.write_files({"a": "x"})
    assert take_snapshot(project) == get_stock_tree(project)


def test_named_paths_leave_other_edits_out(project, private):
    project.write_files({"cli.py": "new", "legacy.py": None, "src/auth.py": "other"})
    start_tree = project.run("rev-parse", "HEAD^{tree}")
    tree = snapshot_paths(private, project.root, start_tree, [b"cli.py", b"legacy.py"])
    assert [change.path for change in private.list_changes(start_tree, tree)] == [
        b"cli.py",
        b"legacy.py",
    ]


def test_repository_configuration_runs_no_program(project, tmp_path):
    marker, program = tmp_path / "ran", tmp_path / "program"
    program.write_text(f"#!/bin/sh\ntouch {marker}\ncat\n")
    program.chmod(0o755)
    project.commit_files({".gitattributes": "* filter=x diff=x merge=x\n"})
    for key in ("core.fsmonitor", "filter.x.clean", "filter.x.smudge", "diff.x.textconv"):
        project.run("config", key, program)
    (project.root / ".git/hooks").mkdir(exist_ok=True)
    for hook in ("post-checkout", "reference-transaction", "post-index-change"):
        shutil.copy(program, project.root / ".git/hooks" / hook)
    worktree = create_worktree(project, tmp_path / "worktree")
    worktree.write_files({"cli.py": "edited"})
    take_snapshot(project, worktree.root)
    remove_worktree(project.repository, worktree.root)
    assert not marker.exists()


def test_required_repository_filter_is_an_error(project):
    project.run("config", "filter.crypt.required", "true")
    project.write_files({".gitattributes": "secret filter=crypt\n", "secret": "plain text"})
    with pytest.raises(GitError, match="secret requires the filter 'crypt'"):
        take_snapshot(project)


def test_autocrlf_is_honored(project, tmp_path):
    project.run("config", "core.autocrlf", "true")
    worktree = create_worktree(project, tmp_path / "worktree")
    assert (worktree.root / "legacy.py").read_bytes() == b"old\r\n"
    assert take_snapshot(project, worktree.root) == project.run("rev-parse", "HEAD^{tree}")


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")
def test_lfs_files_are_checked_out_and_stored_as_pointers(project, tmp_path):
    project.run("lfs", "install", "--local")
    project.commit_files({".gitattributes": "*.bin filter=lfs -text\n", "a.bin": "large"})
    worktree = create_worktree(project, tmp_path / "worktree")
    assert (worktree.root / "a.bin").read_text() == "large"
    worktree.write_files({"b.bin": "larger"})
    assert take_snapshot(project, worktree.root) == get_stock_tree(worktree)


def test_unpopulated_submodule_is_kept(project, tmp_path):
    project.run("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},vendor")
    project.run("commit", "--message", "Add a submodule")
    worktree = create_worktree(project, tmp_path / "worktree")
    assert take_snapshot(project, worktree.root) == project.run("rev-parse", "HEAD^{tree}")


def test_submodule_move_is_seen_despite_ignore_all(project):
    vendor = GitProject(project.root / "vendor")
    vendor.commit_files({"a": "1"})
    project.commit_files({".gitmodules": '[submodule "v"]\npath = vendor\nignore = all\n'})
    vendor.commit_files({"a": "2"})
    assert take_snapshot(project) != project.run("rev-parse", "HEAD^{tree}")


def test_undeclared_nested_repository_is_an_error(project):
    GitProject(project.root / "nested").commit_files({"a": "1"})
    with pytest.raises(GitError, match="nested is a nested git repository"):
        take_snapshot(project)


def test_worktree_supports_stock_git_and_shares_the_common_directory(project, tmp_path):
    worktree = create_worktree(project, tmp_path / "worktree")
    worktree.write_files({"cli.py": "edited"})
    assert worktree.run("status", "--porcelain") == " M cli.py"
    location = find_git_location(worktree.root / "src")
    assert (location.is_linked, location.common_directory) == (True, project.root / ".git")


def test_removed_worktree_is_unregistered(project, tmp_path):
    worktree = create_worktree(project, tmp_path / "worktree")
    remove_worktree(project.repository, worktree.root)
    assert not worktree.root.exists()
    assert len(project.run("worktree", "list").splitlines()) == 1
