import asyncio
import json
import os
import shutil
import tempfile
import threading
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from missiondeck.acp.folder import read_folder
from missiondeck.acp.history.store import DocumentHistory
from missiondeck.acp.history.versions import DocumentVersions
from missiondeck.projection.cache.entries import decode_entries
from missiondeck.projection.indexers import project
from missiondeck.projection.scope import Scope
from missiondeck.projection.watch import scheduler, watcher
from missiondeck.receipts.index import ReceiptIndex
from tests.support.acp import build_folder
from tests.support.decks import get_folder_phases, get_inbox_kinds, record_snapshots, take_snapshot
from tests.support.receipts import build_chain, build_receipt, encode_json


async def wait_for_phases(recorder, **expected):
    return await recorder.wait_until(lambda snapshot: get_folder_phases(snapshot) == expected)


async def wait_for_watcher(recorder, root):
    """Wait until a write is reported, so that the rest of the test depends on events."""
    (root / "probe.json").write_bytes(encode_json(build_receipt("probe")))
    await recorder.wait_until(lambda snapshot: snapshot.receipts.trusted)
    (root / "probe.json").unlink()
    await recorder.wait_until(lambda snapshot: not snapshot.receipts.trusted)


async def test_complete_run_produces_no_invalid_row_or_alert(tmp_path):
    async with record_snapshots(tmp_path) as recorder:
        folder = build_folder(tmp_path / "deep/down/a", "drafting")
        while folder.phase != "completed":
            folder.advance_step()
            await recorder.wait_until(
                lambda snapshot: [row.seq for row in snapshot.folders] == [folder.seq]
            )
        assert all(row.is_valid for snapshot in recorder.snapshots for row in snapshot.folders)
        assert recorder.alert_kinds == []


@pytest.mark.fault
async def test_temporarily_truncated_file_is_not_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(project, "WATCH_DELAY_SECONDS", 60)
    folder = build_folder(tmp_path / "a", "reviewing")
    other = build_folder(tmp_path / "b", "drafting")
    async with record_snapshots(tmp_path) as recorder:
        original_text = folder.read_file("protocol.json")
        folder.write_file("protocol.json", "")
        other.advance_to("reviewing")
        await wait_for_phases(recorder, a="reviewing", b="reviewing")
        folder.write_file("protocol.json", original_text)
        folder.advance_to("revising")
        await wait_for_phases(recorder, a="revising", b="reviewing")
        assert all(row.is_valid for snapshot in recorder.snapshots for row in snapshot.folders)


async def test_persistent_error_and_its_repair_are_reported(tmp_path):
    folder = build_folder(tmp_path, "reviewing")
    async with record_snapshots(tmp_path) as recorder:
        folder.write_file("state.log", "")
        await recorder.wait_until(lambda snapshot: get_inbox_kinds(snapshot) == ["invalid"])
        (tmp_path / "state.log").unlink()
        await recorder.wait_until(lambda snapshot: get_inbox_kinds(snapshot) == ["running"])


async def test_renamed_replaced_and_removed_folders_are_tracked(tmp_path):
    build_folder(tmp_path / "group/a", "drafting")
    async with record_snapshots(tmp_path) as recorder:
        await wait_for_watcher(recorder, tmp_path)
        (tmp_path / "group").rename(tmp_path / "moved")
        (tmp_path / "moved/a").rename(tmp_path / "moved/b")
        folder = build_folder(tmp_path / "group/a", "reviewing")
        await wait_for_phases(recorder, a="reviewing", b="drafting")
        folder.advance_to("revising")
        shutil.rmtree(tmp_path / "moved")
        await wait_for_phases(recorder, a="revising")


@pytest.mark.fault
async def test_deleted_root_is_watched_again_when_recreated(tmp_path):
    root = tmp_path / "project"
    build_folder(root / "a", "drafting")
    async with record_snapshots(root) as recorder:
        shutil.rmtree(root)
        snapshot = await recorder.wait_until(lambda snapshot: snapshot.problems)
        assert (snapshot.folders, snapshot.problems[0].subject) == ((), str(root))
        folder = build_folder(root / "a", "reviewing")
        await wait_for_phases(recorder, a="reviewing")
        folder.advance_to("revising")
        assert (await wait_for_phases(recorder, a="revising")).problems == ()


async def test_a_deliverable_outside_the_roots_is_watched(tmp_path):
    folder = build_folder(tmp_path / ".acp/a", "completed", repo_root="../..")
    async with record_snapshots(folder) as recorder:
        await wait_for_watcher(recorder, folder.path)
        folder.replace_text(folder.primary, "worker", "walker")
        await recorder.wait_until(lambda snapshot: get_inbox_kinds(snapshot) == ["invalid"])


async def test_receipt_file_root_survives_a_save_by_rename(tmp_path):
    path, draft = tmp_path / "log.jsonl", tmp_path / "other.jsonl"
    path.touch()
    async with record_snapshots(path) as recorder:
        for count in (1, 2):
            draft.write_text(
                "".join(json.dumps(build_receipt(f"r{n}")) + "\n" for n in range(count))
            )
            draft.rename(path)
            await recorder.wait_until(
                lambda snapshot, count=count: snapshot.receipts.trusted == count
            )


async def test_edited_parent_makes_descendants_untrusted_until_reverted(tmp_path):
    receipts = build_chain(3)
    for receipt in receipts:
        (tmp_path / f"{receipt['receipt_id']}.json").write_bytes(encode_json(receipt))
    async with record_snapshots(tmp_path) as recorder:
        (tmp_path / "r0.json").write_bytes(encode_json(receipts[0]).replace(b"step r0", b"step r9"))
        broken = await recorder.wait_until(lambda snapshot: snapshot.receipts == (1, 2, 0))
        assert "r1 → r0: digest mismatch" in broken.inbox[0].reason
        assert recorder.deck.receipt_index.get_receipt("r2").trust == "untrusted"
        (tmp_path / "r0.json").write_bytes(encode_json(receipts[0]))
        repaired = await recorder.wait_until(lambda snapshot: snapshot.receipts == (3, 0, 0))
        assert (repaired.inbox, repaired.receipts_version > broken.receipts_version) == ((), True)


@pytest.mark.fault
async def test_non_utf8_names_symlink_loops_and_fifos_do_not_hide_folders(tmp_path):
    ascii_folder = build_folder(tmp_path / "a", "drafting")
    async with record_snapshots(tmp_path) as recorder:
        await wait_for_watcher(recorder, tmp_path)
        non_utf8_folder = build_folder(tmp_path / os.fsdecode(b"caf\xe9"), "drafting")
        (tmp_path / "loop").symlink_to(tmp_path)
        os.mkfifo(tmp_path / "pipe.jsonl")
        await recorder.wait_until(lambda snapshot: len(snapshot.folders) == 2)
        ascii_folder.advance_to("reviewing")
        non_utf8_folder.advance_to("revising")
        await wait_for_phases(recorder, **{"a": "reviewing", non_utf8_folder.path.name: "revising"})
        assert await recorder.deck.search("exports")
    assert len((await take_snapshot(tmp_path)).folders) == 2


async def test_dependencies_are_not_watched(tmp_path, monkeypatch):
    build_folder(tmp_path / "a", "drafting")
    for name in ("node_modules/x", ".git/objects", "env/lib"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "env/pyvenv.cfg").touch()
    watched, original_watch = set(), watcher.watch
    monkeypatch.setattr(
        watcher,
        "watch",
        lambda *paths, **options: watched.update(paths) or original_watch(*paths, **options),
    )
    async with record_snapshots(tmp_path) as recorder:
        await wait_for_watcher(recorder, tmp_path)
    assert {os.path.relpath(path, tmp_path) for path in watched} == {".", "a", "a/deliverables"}


async def test_slow_receipt_batch_does_not_block_folders(tmp_path, monkeypatch):
    folder = build_folder(tmp_path / "a", "drafting")
    entered, released = threading.Event(), threading.Event()
    update = ReceiptIndex.set_file_blocks

    def update_when_released(index, blocks):
        entered.set()
        assert released.wait(60)
        return update(index, blocks)

    async with record_snapshots(tmp_path) as recorder:
        monkeypatch.setattr(ReceiptIndex, "set_file_blocks", update_when_released)
        (tmp_path / "r.json").write_bytes(encode_json(build_receipt("r")))
        assert await asyncio.to_thread(entered.wait, 60)
        folder.advance_to("reviewing")
        await wait_for_phases(recorder, a="reviewing")
        released.set()
        await recorder.wait_until(lambda snapshot: snapshot.receipts.trusted)


@pytest.mark.parametrize("trigger", ["request", "rescan"])
async def test_write_without_an_event_is_detected(tmp_path, monkeypatch, trigger):
    monkeypatch.setattr(watcher.DirectoryWatcher, "set_directories", lambda self, directories: None)
    if trigger == "rescan":
        monkeypatch.setattr(
            scheduler, "_WATCHED_RESCAN_INTERVAL", scheduler.RescanInterval(0, 0, 0)
        )
        monkeypatch.setattr(scheduler, "_POLL_INTERVAL_SECONDS", 0.05)
    async with record_snapshots(tmp_path) as recorder:
        folder = build_folder(tmp_path / "new/a", "drafting")
        if trigger == "request":
            recorder.deck.request_rescan(folder)
        await wait_for_phases(recorder, a="drafting")


async def test_a_long_first_scan_reports_its_progress(tmp_path, monkeypatch):
    monkeypatch.setattr(scheduler, "_LONG_SLICE_SECONDS", 0)
    for name in "abc":
        build_folder(tmp_path / name, "drafting")
    async with record_snapshots(tmp_path) as recorder:
        assert {
            snapshot.progress.folder_count for snapshot in recorder.snapshots if snapshot.progress
        } >= {1, 2}


async def test_document_history_is_recorded_after_a_warm_start(tmp_path):
    folder = build_folder(tmp_path, "reviewing")
    submitted, text = folder.seq, folder.read_file("proposal.md")
    await take_snapshot(tmp_path)
    async with record_snapshots(tmp_path) as recorder:
        folder.append_text("proposal.md", "An edit during the review.\n")
        (row,) = (await recorder.wait_until(lambda snapshot: snapshot.attention_rows)).inbox
    assert (row.kind, "proposal.md: was edited during the review" in row.reason) == ("notice", True)
    with DocumentHistory() as history:
        assert (
            DocumentVersions(read_folder(folder), history)
            .find_version("proposal.md", submitted)
            .text
            == text
        )


async def test_closing_ends_the_stream(tmp_path):
    async with record_snapshots(tmp_path) as recorder:
        await recorder.deck.close()
        assert await asyncio.wait_for(recorder.task, 20) is None


RELATIVE_PATHS = st.sampled_from(["a", "b", "a/c", "b/d"])


def apply_change(root, action, relative_path, number):
    """Apply one change, and return the paths that the watcher would report."""
    path, receipts = root / relative_path, build_chain(3)
    if action == "remove":
        shutil.rmtree(path, ignore_errors=True)
    elif action == "folder":
        build_folder(path, ["drafting", "blocked", "completed"][number])
        return [path / "events.jsonl"]
    elif action == "move":
        if path.exists() and not (root / f"moved{number}").exists():
            return [path, path.rename(root / f"moved{number}")]
    elif action == "receipt":
        path.mkdir(parents=True, exist_ok=True)
        path /= f"{number}.json"
        path.write_bytes(encode_json(receipts[number]))
    else:
        path /= f"{number}.json"
        path.unlink(missing_ok=True)
    return [path]


ACTIONS = st.sampled_from(["remove", "folder", "move", "receipt", "unlink"])


@given(st.lists(st.tuples(ACTIONS, RELATIVE_PATHS, st.integers(0, 2)), max_size=8))
def test_incremental_updates_equal_a_fresh_scan(changes):
    def scan_project():
        indexer = project.ProjectIndexer(Scope.from_paths([root]), decode_entries({}))
        indexer.folders.debouncer.delay_seconds = indexer.receipts.debouncer.delay_seconds = 0
        indexer.scan_all()
        return indexer

    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory).resolve()
        live_indexer = scan_project()
        for step in changes:
            live_indexer.notify_changed([str(path) for path in apply_change(root, *step)])
            live_indexer.process_pending()
        incremental, fresh = live_indexer.get_state(), scan_project().get_state()
        assert incremental._replace(receipts_version=0) == fresh._replace(receipts_version=0)
