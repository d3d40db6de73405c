"""The go/no-go poll, and comparisons between its results."""

from collections.abc import Sequence
from dataclasses import dataclass

from missiondeck.common.filesystem import UnreadableFileError
from missiondeck.crypto.hashing import compute_digest
from missiondeck.missions.domain.review_record import ReviewRecord
from missiondeck.missions.domain.view import MissionView
from missiondeck.missions.interfaces import MissionSource
from missiondeck.missions.protocol.references import ArtifactRef
from missiondeck.review.changes.acp_folder import list_unsigned_deliverables
from missiondeck.review.changes.comparison import FileChange
from missiondeck.review.changes.git_commit import find_reviewed_manifest
from missiondeck.review.changes.registry import diff_submissions, discover_change_sources
from missiondeck.review.changes.source import ChangeSource
from missiondeck.review.checks.integrity import check_integrity
from missiondeck.review.checks.mission import (
    check_children,
    check_criteria,
    check_deadlines,
    check_state,
    check_work,
)
from missiondeck.review.checks.model import Check
from missiondeck.review.scope import load_review_record, load_review_scope
lazy from missiondeck.git.manifest import GitManifest
lazy from missiondeck.receipts.index import ReceiptIndex
lazy from missiondeck.review.checks.receipts import check_receipts
lazy from missiondeck.review.checks.sdk import check_deployment, list_submission_limitations


@dataclass(frozen=True)
class Review:
    """The result of one poll: everything that the owner sees before signing."""

    source: MissionSource
    view: MissionView
    record: ReviewRecord
    artifacts: tuple[ArtifactRef, ...]
    change_sources: tuple[ChangeSource, ...]
    children: tuple[MissionView, ...]
    checks: tuple[Check, ...]
    # One sentence for each property that cannot be verified on `source`.
    limitations: tuple[str, ...]

    @property
    def revision(self) -> int:
        return self.view.mission.revision

    @property
    def hashes(self) -> frozenset[str]:
        return frozenset(artifact.hash for artifact in self.artifacts)

    @property
    def digest(self) -> str:
        """One hash that stands for the whole set `hashes`."""
        return compute_digest("".join(f"{value}\n" for value in sorted(self.hashes)).encode())

    @property
    def manifest(self) -> GitManifest | None:
        """The commit under review, if the Mission submitted one."""
        return find_reviewed_manifest(self.change_sources)

    @property
    def go(self) -> bool:
        return all(check.go for check in self.checks)

    @property
    def is_signable(self) -> bool:
        """Whether every check is go or waivable."""
        return all(check.go or check.waivable for check in self.checks)


def review(
    source: MissionSource,
    mission_id: str,
    receipts: ReceiptIndex | None = None,
    *,
    is_read_only: bool = False,
) -> Review:
    """Poll the Mission `mission_id`.

    If `receipts` is an up-to-date index of the project's receipts, the project is not scanned.
    The poll stores new questions to the owner, unless `is_read_only`. The verdict is the same.
    """
    scope = load_review_scope(source, mission_id)
    integrity_checks = check_integrity(source.workspace, scope) if source.workspace else []
    view, change_sources = scope.view, discover_change_sources(scope)
    checks = [*integrity_checks, *check_state(view), check_work(view), *check_children(scope)]
    for change_source in reversed(change_sources):  # List the most general source first.
        checks += change_source.detect_drift()
    limitations = source.list_limitations()
    if workspace := source.workspace:
        limitations = [*limitations, *list_unsigned_deliverables(change_sources)]
        checks += [check_criteria(scope.record), *check_deadlines(view, source.now())]
        checks.append(check_receipts(workspace, scope, receipts, is_read_only=is_read_only))
    else:
        checks += [*check_deployment(scope), *check_deadlines(view, source.now())]
        limitations = limitations + list_submission_limitations(view)
    return Review(
        source=source,
        view=view,
        record=scope.record,
        artifacts=scope.artifacts,
        change_sources=change_sources,
        children=scope.children,
        checks=tuple(checks),
        limitations=tuple(limitations),
    )


def list_rejected_artifacts(current: Review) -> Sequence[ArtifactRef] | None:
    """Return the Artifacts of the submission that the last change request rejected.

    Return None if there is no change request, or if that submission can no longer be read.
    """
    request = current.view.mission.change_request
    if request is None:
        return None
    rejected = request.submission
    if rejected.record_hash is None:
        published = _index_published_artifacts(current.view)
        if not published.keys() >= set(rejected.hashes):
            return None
        return [published[content_hash] for content_hash in rejected.hashes]
    try:
        return load_review_record(current.source.blobs, rejected.record_hash).artifacts
    except UnreadableFileError:
        return None


def list_changes_since_request(current: Review) -> list[FileChange] | None:
    """Return the changes from `list_rejected_artifacts` to the current Artifacts, if any."""
    if (before := list_rejected_artifacts(current)) is None:
        return None
    after = current.record.artifacts
    if current.source.workspace is None:
        published = _index_published_artifacts(current.view)
        after = tuple(
            {ref.hash: published.get(ref.hash, ref) for ref in current.artifacts}.values()
        )
    return diff_submissions(current.change_sources, before, after)


def _index_published_artifacts(view: MissionView) -> dict[str, ArtifactRef]:
    """An SDK deployment has no review record, so the names come from the WorkItems."""
    return {ref.hash: ref for item in view.work_items for ref in item.artifacts}


def diff_reviews(before: Review, after: Review) -> list[str]:
    """Describe each difference that makes `before` unsafe to sign, given the later poll `after`."""
    differences = []
    old_state, new_state = before.view.mission.state, after.view.mission.state
    if before.revision != after.revision:
        differences.append(f"revision {before.revision} → {after.revision}")
    if old_state != new_state:
        differences.append(f"{old_state} → {new_state}".replace("_", " "))
    changes = diff_submissions(
        after.change_sources, before.record.artifacts, after.record.artifacts
    )
    differences += (f"{change.name} {change.status}" for change in changes)
    if not differences and before.hashes != after.hashes:
        differences.append("the review record changed")
    old_verdicts = {(check.id, check.go) for check in before.checks}
    # The `state` check would repeat the differences above.
    return differences + [
        f"{check.name} is now {'go' if check.go else 'no-go'}: {check.detail}"
        for check in after.checks
        if (check.id, check.go) not in old_verdicts and not (differences and check.id == "state")
    ]
