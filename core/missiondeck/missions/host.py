"""This checkout's host id, and its runs. Neither needs the store, which is slow to import."""

from missiondeck.common.filesystem import StrPath
from missiondeck.crypto.trusted_keys import PinnedKey, read_pin
from missiondeck.missions.storage.workspace_directory import (
    WorkspaceManifest,
    find_workspace,
    read_manifest,
)
lazy from missiondeck.runs.directory import RunDirectory


def get_host_id(pin: PinnedKey | None, manifest: WorkspaceManifest) -> str:
    """Return the id of this checkout among those that share a store."""
    return (pin and pin.host_id) or manifest.host_id


def find_run_directory(start: StrPath = ".") -> RunDirectory | None:
    """Return the runs of the nearest workspace at or above `start`, if there is one."""
    if (location := find_workspace(start)) is None:
        return None
    manifest = read_manifest(location.store_directory)
    return RunDirectory(location.root, get_host_id(read_pin(location.root), manifest))
