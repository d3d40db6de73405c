"""The list of ACP folders, grouped as running, blocked and completed."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from textual.app import ComposeResult

from missiondeck.projection.rows import FolderRow, Snapshot
from missiondeck_console.presentation.lines import (
    BLANK_LINE,
    Line,
    join_parts,
    make_age,
    make_cell,
    make_line,
)
from missiondeck_console.presentation.location import Location
from missiondeck_console.presentation.paths import shorten_path
from missiondeck_console.tui.actions import BoundAction
from missiondeck_console.tui.screens.collaborations.presenter import FolderPresenter
from missiondeck_console.tui.shared_actions import CREATE_COLLABORATION
from missiondeck_console.tui.view import View
from missiondeck_console.tui.widgets.list_filter import SectionHeading
from missiondeck_console.tui.widgets.split_pane import SplitPane
from missiondeck_console.tui.widgets.text_pane import TextPane
from missiondeck_console.tui.widgets.virtual_list import VirtualList
lazy from missiondeck_console.tui.screens.collaborations.dialogs import create_collaboration

_GROUP_TITLES = ("Running", "Blocked", "Completed")
_PHASE_STYLES = {"completed": "ok", "blocked": "bad"}
_PLACEHOLDER_LINES = [BLANK_LINE, make_line(("No ACP folder is below this directory.", "muted"))]


def sort_folders(folders: Iterable[FolderRow]) -> list[FolderRow]:
    """Return `folders` in list order, which the next-folder and previous-folder actions share."""
    return sorted(folders, key=_get_group_index)


class CollaborationListView(View):
    def __init__(self, presenter: FolderPresenter) -> None:
        super().__init__()
        self._presenter = presenter
        self.rows: VirtualList[FolderRow] = VirtualList(
            get_key=lambda row: row.path,
            render_item=self._render_row,
            get_search_text=lambda row: (
                f"{row.title} {self._shorten_path(row)} {row.phase} {' '.join(row.participants)}"
                + ("" if row.is_valid else " invalid")
            ),
            on_select=self._show_preview,
            on_open=lambda row: self.context.navigator.open_location(Location("folder", row.path)),
            placeholder=_PLACEHOLDER_LINES,
        )
        self.detail = TextPane()
        self._folders: Sequence[FolderRow] = ()

    def compose(self) -> ComposeResult:
        yield SplitPane(self.rows, self.detail, width_percent=50, stacked_height_percent=55)

    def apply_snapshot(self, snapshot: Snapshot) -> None:
        if snapshot.folders is not self._folders:
            self._folders = snapshot.folders
            self.rows.set_items(list(_iter_grouped_rows(snapshot.folders)))

    def get_actions(self) -> Iterable[BoundAction]:
        if row := self.rows.selected_item:
            yield from self._presenter.get_actions(row.path)
        yield CREATE_COLLABORATION(lambda: create_collaboration(self.context))

    def _show_preview(self, row: FolderRow | None) -> None:
        if row is None:
            self.detail.set_lines([])
        else:
            self.detail.load_lines(partial(self._presenter.load_preview, row.path), row.path)

    def _shorten_path(self, row: FolderRow) -> str:
        return shorten_path(row.path, self.context.deck.roots)

    def _render_row(self, row: FolderRow) -> list[Line]:
        phase = row.phase or "unreadable"
        wait_status = f"waiting for {', '.join(row.waiting_for)}" if row.waiting_for else ""
        details = join_parts([(self._shorten_path(row), "muted"), (wait_status, "muted")])
        label, style = (
            ("✗ invalid", "bad")
            if row.error_rules
            else (f"[{row.outcome}]" if row.outcome else "", "muted")
        )
        return [
            make_line(
                make_cell(phase, 16, _PHASE_STYLES.get(phase, "accent")),
                row.title or self._shorten_path(row),
                right=make_line(make_age(row.since), " "),
            ),
            make_line(make_cell(label, 16, style), details),
        ]


def _get_group_index(row: FolderRow) -> int:
    return {"blocked": 1, "completed": 2}.get(row.phase or "", 0)


def _iter_grouped_rows(folders: Sequence[FolderRow]) -> Iterator[FolderRow | SectionHeading]:
    for group_index, title in enumerate(_GROUP_TITLES):
        if rows := [row for row in folders if _get_group_index(row) == group_index]:
            yield SectionHeading(title, f"{len(rows):,}")
            yield from rows
