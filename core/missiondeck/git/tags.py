"""Signed tags that carry an Approval with the repository. Their text is a format."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from missiondeck.crypto import sshsig
from missiondeck.crypto.keys import PrivateKey, PublicKey
from missiondeck.git.manifest import GitManifest
from missiondeck.git.private import PrivateRepository
from missiondeck.git.process import GitError

TAG_PREFIX = "missiondeck/"

_SUBJECT = "missiondeck approval v1"
_NAMESPACE = b"git"
_NO_BASE = "none"
_TAG = re.compile(
    rb"(?P<signed>object (?P<commit>\w+)\ntype commit\ntag (?P<name>[!-~]+)\ntagger [^\n]*\n\n"
    + _SUBJECT.encode()
    + rb"\n\nbase (?P<base>\w+)\ntree (?P<tree>\w+)\n"
    rb"approval (?P<approval>[^\n]+)\nmanifest (?P<manifest>[^\n]+)\n)(?P<signature>.*)",
    re.DOTALL,
)


class ApprovalTag(NamedTuple):
    """A well-formed tag. The caller decides whether to trust `signer`, and checks `approval`."""

    # From the signed text, because a tag object can be stored under any ref name.
    name: str
    signer: PublicKey
    approval: bytes
    manifest: GitManifest


def build_tag(
    name: str, tagger: str, manifest: GitManifest, approval: bytes, key: PrivateKey
) -> bytes:
    """Return a tag object signed by `key`. `approval` is JSON on one line."""
    lines = [
        f"object {manifest.commit}",
        "type commit",
        f"tag {name}",
        f"tagger {tagger}",
        "",
        _SUBJECT,
        "",
        f"base {manifest.base or _NO_BASE}",
        f"tree {manifest.tree}",
        f"approval {approval.decode()}",
        f"manifest {manifest.to_bytes().decode()}",
        "",
    ]
    content = "\n".join(lines).encode(errors="replace")
    return content + sshsig.sign_message(content, key, _NAMESPACE)


def parse_tag(content: bytes) -> ApprovalTag:
    """Parse a tag object. Raise `GitError` if it is malformed or its signature is invalid."""
    if not (match := _TAG.fullmatch(content)):
        raise GitError(f"The tag does not have the format '{_SUBJECT}'.")
    name = match["name"].decode()
    if not (signer := sshsig.find_signer(match["signed"], match["signature"], _NAMESPACE)):
        raise GitError(f"The signature of tag {name} does not match its text.")
    manifest = GitManifest.from_bytes(match["manifest"])
    stated = tuple(match[group].decode() for group in ("commit", "base", "tree"))
    if stated != (manifest.commit, manifest.base or _NO_BASE, manifest.tree):
        raise GitError(f"Tag {name} names another commit, base or tree than its manifest.")
    return ApprovalTag(name, signer, match["approval"], manifest)


def write_tag(private: PrivateRepository, content: bytes) -> None:
    """Store the tag `content` and its commit, which `private` must have, in the project."""
    tag = parse_tag(content)
    ref, tag_id = f"refs/tags/{tag.name}", private.write_object("tag", content)
    if (existing_id := private.project.find_object(ref)) != tag_id:
        private.export_objects(tag_id, filter(None, [tag.manifest.base]))
        private.project.update_ref(ref, tag_id, existing_id, "missiondeck approve")


def iter_tag_objects(private: PrivateRepository) -> Iterator[tuple[str, bytes]]:
    """Yield the ref name and content of each of the project's tags that claims an Approval."""
    fields = "%(objecttype) %(objectname) %(refname) %(contents:subject)"
    listing = private.project.git.read_text("for-each-ref", f"--format={fields}", "refs/tags")
    refs = {
        parts[1]: parts[2].removeprefix("refs/tags/")
        for parts in (line.split(" ", 3) for line in listing.split("\n"))
        if parts[0] == "tag" and parts[3:] == [_SUBJECT]
    }
    for object_id, content in private.iter_objects(refs):
        yield refs[object_id], content
