"""The state of one interactive review, independent of any user interface."""

from collections.abc import Iterable, Iterator, Mapping
from copy import replace
from pathlib import Path
from typing import Self

from missiondeck.crypto.canonical_json import JsonObject
from missiondeck.errors import MissiondeckError
from missiondeck.missions.domain.records import Mission
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.interfaces import MissionOwner, MissionSource
from missiondeck.review import signoff
from missiondeck.review.checks.model import Check
from missiondeck.review.comments import (
    format_feedback,
    group_comments,
    locate_comment,
    parse_feedback,
)
from missiondeck.review.files import FileKey, ReviewFile, list_review_files
from missiondeck.review.marks import Comment, ReviewMarks, SessionMarks, ViewedState
from missiondeck.review.poll import Review, diff_reviews, review
lazy from missiondeck.receipts.index import ReceiptIndex


class StaleReviewError(MissiondeckError):
    """The Mission changed after the session was opened."""

    code = "REVISION_CONFLICT"


class ReviewSession:
    """One poll result, and the owner's input on it.

    `review` is never replaced, so a session signs only what it has shown. After the Mission
    changes, the session is stale and the caller must open a new one.
    """

    def __init__(self, current: Review, session_marks: SessionMarks | None = None) -> None:
        self.review = current
        self.session_marks = session_marks or SessionMarks()
        self.marks = ReviewMarks(current.source, self.mission, self.session_marks)
        self.comment = ""
        # A change request that was entered but not signed.
        self.feedback_draft = ""
        self._waivers = signoff.get_signed_waivers(current)
        self._differences: list[str] = []
        self.target, self.files, self.rejected_revision = list_review_files(
            current, self.marks.list_confirmed_marks()
        )
        request = self.mission.change_request
        # The comments of the last change request.
        self.sent_comments = parse_feedback(request.feedback, self.files) if request else {}
        self._grouped_comments: tuple[list[Comment], dict[FileKey, list[Comment]]] = [], {}

    @classmethod
    def open(
        cls,
        source: MissionSource,
        mission_id: str,
        receipts: ReceiptIndex | None = None,
        previous: Self | None = None,
        session_marks: SessionMarks | None = None,
    ) -> Self:
        """Poll `mission_id`. Copy the text of `previous`, and its waivers of unchanged no-gos."""
        session_marks = previous.session_marks if previous else session_marks
        session = cls(review(source, mission_id, receipts), session_marks)
        if previous and session.is_awaiting_owner:
            session.comment, session.feedback_draft = previous.comment, previous.feedback_draft
            session._waivers = {
                check.id: previous.waivers[check.id]
                for check in session.review.checks
                if not check.go and check.id in previous.waivers
            }
        return session

    @property
    def source(self) -> MissionSource:
        return self.review.source

    @property
    def mission(self) -> Mission:
        return self.review.view.mission

    @property
    def is_awaiting_owner(self) -> bool:
        """Whether the human owner can approve or request changes on this source."""
        return (
            self.mission.state == "awaiting_approval"
            and self.mission.parent_id is None
            and self.source.read_only_reason is None
        )

    @property
    def checks(self) -> list[Check]:
        """The poll's checks. After approval, `state` is omitted because it is always no-go."""
        is_approved = self.mission.state == "approved"
        return [check for check in self.review.checks if not (is_approved and check.id == "state")]

    @property
    def unwaived_no_gos(self) -> list[Check]:
        return [check for check in self.checks if not check.go and check.id not in self._waivers]

    @property
    def waivers(self) -> Mapping[str, str]:
        """The reason for each waived no-go, by check id."""
        return self._waivers

    @property
    def differences(self) -> list[str]:
        """The recorded differences between `review` and the Mission's current state."""
        return self._differences

    @property
    def is_stale(self) -> bool:
        return bool(self._differences)

    def add_waiver(self, check: Check, reason: str) -> None:
        if not check.waivable:
            raise CommandRejectedError(
                "INVALID_STATE_TRANSITION", f"The check {check.name} is not a waivable no-go."
            )
        self._waivers[check.id] = reason

    def remove_waiver(self, check: Check) -> None:
        self._waivers.pop(check.id, None)

    def poll_mission(self) -> Review:
        """Poll the Mission again, without changing the session."""
        return review(self.source, self.mission.id)

    def record_differences(self, current: Review) -> bool:
        """Mark the session stale if `current` differs from `review`. Return whether it differs."""
        differences = diff_reviews(self.review, current)
        if differences:
            self._differences = differences
        return bool(differences)

    def get_viewed_state(self, file: ReviewFile) -> ViewedState:
        """A dropped file is never viewed: it is not a part of what the owner signs."""
        return "unviewed" if file.role == "dropped" else self.marks.get_viewed_state(file.change)

    def count_viewed_files(self) -> tuple[int, int]:
        """Return the number of files with a confirmed mark, and of files that can have one."""
        states = [self.get_viewed_state(file) for file in self.files if file.role != "dropped"]
        return states.count("viewed"), len(states)

    def get_unsent_comments(self, file: ReviewFile) -> list[Comment]:
        comments, grouped = self._grouped_comments
        if comments is not (current := self.marks.comments):
            grouped = group_comments(current, self.files)
            self._grouped_comments = current, grouped
        return grouped.get(file.key, [])

    def get_initial_feedback(self) -> str:
        """Return the draft of a change request's message, or else the comment."""
        return self.feedback_draft or self.comment

    def validate_approval(self) -> None:
        """Raise if `approve_mission` would fail on `review`. This needs no passphrase."""
        signoff.validate_approval_request(
            self.review, self.review.revision, self.review.hashes, self._waivers
        )

    def approve_mission(self, owner: MissionOwner) -> JsonObject:
        """Sign the revision and Artifacts of `review`, with the waivers and the comment."""
        self._require_current("Nothing was signed.")
        return signoff.approve(
            owner,
            self.mission.id,
            self.review.revision,
            self.review.hashes,
            self._waivers,
            self.comment,
        )

    def request_changes(
        self, owner: MissionOwner, message: str, comments: Iterable[Comment] = ()
    ) -> Path | None:
        """Sign a change request, and remove `comments` from the unsent ones.

        Return the path of a new round, if any.
        """
        self.feedback_draft, comments = message, list(comments)
        self._require_current("Your text is kept.")
        feedback = format_feedback(message, self._update_positions(comments))
        round_path = signoff.request_changes(owner, self.mission.id, self.review.revision, feedback)
        if comments:
            self.marks.replace_comments(comments)
        return round_path

    def _update_positions(self, comments: list[Comment]) -> Iterator[Comment]:
        """Yield `comments` with the origins and line numbers of the current submission."""
        grouped = group_comments(comments, self.files)
        files = {comment: file for file in self.files for comment in grouped.get(file.key, ())}
        for comment in comments:
            if (file := files.get(comment)) and not comment.is_removed:
                indexes, _ = locate_comment(self.review, file, comment, is_sent=False)
                first, last = (indexes.start + 1, indexes.stop) if indexes else (0, 0)
                comment = replace(comment, first_line=first, last_line=last)
            yield replace(comment, origin=file.change.origin) if file else comment

    def _require_current(self, consequence: str) -> None:
        if self.is_stale:
            raise StaleReviewError(
                f"Signing stopped: {self._differences[0]}. Cancel, and reload. {consequence}"
            )
