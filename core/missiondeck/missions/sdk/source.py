"""An SDK deployment as a `MissionSource`. It is read again only when its version changes."""

import copy
import os
import time
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from threading import Lock
from typing import Self

from pydantic import ValidationError

from missiondeck.common import timestamps
from missiondeck.common.findings import Finding
from missiondeck.common.validation import format_validation_error
from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.errors import MissiondeckError
from missiondeck.missions.domain.view import MessageWithText, MissionView
from missiondeck.missions.errors import CommandRejectedError, StoreError
from missiondeck.missions.sdk import replay
from missiondeck.missions.sdk.address import SourceAddress, SourceOptions
from missiondeck.missions.sdk.databases import PostgresReader, SqliteReader
from missiondeck.missions.sdk.deployment import Deployment, DeploymentReader, StoredMission
from missiondeck.missions.sdk.events import list_conversation, translate_event
from missiondeck.missions.sdk.schemas import MalformedDataError, get_required
from missiondeck.missions.sdk.views import build_view
from missiondeck.missions.storage.blobs import DirectoryBlobStore
lazy from missiondeck.missions.domain.replay import validate_sequence
lazy from missiondeck.missions.owner_key import SigningKeyError, get_default_key_file
lazy from missiondeck.missions.protocol.references import ChangeSourceRef
lazy from missiondeck.missions.sdk.event_log import EventFileReader
lazy from missiondeck.missions.sdk.owner import SDK_PACKAGE, ReadOnlySourceError
lazy from missiondeck.missions.sdk.workspace_group import WorkspaceGroup

_POLL_INTERVAL_SECONDS = 0.15


class SdkSource:
    workspace = None
    watch_directory = None
    has_change_notifications = False

    def __init__(self, address: SourceAddress, options: SourceOptions) -> None:
        self.address, self.options = address, options
        self.name = address.name
        base_directory = os.curdir if address.url else os.path.dirname(address.name)
        self.blobs = DirectoryBlobStore(
            Path(options.artifacts or Path(base_directory, "artifacts")).absolute()
        )
        self._reader = _create_reader(address, options)
        self._lock = Lock()
        self._snapshot: tuple[Hashable, Deployment] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._reader.close()
            self._snapshot = None

    @property
    def is_event_file(self) -> bool:
        return self.address.kind == "events"

    @property
    def registry_path(self) -> str | None:
        return self.options.registry if self.is_event_file else None

    @property
    def read_only_reason(self) -> str | None:
        if self.is_event_file:
            return "A file of Events is only a copy. To sign, open the deployment's database."
        if not _is_sdk_installed():
            return (
                "Signing here goes through the MissionWeave SDK, which is not installed. Install "
                f"the SDK ({SDK_PACKAGE}) in the same environment as missiondeck."
            )
        return None

    @property
    def cli_arguments(self) -> list[str]:
        arguments = ["--source", self.name]
        if self.options.artifacts:
            arguments += ["--artifacts", self.options.artifacts]
        return arguments

    def now(self) -> str:
        return timestamps.get_current_timestamp()

    def list_limitations(self) -> list[str]:
        limitations = []
        if not self.blobs.root.is_dir():
            limitations.append(
                f"There is no Artifact directory at {self.blobs.root}. "
                "Specify it with --artifacts DIR."
            )
        if self.is_event_file and not self.registry_path:
            limitations.append(
                "The Events' signatures were not checked. Specify the keys with --registry FILE."
            )
        return [
            *limitations,
            "There is no review record: an Approval signs the revision and hashes, "
            "but not the objective, WorkItems, Evidence or names shown here.",
            "The SDK's Evidence names no criterion, so judge the definition of done yourself.",
            "The SDK stores no human's key, so an Approval, even yours, stays unverified.",
        ]

    def get_local_folder(self, link: ChangeSourceRef) -> None:
        return None

    def get_signing_key_file(self) -> Path:
        if reason := self.read_only_reason:
            raise ReadOnlySourceError(reason)
        path = Path(self.options.key or get_default_key_file())
        if not path.exists():
            raise SigningKeyError(
                f"There is no owner key at {path}. Specify one with --key FILE. "
                "`ssh-keygen -t ed25519` creates one; it must have a passphrase."
            )
        return path

    def get_connection_url(self) -> str:
        return self.address.url or f"sqlite:///{self.name}"

    def open_replay(self, mission_id: str) -> SdkReplay:
        return SdkReplay(self, mission_id)

    def get_mission_versions(self) -> Mapping[str, Hashable]:
        version, deployment = self._read_snapshot()
        return dict.fromkeys([*deployment.missions, *deployment.workspace_groups], version)

    def get_view(self, mission_id: str) -> MissionView:
        if group := self._find_workspace_group(mission_id):
            return group.get_view()
        with self._access_mission(mission_id) as (deployment, stored_mission):
            return self._add_artifact_sizes(
                build_view(deployment, stored_mission, timestamps.get_current_timestamp())
            )

    def get_view_at(self, mission_id: str, sequence: int) -> MissionView:
        """Return the Mission after Event `sequence`, excluding its children's usage."""
        if group := self._find_workspace_group(mission_id):
            return group.get_view(sequence)
        with self._access_mission(mission_id) as (deployment, stored_mission):
            validate_sequence(sequence, len(stored_mission.events))
            first_event, *later_events = stored_mission.events[:sequence]
            replayed = Deployment({mission_id: replay.start_mission(first_event)})
            for event in later_events:
                replay.apply_sdk_event(replayed, replayed.missions[mission_id], event)
            for item in replayed.missions[mission_id].work_items.values():
                if item["status"] == "verified":  # Final, and a child's Artifacts are in no Event.
                    item["artifactIds"] = get_required(
                        stored_mission.work_items, item["id"], "WorkItem"
                    )["artifactIds"]
            replayed.artifacts = deployment.artifacts
            occurred_at = timestamps.normalize_timestamp(
                stored_mission.events[sequence - 1]["occurredAt"]
            )
            return self._add_artifact_sizes(
                build_view(replayed, replayed.missions[mission_id], occurred_at)
            )

    def list_child_ids(self, mission_id: str) -> list[str]:
        return self._read_snapshot()[1].children.get(mission_id, [])

    def list_events(
        self, mission_id: str, after: int = 0, limit: int = 2**31, kinds: Collection[str] = ()
    ) -> list[JsonObject]:
        if group := self._find_workspace_group(mission_id):
            return group.list_events(after, limit, kinds)
        with self._access_mission(mission_id) as (_, stored_mission):
            events = (
                event
                for event in stored_mission.events[after:]
                if not kinds or event["kind"] in kinds
            )
            return list(map(translate_event, islice(events, limit)))

    def list_messages(
        self, mission_id: str, work_id: str | None = None, limit: int = 500
    ) -> list[MessageWithText]:
        if self._find_workspace_group(mission_id):
            return []  # Its Events have only the hash of each text.
        with self._access_mission(mission_id) as (deployment, stored_mission):
            return list_conversation(
                stored_mission, work_id, limit, deployment.redacted_message_ids
            )

    def list_findings(self) -> list[Finding]:
        """Return the invalid lines of a file of Events."""
        return self._read_snapshot()[1].findings

    def open_change_monitor(self) -> DeploymentMonitor:
        return DeploymentMonitor(self._read_version)

    def _find_workspace_group(self, mission_id: str) -> WorkspaceGroup | None:
        return self._read_snapshot()[1].workspace_groups.get(mission_id)

    def _read_version(self) -> Hashable:
        with self._lock:
            return self._reader.read_version()

    def _read_snapshot(self) -> tuple[Hashable, Deployment]:
        with self._lock:
            # The version is read first, so that a concurrent write counts as a later change.
            version = self._reader.read_version()
            if self._snapshot is None or self._snapshot[0] != version:
                self._snapshot = version, self._reader.read_deployment()
            return self._snapshot

    @contextmanager
    def _access_mission(self, mission_id: str) -> Iterator[tuple[Deployment, StoredMission]]:
        _, deployment = self._read_snapshot()
        if mission_id not in deployment.missions:
            raise CommandRejectedError(
                "GROUP_NOT_FOUND", f"{self.name} has no Mission {mission_id}."
            )
        try:
            if defect := deployment.missions[mission_id].defect:
                raise MalformedDataError(defect)
            yield deployment, deployment.missions[mission_id]
        except (MalformedDataError, ValidationError) as error:
            raise StoreError(
                f"Mission {mission_id} cannot be shown: {_format_mission_error(error)}."
            ) from error

    def _add_artifact_sizes(self, view: MissionView) -> MissionView:
        """Fill in Artifact sizes from the blobs, because the SDK does not store them."""
        work_items = (
            copy.replace(
                item,
                artifacts=tuple(
                    copy.replace(artifact, size=self.blobs.get_size(artifact.hash))
                    for artifact in item.artifacts
                ),
            )
            for item in view.work_items
        )
        return copy.replace(view, work_items=tuple(work_items))


class SdkReplay:
    """A `MissionReplay` that starts from the first Event on every call."""

    replayed_count = 0

    def __init__(self, source: SdkSource, mission_id: str) -> None:
        self._source = source
        self._mission_id = mission_id

    def get_view_at(self, sequence: int) -> MissionView:
        return self._source.get_view_at(self._mission_id, sequence)


@cache
def _is_sdk_installed() -> bool:
    return find_spec(SDK_PACKAGE) is not None


class DeploymentMonitor:
    """A `ChangeMonitor` that polls. The start and the end of an outage count as changes."""

    def __init__(self, read_version: Callable[[], Hashable]) -> None:
        self._read_version = read_version
        self._last_version = self._poll_version()
        self._next_poll_time = 0.0

    def wait_for_change(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        while self._next_poll_time <= deadline:
            time.sleep(max(0, self._next_poll_time - time.monotonic()))
            previous_version, self._last_version = self._last_version, self._poll_version()
            self._next_poll_time = time.monotonic() + _POLL_INTERVAL_SECONDS
            if previous_version != self._last_version:
                return True
        time.sleep(max(0, deadline - time.monotonic()))
        return False

    def close(self) -> None:
        pass

    def _poll_version(self) -> Hashable:
        try:
            return self._read_version()
        except MissiondeckError:
            return None


def _create_reader(address: SourceAddress, options: SourceOptions) -> DeploymentReader:
    if address.kind == "events":
        return EventFileReader(address.name, options.registry and os.path.abspath(options.registry))
    return PostgresReader(address.url, address.name) if address.url else SqliteReader(address.name)


def _format_mission_error(error: Exception) -> str:
    if isinstance(error, ValidationError):
        return f"a stored {error.title} is invalid ({format_validation_error(error)})"
    return str(error)
