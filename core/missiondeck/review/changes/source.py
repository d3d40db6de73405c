"""The protocol through which polling, signing and verification reach submitted content."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Protocol, Self

from missiondeck.common.filesystem import StrPath
from missiondeck.errors import MissiondeckError
lazy from missiondeck.missions.interfaces import MissionOwner
lazy from missiondeck.missions.protocol.documents import Approval
lazy from missiondeck.missions.protocol.references import ArtifactRef
lazy from missiondeck.review.changes.comparison import FileChange
lazy from missiondeck.review.changes.model import ChangeSet
lazy from missiondeck.review.checks.model import Check
lazy from missiondeck.review.scope import ReviewScope


class VerificationError(MissiondeckError):
    """An Approval is invalid, or content differs from what it signed."""

    code = "NOT_VERIFIED"


class ChangeSource(Protocol):
    """All of one Mission's content of one kind, such as its ACP folders, as read at one time.

    To support another kind, implement this protocol and list the class in
    `registry.CHANGE_SOURCE_TYPES`.
    """

    @classmethod
    def discover(cls, scope: ReviewScope) -> Self | None:
        """Return the source for `scope`, or None if the Mission has no content of this kind."""

    def select_snapshot(self, artifacts: Sequence[ArtifactRef]) -> list[ArtifactRef]:
        """Return the `artifacts` of one submission that were captured from this source."""

    def diff_snapshots(
        self, before: Sequence[ArtifactRef], after: Sequence[ArtifactRef]
    ) -> list[FileChange]:
        """Return the file changes between two results of `select_snapshot`."""

    def list_changes(self, snapshot: Sequence[ArtifactRef]) -> ChangeSet:
        """Return the files of a `select_snapshot` result against their base. Read no content."""

    def read_version(self, content_hash: str) -> bytes | None:
        """Return the verified bytes of an earlier file version, or None if they are not stored."""

    def detect_drift(self) -> Iterable[Check]:
        """Compare the submitted snapshot with the current content, as checks for the poll."""

    def can_request_changes(self) -> bool:
        """Return whether this source handles the Mission's change requests."""

    def request_changes(self, owner: MissionOwner, revision: int, feedback: str) -> Path | None:
        """Reopen the Mission at `revision`. Return the directory created for the rework, if any."""

    @classmethod
    def can_verify(cls, path: StrPath) -> bool:
        """Return whether `path` can be content of this kind."""

    @classmethod
    def verify_content(cls, approval: Approval, path: StrPath) -> int:
        """Raise `VerificationError` unless `approval` signed `path`. Return its file count.

        This must work offline, without a workspace.
        """
