"""Helpers that take one snapshot of a project, or record a stream of them."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from itertools import count

from missiondeck.bridge.follower import BridgeFollower
from missiondeck.projection.deck import Deck

TIMEOUT_SECONDS = 60


async def take_snapshot(*paths, **options):
    async with Deck(paths, **options) as deck:
        return await deck.refresh()


def reindex_forever(root, folders, started_event):
    """Repeatedly edit `folders`, index them, record their history and save the cache."""

    async def run_index_loop():
        for number in count():
            for folder in folders:
                folder.append_text("proposal.md", f"{number}\n")
            async with record_snapshots(root, is_visit=False):
                pass

    started_event.set()
    with ThreadPoolExecutor() as pool:  # This thread may have been forked in a running loop.
        pool.submit(asyncio.run, run_index_loop()).result()


def get_inbox_kinds(snapshot):
    return [row.kind for row in snapshot.inbox]


def get_folder_phases(snapshot):
    return {row.path.rpartition("/")[2]: row.phase for row in snapshot.folders}


class SnapshotRecorder:
    def __init__(self, deck, follower=None):
        self.deck = deck
        self._follower = follower
        self.snapshots = []
        self._snapshot_event = asyncio.Event()
        self.task = asyncio.create_task(self._collect_snapshots())

    @property
    def alert_kinds(self):
        return [row.kind for snapshot in self.snapshots for row in snapshot.alerts]

    async def wait_until(self, predicate):
        """Return the latest snapshot once it is complete and satisfies `predicate`."""
        async with asyncio.timeout(TIMEOUT_SECONDS):
            while not (
                self.snapshots
                and self.snapshots[-1].progress is None
                and predicate(self.snapshots[-1])
            ):
                if self.task.done():
                    self.task.result()
                self._snapshot_event.clear()
                await self._snapshot_event.wait()
        return self.snapshots[-1]

    async def _collect_snapshots(self):
        try:
            async for snapshot in self.deck.snapshots():
                self.snapshots.append(snapshot)
                if self._follower:
                    self._follower.update(snapshot.missions, snapshot.folders)
                self._snapshot_event.set()
        finally:
            self._snapshot_event.set()


@asynccontextmanager
async def record_snapshots(*paths, sync=False, **options):
    """Watch `paths`, and yield after the first scan. `sync` also runs a `BridgeFollower`."""
    async with Deck(paths, **options) as deck:
        follower = BridgeFollower(deck.get_source, deck.report_problems)
        recorder = SnapshotRecorder(deck, follower if sync else None)
        try:
            await recorder.wait_until(lambda snapshot: True)
            yield recorder
        finally:
            recorder.task.cancel()
            follower.close()
