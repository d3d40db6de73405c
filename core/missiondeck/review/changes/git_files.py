"""The changed files of a submitted commit, with lazy access to their content."""

from threading import Lock

from missiondeck.common.filesystem import MAX_DOCUMENT_BYTES, MEGABYTE
from missiondeck.crypto.hashing import compute_digest
from missiondeck.errors import MissiondeckError
from missiondeck.git.manifest import FileEntry, GitManifest
from missiondeck.git.package import read_blobs
from missiondeck.git.path_kinds import classify_path
from missiondeck.missions.domain.records import Mission
from missiondeck.missions.storage.interface import BlobStore
from missiondeck.review.changes.model import ChangedFile, FileVersion

# Opening a pack costs far more than reading from it, so neighbouring files are read together.
_MAX_BATCH_BYTES = 32 * MEGABYTE


class CommitFiles:
    def __init__(self, blobs: BlobStore, manifest: GitManifest) -> None:
        self._blobs, self._manifest = blobs, manifest
        self._entries = [
            entry for change in manifest.changes for entry in (change.before, change.after) if entry
        ]
        self._contents: dict[str, bytes] = {}
        self._lock = Lock()

    def list_files(self, mission: Mission) -> list[ChangedFile]:
        commands = [check.command for check in mission.checks]
        return [
            ChangedFile(
                change.path,
                change.status,
                self._describe_entry(change.before) if change.before else None,
                self._describe_entry(change.after) if change.after else None,
                change.old_path,
                classify_path(change.old_path or "", commands)
                or classify_path(change.path, commands),
            )
            for change in self._manifest.changes
        ]

    def find_entry(self, content_hash: str) -> FileEntry | None:
        return next((entry for entry in self._entries if entry.content_hash == content_hash), None)

    def read_content(self, entry: FileEntry) -> bytes:
        """Return the bytes of `entry`, checked against its SHA-256 hash."""
        if entry.content_hash is None:
            return entry.object_id.encode()
        if (entry.size or 0) > MAX_DOCUMENT_BYTES:
            raise MissiondeckError(
                f"This file is larger than the limit of {MAX_DOCUMENT_BYTES // MEGABYTE} MB, so it "
                f"is not shown. Its hash is {entry.content_hash}."
            )
        with self._lock:
            if entry.object_id not in self._contents:
                with self._blobs.open_blob(self._manifest.pack_hash) as pack:
                    self._contents = read_blobs(self._manifest, pack, self._select_batch(entry))
            content = self._contents[entry.object_id]
        if compute_digest(content) != entry.content_hash:
            raise MissiondeckError(f"Object {entry.object_id} differs from the signed manifest.")
        return content

    def _describe_entry(self, entry: FileEntry) -> FileVersion:
        content_hash = entry.content_hash or compute_digest(entry.object_id.encode())
        return FileVersion(content_hash, entry.size, lambda: self.read_content(entry), entry.mode)

    def _select_batch(self, first: FileEntry) -> set[str]:
        index, total_size, object_ids = self._entries.index(first), 0, set()
        for entry in (*self._entries[index:], *reversed(self._entries[:index])):
            if entry.size is not None and entry.size <= MAX_DOCUMENT_BYTES:
                if (total_size := total_size + entry.size) > _MAX_BATCH_BYTES:
                    break
                object_ids.add(entry.object_id)
        return object_ids
