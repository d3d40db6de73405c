"""A bounded read allocates memory for its content, not for its limit."""

import tracemalloc
from io import BytesIO

import pytest

from missiondeck.common.filesystem import MAX_LOG_BYTES, MEGABYTE, UnreadableFileError, read_stream
from missiondeck.missions.storage.blobs import read_verified_blob
from tests.support.confinement import limit_resources
from tests.support.programs import run_cli_json

pytestmark = pytest.mark.fault


def test_small_mission_under_an_address_space_limit(harness):
    mission_id = harness.create_submitted_mission()
    options = {"cwd": harness.root, "under": limit_resources(megabytes=390)}
    assert run_cli_json("review", mission_id, **options)["go"]
    assert [row["verdict"] for row in run_cli_json("status", **options)["inbox"]] == ["go"]
    assert not run_cli_json("audit", **options)["findings"]
    assert run_cli_json("search", "exports", **options)["hits"]


def test_reading_a_small_blob_allocates_little(harness):
    blobs = harness.workspace.blobs
    content_hash, _ = blobs.put_blob(BytesIO(b"small"))
    tracemalloc.start()
    try:
        assert read_verified_blob(blobs, content_hash, MAX_LOG_BYTES) == b"small"
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < MEGABYTE


def test_stream_limit_is_inclusive():
    assert len(read_stream(BytesIO(bytes(MEGABYTE)), MEGABYTE)) == MEGABYTE
    with pytest.raises(UnreadableFileError, match="limit of 1 MB"):
        read_stream(BytesIO(bytes(MEGABYTE + 1)), MEGABYTE)
