"""The sections of the diff pane: an introduction, then one per file."""

from collections.abc import Sequence
from typing import NamedTuple

from missiondeck.common.diffs import CONTEXT_LINES, Side, TextDiff
from missiondeck.common.filesystem import MAX_DOCUMENT_BYTES
from missiondeck.errors import MissiondeckError
from missiondeck.review.changes.file_diff import diff_versions, get_fold_reason
from missiondeck.review.changes.model import FileVersion
from missiondeck.review.comments import CommentPosition, locate_comment
from missiondeck.review.files import ReviewFile
from missiondeck.review.marks import Comment
from missiondeck.review.session import ReviewSession
from missiondeck_console.presentation.diff_document import DiffDocument
from missiondeck_console.presentation.diff_layout import (
    DiffRow,
    HeaderRow,
    LayoutOptions,
    TextRow,
    lay_out_diff,
)
from missiondeck_console.presentation.lines import BLANK_LINE, make_line
from missiondeck_console.presentation.review_files import (
    LineCounts,
    format_comment,
    list_file_notes,
)

_FOLD_REASONS = {"record": "the Summary, as it is signed", "log": "the log of an executed check"}


class SectionContent(NamedTuple):
    rows: Sequence[DiffRow]
    document: DiffDocument | None = None
    # The index of the first row of each change.
    change_starts: Sequence[int] = ()
    is_side_by_side: bool = False
    # The version that the removed lines belong to.
    old_version: FileVersion | None = None


class Section:
    def __init__(self, rows: Sequence[DiffRow]) -> None:
        self.content = SectionContent(rows)


class FileSection(Section):
    """One file. `content` is replaced with the result of `build_content` while it `is_outdated`."""

    def __init__(self, session: ReviewSession, file: ReviewFile) -> None:
        super().__init__([HeaderRow(), TextRow(make_line(("Loading…", "muted")), is_indented=True)])
        self.session, self.file = session, file
        self.options = LayoutOptions()
        self.is_incremental = file.earlier is not None
        # The owner's explicit choice, which overrides viewed marks and the fold reason.
        self.fold_override: bool | None = None
        self.fold_reason = _FOLD_REASONS.get(file.role) or get_fold_reason(file.change)
        # By `is_incremental`. None means that the file cannot be read.
        self.line_counts: dict[bool, LineCounts | None] = {}
        self.generation = 1
        self.content_generation = 0
        self._document: tuple[object, DiffDocument] | None = None

    @property
    def is_outdated(self) -> bool:
        return self.generation != self.content_generation

    @property
    def is_folded(self) -> bool:
        if self.fold_override is not None:
            return self.fold_override
        return bool(self.fold_reason) or self.session.get_viewed_state(self.file) == "viewed"

    @property
    def displayed_counts(self) -> LineCounts | None:
        is_attachment = self.file.role in _FOLD_REASONS
        return None if is_attachment else self.line_counts.get(self.is_incremental)

    def invalidate_content(self) -> None:
        self.generation += 1

    def count_lines(self) -> None:
        """Fill `line_counts`. This reads and diffs the file, so call it in a thread."""
        for is_incremental in {False, self.is_incremental} - self.line_counts.keys():
            try:
                self._compute_diff(is_incremental)
            except MissiondeckError, OSError:
                self.line_counts[is_incremental] = None

    def build_content(self, *, should_unfold: bool = False) -> SectionContent:
        """Return the current rows. This reads and diffs the file, so call it in a thread."""
        rows: list[DiffRow] = [HeaderRow(), *map(_make_note, list_file_notes(self.file))]
        if self.is_folded and not should_unfold:
            if self.fold_reason:
                rows.append(_make_note(f"folded: {self.fold_reason}", "muted"))
            return SectionContent(rows)
        earlier = self.file.earlier if self.is_incremental else None
        document = None
        if earlier:
            try:
                document = self._get_document(is_incremental=True)
                rows.append(_make_note(f"changes {earlier.label}", "info"))
            except (MissiondeckError, OSError) as error:
                rows.append(_make_note(f"{error} This is the whole change."))
                earlier = None
        try:
            document = document or self._get_document(is_incremental=False)
        except (MissiondeckError, OSError) as error:
            return SectionContent([*rows, _make_note(str(error), "bad")])
        old_version = earlier.version if earlier else self.file.change.old
        rows += map(_make_note, document.diff.notes)
        new = self.file.change.new
        if new and new.mode is None and (new.size or 0) > MAX_DOCUMENT_BYTES:
            rows.append(_make_note(f"stored at {self.session.source.blobs.path(new.hash)}", "code"))
        file_comments, annotations, commented_ranges = self._place_comments(document, old_version)
        rows += file_comments
        options = self.options._replace(
            is_side_by_side=self.options.is_side_by_side
            and bool(document.diff.old_lines and document.diff.new_lines),
            expanded_ranges=(*self.options.expanded_ranges, *commented_ranges),
        )
        diff_rows, change_starts = lay_out_diff(document, options, annotations)
        return SectionContent(
            [*rows, *diff_rows, TextRow(BLANK_LINE)],
            document,
            [len(rows) + index for index in change_starts],
            options.is_side_by_side,
            old_version,
        )

    def _compute_diff(self, is_incremental: bool) -> TextDiff:
        change, earlier = self.file.change, self.file.earlier
        diff = diff_versions(
            earlier.version if earlier and is_incremental else change.old, change.new
        )
        self.line_counts[is_incremental] = LineCounts(diff.added_count, diff.removed_count)
        return diff

    def _get_document(self, *, is_incremental: bool) -> DiffDocument:
        should_elide = not self.options.is_whole_file
        key, cached = (is_incremental, should_elide), self._document
        if cached is None or cached[0] != key:
            document = DiffDocument(self._compute_diff(is_incremental), should_elide=should_elide)
            self._document = cached = key, document
        return cached[1]

    def _place_comments(
        self, document: DiffDocument, old_version: FileVersion | None
    ) -> tuple[list[TextRow], dict[tuple[Side, int], list[TextRow]], list[range]]:
        """Return the rows above the diff, the rows by line, and the lines that they need shown."""
        session, file = self.session, self.file
        comments = [(comment, True) for comment in session.sent_comments.get(file.key, ())]
        comments += ((comment, False) for comment in session.get_unsent_comments(file))
        file_rows: list[TextRow] = []
        annotations: dict[tuple[Side, int], list[TextRow]] = {}
        ranges = []
        for comment, is_sent in comments:
            position = locate_comment(session.review, file, comment, is_sent=is_sent)
            indexes, line_count = position.indexes, len(document.diff.new_lines)
            target = file_rows
            is_on_old_side = comment.is_removed and old_version and old_version.hash == comment.hash
            if is_on_old_side and not is_sent and comment.last_line <= len(document.diff.old_lines):
                position = CommentPosition(range(comment.first_line - 1, comment.last_line), False)
                target = annotations.setdefault(("old", comment.last_line - 1), [])
                indexes, _ = document.diff.map_range(comment.first_line - 1, comment.last_line)
            elif indexes is not None and line_count and indexes.stop <= line_count:
                target = annotations.setdefault(("new", max(0, indexes.stop - 1)), [])
            if indexes is not None:
                ranges.append(range(indexes.start - CONTEXT_LINES, indexes.stop + CONTEXT_LINES))
            lines = format_comment(
                comment, position, self._format_author(comment, is_sent), is_sent=is_sent
            )
            target += (TextRow(line, None if is_sent else comment, True) for line in lines)
        return file_rows, annotations, ranges

    def _format_author(self, comment: Comment, is_sent: bool) -> tuple[str, str]:
        if is_sent:
            return f"you, rev {self.session.rejected_revision}", "strong"
        if self.session.marks.is_comment_confirmed(comment):
            return "you, not sent yet", "accent"
        return "unconfirmed: written without your key", "warn"


def _make_note(text: str, style: str = "warn") -> TextRow:
    return TextRow(make_line((text, style)), is_indented=True)
