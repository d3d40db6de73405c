"""Random histories and random input. MISSIONDECK_GIT_EXAMPLES sets how many histories."""

import os
import random
import subprocess
from contextlib import suppress
from io import BytesIO

import pytest
from hypothesis import given
from hypothesis import strategies as st

from missiondeck.common.diffs import diff_contents
from missiondeck.errors import MissiondeckError
from missiondeck.git.manifest import GitManifest
from missiondeck.git.package import create_package, read_blobs
from missiondeck.git.private import EntryChange, TreeEntry, parse_raw_diff
from missiondeck.git.tags import parse_tag
from tests.core.git.test_landings import TAG_NAME, get_verdicts, tag_branch
from tests.support.git import GitProject, format_lines

SEEDS = range(int(os.environ.get("MISSIONDECK_GIT_EXAMPLES", "12")))


def commit_random_change(project, rng):
    for _ in range(rng.randint(1, 3)):
        names = sorted(project.run("ls-files", "*.py").split())
        path, new_name = project.root / rng.choice(names), f"new_{rng.randrange(10**6)}.py"
        match rng.choice(["edit", "edit", "edit", "add", "delete", "rename", "mode"]):
            case "edit":
                lines = path.read_text().splitlines(keepends=True)
                index = rng.randrange(len(lines))
                lines[index : index + rng.randrange(3)] = [f"edit {rng.random()}\n"]
                path.write_text("".join(lines))
            case "delete" if len(names) > 2:
                path.unlink()
            case "rename":
                path.rename(project.root / new_name)
            case "mode":
                path.chmod(path.stat().st_mode ^ 0o111)
            case _:
                project.write_files({new_name: format_lines(10, new_name)})
        project.run("add", "--all")
    return project.commit_files({f"log_{rng.randrange(10**6)}.txt": f"{rng.random()}\n"})


def is_accepted_by_stock_git(project, before):
    """The manual's recipe, without the signature, which `test_landings` covers."""
    base = project.run("cat-file", "tag", TAG_NAME).partition("\nbase ")[2].split()[0]
    arguments = ("merge-tree", "--write-tree", before, f"{TAG_NAME}^{{commit}}")
    return project.run("merge-base", "--all", before, TAG_NAME) == base and project.run(
        *arguments, check=False
    ) == project.run("rev-parse", "HEAD^{tree}")


@pytest.mark.parametrize("seed", SEEDS)
def test_verdict_agrees_with_stock_git(project, seed):
    rng = random.Random(seed)
    project.run("checkout", "--quiet", "-b", "feature")
    if rng.random() < 0.15:
        commit_random_change(project, rng)  # It is below the signed base, so it is not reviewed.
    base = project.run("rev-parse", "HEAD")
    tag_branch(project, commit_random_change(project, rng), base)
    project.run("checkout", "--quiet", "main")
    for _ in range(rng.randrange(3)):
        commit_random_change(project, rng)
    before = project.run("rev-parse", "HEAD")
    method = rng.choice([("merge", "--no-ff"), ("merge", "--squash"), ("cherry-pick",)])
    project.run(*method, "--no-commit", "feature", check=False)  # A conflict is committed as it is.
    project.commit_files({".gitignore": "an extra edit\n"} if rng.random() < 0.25 else {})
    [verdict] = get_verdicts(project, before)
    assert (verdict != "uncovered") == is_accepted_by_stock_git(project, before)


@pytest.mark.parametrize("seed", SEEDS)
def test_displayed_diff_turns_the_base_into_the_signed_tree(project, private, seed):
    with create_package(private, commit_random_change(project, random.Random(seed))) as package:
        manifest, pack = package.manifest, package.pack.read()
    project.run("reset", "--quiet", "--hard", manifest.base)
    for change in manifest.changes:
        entries = change.before, change.after
        contents = read_blobs(manifest, BytesIO(pack), {e.object_id for e in entries if e})
        hunks = diff_contents(*(entry and contents[entry.object_id] for entry in entries))
        path = project.root / change.path
        if change.old_path:
            (project.root / change.old_path).rename(path)
        path.touch()
        if lines := hunks.format_unified():
            patch = "\n".join([f"--- a/{change.path}", f"+++ b/{change.path}", *lines, ""])
            subprocess.run(["git", "apply"], input=patch, cwd=project.root, text=True, check=True)
        if change.after:
            path.chmod(int(change.after.mode[-3:], 8))
        else:
            assert path.read_bytes() == b""
            path.unlink()
    project.run("add", "--all")
    assert project.run("write-tree") == manifest.tree


@pytest.fixture(scope="module")
def tag_content(tmp_path_factory):
    project = GitProject(tmp_path_factory.mktemp("project"))
    base = project.commit_files({"a": format_lines(9), "b": "1"})
    tip = project.commit_files({"a": None, "b": "2", "c": format_lines(9)})
    return tag_branch(project, tip, base)


def draw_mutation(data, content):
    start = data.draw(st.integers(0, len(content)))
    tokens = st.sampled_from([b"null", b"[]", b"{}", b"-1", b'"', b"\n", b"../", b"\\ud800"])
    insertion = data.draw(st.binary(max_size=8) | tokens)
    return content[:start] + insertion + content[start + data.draw(st.integers(0, 50)) :]


@given(data=st.data())
def test_mutated_tag_is_rejected_or_means_the_same(tag_content, data):
    with suppress(MissiondeckError):
        assert parse_tag(draw_mutation(data, tag_content)) == parse_tag(tag_content)


@given(data=st.data())
def test_mutated_manifest_is_rejected_or_canonical(tag_content, data):
    content = draw_mutation(data, parse_tag(tag_content).manifest.to_bytes())
    with suppress(MissiondeckError):
        assert GitManifest.from_bytes(content).to_bytes() == content


PATHS = st.binary(min_size=1).filter(lambda path: b"\0" not in path) | st.just(b":100644 R")


@given(st.lists(st.tuples(PATHS, st.none() | PATHS)))
def test_raw_diff_is_parsed_whatever_the_paths_contain(path_pairs):
    before, after = TreeEntry("100644", "a" * 40), TreeEntry("100755", "b" * 40)
    fields = []
    for path, old_path in path_pairs:
        header = f":100644 100755 {'a' * 40} {'b' * 40} {'R090' if old_path else 'M'}"
        fields += filter(None, [header.encode(), old_path, path])
    expected = [EntryChange(path, before, after, old_path) for path, old_path in path_pairs]
    assert list(parse_raw_diff(fields)) == expected
