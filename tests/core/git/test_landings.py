import shutil

import pytest

from missiondeck.crypto.keys import PrivateKey
from missiondeck.git.branches import squash_branch
from missiondeck.git.landings import list_first_parent_commits, match_landings
from missiondeck.git.package import create_package
from missiondeck.git.private import open_private_repository
from missiondeck.git.process import GitError
from missiondeck.git.tags import build_tag, iter_tag_objects, parse_tag, write_tag
from tests.support.git import format_lines

KEY = PrivateKey(bytes(32))
TAG_NAME = "missiondeck/3fa9c1d2"


def tag_branch(project, tip, base):
    with open_private_repository(project.repository) as private:
        squashed = squash_branch(private, tip, base)
        with create_package(private, *squashed) as package:
            content = build_tag(TAG_NAME, "A <a@b> 1 +0000", package.manifest, b"{}", KEY)
        write_tag(private, content)
    return content


@pytest.fixture
def base(project):
    base = project.run("rev-parse", "HEAD")
    steps = [{"cli.py": format_lines(30, line_1="first"), "notes": "x"}, {"notes": None, "a": "1"}]
    tag_branch(project, project.commit_on_branch("feature", *steps), base)
    return base


def get_verdicts(project, start):
    clone = project.clone_to(project.root.with_name("clone"), "--single-branch")
    clone.run("fetch", "--quiet", "--tags")
    with open_private_repository(clone.repository) as private:
        tags = [parse_tag(content) for _, content in iter_tag_objects(private)]
        commits = list_first_parent_commits(private, start, clone.run("rev-parse", "HEAD"))
        return [landing.verdict for landing in match_landings(private, commits, tags)]


def land_branch(project, method):
    if method == "merge":
        project.run("merge", "--no-ff", "--no-edit", "feature")
    elif method == "squash":
        project.run("merge", "--squash", "feature")
        project.commit_files({})
    else:
        project.run("cherry-pick", "main..feature")


@pytest.mark.parametrize("method", ["merge", "squash", "rebase"])
def test_landing_on_the_base_is_exact(project, base, method):
    land_branch(project, method)
    assert set(get_verdicts(project, base)) == {"exact"}


@pytest.mark.parametrize("method", ["merge", "squash", "rebase"])
def test_landing_on_a_newer_base_is_rebased(project, base, method):
    project.commit_files({"cli.py": format_lines(30, line_30="last")})
    land_branch(project, method)
    first, *rest = get_verdicts(project, base)
    assert (first, set(rest)) == ("uncovered", {"rebased"})


@pytest.mark.parametrize("method", ["merge", "squash", "rebase"])
def test_one_changed_byte_is_uncovered(project, base, method):
    land_branch(project, method)
    project.write_files({"a": "2"})
    project.run("commit", "--all", "--amend", "--no-edit")
    assert set(get_verdicts(project, base)) == {"uncovered"}


def test_change_follows_a_file_that_the_target_renamed(project, base):
    start = project.commit_files({"cli.py": None, "main.py": format_lines(30)})
    land_branch(project, "merge")
    assert get_verdicts(project, start) == ["rebased"]


def test_step_that_touches_another_path_is_uncovered(project, base):
    project.commit_files({"backdoor": "x"})
    project.commit_files({"backdoor": None, "cli.py": format_lines(30, line_1="first"), "a": "1"})
    assert get_verdicts(project, base) == ["uncovered", "uncovered"]


def test_commits_below_the_signed_base_are_uncovered(project):
    start = project.run("rev-parse", "HEAD")
    tip = project.commit_on_branch("feature", {"backdoor": "x"}, {"reviewed": "y"})
    tag_branch(project, tip, project.run("rev-parse", "feature^"))
    land_branch(project, "merge")
    assert get_verdicts(project, start) == ["uncovered"]


@pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="ssh-keygen is not installed")
def test_stock_git_verifies_the_tag(project, base, tmp_path):
    (tmp_path / "signers").write_text(f"owner {KEY.public_key.openssh_line}\n")
    project.run("-c", f"gpg.ssh.allowedSignersFile={tmp_path / 'signers'}", "verify-tag", TAG_NAME)
    project.run("fsck", "--strict")
    assert f"\nbase {base}\n" in project.run("cat-file", "tag", TAG_NAME)


def test_every_edited_byte_invalidates_the_tag(project):
    base = project.run("rev-parse", "HEAD")
    content = tag_branch(project, project.commit_files({"a": "1"}), base)
    assert parse_tag(content).signer == KEY.public_key
    for index in range(len(content)):
        with pytest.raises(GitError):
            parse_tag(content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :])


def test_shallow_boundary_names_the_fetch_command(project, base, tmp_path):
    land_branch(project, "squash")
    clone = project.clone_to(tmp_path / "shallow", "--depth=1")
    with (
        open_private_repository(clone.repository) as private,
        pytest.raises(GitError, match="git fetch --unshallow --tags"),
    ):
        list_first_parent_commits(private, None, clone.run("rev-parse", "HEAD"))
