"""A workspace: a directory of a project, its store, and the owner's pinned key."""

import copy
from collections.abc import Callable, Collection, Hashable, Mapping
from functools import cached_property, partial
from pathlib import Path
from threading import Lock
from typing import Self
lazy import logging

from missiondeck.common import timestamps
from missiondeck.common.filesystem import StrPath
from missiondeck.common.findings import Finding
from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.crypto.keyring import Keyring
from missiondeck.crypto.keys import PublicKey
from missiondeck.crypto.trusted_keys import PinnedKey, read_pin, write_pin
from missiondeck.errors import MissiondeckError
from missiondeck.missions.domain.approvals import (
    ApprovalStatus,
    can_execute,
    find_approval_signer,
    is_signed_change_request,
    revert_approved_state,
)
from missiondeck.missions.domain.evidence import GradedEvidence, build_worker_index, grade_evidence
from missiondeck.missions.domain.records import (
    AgentRecord,
    Membership,
    Message,
    Mission,
    Proposal,
    QuestionRecord,
    WorkItem,
)
from missiondeck.missions.domain.rework import list_work_versions
from missiondeck.missions.domain.state import DomainState
from missiondeck.missions.domain.view import MessageWithText, MissionView
from missiondeck.missions.errors import StoreError, StoreUnavailableError
from missiondeck.missions.keys.files import find_key_file
from missiondeck.missions.keys.nested_pins import find_nesting_conflict
from missiondeck.missions.keys.notices import iter_key_findings, list_recovery_notices
from missiondeck.missions.keys.trust import OwnerTrust, TrustState
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.references import ChangeSourceRef
from missiondeck.missions.service.integrity.readers import read_mission
from missiondeck.missions.service.integrity.snapshots import (
    find_snapshot_sequence,
    read_snapshot_records,
)
from missiondeck.missions.service.integrity.verifier import Verifier
from missiondeck.missions.service.organization import Organization
from missiondeck.missions.service.question_texts import load_question, read_verified_text
from missiondeck.missions.service.worker_history import read_unrecorded_workers
from missiondeck.missions.storage import migrations
from missiondeck.missions.storage.interface import BlobStore, ChangeMonitor, Store
from missiondeck.missions.storage.queries import Queries
from missiondeck.missions.storage.relocation import create_copy_directory, prepare_location
from missiondeck.missions.storage.sqlite import (
    SqliteStore,
    find_read_only_reason,
    has_pending_purge,
)
from missiondeck.missions.storage.store_directory import (
    BACKUPS_DIRECTORY_NAME,
    DATABASE_NAME,
    MANIFEST_FILE_NAME,
    StoreDirectory,
    has_store,
)
from missiondeck.missions.storage.workspace_directory import (
    find_workspace,
    list_enclosing_directories,
    locate_workspace,
    read_manifest,
)
lazy from missiondeck.missions.domain.replay import EventReplay
lazy from missiondeck.missions.host import get_host_id
lazy from missiondeck.missions.owner_key import SigningKeyError
lazy from missiondeck.missions.service.authority import Authority
lazy from missiondeck.missions.storage.archive import create_archive
lazy from missiondeck.missions.storage.postgres.store import PostgresStore
lazy from missiondeck.missions.storage.sqlite_read_only import ReadOnlySqliteStore

_REPLAY_BATCH_SIZE = 1000


class WorkspaceNotFoundError(MissiondeckError):
    code = "NO_WORKSPACE"


class Workspace:
    """A `MissionSource`. Close it, or use it in a `with` block."""

    is_event_file = False
    registry_path = None

    def __init__(
        self, root: Path, now: Callable[[], str] = timestamps.get_current_timestamp
    ) -> None:
        """Open the workspace at `root`, which may be its directory in any linked worktree."""
        self._location = prepare_location(locate_workspace(root.resolve()))
        # The directory in the owner's checkout, and the matching one in the caller's worktree.
        self.root, self.worktree_root = self._location.root, self._location.worktree_root
        # `.missiondeck/`. Only outside git does it hold more than copies that can be rebuilt.
        self.directory = self._location.copy_directory
        self._store_directory = StoreDirectory(
            self._location.store_directory, partial(_find_store_directory, self.root)
        )
        self.now = now
        with self._store_directory.prevent_move() as store_directory:
            manifest, pin = read_manifest(store_directory), read_pin(self.root)
        _require_pinned_store(store_directory / MANIFEST_FILE_NAME, manifest.store_url, pin)
        self.store_url = manifest.store_url
        self.host_id = get_host_id(pin, manifest)
        # A workspace that was moved onto another's pinned path keeps the folders of its old id.
        self._local_host_ids = (self.host_id, manifest.host_id)
        self._store = open_store(self._store_directory, self.store_url)

    @classmethod
    def find(cls, start: StrPath = ".") -> Self:
        """Open the nearest workspace at or above `start`."""
        if location := find_workspace(start):
            return cls(location.worktree_root)
        raise WorkspaceNotFoundError(
            f"There is no workspace at or above {Path(start).resolve()}. Run: missiondeck init"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if "verifier" in vars(self):
            self.verifier.close()
        self._store.close()

    @property
    def name(self) -> str:
        return str(self.root)

    @property
    def blobs(self) -> BlobStore:
        return self._store.blobs

    @property
    def workspace(self) -> Self:
        return self

    @property
    def store_directory(self) -> Path:
        """The private directory of the store. It changes if the project runs `git init`."""
        return self._store_directory.path

    @property
    def read_only_reason(self) -> str | None:
        return self._store.read_only_reason

    @property
    def watch_directory(self) -> str | None:
        return None if self.store_url else str(self.store_directory)

    @property
    def has_change_notifications(self) -> bool:
        return self.store_url is not None

    @property
    def cli_arguments(self) -> list[str]:
        return []

    @cached_property
    def organization(self) -> Organization:
        """The store's identity. The first access checks the store's format and migrates it."""
        settings = migrations.STORE_FORMAT.prepare_store(self._store, self._write_migration_backup)
        return Organization.from_settings(settings)

    @cached_property
    def store(self) -> Store:
        """The store, which is in the current format."""
        _ = self.organization
        return self._store

    @cached_property
    def nesting_conflict(self) -> str | None:
        """Why the key is not trusted, if an enclosing workspace has another one."""
        pin = read_pin(self.root) or read_pin(self.organization.id)
        key = pin.key if pin else self.organization.claimed_owner_key
        return find_nesting_conflict(self.root, key, list_enclosing_directories(self._location))

    @cached_property
    def pin(self) -> PinnedKey | None:
        if self.nesting_conflict:
            return None
        if pin := read_pin(self.root):
            return pin
        if organization_pin := read_pin(self.organization.id):
            # The project was moved, so pin the key under its new path too.
            try:
                write_pin(self.root, organization_pin._replace(host_id=self.host_id))
            except OSError as error:
                logging.getLogger(__name__).info("Cannot pin a key for %s: %s", self.root, error)
        return organization_pin

    @cached_property
    def owner_trust(self) -> OwnerTrust:
        return OwnerTrust(self.root, self.organization, self.pin)

    @property
    def has_trusted_key(self) -> bool:
        return self.pin is not None or self.owner_trust.explicit_keys is not None

    def trust_keys(self, keyring: Keyring) -> None:
        """Verify with `keyring` in place of the pin. Nothing is written."""
        self.owner_trust.explicit_keys, self.owner_trust.state = keyring, None

    def read_trust_state(self) -> TrustState:
        with self.store.begin_read() as queries:
            return self.owner_trust.read_state(queries)

    def read_current_pin(self) -> PinnedKey | None:
        """Return `pin`, moved forward by any rotation since this workspace was opened."""
        self.read_trust_state()
        return self.owner_trust.pin

    def list_key_findings(self) -> list[Finding]:
        return list(iter_key_findings(self.read_trust_state(), self.name))

    @property
    def owner_key(self) -> PublicKey:
        """The pinned key. Without a pin, the stored key, which never verifies an Approval."""
        return self.owner_keys.current

    @property
    def owner_keys(self) -> Keyring:
        """`owner_key` and the keys that it replaced. Verify stored documents with these."""
        return self._read_owner_keys(None)

    def _read_owner_keys(self, queries: Queries | None) -> Keyring:
        """Return the keys as of the transaction `queries`, or else as of the last one."""
        trust = self.owner_trust
        state = trust.read_state(queries) if queries else trust.state or self.read_trust_state()
        return state.keyring

    @cached_property
    def authority(self) -> Authority:
        return Authority(
            self.store, self.organization, self._read_owner_keys, self.verifier, self.now
        )

    @cached_property
    def verifier(self) -> Verifier:
        explicit_keys = self.owner_trust.explicit_keys
        return Verifier(
            self.root,
            self.store,
            self.organization,
            lambda queries: self.authority.read_keys(queries),
            is_pinned=self.pin is not None and (not explicit_keys or self.pin.key in explicit_keys),
        )

    def has_folder(self, link: ChangeSourceRef) -> bool:
        """Return whether the ACP folder `link` is in this checkout, not on another host."""
        return self.is_local_host(link.host)

    def is_local_host(self, host_id: str) -> bool:
        return host_id in self._local_host_ids

    def list_agents(self) -> list[AgentRecord]:
        with self.authority.read_state() as state:
            return state.list_records(AgentRecord, ids.NO_GROUP)

    def get_mission_versions(self) -> Mapping[str, Hashable]:
        with self.store.begin_read() as queries:
            versions, state = queries.get_mission_versions(), self.owner_trust.read_state(queries)
        if state.history is None:
            return versions
        # A view depends on the keys, and replacing one appends no Event.
        return {key: (*version, state.history.key) for key, version in versions.items()}

    def get_view(self, mission_id: str) -> MissionView:
        with read_mission(self.verifier, mission_id) as (queries, records, is_verified):
            state, trust_state = DomainState(records), self.owner_trust.read_state(queries)
            mission = self._drop_forged_change_request(queries, state.get_mission(mission_id))
            approval_status, key = self._verify_approval(state, mission)
            work_items = tuple(records.list_records(WorkItem, mission.group_id))
            if key and not is_verified:  # No valid Events lead to these records.
                approval_status, key = "forged", None
            last_sequence, now = queries.get_last_sequence(mission.group_id), self.now()
            return MissionView(
                mission=revert_approved_state(mission) if approval_status == "forged" else mission,
                work_items=work_items,
                members=tuple(records.list_records(Membership, mission.group_id)),
                proposals=tuple(records.list_records(Proposal, mission.group_id, ["open"])),
                questions=tuple(
                    load_question(queries, record)
                    for record in records.list_records(QuestionRecord, mission.group_id)
                ),
                event_count=last_sequence,
                updated_at=_read_update_time(queries, mission, last_sequence),
                approval_status=approval_status,
                key_notices=tuple(list_recovery_notices(trust_state)),
                fingerprint=key.fingerprint if key and approval_status == "verified" else None,
                unrecorded_workers=read_unrecorded_workers(queries, work_items),
                awaiting_execution=frozenset(
                    item.id
                    for item in work_items
                    if item.state == "queued" and not can_execute(item, self.owner_keys, now)
                ),
            )

    def grade_evidence(self, item: WorkItem) -> list[GradedEvidence]:
        """Return the Evidence of `item` with its levels, without loading the whole Mission."""
        with self.store.begin_read() as queries:
            versions = list_work_versions(DomainState(queries), item)[::-1]
            workers = build_worker_index(versions, read_unrecorded_workers(queries, versions))
        return [grade_evidence(entry, workers[item.id]) for entry in item.evidence]

    def list_events(
        self, mission_id: str, after: int = 0, limit: int = 2**31, kinds: Collection[str] = ()
    ) -> list[JsonObject]:
        with self.store.begin_read() as queries:
            return queries.list_events(ids.get_group_id(mission_id), after, limit, kinds)

    def list_messages(
        self, mission_id: str, work_id: str | None = None, limit: int = 500
    ) -> list[MessageWithText]:
        conversation_id = ids.build_conversation_id(mission_id, work_id)
        with self.store.begin_read() as queries:
            return [
                MessageWithText(message, read_verified_text(queries, message.versions[-1]))
                for message in queries.list_latest_records(
                    Message, ids.get_group_id(mission_id), conversation_id, limit
                )
            ]

    def list_child_ids(self, mission_id: str) -> list[str]:
        with read_mission(self.verifier, mission_id) as snapshot:
            work_items = snapshot.records.list_records(WorkItem, ids.get_group_id(mission_id))
        return [item.child_id for item in work_items if item.child_id]

    def list_findings(self) -> list[Finding]:
        """Return defects of the store as a whole. A damaged record raises instead."""
        _ = self.store  # Connecting completes a pending purge if it can.
        findings, store_directory = [], self.store_directory
        if conflict := self.nesting_conflict:
            findings.append(Finding("nested-workspace", "error", self.name, None, conflict))
        if store_directory != self.directory and has_store(self.directory):
            message = f"holds a second store, which is ignored. Move it out of {self.root}."
            findings.append(Finding("second-store", "error", str(self.directory), None, message))
        if has_pending_purge(store_directory):
            message = (
                "still holds redacted text. Close the programs that read it, and run this again."
            )
            findings.append(
                Finding("pending-purge", "warning", self._store.location, None, message)
            )
        return findings

    def list_limitations(self) -> list[str]:
        return []

    def get_local_folder(self, link: ChangeSourceRef) -> Path | None:
        return self.root / link.path if self.has_folder(link) else None

    def create_copy_directory(self) -> Path:
        """Return `directory`, and create it if it has been deleted. Raise `OSError` on failure."""
        return create_copy_directory(self.root)

    def get_signing_key_file(self) -> Path:
        if self.nesting_conflict:
            raise SigningKeyError(self.nesting_conflict)
        pin = self.read_current_pin()
        if pin is None or pin.key_file is None:
            raise SigningKeyError(
                f"No owner key file is known here for {self.root}. Check MISSIONDECK_HOME, "
                "or run: missiondeck join --key FILE"
            )
        return find_key_file(pin.key, pin.key_file) or pin.key_file

    def get_connection_url(self) -> str:
        return self.store_url or f"sqlite:///{self.store_directory / DATABASE_NAME}"

    def open_replay(self, mission_id: str) -> WorkspaceReplay:
        return WorkspaceReplay(self, mission_id)

    def open_change_monitor(self) -> ChangeMonitor:
        return self._store.open_change_monitor()

    def _write_migration_backup(self, queries: Queries, settings: migrations.StoreSettings) -> None:
        backup_path = (
            self.store_directory / BACKUPS_DIRECTORY_NAME / f"format-{settings.format_version}.zip"
        )
        try:
            backup_path.parent.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise StoreError(
                f"{self._store.location} needs a migration, but {backup_path.parent} cannot be "
                f"created for its backup: {error.strerror}. Check the permissions."
            ) from error
        with create_archive(backup_path, settings) as archive:
            archive.write_tables(queries)
            # No folder paths: the older records may not parse. The pin preserves the host id.
            archive.write_blobs_and_manifest(self.blobs, self.host_id)

    def _drop_forged_change_request(self, queries: Queries, mission: Mission) -> Mission:
        """Drop an unsigned change request, because a review collapses the files that it lists."""
        if mission.change_request is None or ids.get_parent_id(mission.id):
            return mission
        accepted = queries.get_command(self.organization.owner.id, mission.change_request.action_id)
        if accepted and is_signed_change_request(mission, accepted.command, self.owner_keys):
            return mission
        return copy.replace(mission, change_request=None)

    def _verify_approval(
        self, state: DomainState, mission: Mission
    ) -> tuple[ApprovalStatus | None, PublicKey | None]:
        """Return the status of the Mission's Approval, and the key that signed it."""
        if mission.state != "approved" and mission.approval is None:
            return None, None
        if ids.get_parent_id(mission.id):
            approver = state.get_record(AgentRecord, ids.NO_GROUP, mission.owner.id)
            keyring, is_trusted = approver and Keyring.from_key(approver.public_key), True
        else:
            keyring, is_trusted = self.owner_keys, self.has_trusted_key
        key = find_approval_signer(mission, keyring) if keyring else None
        if key is None or mission.state != "approved":
            return "forged", None
        return "verified" if is_trusted else "unverified", key


class WorkspaceReplay:
    """A `MissionReplay` that starts at the nearest snapshot, and reads only as far as needed."""

    def __init__(self, workspace: Workspace, mission_id: str) -> None:
        self._workspace = workspace
        self._mission_id = mission_id
        self._replay = EventReplay()
        self._lock = Lock()

    @property
    def replayed_count(self) -> int:
        return len(self._replay)

    def get_view_at(self, sequence: int) -> MissionView:
        with self._lock:
            if not self._replay.start_sequence < sequence <= self.replayed_count:
                self._seek_snapshot(sequence)
            for after in range(self.replayed_count, sequence, _REPLAY_BATCH_SIZE):
                limit = min(_REPLAY_BATCH_SIZE, sequence - after)
                self._replay.apply_events(
                    self._workspace.list_events(self._mission_id, after, limit)
                )
            return self._replay.get_view_at(sequence, self._read_text)

    def _seek_snapshot(self, sequence: int) -> None:
        """Restart from the last snapshot before `sequence`, unless the replay is nearer."""
        group_id = ids.get_group_id(self._mission_id)
        with self._workspace.verifier.checkpoint.begin_read() as checkpoint:
            start_sequence = find_snapshot_sequence(checkpoint, group_id, sequence)
            if not start_sequence <= self.replayed_count < sequence:
                records = read_snapshot_records(checkpoint, group_id, start_sequence)
                self._replay = EventReplay((), start_sequence, records)

    def _read_text(self, content_hash: str) -> str | None:
        with self._workspace.store.begin_read() as queries:
            return read_verified_text(queries, content_hash)


def _read_update_time(queries: Queries, mission: Mission, last_sequence: int) -> str:
    """Return the last Event's time. If it is damaged, fall back so that the Mission still shows."""
    try:
        return timestamps.normalize_timestamp(
            queries.list_events(mission.group_id, last_sequence - 1, 1)[0]["occurredAt"]
        )
    except StoreUnavailableError:
        raise
    except StoreError, IndexError, ValueError, OverflowError:
        return mission.state_changed_at


def open_store(directory: StoreDirectory, url: str | None) -> Store:
    """Return the store at `url`, or else in `directory`. It connects on first use."""
    if url is not None:
        return PostgresStore(url)
    if reason := find_read_only_reason(directory.path):
        return ReadOnlySqliteStore(directory, reason)
    return SqliteStore(directory)


def _find_store_directory(root: Path) -> Path | None:
    directory = locate_workspace(root).store_directory
    return directory if has_store(directory) else None


def _require_pinned_store(path: Path, url: str | None, pin: PinnedKey | None) -> None:
    # `url` is never quoted: an agent may have written it to get it pasted into `join`.
    if pin is None and url is not None:
        raise MissiondeckError(
            f"{path} names a shared store that has not been joined from here. Check "
            "MISSIONDECK_HOME, or run: missiondeck join URL --owner-key PUBFILE"
        )
    if pin and pin.store_url != url:
        raise MissiondeckError(
            f"{path} has been changed to name another store, so it was not opened. "
            f'Set its "store" back to {pin.store_url or "null"}.'
        )
