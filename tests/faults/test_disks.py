"""Full disks, denied permissions and special files are reported, and do not affect other data."""

import json
import os
import subprocess
import time
from datetime import UTC, datetime, timedelta

import pytest

from missiondeck.acp.folder import read_folder_with_retry
from tests.support.acp import build_folder
from tests.support.confinement import enforce_permissions, limit_inotify_watches, mount_small_tmpfs
from tests.support.programs import MISSIONDECK, run_cli, run_cli_json
from tests.support.receipts import build_chain, write_receipts

pytestmark = pytest.mark.fault


@pytest.fixture
def disk(tmp_path):
    with mount_small_tmpfs(tmp_path / "disk") as disk:
        yield disk


def append_blocked_event(folder, summary="Stop", **options):
    event = ("--participant", "billing", "--event", "blocked", "--reply-to", 1)
    return run_cli("acp", "append", "--folder", folder, *event, "--summary", summary, **options)


def list_validity(report):
    return [row["valid"] for row in report["collaborations"]]


@pytest.mark.parametrize(
    ("summary", "file_name"), [("x" * 70_000, "events.jsonl"), ("x", "protocol.json")], ids=len
)
def test_append_to_a_full_disk_is_rejected_atomically(disk, summary, file_name):
    build_folder(disk.host_path / "a", "drafting")
    folder = disk.path / "a"
    disk.fill_space()
    result = append_blocked_event(folder, summary, under=disk.command_prefix)
    assert result.returncode == 2
    assert f"{file_name}: No space left on device; the event was not logged" in result.stderr
    assert (
        run_cli_json("acp", "validate", "--folder", folder, under=disk.command_prefix)["phase"]
        == "drafting"
    )
    disk.free_space()
    assert (
        append_blocked_event(folder, summary, under=disk.command_prefix).stdout
        == "appended seq 2: blocked\n"
    )
    assert (
        run_cli_json("acp", "validate", "--folder", folder, under=disk.command_prefix)["phase"]
        == "blocked"
    )


def test_emit_to_a_full_disk_leaves_the_log_unchanged(disk):
    log = write_receipts(disk.host_path / "log.jsonl", *build_chain(2))
    before, payload = log.read_bytes(), json.dumps({"schema": "s", "text": "x" * 70_000})
    disk.fill_space()
    emit = ("receipts", "emit", "--producer", "me", "--in", disk.path)
    result = run_cli(
        *emit, "--out", disk.path / "log.jsonl", stdin=payload, under=disk.command_prefix
    )
    assert "log.jsonl: No space left" in result.stderr
    assert log.read_bytes() == before


def test_full_cache_disk_does_not_hide_rows(disk, tmp_path, monkeypatch):
    folder = build_folder(tmp_path / "a", "reviewing")
    monkeypatch.setenv("MISSIONDECK_HOME", str(disk.path))
    disk.fill_space()
    report = run_cli_json("status", folder, under=disk.command_prefix)
    assert list_validity(report) == [True]
    assert "disk is full" in report["problems"][0]["message"]
    assert run_cli_json("acp", "validate", "--folder", folder, under=disk.command_prefix)["valid"]
    assert (
        run_cli_json("check", folder, under=disk.command_prefix)["checked"]["collaborations"] == 1
    )
    result = run_cli_json(
        "search", "exports", folder, under=disk.command_prefix, expected_exit_code=2
    )
    assert "disk is full" in result["error"]["message"]
    disk.free_space()
    assert run_cli_json("status", folder, under=disk.command_prefix)["problems"] == []


@pytest.mark.parametrize("restricted", [".", "events.jsonl"])
def test_read_only_folder_is_readable_and_rejects_an_append(tmp_path, restricted):
    folder, under = build_folder(tmp_path / "a", "drafting"), enforce_permissions()
    (folder.path / restricted).chmod(0o555)
    assert (
        "Permission denied; the event was not logged"
        in append_blocked_event(folder, under=under).stderr
    )
    (row,) = run_cli_json("status", tmp_path, under=under)["collaborations"]
    assert (row["valid"], row["phase"]) == (True, "drafting")
    (folder.path / restricted).chmod(0o755)


def test_unreadable_paths_are_reported(tmp_path):
    folders = [build_folder(tmp_path / name, "drafting") for name in "abc"]
    restricted = [
        folders[1].path,
        folders[2].path / "review.md",
        write_receipts(tmp_path / "r.json", *build_chain(1)),
    ]
    for path in restricted:
        path.chmod(0)
    report = run_cli_json("check", tmp_path, expected_exit_code=2, under=enforce_permissions())
    findings = report["findings"]
    assert [finding["file"] for finding in findings] == list(map(str, restricted))
    assert all("Permission denied" in finding["message"] for finding in findings)
    report = run_cli_json("status", tmp_path, under=enforce_permissions())
    assert (list_validity(report), report["problems"][0]["subject"]) == (
        [True, False],
        str(restricted[0]),
    )
    for path in restricted:
        path.chmod(0o700)
    assert list_validity(run_cli_json("status", tmp_path)) == [True] * 3


def create_fifo(path, outside):
    os.mkfifo(path)


def create_symlink_loop(path, outside):
    path.symlink_to(path.name)


def create_external_symlink(path, outside):
    path.symlink_to(outside)


@pytest.mark.parametrize("name", ["events.jsonl", "protocol.json", "deliverables/adr.md"])
@pytest.mark.parametrize(
    ("create_file", "cause"),
    [
        (create_fifo, "not a regular file"),
        (create_symlink_loop, "link"),
        (create_external_symlink, "leads outside"),
    ],
)
def test_special_file_in_a_folder_is_an_error(tmp_path, name, create_file, cause):
    project = tmp_path / "project"
    folder, _ = build_folder(project / "a", "reviewing"), build_folder(project / "b", "reviewing")
    outside = (folder.path / name).rename(tmp_path / "outside")
    before = outside.read_bytes()
    create_file(folder.path / name, outside)
    (finding,) = run_cli_json("check", project, expected_exit_code=2)["findings"]
    assert (finding["file"], cause in finding["message"]) == (f"{folder}/{name}", True)
    assert list_validity(run_cli_json("status", project)) == [False, True]
    assert append_blocked_event(folder).returncode == (0 if name.endswith(".md") else 2)
    assert outside.read_bytes() == before


@pytest.mark.parametrize("create_file", [create_fifo, create_symlink_loop])
def test_special_file_with_a_json_name_is_reported(tmp_path, create_file):
    write_receipts(tmp_path / "log.jsonl", *build_chain(2))
    create_file(tmp_path / "x.json", None)
    (tmp_path / "again").symlink_to(tmp_path)
    for command, code in ((["check"], 0), (["receipts", "check"], 1)):
        (finding,) = run_cli_json(*command, tmp_path, expected_exit_code=code)["findings"]
        assert finding["file"] == f"{tmp_path}/x.json"
    assert run_cli_json("status", tmp_path)["receipts"]["trusted"] == 2


def test_names_that_are_not_utf8(tmp_path):
    project = tmp_path / os.fsdecode(b"caf\xe9")
    folder = build_folder(project / os.fsdecode(b"\xff"), "reviewing")
    write_receipts(project / os.fsdecode(b"\xfe.json"), build_chain(2)[1])
    assert append_blocked_event(folder).returncode == 0
    for command in (["status"], ["search", "exports"], ["inbox", "dismiss", folder]):
        assert run_cli(*command, project).returncode == 0
    assert "‹U+DCFE›.json:1: error" in run_cli("check", project).stdout
    assert (
        run_cli_json("receipts", "check", project, expected_exit_code=2)["counts"]["untrusted"] == 1
    )
    assert run_cli_json("acp", "show", "--folder", folder)


def test_timestamps_in_the_future(tmp_path, monkeypatch):
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    folder = build_folder(tmp_path / "a", "reviewing", start=tomorrow)
    folder.update_protocol(waitingFor=[])
    for file in folder.path.iterdir():
        os.utime(file, (tomorrow.timestamp(),) * 2)
    with monkeypatch.context() as patch:
        patch.setattr(
            time, "sleep", lambda _: pytest.fail("slept although no write is in progress")
        )
        assert not read_folder_with_retry(folder).valid
    assert append_blocked_event(folder).returncode == 0
    assert run_cli_json("check", tmp_path)["findings"] == []
    assert "(0s)" in run_cli("status", tmp_path).stdout


@pytest.mark.parametrize("max_watches", [0, 3])
def test_changes_are_detected_beyond_the_inotify_watch_limit(tmp_path, max_watches):
    folders = [build_folder(tmp_path / str(number), "drafting") for number in range(5)]
    command = [*limit_inotify_watches(max_watches), "timeout", "60", MISSIONDECK, "watch", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:
        try:
            assert any("raise the fs.inotify limits" in line for line in watch.stdout)
            folders[-1].log_blocked_event("Seen without a watch.")
            assert any("Seen without a watch." in line for line in watch.stdout)
        finally:
            watch.terminate()
