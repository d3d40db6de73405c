"""Real processes, killed or racing. MISSIONDECK_KILLS sets how many are killed on each store."""

import os
import random
import time

import pytest

from missiondeck.missions.audit import audit
from missiondeck.missions.storage.blobs import find_blob_defect
from tests.support import writers

pytestmark = pytest.mark.fault

KILL_COUNT = int(os.environ.get("MISSIONDECK_KILLS", 3))


def is_persisted(workspace, operation, subject, message_id=None):
    match operation:
        case "created":
            return subject in workspace.get_mission_versions()
        case "said":
            return message_id in [entry.message.id for entry in workspace.list_messages(subject)]
        case "stored":
            return find_blob_defect(workspace.blobs, subject) is None
        case "approved":
            return workspace.get_view(subject).approval_status == "verified"


def test_kill_keeps_acknowledged_writes_and_consistency(harness):
    rng, acknowledged = random.Random(KILL_COUNT), []
    for _ in range(KILL_COUNT):
        with writers.start_writer("churn", harness.root) as writer:
            acknowledged += [writer.stdout.readline() for _ in range(rng.randint(1, 5))]
            time.sleep(rng.uniform(0, 0.06))  # Randomizes the moment of the kill.
            assert writer.poll() is None
            writer.kill()
            acknowledged += writer.stdout
    assert [
        line for line in acknowledged if not is_persisted(harness.workspace, *line.split())
    ] == []
    blobs = harness.workspace.blobs
    assert [entry for entry in blobs.list_hashes() if find_blob_defect(blobs, entry)] == []
    assert audit(harness.workspace) == []


@pytest.mark.parametrize("store_url", [None], ids=["sqlite"])
def test_eight_concurrent_writers_all_succeed(harness):
    for mission_id, writer in writers.start_concurrent_writers(harness.root, 8, 50).items():
        with writer:
            assert writer.wait() == 0
        texts = [entry.text for entry in harness.workspace.list_messages(mission_id)]
        assert texts == [str(number) for number in range(50)]
    assert audit(harness.workspace) == []
