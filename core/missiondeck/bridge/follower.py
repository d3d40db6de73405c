"""Run `sync` and write Mission receipts in the background, as Missions and folders change.

The read model never writes. An interface that may write passes each of its snapshots to a
`BridgeFollower`, and sees the resulting commits in a later snapshot.
"""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from missiondeck.errors import MissiondeckError
lazy from missiondeck.bridge.approval_copies import restore_approval_copies

# These load on the follower's thread, so that they do not delay the console's first frame.
lazy from missiondeck.bridge.follow import sync
lazy from missiondeck.bridge.git.checks import CheckObserver
lazy from missiondeck.bridge.mission_receipts import MissionReceiptGenerator
lazy from missiondeck.bridge.questions import load_open_questions
lazy from missiondeck.missions.errors import StoreUnavailableError
lazy from missiondeck.missions.interfaces import MissionSource
lazy from missiondeck.missions.workspace import Workspace

logger = logging.getLogger(__name__)

_POLL_SECONDS = 5
_UNWATCHED_FOLDER_SECONDS = 30
_CLOSE_TIMEOUT_SECONDS = 1

type _Problem = tuple[str, str]  # A subject and a message.


class ObservedMission(Protocol):
    """The fields of a projection's `MissionRow` that the follower uses."""

    @property
    def id(self) -> str: ...
    @property
    def title(self) -> str: ...
    @property
    def source(self) -> str: ...
    @property
    def goal_hash(self) -> str | None: ...
    @property
    def event_count(self) -> int: ...
    @property
    def work_items(self) -> Mapping[str, str]: ...
    @property
    def folders(self) -> tuple[str, ...]: ...
    @property
    def offline_since(self) -> float | None: ...


class ObservedFolder(Protocol):
    """The fields of a projection's `FolderRow` that the follower uses, besides equality."""

    @property
    def path(self) -> str: ...
    @property
    def previous_round(self) -> str | None: ...


class ObservedInboxRow(Protocol):
    """The fields of a projection's `InboxRow` that the follower uses."""

    @property
    def kind(self) -> str: ...
    @property
    def version(self) -> str: ...
    @property
    def goal_hash(self) -> str | None: ...


class BridgeFollower:
    """Syncs each Mission when it or one of its folders changes, and stores its new questions.

    Both callbacks run on the follower's thread. `get_source` returns the open source with a given
    name. `report_problems` receives all current failures whenever they change.
    """

    def __init__(
        self,
        get_source: Callable[[str], MissionSource],
        report_problems: Callable[[list[_Problem]], None],
    ) -> None:
        self._get_source = get_source
        self._report_problems = report_problems
        self._rows: tuple[Sequence[ObservedMission], Sequence[ObservedFolder]] = (), ()
        self._inbox: Sequence[ObservedInboxRow] = ()
        self._synced_versions: dict[str, object] = {}
        # The live Missions that follow a branch, which can move without any Event.
        self._branch_mission_ids: set[str] = set()
        self._problems: dict[str, list[_Problem]] = {}
        self._generators: dict[str, tuple[Workspace, MissionReceiptGenerator]] = {}
        self._is_closed = False
        self._wake_event = threading.Event()
        self._thread = threading.Thread(target=self._run_loop, name="bridge", daemon=True)

    def update(
        self,
        missions: Sequence[ObservedMission],
        folders: Sequence[ObservedFolder],
        inbox: Sequence[ObservedInboxRow] = (),
    ) -> None:
        """Submit the rows of a new snapshot. This does not block."""
        if missions is self._rows[0] and folders is self._rows[1] and inbox is self._inbox:
            return
        self._rows, self._inbox = (missions, folders), inbox
        self._wake_event.set()
        if missions and self._thread.ident is None:
            self._thread.start()

    def close(self) -> None:
        """Stop after the current Mission. An interrupted sync is rolled back by the store."""
        self._is_closed = True
        self._wake_event.set()
        if self._thread.is_alive():
            self._thread.join(_CLOSE_TIMEOUT_SECONDS)

    def _run_loop(self) -> None:
        reported_problems: list[_Problem] = []
        while not self._is_closed:
            self._wake_event.clear()
            missions, folders = self._rows
            self._sync_changed_missions(missions, folders)
            problems = [
                problem for mission in missions for problem in self._problems.get(mission.id, ())
            ]
            if problems != reported_problems:
                self._report_problems(reported_problems := problems)
            self._wake_event.wait(_POLL_SECONDS)

    def _sync_changed_missions(
        self, missions: Sequence[ObservedMission], folders: Sequence[ObservedFolder]
    ) -> None:
        next_rounds = {folder.previous_round: folder for folder in folders if folder.previous_round}
        folder_versions = {
            folder.path: (folder, next_rounds.get(folder.path)) for folder in folders
        }
        # A status has a row of its own, with a goal hash, until it is stored as a question.
        status_versions: dict[str | None, list[str]] = {}
        for row in self._inbox:
            if row.kind == "needs_human" and row.goal_hash:
                status_versions.setdefault(row.goal_hash, []).append(row.version)
        for mission in missions:
            if self._is_closed:
                return
            new_statuses = status_versions.get(mission.goal_hash)
            poll_period = (
                mission.id in self._branch_mission_ids and time.monotonic() // _POLL_SECONDS
            )
            version = _compute_sync_version(mission, folder_versions), new_statuses, poll_period
            if mission.offline_since or self._synced_versions.get(mission.id) == version:
                continue
            try:
                source = self._get_source(mission.source)
            except MissiondeckError as error:
                logger.debug("Not syncing %s yet: %s", mission.id, error)
                continue
            try:
                workspace = source.workspace
                if workspace and new_statuses:
                    load_open_questions(workspace, mission.id)
                messages = self._sync_mission(workspace, mission) if workspace else []
            except StoreUnavailableError as error:
                logger.debug("Not syncing %s yet: %s", mission.id, error)
                continue
            except (MissiondeckError, OSError) as error:
                messages = [f"its receipt or Approval files cannot be written: {error}"]
            except Exception as error:  # The other Missions must still be synced.
                logger.info("Unexpected error while syncing %s", mission.id, exc_info=True)
                messages = [f"internal error in missiondeck: {error!r}. Please report it."]
            self._synced_versions[mission.id] = version
            self._problems[mission.id] = [(mission.title, message) for message in messages]

    def _sync_mission(self, workspace: Workspace, mission: ObservedMission) -> list[str]:
        """Sync `mission` and write its missing copies. Return the sync's error messages."""
        with workspace.authority.read_state() as state:
            record = state.get_mission(mission.id)
        self._branch_mission_ids.discard(mission.id)
        if record.is_live and record.git and record.git.branch:
            self._branch_mission_ids.add(mission.id)
        observer = CheckObserver(is_cancelled=lambda: self._is_closed) if record.git else None
        results = sync(workspace, [mission.id], observer) if mission.folders or record.git else []
        for result in results:
            logger.debug("Synced: %s", result)
        # A generator reads only new Events, so it is reused until its workspace is reopened.
        cached = self._generators.get(mission.source)
        if cached is None or cached[0] is not workspace:
            cached = workspace, MissionReceiptGenerator(workspace)
            self._generators[mission.source] = cached
        restore_approval_copies(workspace, mission.id)
        cached[1].write_files(mission.id)
        return [result.error for result in results if result.error]


def _compute_sync_version(
    mission: ObservedMission, folder_versions: Mapping[str, object]
) -> object:
    """Return a value that changes whenever `mission` may need a sync."""
    now = time.monotonic()
    # A folder outside the watched roots has no row, so it is synced on a timer.
    unwatched_period = now // _UNWATCHED_FOLDER_SECONDS
    versions = [folder_versions.get(path, unwatched_period) for path in mission.folders]
    # Queued work can become startable without a new Event in this Mission.
    if mission.folders and "queued" in mission.work_items.values():
        versions.append(now // _POLL_SECONDS)
    return mission.event_count, versions
