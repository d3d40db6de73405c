"""The cache and the document history after a kill during a write, or a newer version's write."""

import os
import random
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from missiondeck.acp.folder import read_folder
from missiondeck.acp.history.store import DocumentHistory
from missiondeck.common.app_dirs import get_cache_directory
from tests.support.acp import build_folder
from tests.support.decks import reindex_forever, take_snapshot
from tests.support.programs import FORK_CONTEXT, run_cli, run_cli_json
from tests.support.receipts import build_chain, write_receipts

pytestmark = pytest.mark.fault

KILL_COUNT = int(os.environ.get("MISSIONDECK_KILLS", "5"))


@pytest.mark.parametrize("seed", range(KILL_COUNT))
async def test_killed_indexer_leaves_a_consistent_cache(tmp_path, seed):
    folders = [build_folder(tmp_path / str(number), "reviewing") for number in range(4)]
    write_receipts(tmp_path / "log.jsonl", *build_chain(5))
    started_event = FORK_CONTEXT.Event()
    indexer = FORK_CONTEXT.Process(target=reindex_forever, args=(tmp_path, folders, started_event))
    indexer.start()
    assert started_event.wait(60)
    time.sleep(random.Random(seed).uniform(0, 0.2))  # Randomize the time of the kill.
    indexer.kill()
    indexer.join()
    warm = await take_snapshot(tmp_path)
    shutil.rmtree(get_cache_directory())
    cold = await take_snapshot(tmp_path)
    assert (warm._replace(receipts_version=cold.receipts_version), warm.problems) == (cold, ())
    with DocumentHistory() as history:
        for observation in history.list_observations(read_folder(folders[0])):
            assert history.read_content(observation.digest) is not None


def test_history_with_a_newer_format_is_reported_and_unchanged(tmp_path):
    folder = build_folder(tmp_path, "reviewing")
    with DocumentHistory() as history:
        history.record_versions(read_folder(folder))
    with closing(sqlite3.connect(history.path)) as database:
        database.execute("PRAGMA user_version = 99")
    before = history.path.read_bytes()
    assert "has format 99" in run_cli_json("check", folder)["findings"][0]["message"]
    assert "has format 99" in run_cli_json("status", folder)["problems"][0]["message"]
    result = run_cli("acp", "show", "--folder", folder)
    assert (result.returncode, "has format 99" in result.stderr) == (0, True)
    assert history.path.read_bytes() == before
