"""The files that were handed in for a commit, and that later work changed or deleted."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import takewhile

from missiondeck.bridge.git.packages import find_manifest_artifact, read_manifest
from missiondeck.git.discovery import find_git_location
from missiondeck.git.manifest import MANIFEST_MEDIA_TYPE, PACK_MEDIA_TYPE
from missiondeck.missions.domain.records import WorkItem
from missiondeck.missions.domain.rework import get_project_path
from missiondeck.missions.protocol.references import ArtifactRef
from missiondeck.missions.workspace import Workspace

# The content hash of each changed path, relative to the workspace. None for a deleted file.
type _Versions = dict[str, str | None]


def list_stale_artifacts(
    workspace: Workspace, items: Sequence[WorkItem], inputs: Sequence[WorkItem], manifest_hash: str
) -> set[ArtifactRef]:
    """Return the files of `inputs` of which the commit `manifest_hash` has another version.

    `items` are all WorkItems of the Mission. A file that Evidence cites is never stale.
    """
    files = {ref: get_project_path(ref, item.id) for item in inputs for ref in _iter_files(item)}
    if not files:
        return set()
    location = find_git_location(workspace.root)
    parts = workspace.root.relative_to(location.work_tree).parts if location else ()
    prefix = "".join(f"{part}/" for part in parts)

    @cache
    def read_versions(content_hash: str) -> _Versions:
        changes = read_manifest(workspace.blobs, content_hash).changes
        versions: _Versions = {change.old_path: None for change in changes if change.old_path}
        versions |= {
            change.path: change.after.content_hash if change.after else None for change in changes
        }
        return {
            path.removeprefix(prefix): version
            for path, version in versions.items()
            if path.startswith(prefix)
        }

    committed_paths: set[str] = set()
    # A filter, such as `autocrlf` or LFS, gives a committed file another hash than its Artifact.
    committed_hashes: dict[ArtifactRef, str | None] = {}
    for item in items:
        for artifacts in (item.previous_artifacts or (), item.artifacts):
            if manifest := find_manifest_artifact(artifacts):
                versions = read_versions(manifest.hash)
                committed_paths.update(versions)
                # A result lists its own files before its manifest, and carried-over ones after it.
                for ref in takewhile(manifest.__ne__, artifacts):
                    committed_hashes[ref] = versions.get(ref.name)
    final_versions = read_versions(manifest_hash)
    return {
        ref
        for ref, path in files.items()
        if path in committed_paths
        and final_versions.get(path) != (committed_hashes.get(ref) or ref.hash)
    }


def _iter_files(item: WorkItem) -> Iterator[ArtifactRef]:
    cited_hashes = {
        content_hash
        for evidence in item.evidence
        if evidence.type != "reviewer_assessment"
        for content_hash in evidence.artifact_hashes
    }
    for ref in item.artifacts:
        is_package = ref.media_type in (MANIFEST_MEDIA_TYPE, PACK_MEDIA_TYPE)
        if not is_package and ref.hash not in cited_hashes:
            yield ref
