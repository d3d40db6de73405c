import os

import pytest

from missiondeck.common.filesystem import (
    MEGABYTE,
    UnreadableFileError,
    open_atomically,
    read_bytes,
    read_stat_fingerprint,
    stage_file,
    write_atomically,
)


@pytest.mark.fault
def test_fifo_is_rejected_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "events.jsonl")
    with pytest.raises(UnreadableFileError, match="not a regular file"):
        read_bytes(tmp_path / "events.jsonl")


@pytest.mark.fault
def test_oversized_file_is_rejected(tmp_path):
    with open(tmp_path / "big.md", "wb") as file:
        file.truncate(8 * MEGABYTE + 1)
    with pytest.raises(UnreadableFileError, match="limit of 8 MB"):
        read_bytes(tmp_path / "big.md")


def test_atomic_write_leaves_no_temporary_file(tmp_path):
    for content in (b"old", b"new"):
        write_atomically(tmp_path / "state", content)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"new"]


def test_failed_atomic_write_keeps_the_old_content(tmp_path):
    write_atomically(tmp_path / "state", b"old")
    with pytest.raises(RuntimeError), open_atomically(tmp_path / "state") as stream:
        stream.write(b"partial")
        raise RuntimeError
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_write_error_names_the_destination(tmp_path):
    with pytest.raises(FileNotFoundError) as raised:
        write_atomically(tmp_path / "missing/state", b"")
    assert raised.value.filename == str(tmp_path / "missing/state")


def test_staged_file_is_committed_with_its_mode(tmp_path):
    with stage_file(tmp_path, mode=0o400) as staged:
        staged.stream.write(b"blob")
        staged.commit(tmp_path / "digest")
    [path] = tmp_path.iterdir()
    assert (path.name, path.read_bytes(), path.stat().st_mode & 0o777) == ("digest", b"blob", 0o400)


def test_fingerprint_changes_when_the_file_is_replaced(tmp_path):
    path = tmp_path / "state"
    assert read_stat_fingerprint(path) is None
    write_atomically(path, b"old")
    fingerprint = read_stat_fingerprint(path)
    assert read_stat_fingerprint(path) == fingerprint
    write_atomically(path, b"new")
    assert read_stat_fingerprint(path) != fingerprint
