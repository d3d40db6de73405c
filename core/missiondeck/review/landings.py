"""Verifying offline that a range of commits consists of approved changes."""

from typing import NamedTuple

from missiondeck.common.filesystem import StrPath
from missiondeck.crypto.hashing import compute_digest
from missiondeck.crypto.keyring import Keyring
from missiondeck.errors import MissiondeckError
from missiondeck.git.landings import Landing, list_first_parent_commits, match_landings
from missiondeck.git.private import PrivateRepository, open_private_repository
from missiondeck.git.process import GitError
from missiondeck.git.repository import ProjectRepository
from missiondeck.git.tags import TAG_PREFIX, ApprovalTag, iter_tag_objects, parse_tag
from missiondeck.missions.protocol import ids
from missiondeck.review.changes.source import VerificationError
from missiondeck.review.verify import verify_approval_content


class RangeVerification(NamedTuple):
    # Oldest first.
    landings: list[Landing]
    trusted_tag_count: int
    # Why each of the other tags does not count.
    rejected_tags: list[str]
    is_shallow: bool

    @property
    def is_covered(self) -> bool:
        return all(landing.verdict != "uncovered" for landing in self.landings)


def verify_range(directory: StrPath, commit_range: str, owner_keys: Keyring) -> RangeVerification:
    """Match each first-parent commit of `commit_range`, as `A..B`, with a tag by `owner_keys`.

    An empty or all-zero `A`, as CI reports for a new branch, means the whole history.
    """
    start_ref, separator, end_ref = commit_range.partition("..")
    if not separator or end_ref.startswith("."):
        raise GitError(f"'{commit_range}' is not a range of the form A..B, such as main~1..main.")
    repository = ProjectRepository.require(directory)
    start = repository.require_commit(start_ref) if start_ref.strip("0") else None
    end = repository.require_commit(end_ref or "HEAD")
    tags, rejected_tags = [], []
    with open_private_repository(repository) as private:
        for ref_name, content in iter_tag_objects(private):
            try:
                tags.append(_verify_tag(private, content, owner_keys))
            except MissiondeckError as error:
                rejected_tags.append(f"{ref_name}: {error}")
        commits = list_first_parent_commits(private, start, end)
        if start and not commits and start != end:
            # A rewound branch has lost commits, which no Approval covers.
            raise VerificationError(
                f"{end_ref or 'HEAD'} is an ancestor of {start_ref}, so the range is reversed or "
                "the branch was rewound."
            )
        landings = list(match_landings(private, commits, tags))
    return RangeVerification(landings, len(tags), rejected_tags, repository.is_shallow)


def _verify_tag(private: PrivateRepository, content: bytes, owner_keys: Keyring) -> ApprovalTag:
    tag = parse_tag(content)
    if tag.signer not in owner_keys:
        raise VerificationError(f"It is signed by {tag.signer.fingerprint}, which is not given.")
    approval = verify_approval_content(tag.approval, "its Approval", owner_keys)
    if compute_digest(tag.manifest.to_bytes()) not in approval.artifact_hashes:
        raise VerificationError(
            f"Its Approval does not cover the manifest of commit {tag.manifest.commit[:12]}."
        )
    if tag.name != TAG_PREFIX + ids.get_tag(approval.mission_id):
        raise VerificationError(f"Its Approval is that of another Mission, {approval.mission_id}.")
    return tag
