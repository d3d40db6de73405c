"""The signed tag of an approved commit. The store keeps a copy, for every checkout."""

from missiondeck.bridge.git.packages import load_package, open_project
from missiondeck.common import timestamps
from missiondeck.crypto.canonical_json import JsonObject, canonicalize_json
from missiondeck.crypto.keys import PrivateKey
from missiondeck.git.manifest import GitManifest
from missiondeck.git.repository import Identity, ProjectRepository
from missiondeck.git.tags import TAG_PREFIX, build_tag, parse_tag, write_tag
from missiondeck.missions.protocol import ids
from missiondeck.missions.workspace import Workspace


def get_tag_name(mission_id: str) -> str:
    return TAG_PREFIX + ids.get_tag(mission_id)


def sign_tag(
    workspace: Workspace,
    key: PrivateKey,
    mission_id: str,
    manifest: GitManifest,
    approval: JsonObject,
) -> None:
    """Sign and store the tag for `approval`. Signing it again gives the same bytes."""
    repository = ProjectRepository.find(workspace.root)
    owner_name = ids.shorten_id(approval["approver"]["id"])
    identity = repository.identity if repository else Identity(owner_name, "owner@localhost")
    tagger = identity.format_signature(int(timestamps.to_unix_seconds(approval["occurredAt"])))
    name = get_tag_name(mission_id)
    content = build_tag(name, tagger, manifest, canonicalize_json(approval), key)
    with workspace.store.begin_write(ids.get_root_tag(mission_id)) as queries:
        queries.put_note(_get_topic(mission_id), name, content.decode())


def restore_tag(workspace: Workspace, mission_id: str) -> bool:
    """Write the stored tag to this checkout's repository if it lacks one. Return if it did."""
    name, repository = get_tag_name(mission_id), ProjectRepository.find(workspace.root)
    content = read_stored_tag(workspace, mission_id)
    if content is None or repository is None or repository.has_tag(name, content):
        return False
    tag = parse_tag(content)
    if tag.manifest.base and not repository.find_commit(tag.manifest.base):
        return False  # A tag whose history is missing would corrupt the repository.
    with open_project(workspace.root) as private:
        load_package(workspace.blobs, private, tag.manifest)
        write_tag(private, content)
    return True


def read_stored_tag(workspace: Workspace, mission_id: str) -> bytes | None:
    """Return the stored tag of `mission_id`, if one of the owner's keys signed it."""
    with workspace.store.begin_read() as queries:
        text = queries.list_notes(_get_topic(mission_id)).get(get_tag_name(mission_id))
    if not isinstance(text, str):
        return None
    tag = parse_tag(content := text.encode())
    is_trusted = tag.signer in workspace.owner_keys
    return content if is_trusted and tag.name == get_tag_name(mission_id) else None


def _get_topic(mission_id: str) -> str:
    return f"git-tag:{ids.get_tag(mission_id)}"
