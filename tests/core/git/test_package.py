import os
import zlib
from io import BytesIO

import pytest
from hypothesis import given
from hypothesis import strategies as st

from missiondeck.crypto.hashing import compute_digest
from missiondeck.git.branches import find_branch_base, squash_branch
from missiondeck.git.manifest import GitManifest
from missiondeck.git.package import create_package, read_blobs, verify_package
from missiondeck.git.paths import format_path, parse_path
from missiondeck.git.private import open_private_repository
from missiondeck.git.process import GitError
from tests.support.git import GitProject, format_lines


def build_package(project, commit):
    with (
        open_private_repository(project.repository) as private,
        create_package(private, commit) as package,
    ):
        return package.manifest, package.pack.read()


def get_statuses(manifest):
    return {change.path: change.status for change in manifest.changes}


def test_manifest_lists_every_kind_of_change(project):
    (project.root / "src/auth.py").chmod(0o755)
    files = {"cli.py": None, "app/main.py": format_lines(30), "legacy.py": None, "a.png": b"\0\1"}
    manifest, pack = build_package(project, project.commit_files(files))
    assert get_statuses(manifest) == {
        "a.png": "added",
        "app/main.py": "renamed",
        "legacy.py": "deleted",
        "src/auth.py": "modified",
    }
    assert manifest.changes[0].after.content_hash == compute_digest(b"\0\1")
    assert manifest.pack_hash == compute_digest(pack)
    assert GitManifest.from_bytes(manifest.to_bytes()) == manifest


def test_pack_alone_gives_both_sides(project):
    manifest, pack = build_package(project, project.commit_files({"src/auth.py": "new"}))
    project.root.rename(project.root.with_name("gone"))
    [change] = manifest.changes
    verify_package(manifest, BytesIO(pack))
    blobs = read_blobs(manifest, BytesIO(pack), [change.before.object_id, change.after.object_id])
    assert list(blobs.values()) == [b"allow = False\n", b"new"]


def test_manifest_that_omits_a_change_is_rejected(project):
    manifest, pack = build_package(project, project.commit_files({"a": "1", "src/auth.py": "2"}))
    partial = manifest.model_copy(update={"changes": manifest.changes[:1]})
    with pytest.raises(GitError, match=r"does to src/auth\.py"):
        verify_package(partial, BytesIO(pack))


def test_attributes_and_replace_refs_hide_no_change(project):
    decoy = project.commit_on_branch("decoy", {"a": "1"})
    commit = project.commit_files({".gitattributes": "* -diff\n", "src/auth.py": "allow = True\n"})
    project.run("replace", commit, decoy)
    project.run("config", "core.useReplaceRefs", "true")
    manifest, _ = build_package(project, commit)
    assert get_statuses(manifest) == {".gitattributes": "added", "src/auth.py": "modified"}


def test_overwritten_loose_object_is_rejected(project):
    commit = project.commit_files({"src/auth.py": "allow = True\n"})
    blob = project.run("rev-parse", "HEAD:src/auth.py")
    path = project.root / ".git/objects" / blob[:2] / blob[2:]
    path.unlink()
    path.write_bytes(zlib.compress(b"blob 4\0safe"))
    with pytest.raises(GitError, match=blob):
        build_package(project, commit)


def test_sha256_repository_with_root_commit(tmp_path):
    project = GitProject(tmp_path / "sha256", "--object-format=sha256")
    manifest, pack = build_package(project, project.commit_files({os.fsdecode(b"\xff"): "x"}))
    assert (manifest.base, get_statuses(manifest)) == (None, {'"\\377"': "added"})
    verify_package(manifest, BytesIO(pack))


def test_manifest_with_duplicate_key_is_rejected(project):
    manifest, _ = build_package(project, project.commit_files({"a": "1"}))
    with pytest.raises(GitError, match="canonical"):
        GitManifest.from_bytes(b'{"changes":[],' + manifest.to_bytes()[1:])


def test_branch_is_squashed_reproducibly(project, private):
    tip = project.commit_on_branch("feature", {"a": "1", "notes": "x"}, {"notes": None})
    base = find_branch_base(private, tip, project.commit_files({"b": "moved on"}))
    squashed = squash_branch(private, tip, base)
    assert squashed == squash_branch(private, tip, base)
    assert private.read_commit(squashed.commit)[:2] == (private.get_tree(tip), (base,))
    assert (squashed.history.commit_count, squashed.history.transient_paths) == (2, ("notes",))


def test_shallow_clone_without_the_base_names_the_fetch_command(project, tmp_path):
    tip = project.commit_on_branch("feature", {"a": "1"})
    target = project.commit_files({"b": "2"})
    clone = project.clone_to(tmp_path / "clone", "--depth=1", "--no-single-branch")
    with (
        open_private_repository(clone.repository) as private,
        pytest.raises(GitError, match="git fetch --unshallow"),
    ):
        find_branch_base(private, tip, target)


@pytest.mark.parametrize("revision", ["--all", "--output=x", "^main", "main..main", "a\0b"])
def test_revision_is_never_an_option_or_a_range(project, revision):
    assert project.repository.find_commit(revision) is None


@given(st.binary())
def test_path_text_round_trips(path):
    assert parse_path(format_path(path)) == path
