"""The change source for a git commit, which is read from its manifest and pack alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from missiondeck.common.filesystem import StrPath
from missiondeck.errors import MissiondeckError
from missiondeck.git.discovery import find_git_location
from missiondeck.missions.protocol import ids
from missiondeck.review.changes.source import ChangeSource, VerificationError
from missiondeck.review.checks.model import Cause, Check, build_hard_check
lazy from missiondeck.bridge.git.integration import is_generated_type
lazy from missiondeck.bridge.git.packages import find_manifest_artifact, read_verified_manifest
lazy from missiondeck.git.manifest import MANIFEST_MEDIA_TYPE, GitManifest
lazy from missiondeck.missions.interfaces import MissionOwner
lazy from missiondeck.missions.protocol.documents import Approval
lazy from missiondeck.missions.protocol.references import ArtifactRef
lazy from missiondeck.missions.workspace import Workspace
lazy from missiondeck.review.changes.comparison import FileChange, compare_artifacts
lazy from missiondeck.review.changes.git_files import CommitFiles
lazy from missiondeck.review.changes.model import ChangeSet
lazy from missiondeck.review.checks.git import check_branch, check_commit, check_executed_checks
lazy from missiondeck.review.scope import ReviewScope


@dataclass(frozen=True)
class GitCommitSource:
    """A `ChangeSource` for a Mission that has a base commit."""

    workspace: Workspace
    scope: ReviewScope

    @classmethod
    def discover(cls, scope: ReviewScope) -> Self | None:
        mission, workspace = scope.view.mission, scope.source.workspace
        return cls(workspace, scope) if workspace and (mission.git or mission.checks) else None

    @cached_property
    def manifest_artifact(self) -> ArtifactRef | None:
        """The manifest of the commit under review. A Mission may also submit no commit."""
        return self._select_manifest(self.scope.artifacts)

    @cached_property
    def manifest(self) -> GitManifest | None:
        """None also if the manifest is invalid, which `detect_drift` reports."""
        try:
            return self._read_manifest(self.scope.artifacts)
        except MissiondeckError:
            return None

    def select_snapshot(self, artifacts: Sequence[ArtifactRef]) -> list[ArtifactRef]:
        """Select the generated Artifacts, and the files that were handed in for the commit."""
        try:
            manifest = self._read_manifest(artifacts)
        except MissiondeckError:
            return []
        if manifest is None:
            return []
        committed_paths = self._list_project_paths(manifest)
        return [
            ref
            for ref in artifacts
            if is_generated_type(ref.media_type) or (ref.name, ref.hash) in committed_paths
        ]

    def diff_snapshots(
        self, before: Sequence[ArtifactRef], after: Sequence[ArtifactRef]
    ) -> list[FileChange]:
        return compare_artifacts(self._list_file_refs(before), self._list_file_refs(after))

    def list_changes(self, snapshot: Sequence[ArtifactRef]) -> ChangeSet:
        mission, manifest = self.scope.view.mission, self._read_manifest(snapshot)
        label = (mission.git and mission.git.target) or ""
        if manifest is None:
            return ChangeSet(label, [])
        return ChangeSet(label, CommitFiles(self.workspace.blobs, manifest).list_files(mission))

    def read_version(self, content_hash: str) -> bytes | None:
        """Search the commits of the Mission's integrations, newest first."""
        for item in reversed(self.scope.view.work_items):
            try:
                manifest = self._read_manifest(item.artifacts)
                files = manifest and CommitFiles(self.workspace.blobs, manifest)
                if files and (entry := files.find_entry(content_hash)):
                    return files.read_content(entry)
            except MissiondeckError:
                continue
        return None

    def detect_drift(self) -> Iterator[Check]:
        mission = self.scope.view.mission
        if mission.submission is None:
            yield from check_executed_checks(self.workspace, self.scope, None)
            return
        try:
            manifest = self._read_manifest(self.scope.artifacts)
        except MissiondeckError as error:
            yield build_hard_check("commit", [Cause(str(error), "mission", mission.id)])
            return
        yield from check_commit(self.workspace, self.scope, manifest, self.manifest_artifact)
        yield from check_branch(self.workspace, mission)
        yield from check_executed_checks(self.workspace, self.scope, manifest)

    def can_request_changes(self) -> bool:
        return False

    def request_changes(self, owner: MissionOwner, revision: int, feedback: str) -> None:
        owner.request_changes(self.scope.view.mission.id, revision, feedback)

    @classmethod
    def can_verify(cls, path: StrPath) -> bool:
        return False  # `review.landings` verifies commits.

    @classmethod
    def verify_content(cls, approval: Approval, path: StrPath) -> int:
        raise VerificationError(f"{path} is a directory. Verify its commits with --range.")

    def _select_manifest(self, artifacts: Sequence[ArtifactRef]) -> ArtifactRef | None:
        """Return the manifest that this Mission's own integration published."""
        mission_id = self.scope.view.mission.id
        return find_manifest_artifact(
            ref
            for ref in artifacts
            if ref.producer == ids.CHECK_RUNNER_ID
            and ids.get_mission_id(ref.work_id or "") == mission_id
        )

    def _read_manifest(self, artifacts: Sequence[ArtifactRef]) -> GitManifest | None:
        if (ref := self._select_manifest(artifacts)) is None:
            return None
        if ref.hash not in self._manifests:
            self._manifests[ref.hash] = read_verified_manifest(self.workspace.blobs, ref.hash)
        return self._manifests[ref.hash]

    @cached_property
    def _manifests(self) -> dict[str, GitManifest]:
        return {}

    def _list_project_paths(self, manifest: GitManifest) -> set[tuple[str, str | None]]:
        """Return each new version's hash with its path, which is relative to the workspace."""
        location = find_git_location(self.workspace.root)
        parts = self.workspace.root.relative_to(location.work_tree).parts if location else ()
        prefix = "".join(f"{part}/" for part in parts)
        return {
            (change.path.removeprefix(prefix), change.after.content_hash)
            for change in manifest.changes
            if change.after
        }

    def _list_file_refs(self, snapshot: Sequence[ArtifactRef]) -> list[ArtifactRef]:
        """Return a reference for each changed path. Its hash stands for the path's new state."""
        manifest = self._read_manifest(snapshot)
        return [
            ArtifactRef(
                name=change.path,
                hash=(change.after and (change.after.content_hash or change.after.object_id)) or "",
                media_type=MANIFEST_MEDIA_TYPE,
            )
            for change in (manifest.changes if manifest else ())
        ]


def find_reviewed_manifest(change_sources: Sequence[ChangeSource]) -> GitManifest | None:
    """Return the manifest of the commit under review, if there is a valid one."""
    manifests = (
        source.manifest for source in change_sources if isinstance(source, GitCommitSource)
    )
    return next(manifests, None)
