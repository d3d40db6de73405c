"""Pinning an ACP folder: storing its files, and a manifest of their names, as Artifacts."""

from io import BytesIO
from typing import NamedTuple

from missiondeck.acp.collaboration import Collaboration
from missiondeck.acp.constants import CONCLUSION_FILE, READINESS_FILE, REQUIRED_FILES
from missiondeck.acp.files.manifest import build_manifest, list_manifest_files
from missiondeck.acp.validation.conclusion import parse_outcome
from missiondeck.acp.validation.readiness import parse_readiness
from missiondeck.acp.validation.syntax import decode_document
from missiondeck.common.filesystem import StrPath, UnreadableFileError, open_regular_file
from missiondeck.crypto.canonical_json import canonicalize_json
from missiondeck.missions.domain.records import WorkItem
from missiondeck.missions.protocol.references import ChangeSourceRef
from missiondeck.missions.storage.blobs import read_verified_blob
from missiondeck.missions.storage.project_paths import resolve_project_path
from missiondeck.missions.workspace import Workspace

MANIFEST_NAME = "acp-manifest.json"
MANIFEST_TYPE = "application/vnd.missiondeck.acp-manifest+json"

_MAX_CRITERION_LENGTH = 4000


class PinnedConclusion(NamedTuple):
    """The outcome and deferred questions in a pinned snapshot."""

    outcome: str | None
    deferred_questions: tuple[str, ...]


def build_folder_link(workspace: Workspace, folder: StrPath) -> ChangeSourceRef:
    path = resolve_project_path(workspace.root, folder)
    return ChangeSourceRef(path=path.relative_to(workspace.root).as_posix(), host=workspace.host_id)


def require_confined(workspace: Workspace, folder: Collaboration) -> None:
    """Raise `CommandRejectedError` if `folder` refers to a path outside the project."""
    # The declared paths are checked first, so that no outside directory is listed.
    for path in (folder.path, *folder.paths.values()):
        resolve_project_path(workspace.root, path)
    for path in list_manifest_files(folder).values():
        resolve_project_path(workspace.root, path)


def list_gate_texts(folder: Collaboration) -> list[str]:
    """Return the gates of `folder` as the descriptions of Mission criteria."""
    texts = (gate.text.strip()[:_MAX_CRITERION_LENGTH].strip() for gate in folder.gates)
    return [text for text in texts if text]


def compute_file_hashes(folder: Collaboration) -> dict[str, str]:
    return {name: f"sha256:{hex_digest}" for name, hex_digest in build_manifest(folder).items()}


def serialize_manifest(hashes: dict[str, str]) -> bytes:
    return canonicalize_json({"format": "missiondeck.acp_manifest.v1", "files": hashes})


def store_folder_files(workspace: Workspace, folder: Collaboration) -> dict[str, tuple[str, int]]:
    """Store the validated bytes of `folder`. Return each file's hash and size, by name."""
    require_confined(workspace, folder)
    stored = {}
    for name, path in sorted(
        list_manifest_files(folder).items(), key=lambda file: _get_reading_order(file[0])
    ):
        if name in folder.documents:
            stored[name] = workspace.blobs.put_blob(BytesIO(folder.documents[name]))
        else:
            with open(open_regular_file(path, follow_symlinks=False)[0], "rb") as file:
                stored[name] = workspace.blobs.put_blob(file)
    return stored


def get_pinned_hashes(item: WorkItem) -> dict[str, str]:
    return {ref.name: ref.hash for ref in item.artifacts if ref.media_type != MANIFEST_TYPE}


def read_pinned_conclusion(workspace: Workspace, item: WorkItem) -> PinnedConclusion | None:
    """Parse the pinned bytes of `item`. Return None if they are missing or damaged."""
    hashes = get_pinned_hashes(item)
    if CONCLUSION_FILE not in hashes or READINESS_FILE not in hashes:
        return None
    try:
        conclusion, readiness = (
            decode_document(read_verified_blob(workspace.blobs, hashes[name]), "replace")
            for name in (CONCLUSION_FILE, READINESS_FILE)
        )
    except UnreadableFileError:
        return None
    deferred = parse_readiness(readiness).group_by_status()["deferred_nonblocking"]
    return PinnedConclusion(
        parse_outcome(conclusion), tuple(question.text for question in deferred)
    )


def _get_reading_order(name: str) -> int:
    """Return a sort key: deliverables first, then protocol files from conclusion to log."""
    return -REQUIRED_FILES.index(name) if name in REQUIRED_FILES else -len(REQUIRED_FILES)
