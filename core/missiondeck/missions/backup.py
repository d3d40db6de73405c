"""Exporting a workspace to an archive and importing one: backups, and moves between stores."""

import logging
import os
from pathlib import Path

from missiondeck.common.filesystem import StrPath, open_regular_file
from missiondeck.crypto.trusted_keys import read_pin
from missiondeck.errors import MissiondeckError
from missiondeck.missions.domain.records import Mission, WorkItem
from missiondeck.missions.errors import StoreError
from missiondeck.missions.owner_key import SigningKeyError
from missiondeck.missions.protocol.references import ChangeSourceRef
from missiondeck.missions.service.organization import Organization
from missiondeck.missions.setup import (
    OwnerKey,
    create_workspace,
    require_key_outside_project,
    require_no_workspace,
)
from missiondeck.missions.storage import migrations
from missiondeck.missions.storage.archive import ArchiveReader, ArchiveSummary, create_archive
from missiondeck.missions.storage.queries import Queries
from missiondeck.missions.workspace import Workspace

logger = logging.getLogger(__name__)


def export_workspace(workspace: Workspace, path: StrPath) -> ArchiveSummary:
    """Write a consistent snapshot of `workspace` to the new file `path`. Writers may continue."""
    if os.path.lexists(path):
        raise MissiondeckError(f"{path} already exists. Choose another name, or delete it first.")
    store = workspace.store
    with store.begin_read() as queries:
        settings = migrations.STORE_FORMAT.read_settings(queries, store.location)
    with create_archive(Path(path), settings) as archive:
        with store.begin_read() as queries:
            archive.write_tables(queries)
            folder_paths = _list_folder_paths(queries, workspace.host_id)
        return archive.write_blobs_and_manifest(store.blobs, workspace.host_id, folder_paths)


def import_workspace(
    root: StrPath, path: StrPath, *, key: OwnerKey | None = None, store: str | None = None
) -> ArchiveSummary:
    """Create a workspace at `root` from the archive `path`, migrating an older format.

    `store` is the URL of a PostgreSQL database. Without `key`, the owner's key must be pinned.
    """
    root = Path(root).resolve()
    require_no_workspace(root, store)
    require_key_outside_project(root, key.unlocked_file if key else None)
    with open(open_regular_file(path)[0], "rb") as stream:
        archive = ArchiveReader(stream, path)
        manifest = archive.manifest
        organization = Organization.from_settings(manifest.settings)
        has_folders = any(os.path.isdir(root / folder) for folder in manifest.folder_paths)
        with create_workspace(
            root,
            organization,
            key or _read_pinned_key(root, organization),
            store,
            host_id=manifest.host_id if has_folders else None,
            format_version=manifest.format_version,
        ) as new_store:
            return archive.load_into(new_store)


def _list_folder_paths(queries: Queries, host_id: str) -> list[str]:
    """Return the paths of the ACP folders that belong to the checkout `host_id`."""
    links: list[ChangeSourceRef | None] = []
    try:
        links += (mission.change_source for mission in queries.list_records(Mission, None))
        links += (item.change_source for item in queries.list_records(WorkItem, None))
    except StoreError as error:  # A damaged record must not prevent a backup.
        logger.info("The archive's list of ACP folders is incomplete: %s", error)
    return sorted({link.path for link in links if link and link.host == host_id})


def _read_pinned_key(root: Path, organization: Organization) -> OwnerKey:
    if pin := read_pin(root) or read_pin(organization.id):
        return OwnerKey(pin.key)
    raise SigningKeyError(
        f"No owner key is pinned here for {organization.id}, and the key in an archive is not "
        "trusted. Specify it with --owner-key PUBFILE, or with --key FILE to sign as well."
    )
