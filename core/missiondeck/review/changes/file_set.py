"""The change source for files that were submitted as Artifacts. Every Mission has one."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from missiondeck.common.filesystem import StrPath, open_regular_file
from missiondeck.review.changes.source import VerificationError
from missiondeck.review.checks.model import Cause, Check, build_hard_check
from missiondeck.text import format_count
lazy from missiondeck.missions.interfaces import MissionOwner
lazy from missiondeck.missions.protocol.documents import Approval
lazy from missiondeck.missions.protocol.references import ArtifactRef
lazy from missiondeck.missions.storage.blobs import find_blob_defect
lazy from missiondeck.review.changes.comparison import (
    FileChange,
    compare_artifacts,
    list_added_files,
    read_stored_version,
)
lazy from missiondeck.review.changes.model import ChangeSet
lazy from missiondeck.review.checks.project import check_project_files
lazy from missiondeck.review.scope import ReviewScope


@dataclass(frozen=True)
class FileSetSource:
    """A `ChangeSource` whose content is in the blob store."""

    scope: ReviewScope

    @classmethod
    def discover(cls, scope: ReviewScope) -> Self:
        return cls(scope)

    def select_snapshot(self, artifacts: Sequence[ArtifactRef]) -> list[ArtifactRef]:
        return list(artifacts)

    def diff_snapshots(
        self, before: Sequence[ArtifactRef], after: Sequence[ArtifactRef]
    ) -> list[FileChange]:
        return compare_artifacts(before, after)

    def list_changes(self, snapshot: Sequence[ArtifactRef]) -> ChangeSet:
        return ChangeSet("", list_added_files(self.scope.source.blobs, snapshot))

    def read_version(self, content_hash: str) -> bytes | None:
        return read_stored_version(self.scope.source.blobs, content_hash)

    def detect_drift(self) -> list[Check]:
        """Rehash every blob that would be signed, including those captured by other sources."""
        artifacts, defect = self.scope.artifacts, self.scope.record_defect
        causes = [Cause(defect.text, "artifact", defect.record_hash)] if defect else []
        for artifact in artifacts:
            if defect and defect.record_hash == artifact.hash:
                continue
            if blob_defect := find_blob_defect(self.scope.source.blobs, artifact.hash):
                causes.append(Cause(f"{artifact.name} {blob_defect}", "artifact", artifact.hash))
        file_count = format_count(len(artifacts), "file")
        go_detail = f"{file_count}, hashes match" if artifacts else "none yet"
        workspace = self.scope.source.workspace
        project_checks = check_project_files(workspace, self.scope) if workspace else ()
        return [build_hard_check("artifacts", causes, go_detail), *project_checks]

    def can_request_changes(self) -> bool:
        return True

    def request_changes(self, owner: MissionOwner, revision: int, feedback: str) -> None:
        owner.request_changes(self.scope.view.mission.id, revision, feedback)

    @classmethod
    def can_verify(cls, path: StrPath) -> bool:
        return True

    @classmethod
    def verify_content(cls, approval: Approval, path: StrPath) -> int:
        """Verify the contents of the file at `path`. An Approval does not list file names."""
        descriptor, _ = open_regular_file(path)
        with open(descriptor, "rb") as stream:
            content_hash = f"sha256:{hashlib.file_digest(stream, 'sha256').hexdigest()}"
        if content_hash not in approval.artifact_hashes:
            raise VerificationError(
                f"{path} is not what was signed: the Approval does not list {content_hash}."
            )
        return 1
