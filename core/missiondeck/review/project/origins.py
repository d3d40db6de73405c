"""Where each submitted file was read, which its Artifact does not record."""

from pathlib import Path
from typing import NamedTuple

from missiondeck.missions.protocol.references import StoredModel
from missiondeck.missions.workspace import Workspace


class OriginKey(NamedTuple):
    content_hash: str
    path: str


class FileOrigin(StoredModel):
    key: OriginKey
    host: str
    # The linked worktree that held the file, or None for the checkout itself, which may move.
    worktree: str | None = None
    read_at: str
    # Whether it was passed only as `proof`, and not as part of the result.
    is_proof: bool = False


def build_origin(
    workspace: Workspace, key: OriginKey, real_path: Path, *, is_proof: bool
) -> FileOrigin:
    """Record that the file `key` was read from `real_path`."""
    directory = real_path.parents[key.path.count("/")]
    return FileOrigin(
        key=key,
        host=workspace.host_id,
        worktree=None if directory == workspace.root else str(directory),
        read_at=workspace.now(),
        is_proof=is_proof,
    )
