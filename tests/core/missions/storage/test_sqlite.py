"""A read-only, corrupt, newer or full SQLite store gives a clear error and loses no data."""

import os
import resource
import subprocess
from contextlib import contextmanager
from io import BytesIO

import pytest

from missiondeck.common.filesystem import MEGABYTE
from missiondeck.missions.audit import audit
from missiondeck.missions.errors import StoreError
from missiondeck.missions.workspace import Workspace
from tests.support.missions import PASSPHRASE
from tests.support.programs import MISSIONDECK, run_cli

pytestmark = pytest.mark.fault


@pytest.fixture
def store_url():
    return None


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@contextmanager
def limit_file_size(size):
    """Python ignores SIGXFSZ, so a write past the limit fails as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_read_only_directory_is_reported_and_unchanged(harness):
    mission_id = harness.create_submitted_mission()
    mission, directory = harness.get_mission(mission_id), harness.workspace.directory
    harness.workspace.close()
    before = read_files(directory)
    hashes = [f"--artifact={entry}" for entry in mission.submission.hashes]
    approve = ["approve", mission_id, f"--revision={mission.revision}", *hashes]
    # File permissions apply to root only without CAP_DAC_OVERRIDE.
    command_prefix = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    directory.chmod(0o555)
    result = subprocess.run(
        [*command_prefix, MISSIONDECK, *approve, "--passphrase-stdin"],
        cwd=harness.root,
        input=PASSPHRASE,
        capture_output=True,
        text=True,
    )
    directory.chmod(0o755)
    if result.stderr.startswith("setpriv"):
        pytest.skip("root cannot drop capabilities here")
    assert result.returncode == 2
    assert "authority.sqlite" in result.stderr and "may write its directory" in result.stderr
    assert read_files(directory) == before


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda content: b"not a database" * 1000, id="overwritten"),
        pytest.param(lambda content: content[: len(content) // 2], id="cut short"),
        pytest.param(lambda content: content[:4096].ljust(len(content), b"\xff"), id="bad pages"),
    ],
)
def test_corrupt_file_is_reported_and_unchanged(harness, damage):
    harness.create_submitted_mission()
    harness.workspace.close()
    path = harness.workspace.directory / "authority.sqlite"
    path.write_bytes(damaged := damage(path.read_bytes()))
    with Workspace(harness.root) as workspace, pytest.raises(StoreError) as raised:
        audit(workspace)
    assert str(path) in str(raised.value) and "missiondeck import" in str(raised.value)
    assert path.read_bytes() == damaged


def test_newer_store_is_rejected_and_unchanged(harness):
    harness.execute_sql("UPDATE settings SET value = '99' WHERE name = 'format'")
    harness.workspace.close()
    before = read_files(harness.root)
    result = run_cli("export", "../backup.zip", cwd=harness.root)
    assert (result.returncode, "Upgrade missiondeck" in result.stderr) == (2, True)
    assert read_files(harness.root) == before
    assert [path.name for path in harness.root.parent.iterdir()] == ["project"]


def test_full_disk_is_reported_and_recoverable(harness):
    mission_id, acknowledged = harness.create_mission(), []
    blobs = harness.workspace.blobs
    before = read_files(blobs.root)
    with limit_file_size(2 * MEGABYTE):
        with pytest.raises(StoreError, match="free space"):
            for _ in range(1000):
                acknowledged.append(harness.coordinator.post_message(mission_id, "x" * 50_000))
        with pytest.raises(StoreError, match="free space"):
            blobs.put_blob(BytesIO(bytes(3 * MEGABYTE)))
    assert acknowledged and read_files(blobs.root) == before
    acknowledged.append(harness.coordinator.post_message(mission_id, "There is room again"))
    assert [
        entry.message.id for entry in harness.workspace.list_messages(mission_id)
    ] == acknowledged
    assert audit(harness.workspace) == []
