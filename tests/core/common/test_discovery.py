import os

import pytest

from missiondeck.common.discovery import discover_files, resolve_project_roots
from missiondeck.errors import MissiondeckError
from tests.support.acp import build_folder


def get_relative_paths(paths, root):
    return [os.path.relpath(path, root) for path in paths]


def test_searches_dot_directories_but_skips_dependencies_and_version_control(tmp_path):
    for directory in (".acp/a", "docs/b", ".git/c", "web/node_modules/d", "any-name/lib/e"):
        build_folder(tmp_path / directory, "drafting")
    (tmp_path / "any-name/pyvenv.cfg").touch()
    assert get_relative_paths(discover_files([tmp_path]).acp_folders, tmp_path) == [
        ".acp/a",
        "docs/b",
    ]


def test_explicit_root_in_a_skipped_directory_is_searched_once(tmp_path):
    hidden = build_folder(tmp_path / "node_modules/a", "drafting")
    plain = build_folder(tmp_path / "b", "drafting")
    result = discover_files([tmp_path, hidden, plain, tmp_path])
    assert get_relative_paths(result.acp_folders, tmp_path) == ["b", "node_modules/a"]


def test_directory_symlinks_are_not_followed(tmp_path):
    build_folder(tmp_path / "outside", "drafting")
    build_folder(tmp_path / "project/a", "drafting")
    (tmp_path / "project/loop").symlink_to(tmp_path / "project")
    (tmp_path / "project/out").symlink_to(tmp_path / "outside")
    assert get_relative_paths(discover_files([tmp_path / "project"]).acp_folders, tmp_path) == [
        "project/a"
    ]


@pytest.mark.parametrize(
    "deleted_names", [["protocol.json"], ["events.jsonl"], ["protocol.json", "events.jsonl"]]
)
def test_acp_folder_with_missing_state_files_is_found(tmp_path, deleted_names):
    build_folder(tmp_path, "drafting")
    for name in deleted_names:
        (tmp_path / name).unlink()
    assert discover_files([tmp_path]).acp_folders == [str(tmp_path)]


@pytest.mark.parametrize("name", ["protocol.json", "events.jsonl"])
def test_state_file_name_alone_is_not_an_acp_folder(tmp_path, name):
    (tmp_path / name).write_text('{"domains": []}')
    assert discover_files([tmp_path])[:2] == ([], [str(tmp_path / name)])


def test_acp_state_files_are_not_receipt_candidates(tmp_path):
    build_folder(tmp_path, "drafting").write_file("receipts/r.jsonl", "")
    assert get_relative_paths(discover_files([tmp_path]).receipt_files, tmp_path) == [
        "receipts/r.jsonl"
    ]


def test_missing_root_is_rejected(tmp_path):
    with pytest.raises(MissiondeckError, match="nowhere: no such file"):
        resolve_project_roots([tmp_path / "nowhere"])
