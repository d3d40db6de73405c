"""Storing git packages as Artifacts, and loading them again."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from missiondeck.common.app_dirs import get_data_directory
from missiondeck.common.filesystem import MAX_LOG_BYTES
from missiondeck.crypto.hashing import compute_digest
from missiondeck.git.manifest import (
    MANIFEST_MEDIA_TYPE,
    MANIFEST_NAME,
    PACK_MEDIA_TYPE,
    PACK_NAME,
    BranchHistory,
    GitManifest,
)
from missiondeck.git.package import create_package, verify_package
from missiondeck.git.private import PrivateRepository, open_private_repository
from missiondeck.git.repository import ProjectRepository
from missiondeck.missions.protocol.references import ArtifactRef
from missiondeck.missions.storage.blobs import read_verified_blob
from missiondeck.missions.storage.interface import BlobStore


class StoredFile(NamedTuple):
    """A blob that is ready to be published as an Artifact."""

    name: str
    media_type: str
    # Its hash and size.
    blob: tuple[str, int]


@contextmanager
def open_project(directory: Path) -> Iterator[PrivateRepository]:
    """Yield a private repository for the git project that contains `directory`."""
    with open_private_repository(ProjectRepository.require(directory)) as private:
        yield private


def store_package(
    blobs: BlobStore,
    private: PrivateRepository,
    commit: str,
    history: BranchHistory | None = None,
    extra_object_ids: Iterable[str] = (),
) -> list[StoredFile]:
    """Store the manifest and the pack of `commit`."""
    with create_package(private, commit, history, extra_object_ids) as package:
        pack_blob = blobs.put_blob(package.pack)
    manifest_blob = blobs.put_blob(BytesIO(package.manifest.to_bytes()))
    record_local_result("package", manifest_blob[0])
    return [
        StoredFile(MANIFEST_NAME, MANIFEST_MEDIA_TYPE, manifest_blob),
        StoredFile(PACK_NAME, PACK_MEDIA_TYPE, pack_blob),
    ]


def find_manifest_artifact(artifacts: Iterable[ArtifactRef]) -> ArtifactRef | None:
    """Return the first manifest in `artifacts`. A result lists carried-over Artifacts last."""
    return next((ref for ref in artifacts if ref.media_type == MANIFEST_MEDIA_TYPE), None)


def read_manifest(blobs: BlobStore, manifest_hash: str) -> GitManifest:
    return GitManifest.from_bytes(read_verified_blob(blobs, manifest_hash, MAX_LOG_BYTES))


def read_verified_manifest(blobs: BlobStore, manifest_hash: str) -> GitManifest:
    """Return a manifest, once this host has confirmed that it describes its commit."""
    manifest = read_manifest(blobs, manifest_hash)
    if not has_local_result("package", manifest_hash):
        with blobs.open_blob(manifest.pack_hash) as pack:
            verify_package(manifest, pack)
        record_local_result("package", manifest_hash)
    return manifest


def load_package(blobs: BlobStore, private: PrivateRepository, manifest: GitManifest) -> None:
    """Make the commit of `manifest` available in `private`."""
    with blobs.open_blob(manifest.pack_hash) as pack:
        private.load_pack(pack)


def record_local_result(*key: str) -> None:
    """Remember that this host computed a result itself. The store cannot vouch for that."""
    path = _get_result_path(key)
    with suppress(OSError):  # The result is then computed again.
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch()


def has_local_result(*key: str) -> bool:
    return _get_result_path(key).exists()


def _get_result_path(key: tuple[str, ...]) -> Path:
    digest = compute_digest(ascii(key).encode()).removeprefix("sha256:")
    return get_data_directory() / "results" / digest
