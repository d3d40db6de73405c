"""A warm start parses only the receipt files that changed."""

import asyncio

import pytest

from missiondeck.common.app_dirs import get_cache_directory
from missiondeck.projection.deck import Deck
from missiondeck.projection.indexers import receipts
from missiondeck.receipts import index
from missiondeck.receipts.parsing import blocks
from tests.support.receipts import build_chain, build_receipt, build_status, write_receipts


async def load_receipts(root):
    await asyncio.sleep(0.03)  # A newer file has no stable fingerprint.
    async with Deck([root]) as deck:
        snapshot = await deck.refresh()
        await deck.search("anything")
        return snapshot.receipts, [
            entry.primary_copy for entry in deck.receipt_index.list_receipts()
        ]


@pytest.fixture
async def read_paths(tmp_path, monkeypatch):
    monkeypatch.setattr(receipts, "_MIN_CACHED_RECEIPTS", 1)
    for name in "abc":
        write_receipts(tmp_path / f"{name}.jsonl", *build_chain(3, prefix=name))
    write_receipts(tmp_path / "s.jsonl", build_receipt("s", payload=build_status("needs_human")))
    await load_receipts(tmp_path)
    paths = []

    def record_read(path, *arguments):
        paths.append(path)
        return blocks.read_file_blocks(path, *arguments)

    monkeypatch.setattr(index, "read_file_blocks", record_read)
    return paths


async def test_only_changed_files_are_read(tmp_path, read_paths):
    path = tmp_path / "a.jsonl"
    path.write_bytes(path.read_bytes().split(b"\n", 1)[1])
    (tmp_path / "b.jsonl").unlink()
    counts, copies = await load_receipts(tmp_path)
    assert read_paths == [str(path)]
    assert counts == (4, 2, 0)
    expected = index.ReceiptIndex()
    expected.update(tmp_path.glob("*.jsonl"))
    assert copies == [entry.primary_copy for entry in expected.list_receipts()]


async def test_edited_cache_is_ignored(tmp_path, read_paths):
    expected = await load_receipts(tmp_path)
    for path in get_cache_directory().glob("projections/*.receipts/*"):
        path.write_bytes(path.read_bytes().replace(b".jsonl", b".jsonX", 1))
    assert await load_receipts(tmp_path) == expected
    assert len(read_paths) == 4
