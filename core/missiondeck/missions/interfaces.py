"""The protocols that a workspace and an SDK deployment both implement."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from pathlib import Path
from typing import Protocol, Self
lazy import logging

from missiondeck.common.findings import Finding
from missiondeck.missions.errors import CommandRejectedError, StoreError, StoreUnavailableError
from missiondeck.missions.protocol import ids
lazy from missiondeck.crypto.canonical_json import JsonObject
lazy from missiondeck.crypto.keys import PrivateKey
lazy from missiondeck.missions.domain.records import Mission
lazy from missiondeck.missions.domain.view import MessageWithText, MissionView
lazy from missiondeck.missions.protocol.references import ChangeSourceRef
lazy from missiondeck.missions.storage.interface import BlobStore, ChangeMonitor
lazy from missiondeck.missions.workspace import Workspace


class MissionReplay(Protocol):
    """The earlier states of one Mission. Thread-safe."""

    @property
    def replayed_count(self) -> int:
        """The number of Events that `get_view_at` does not need to replay again."""

    def get_view_at(self, sequence: int) -> MissionView:
        """Return the Mission as it was after Event `sequence`. No signature is verified."""


class MissionSource(Protocol):
    """Read access to Missions, in a workspace or an SDK deployment. Thread-safe."""

    @property
    def name(self) -> str:
        """A path or URL for display. It never contains a password."""

    @property
    def blobs(self) -> BlobStore: ...

    @property
    def workspace(self) -> Workspace | None:
        """The project, with its files, receipts and Agents. None for an SDK deployment."""

    @property
    def read_only_reason(self) -> str | None:
        """Why the owner can neither approve nor request changes here, or None if they can."""

    @property
    def is_event_file(self) -> bool:
        """Whether the Missions are replayed from a JSONL file of Events."""

    @property
    def registry_path(self) -> str | None:
        """The key registry that verifies a file of Events, if one was given."""

    @property
    def watch_directory(self) -> str | None:
        """A local directory in which every commit causes a file system event."""

    @property
    def has_change_notifications(self) -> bool:
        """Whether the change monitor waits for server notifications instead of polling."""

    @property
    def cli_arguments(self) -> list[str]:
        """The command-line arguments that select this source."""

    def now(self) -> str:
        """Return the current timestamp by this source's clock."""

    def get_mission_versions(self) -> Mapping[str, Hashable]:
        """Map each Mission's id to a value that changes whenever its view may have changed."""

    def get_view(self, mission_id: str) -> MissionView: ...

    def list_events(
        self, mission_id: str, after: int = 0, limit: int = 2**31, kinds: Collection[str] = ()
    ) -> list[JsonObject]:
        """Return up to `limit` wire Events that follow sequence `after`, in order.

        The types of `kind`, `sequence`, `actor.id`, `occurredAt` and `payload` are validated. The
        contents of the payload are not.
        """

    def list_messages(
        self, mission_id: str, work_id: str | None = None, limit: int = 500
    ) -> list[MessageWithText]:
        """Return the last `limit` Messages of the Mission or of `work_id`, oldest first."""

    def list_child_ids(self, mission_id: str) -> list[str]:
        """Return the ids of all live and approved child Missions. Others may be included."""

    def list_findings(self) -> list[Finding]:
        """Return defects in the source's data that may have left a view stale or missing."""

    def list_limitations(self) -> list[str]:
        """Return one sentence for each property that a review of this source cannot verify."""

    def get_local_folder(self, link: ChangeSourceRef) -> Path | None:
        """Return the path of the ACP folder that `link` names, if it is in this checkout."""

    def get_signing_key_file(self) -> Path:
        """Return the owner's private key file, or raise if the owner cannot sign here."""

    def get_connection_url(self) -> str:
        """Return the URL of the database. It may contain a password, so never display it."""

    def open_replay(self, mission_id: str) -> MissionReplay: ...

    def open_change_monitor(self) -> ChangeMonitor: ...

    def close(self) -> None: ...

    def __enter__(self) -> Self: ...

    def __exit__(self, *exception_info: object) -> None: ...


class MissionOwner(Protocol):
    """The owner's unlocked key on one source. `sources.unlock_owner` creates it."""

    @property
    def source(self) -> MissionSource: ...

    @property
    def signing_key(self) -> PrivateKey: ...

    def sign_approval(
        self,
        mission: Mission,
        revision: int,
        hashes: Iterable[str],
        *,
        comments: str = "",
        conditions: Iterable[str] = (),
    ) -> JsonObject:
        """Approve `revision` and `hashes`, without the poll that `missiondeck.review` runs."""

    def request_changes(
        self, mission_id: str, revision: int, feedback: str, folder: ChangeSourceRef | None = None
    ) -> None:
        """Reopen the Mission at `revision`. `folder` is the ACP folder of the next round."""

    def post_message(self, mission_id: str, text: str, work_id: str | None = None) -> str:
        """Post a directive and return its Message id. Only a workspace supports this."""


def resolve_mission_id(source: MissionSource, name: str) -> str:
    """Return the id of the only Mission whose id, short id or title is `name`."""
    mission_ids = list(source.get_mission_versions())
    matches = [
        mission_id
        for mission_id in mission_ids
        if name in (mission_id, ids.shorten_id(mission_id), ids.get_group_id(mission_id))
    ] or [
        mission_id
        for mission_id, view in get_readable_views(source, mission_ids).items()
        if view.mission.title.casefold() == name.casefold()
    ]
    if len(matches) == 1:
        return matches[0]
    if matches:
        short_ids = ", ".join(map(ids.shorten_id, matches))
        raise CommandRejectedError(
            "GROUP_NOT_FOUND", f"Several Missions match '{name}'. Use one of {short_ids}."
        )
    raise CommandRejectedError(
        "GROUP_NOT_FOUND", f"There is no Mission {name}. See: missiondeck status"
    )


def get_readable_views(source: MissionSource, mission_ids: Iterable[str]) -> dict[str, MissionView]:
    """Return the views of `mission_ids` by id, omitting Missions that are damaged or missing."""
    views = {}
    for mission_id in mission_ids:
        try:
            views[mission_id] = source.get_view(mission_id)
        except StoreUnavailableError:
            raise
        except (StoreError, CommandRejectedError) as error:
            logging.getLogger(__name__).debug("Skipping Mission %s: %s", mission_id, error)
    return views
