import asyncio
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from missiondeck.acp.folder import read_folder
from missiondeck.projection.cache import fingerprints
from missiondeck.projection.cache.database import get_latest_source_mtime
from missiondeck.projection.deck import Deck
from missiondeck.projection.indexers import folders
from tests.support.acp import build_folder
from tests.support.decks import get_folder_phases, record_snapshots, take_snapshot
from tests.support.receipts import build_chain, encode_json


@pytest.fixture
def project(tmp_path):
    build_folder(tmp_path / "a", "completed")
    build_folder(tmp_path / "b", "blocked")
    for receipt in build_chain(3)[1:]:
        (tmp_path / f"{receipt['receipt_id']}.json").write_bytes(encode_json(receipt))
    return tmp_path


@pytest.fixture
def immediate_fingerprints(monkeypatch):
    """Make a file's fingerprint valid immediately after a write, so that tests need not wait."""
    monkeypatch.setattr(fingerprints, "_TIMESTAMP_RESOLUTION_NS", -(10**9))


def find_cache_file(home):
    return min(home.glob("cache/projections/*.db"), key=lambda path: len(path.name))


def get_displayed_rows(snapshot):
    return snapshot.inbox, snapshot.folders, snapshot.receipts


async def test_cached_snapshot_equals_the_last_scan(project):
    assert Deck([project]).get_cached_snapshot().folders == ()
    scanned = await take_snapshot(project)
    cached = Deck([project]).get_cached_snapshot()
    assert get_displayed_rows(cached) == get_displayed_rows(scanned)
    assert cached.progress is not None


async def test_cached_snapshot_imports_no_slow_module(project):
    await take_snapshot(project)
    script = (
        "import sys; from missiondeck.projection.deck import Deck;"
        f"assert len(Deck([{str(project)!r}]).get_cached_snapshot().folders) == 2;"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    slow_packages = {"pydantic", "watchfiles", "aiosqlite", "cryptography"}
    protocols = {f"missiondeck.{name}" for name in ("acp", "receipts", "missions.workspace")}
    assert (slow_packages | protocols).isdisjoint(loaded)


async def test_only_changed_folders_are_read_again(project, immediate_fingerprints, monkeypatch):
    cold = await take_snapshot(project)
    read_paths = []
    monkeypatch.setattr(
        folders, "read_folder", lambda path: read_paths.append(path) or read_folder(path)
    )
    async with Deck([project]) as deck:
        assert get_displayed_rows(await deck.refresh()) == get_displayed_rows(cold)
        assert (read_paths, len(deck.receipt_index)) == ([], 0)

    (project / "b/review.md").write_text("# Reviews, none so far\n")
    await take_snapshot(project)
    assert read_paths == [str(project / "b")]


async def test_edit_that_preserves_size_and_mtime_is_detected(project):
    await take_snapshot(project)
    path = project / "a/deliverables/adr.md"
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(b"worker", b"walker"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not (await take_snapshot(project)).folders[0].is_valid


async def test_changes_between_runs_are_detected(project, immediate_fingerprints):
    await take_snapshot(project)
    (project / "b").rename(project / "c")
    (project / "r0.json").write_bytes(encode_json(build_chain(1)[0]))
    snapshot = await take_snapshot(project)
    assert (get_folder_phases(snapshot), snapshot.receipts) == (
        {"a": "completed", "c": "blocked"},
        (3, 0, 0),
    )
    assert get_displayed_rows(Deck([project]).get_cached_snapshot()) == get_displayed_rows(snapshot)


def replace_schema(path):
    path.unlink()
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("CREATE TABLE entries (other); PRAGMA user_version = 7")


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(b"not a database" * 100),
        lambda path: path.write_bytes(path.read_bytes()[:5000]),
        lambda path: path.write_bytes(path.read_bytes().replace(b"blocked", b"cracked")),
        lambda path: path.write_bytes(path.read_bytes().replace(b"mac BLOB", b"abc BLOB")),
        replace_schema,
    ],
)
@pytest.mark.fault
async def test_corrupt_cache_is_rebuilt(project, home, immediate_fingerprints, damage):
    expected = await take_snapshot(project)
    damage(find_cache_file(home))
    assert await take_snapshot(project) == expected
    assert get_displayed_rows(Deck([project]).get_cached_snapshot()) == get_displayed_rows(expected)


@pytest.mark.fault
async def test_cache_deleted_while_watching_is_rewritten(project, home):
    await take_snapshot(project)
    async with record_snapshots(project):
        find_cache_file(home).unlink()
    assert len(Deck([project]).get_cached_snapshot().folders) == 2


async def test_concurrent_decks_share_the_cache(project):
    snapshots = await asyncio.gather(*(take_snapshot(project) for _ in range(6)))
    assert all(snapshot == snapshots[0] and not snapshot.problems for snapshot in snapshots)
    assert get_displayed_rows(Deck([project]).get_cached_snapshot()) == get_displayed_rows(
        snapshots[0]
    )


@pytest.mark.fault
async def test_unwritable_cache_is_reported_and_rows_are_complete(project, home):
    (home / "cache").write_text("in the way")
    snapshot = await take_snapshot(project)
    assert len(snapshot.folders) == 2
    assert "cannot be written" in snapshot.problems[0].message


async def test_watching_and_searching_do_not_modify_the_project(project):
    def read_ctimes():
        return {path: path.stat().st_ctime_ns for path in (project, *project.rglob("*"))}

    before = read_ctimes()
    async with record_snapshots(project) as recorder:
        assert await recorder.deck.search("exports")
    assert read_ctimes() == before


def test_cache_version_covers_nested_subpackages(tmp_path):
    mtimes = {"top.py": 1, "a/b/nested.py": 2, "a/notes.txt": 3, "a/__pycache__/stale.py": 4}
    for name, mtime in mtimes.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
        os.utime(tmp_path / name, ns=(mtime, mtime))
    assert get_latest_source_mtime(str(tmp_path)) == 2
