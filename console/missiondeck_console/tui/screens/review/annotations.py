"""The commands that record the owner's input on the diff: viewed marks and comments."""

import asyncio
from collections.abc import Coroutine, Iterator
from copy import replace
from functools import partial
from typing import Any

from missiondeck.review.comments import create_comment, format_location
from missiondeck.review.marks import Comment, escape_surrogates
from missiondeck.review.session import ReviewSession
from missiondeck_console.presentation.diff_layout import CodeRow, TextRow
from missiondeck_console.presentation.lines import make_line
from missiondeck_console.tui.actions import Action, BoundAction
from missiondeck_console.tui.screens.review.diff_page import DiffPage
from missiondeck_console.tui.screens.review.sections import FileSection
lazy from missiondeck_console.tui.screens.review import dialogs

VIEWED = Action(
    "review.viewed", "viewed", "v", "Mark this file as viewed or unviewed", is_write=True
)
NOTE = Action(
    "review.note", "comment", "c", "Comment on these lines, this file or the review", is_write=True
)
SIGN_MARKS = Action(
    "review.sign-marks", "sign marks", "S", "Sign your marks, so that they last", is_write=True
)
SELECT = Action("review.select", "select", "space", "Select a range of lines", is_write=True)
CANCEL_SELECTION = Action("review.cancel-selection", "cancel", "escape", "Clear the selection")

_MAX_QUOTED_LINES = 6


class AnnotationCommands:
    def __init__(self, page: DiffPage) -> None:
        self._page, self._pane = page, page.pane
        self._write_lock = asyncio.Lock()  # Keeps the writes in the order of the keys.

    def get_primary_actions(self, session: ReviewSession) -> Iterator[BoundAction]:
        if (section := self._page.current_file_section) is None:
            return
        if self._pane.selection_anchor is not None:
            yield CANCEL_SELECTION(partial(self._set_selection_anchor, None))
        elif section.file.role == "dropped":
            yield VIEWED(self._page.go_to_next_unviewed_file, "skip")
        else:
            is_viewed = session.get_viewed_state(section.file) == "viewed"
            yield VIEWED(
                partial(self._set_viewed, section, not is_viewed), "unmark" if is_viewed else ""
            )
        if session.is_awaiting_owner:
            row = self._pane.current_row
            if isinstance(row, TextRow) and isinstance(row.subject, Comment):
                yield NOTE(partial(self._edit_comment, section, row.subject), "edit")
            else:
                yield NOTE(partial(self._start_comment, section))

    def get_secondary_actions(self, session: ReviewSession) -> Iterator[BoundAction]:
        if session.is_awaiting_owner and isinstance(self._pane.current_row, CodeRow):
            is_selecting = self._pane.selection_anchor is not None
            anchor = None if is_selecting else self._pane.cursor.row_index
            yield SELECT(partial(self._set_selection_anchor, anchor))

    def _set_selection_anchor(self, row_index: int | None) -> None:
        self._pane.selection_anchor = row_index
        self._pane.repaint_frame()

    def _set_viewed(self, section: FileSection, is_viewed: bool) -> Coroutine[Any, Any, None]:
        # The cursor moves before the write, so that the next key applies to the next file.
        if is_viewed:
            self._page.go_to_next_unviewed_file()
        return self._save_mark(section, is_viewed)

    async def _save_mark(self, section: FileSection, is_viewed: bool) -> None:
        async with self._write_lock:
            await asyncio.to_thread(
                section.session.marks.set_viewed, section.file.change, is_viewed
            )
        section.fold_override = None
        self._page.refresh_section(section)
        viewed_count, _ = section.session.count_viewed_files()
        if is_viewed and viewed_count == 1 and section.session.source.workspace:
            context = self._page.context
            key = context.keymap.format_keys(SIGN_MARKS)
            message = f"Marks count until you quit. To keep them, {key} signs them."
            context.notifier.show_message(message, "muted")

    def _start_comment(self, section: FileSection) -> Coroutine[Any, Any, None]:
        """Edit the comment on the selected lines: the new ones, unless all are removed lines."""
        content = section.content
        rows = [content.rows[index] for index in self._pane.selected_indexes]
        code_rows = [row for row in rows if isinstance(row, CodeRow)]
        version = section.file.change.new
        indexes = [row.new for row in code_rows if row.new is not None]
        if code_rows and not indexes:
            version, indexes = content.old_version, [row.old or 0 for row in code_rows]
        lines, selected = None, None
        if indexes and content.document:
            selected = range(indexes[0], indexes[-1] + 1)
            is_new = any(row.new is not None for row in code_rows)
            lines = content.document.diff.get_lines("new" if is_new else "old")
        comment = create_comment(section.file, "", version, selected, lines)
        for existing in section.session.get_unsent_comments(section.file):
            is_same_range = (existing.first_line, existing.last_line, existing.is_removed) == (
                comment.first_line,
                comment.last_line,
                comment.is_removed,
            )
            if is_same_range and (existing.hash == comment.hash or not indexes):
                comment = existing
        return self._edit_comment(section, comment)

    async def _edit_comment(self, section: FileSection, comment: Comment) -> None:
        quote = comment.quote[:_MAX_QUOTED_LINES]
        body = [make_line((f"> {line[:66]}".expandtabs(4), "code")) for line in quote]
        body.append(make_line(("It is sent with your change request.", "muted")))
        title = f"Comment on {format_location(comment)}"
        text = await dialogs.prompt_for_note(self._page.context, title, body, comment.text)
        if text is None:
            return
        edited = replace(comment, text=escape_surrogates(text))
        async with self._write_lock:
            await asyncio.to_thread(section.session.marks.replace_comments, [comment], edited)
        section.fold_override = False
        self._pane.move_cursor(self._pane.cursor)  # Leaves room for the comment below it.
        self._page.refresh_section(section)
