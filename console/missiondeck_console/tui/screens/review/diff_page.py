"""The review's main page: the file tree beside the diff, and the commands that navigate them."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from textual.widget import Widget

from missiondeck.review.checks.model import Check
from missiondeck.review.files import ReviewFile
from missiondeck.review.session import ReviewSession
from missiondeck.text import format_count, format_excerpt
from missiondeck_console.presentation.diff_layout import DiffRow, GapRow, TextRow
from missiondeck_console.presentation.lines import BLANK_LINE, make_line
from missiondeck_console.presentation.review_files import LineCounts
from missiondeck_console.presentation.review_list import format_check_row
from missiondeck_console.tui.actions import Action, BoundAction
from missiondeck_console.tui.screens.review import search
from missiondeck_console.tui.screens.review.diff_pane import DiffPane, Position
from missiondeck_console.tui.screens.review.file_tree import FileTree, FileTreeEntry
from missiondeck_console.tui.screens.review.loader import DiffLoader
from missiondeck_console.tui.screens.review.sections import FileSection, Section, SectionContent
from missiondeck_console.tui.widgets.base import BaseWidget, StaticLines
from missiondeck_console.tui.widgets.split_pane import SWITCH_PANE
from missiondeck_console.tui.widgets.virtual_list import OPEN
lazy from missiondeck_console.tui.widgets.form import FormDialog, FormField

NEXT_FILE = Action("review.next-file", "next file", "]", "Go to the next file")
PREVIOUS_FILE = Action("review.previous-file", "previous file", "[", in_footer=False)
NEXT_CHANGE = Action("review.next-change", "next change", "}", "Go to the next change")
PREVIOUS_CHANGE = Action("review.previous-change", "previous change", "{", in_footer=False)
FIND = Action("review.find", "find", "/", "Find text in the diff of every file")
FIND_NEXT = Action("review.find-next", "next match", "n")
FIND_PREVIOUS = Action("review.find-previous", "previous match", "N", in_footer=False)
SIDE_BY_SIDE = Action("review.layout", "split", "|", "Switch between unified and side by side")
DIFF = Action("review.diff", "since", "d", "Switch between the whole change and what is new to you")
WHOLE_FILE = Action(
    "review.context", "context", "x", "Show or hide all unchanged text of this file"
)
FOLD = Action("review.fold", "fold", "o", "Fold or unfold this file", in_footer=False)
ALL_FILES = Action("review.all-files", "all files", "a", "Show or hide unchanged files")
TOGGLE_TREE = Action("review.tree", "tree", "z enter", "Show or hide the tree", in_footer=False)

_EXPANDED_LINE_COUNT = 20
_MIN_TREE_WIDTH, _MAX_TREE_WIDTH, _MAX_TREE_FRACTION = 22, 46, 0.3
# The narrowest terminals that show the tree: at the top, inside a file, and side by side.
_MIN_WIDTH_WITH_TREE = 70
_MIN_READING_WIDTH = 110
_MIN_SIDE_BY_SIDE_WIDTH = 160


class DiffPage(BaseWidget):
    """`open_check` receives a check, or None for the summary.

    `on_counts` runs as diffs complete.
    """

    DEFAULT_CLASSES = "fill split"

    def __init__(
        self, open_check: Callable[[Check | None], None], on_counts: Callable[[], None]
    ) -> None:
        self.pane = DiffPane(self._select_current_file, lambda: self._loader.load_visible_rows())
        self.file_tree = FileTree(self._show_tree_entry)
        self._progress = StaticLines()
        self._sidebar = Widget(self._progress, self.file_tree, classes="fill")
        super().__init__(self._sidebar, self.pane)
        self._open_check, self._on_counts = open_check, on_counts
        self._loader: DiffLoader = DiffLoader(self.pane, self._show_counts)
        self.session: ReviewSession | None = None
        self._sections: list[FileSection] = []
        self._include_unchanged = self._is_side_by_side = self._is_updating_tree = False
        self._tree_override: bool | None = None
        self._query = ""

    @property
    def current_file_section(self) -> FileSection | None:
        section = self.pane.current_section
        return section if isinstance(section, FileSection) else None

    @property
    def selected_check(self) -> Check | None:
        row = self.pane.current_row
        return row.subject if isinstance(row, TextRow) and isinstance(row.subject, Check) else None

    @property
    def total_counts(self) -> LineCounts | None:
        """The size of the whole change against its base, or None until every file is counted."""
        sections = [section for section in self._sections if section.file.role == "change"]
        if not all(False in section.line_counts for section in sections):
            return None
        counts = [section.line_counts[False] or LineCounts() for section in sections]
        return LineCounts(sum(item.added for item in counts), sum(item.removed for item in counts))

    def set_session(self, session: ReviewSession | None) -> None:
        if session is not self.session:
            if session is None:
                self._include_unchanged, self.pane.search_pattern = False, None
            reusable = {section.file: section for section in self._sections}
            self.session, self._sections = session, []
            for file in session.files if session else ():
                assert session is not None
                section = reusable.get(file) or FileSection(session, file)
                section.session = session
                section.options = section.options._replace(is_side_by_side=self._is_side_by_side)
                section.invalidate_content()
                self._sections.append(section)
            self._loader.count_lines(self._sections)
        self._list_sections()

    def refresh_section(self, section: FileSection) -> None:
        section.invalidate_content()
        self._show_counts()

    def go_to_next_unviewed_file(self) -> None:
        start = self.pane.cursor.section_index + 1
        for index, section in enumerate(self.pane.sections[start:], start):
            assert isinstance(section, FileSection)
            if section.session.get_viewed_state(section.file) != "viewed":
                self.pane.move_cursor(Position(index), 0)
                return

    def on_resize(self) -> None:
        self._arrange_panes()

    def get_primary_actions(self) -> Iterator[BoundAction]:
        """Yield the actions that the footer lists first."""
        section, row = self.current_file_section, self.pane.current_row
        if self.file_tree.has_focus:
            yield OPEN(partial(self._focus_pane, self.pane), "read")
        elif section is None:
            check = self.selected_check
            label = "open" if check is None else "log" if check.log_hashes else "check"
            yield OPEN(partial(self._open_check, check), label)
        elif section.is_folded:
            yield OPEN(partial(self._set_folded, section, False), "unfold")
        elif isinstance(row, GapRow):
            yield OPEN(partial(self._expand_gap, section, row), "expand")
        if section is None:
            yield NEXT_FILE(partial(self._go_to_adjacent_file, 1), "files")

    def get_secondary_actions(self) -> Iterable[BoundAction]:
        yield NEXT_FILE(partial(self._go_to_adjacent_file, 1))
        yield PREVIOUS_FILE(partial(self._go_to_adjacent_file, -1))
        yield NEXT_CHANGE(partial(self.pane.jump_to_change, 1))
        yield PREVIOUS_CHANGE(partial(self.pane.jump_to_change, -1))
        if self.pane.search_pattern:
            yield FIND_NEXT(partial(self._go_to_match, 1))
            yield FIND_PREVIOUS(partial(self._go_to_match, -1))
        if section := self.current_file_section:
            if earlier := section.file.earlier:
                label = "whole change" if section.is_incremental else earlier.label
                yield DIFF(partial(self._toggle_comparison, section), label)
            yield WHOLE_FILE(partial(self._toggle_whole_file, section))
            yield FOLD(partial(self._set_folded, section, not section.is_folded))
        yield SIDE_BY_SIDE(self._toggle_side_by_side, "unified" if self._is_side_by_side else "")
        yield FIND(self._ask_query)
        if self.session and self.session.rejected_revision is not None:
            yield ALL_FILES(self._toggle_unchanged_files)
        yield TOGGLE_TREE(self._toggle_tree)
        yield SWITCH_PANE(self._switch_pane, "diff" if self.file_tree.has_focus else "tree")

    def _list_sections(self) -> None:
        """Fill the pane and the tree, keeping the cursor in its file."""
        previous, cursor = self.current_file_section, self.pane.cursor
        listed = [section for section in self._sections if self._is_listed(section.file)]
        introduction = Section(list(self._iter_introduction(len(self._sections) - len(listed))))
        position = Position()
        for index, section in enumerate(listed, 1):
            if previous and section.file.key == previous.file.key:
                position = Position(index, *cursor[1:]) if section is previous else Position(index)
        self._is_updating_tree = True
        self.file_tree.set_sections(listed)
        self._is_updating_tree = False
        self.pane.set_sections([introduction, *listed], position)
        self._arrange_panes()
        self._show_counts()

    def _is_listed(self, file: ReviewFile) -> bool:
        session = self.session
        if self._include_unchanged or session is None or session.rejected_revision is None:
            return True
        has_comments = file.key in session.sent_comments or session.get_unsent_comments(file)
        is_changed = file.is_changed_since_request or file.earlier or file.role == "dropped"
        return bool(is_changed or has_comments)

    def _iter_introduction(self, hidden_count: int) -> Iterator[DiffRow]:
        if (session := self.session) is None:
            yield TextRow(BLANK_LINE)
            return
        objective = format_excerpt(session.review.record.objective, 300)
        yield TextRow(make_line(("Summary  ", "strong"), (objective, "muted")), is_wrapped=False)
        for text in session.review.limitations:
            label = ("? Not verified  ", "warn")
            yield TextRow(make_line(label, (text, "muted")), is_wrapped=False)
        for check in session.checks:
            if not check.go or check.log_hashes:
                # An executed check ends with the reasons for which its result means less.
                is_wrapped = bool(check.log_hashes)
                yield TextRow(format_check_row(session, check), check, is_wrapped=is_wrapped)
        if session.comment:
            comment = make_line(("Your comment  ", "accent"), format_excerpt(session.comment, 300))
            yield TextRow(comment, is_wrapped=False)
        if (revision := session.rejected_revision) is not None:
            changed_count = sum(file.is_changed_since_request for file in session.files)
            text = f"Changed since your change request at rev {revision}: "
            text += f"{format_count(changed_count, 'file')}."
            line = make_line((text, "info"))
            if hidden_count:
                key = (self.context.keymap.format_keys(ALL_FILES), "key")
                suffix = (f" lists {hidden_count:,} more, signed too.", "muted")
                line = make_line(line, " ", key, suffix)
            yield TextRow(line)

    def _show_counts(self) -> None:
        viewed_count, file_count = self.session.count_viewed_files() if self.session else (0, 0)
        text = f"{viewed_count:,} of {file_count:,} viewed" if file_count else ""
        self.pane.progress = make_line((text, "ok" if viewed_count == file_count else "muted"))
        self._progress.set_lines([self.pane.progress])
        self.file_tree.repaint_frame()
        self.pane.repaint_frame()
        self._on_counts()

    def _arrange_panes(self) -> None:
        """In a narrow terminal, the tree gives its columns to the diff while a file is read."""
        width = self.size.width or self.app.size.width
        has_tree = self._tree_override
        if has_tree is None:
            is_reading = self.current_file_section is not None
            has_tree = width >= (_MIN_READING_WIDTH if is_reading else _MIN_WIDTH_WITH_TREE)
            has_tree &= width >= _MIN_SIDE_BY_SIDE_WIDTH or not self._is_side_by_side
        has_tree |= self.screen.focused is self.file_tree
        max_width = min(_MAX_TREE_WIDTH, int(width * _MAX_TREE_FRACTION))
        tree_width = max(_MIN_TREE_WIDTH, min(self.file_tree.preferred_width, max_width))
        self._sidebar.styles.width = min(tree_width, width // 2)
        if has_tree != self._sidebar.display:
            self._sidebar.display, self.pane.has_progress = has_tree, not has_tree
            self.pane.set_class(has_tree, "second")

    def _toggle_tree(self) -> None:
        self._tree_override = not self._sidebar.display
        self._focus_pane(self.pane)

    def _switch_pane(self) -> None:
        self._focus_pane(self.pane if self.file_tree.has_focus else self.file_tree)

    def _focus_pane(self, pane: Widget) -> None:
        self.screen.set_focus(pane, scroll_visible=False)
        self._arrange_panes()

    def _select_current_file(self) -> None:
        if (section := self.current_file_section) and not self._is_updating_tree:
            self._is_updating_tree = True
            self.file_tree.select_section(section)
            self._is_updating_tree = False
        self._arrange_panes()

    def _show_tree_entry(self, entry: FileTreeEntry | None) -> None:
        if entry and not self._is_updating_tree:
            self.pane.move_cursor(Position(entry.section_index), 0)

    def _go_to_adjacent_file(self, direction: int) -> None:
        section_index, row_index, _ = self.pane.cursor
        if direction > 0 or row_index == 0:
            section_index += direction
        if 0 <= section_index < len(self.pane.sections):
            self.pane.move_cursor(Position(section_index), 0)

    def _set_folded(self, section: FileSection, is_folded: bool) -> None:
        section.fold_override = is_folded
        self.refresh_section(section)

    def _expand_gap(self, section: FileSection, gap: GapRow) -> None:
        """Show more lines next to each change that borders `gap`."""
        document, (start, end) = section.content.document, (gap.indexes.start, gap.indexes.stop)
        is_last = document is None or end == len(document.diff.new_lines)
        ranges = [gap.indexes[:_EXPANDED_LINE_COUNT]] if start or is_last else []
        ranges += [] if is_last else [gap.indexes[-_EXPANDED_LINE_COUNT:]]
        expanded_ranges = (*section.options.expanded_ranges, *ranges)
        section.options = section.options._replace(expanded_ranges=expanded_ranges)
        self.refresh_section(section)

    def _toggle_whole_file(self, section: FileSection) -> None:
        is_whole_file = not section.options.is_whole_file
        section.options = section.options._replace(is_whole_file=is_whole_file, expanded_ranges=())
        self._set_folded(section, False)

    def _toggle_comparison(self, section: FileSection) -> None:
        section.is_incremental = not section.is_incremental
        self._set_folded(section, False)

    def _toggle_side_by_side(self) -> None:
        self._is_side_by_side, self._tree_override = not self._is_side_by_side, None
        for section in self._sections:
            section.options = section.options._replace(is_side_by_side=self._is_side_by_side)
            section.invalidate_content()
        self._arrange_panes()
        self.pane.repaint_frame()

    def _toggle_unchanged_files(self) -> None:
        self._include_unchanged = not self._include_unchanged
        self._list_sections()

    async def _ask_query(self) -> None:
        field = FormField("query", "Text", hint="leave it empty to clear", required=False)
        form = FormDialog("Find in the diff", [field], submit_label="find", draft_policy="never")
        if (values := await self.context.dialogs.show_dialog(form)) is not None:
            self._query = values["query"]
            self.pane.search_pattern = search.compile_query(self._query) if self._query else None
            self.pane.repaint_frame()
            await self._go_to_match(1)

    async def _go_to_match(self, direction: int) -> None:
        pane, sections = self.pane, self.pane.sections
        if (pattern := pane.search_pattern) is None:
            return
        match = await asyncio.to_thread(
            search.find_match, sections, pane.cursor, pattern, direction, pane.row_width
        )
        if match is None:
            self.context.notifier.show_message(f"'{self._query}' is not in the diff.", "warn")
        elif sections is pane.sections:
            self._show_match(*match)

    def _show_match(
        self, section: FileSection, content: SectionContent, position: Position
    ) -> None:
        if content is not section.content:
            section.fold_override = False
            section.content_generation = section.generation
            self.pane.set_content(section, content)
        self.pane.move_cursor(position)
