"""Comparing a checkout's files with the change that an Approval signed, offline."""

from pathlib import Path

from missiondeck.common.filesystem import StrPath
from missiondeck.crypto.hashing import compute_digest
from missiondeck.git.paths import format_path_list
from missiondeck.git.private import open_private_repository
from missiondeck.git.process import GitError
from missiondeck.git.repository import ProjectRepository
from missiondeck.git.snapshot import snapshot_paths
from missiondeck.git.tags import TAG_PREFIX, iter_tag_objects, parse_tag
from missiondeck.missions.protocol import ids
from missiondeck.missions.protocol.documents import Approval
from missiondeck.review.changes.source import VerificationError


def compare_commit(approval: Approval, directory: StrPath) -> set[Path] | None:
    """Raise `VerificationError` unless each path that the signed commit changes is as signed.

    Return those paths, or None if the repository at `directory` lacks the Approval's tag.
    """
    if (repository := ProjectRepository.find(directory)) is None:
        return None
    name, work_tree = TAG_PREFIX + ids.get_tag(approval.mission_id), repository.location.work_tree
    with open_private_repository(repository) as private:
        if (content := dict(iter_tag_objects(private)).get(name)) is None:
            return None
        manifest = parse_tag(content).manifest
        if compute_digest(manifest.to_bytes()) not in approval.artifact_hashes:
            raise GitError(f"The tag {name} is not that of this Approval. Fetch it again.")
        changes = private.list_changes(private.get_tree(manifest.base), manifest.tree)
        paths = {path for change in changes for path in (change.path, change.old_path) if path}
        tree = snapshot_paths(private, work_tree, manifest.tree, paths)
        if differing := [change.path for change in private.list_changes(manifest.tree, tree)]:
            raise VerificationError(
                f"{directory} is not what was signed: {format_path_list(differing)} differs."
            )
    return {work_tree / path.decode(errors="surrogateescape") for path in paths}
