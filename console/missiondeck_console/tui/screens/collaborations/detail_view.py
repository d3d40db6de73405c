"""The detail view of a collaboration. The event list selects the seq; the tabs select the page."""

import asyncio
import os
from collections.abc import Iterable
from functools import partial

from textual.app import ComposeResult

from missiondeck.projection.rows import Snapshot
from missiondeck_console.presentation.lines import BLANK_LINE, make_cell, make_line
from missiondeck_console.presentation.location import Location
from missiondeck_console.tui.actions import Action, BoundAction
from missiondeck_console.tui.screens.collaborations import pages
from missiondeck_console.tui.screens.collaborations.event_list import AcpEventList
from missiondeck_console.tui.screens.collaborations.list_view import sort_folders
from missiondeck_console.tui.screens.collaborations.loader import LoadedFolder
from missiondeck_console.tui.screens.collaborations.presenter import FolderPresenter
from missiondeck_console.tui.shared_actions import (
    EDIT,
    FOLLOW_LIVE,
    GO_TO_SEQ,
    NEXT_STEP,
    PREVIOUS_STEP,
)
from missiondeck_console.tui.view import Reloader, View
from missiondeck_console.tui.widgets.base import StaticLines
from missiondeck_console.tui.widgets.dialog import choose_option
from missiondeck_console.tui.widgets.document import DocumentPane
from missiondeck_console.tui.widgets.form import ask_number
from missiondeck_console.tui.widgets.page_tabs import PageTabs
from missiondeck_console.tui.widgets.split_pane import SplitPane
from missiondeck_console.tui.widgets.virtual_list import OPEN

TOGGLE_DIFF = Action("step.diff", "diff", "d", "Toggle the diff from the previous step")
NEXT_FOLDER = Action("folder.next", "next folder", "]", "Go to the next folder", in_footer=False)
PREVIOUS_FOLDER = Action(
    "folder.previous", "previous folder", "[", "Go to the previous folder", in_footer=False
)
OPEN_RELATED = Action(
    "folder.related", "related", "r", "Go to its Mission or another round", in_footer=False
)


class CollaborationDetailView(View):
    def __init__(self, presenter: FolderPresenter) -> None:
        super().__init__()
        self._presenter = presenter
        self._header = StaticLines()
        self.event_list = AcpEventList(self._update_page)
        self.document = DocumentPane()
        self._pages = PageTabs(self.document, self._select_page)
        self._split = SplitPane(
            self.event_list, self._pages, width_percent=36, stacked_height_percent=25
        )
        self._pending_location: Location | None = None
        self._is_diff_shown = False
        self._reloader = Reloader(self, self._load_folder)

    def compose(self) -> ComposeResult:
        yield from (self._header, self._split)

    def show_location(self, location: Location) -> None:
        self._pending_location = location
        if (
            self.event_list.loaded_folder
            and self.event_list.loaded_folder.folder.path != location.target
        ):
            self.event_list.set_folder(None)
            self.event_list.set_filter("")
            self.document.set_lines([])
            self._header.set_lines(self.event_list.render_header(None))

    def apply_snapshot(self, snapshot: Snapshot) -> None:
        row = self._presenter.find_row(self.location.target)
        if (
            self._pending_location
            or self.event_list.loaded_folder is None
            or self.event_list.loaded_folder.row != row
        ):
            self._reloader.request_reload()

    def get_actions(self) -> Iterable[BoundAction]:
        if (loaded_folder := self.event_list.loaded_folder) is None:
            return
        seq, name = self.event_list.seq, self._pages.current_page
        doc = loaded_folder.folder.events[seq - 1].doc if seq else None
        yield PREVIOUS_STEP(partial(self.event_list.move_by, -1))
        yield NEXT_STEP(partial(self.event_list.move_by, 1))
        if not self.event_list.is_live:
            yield FOLLOW_LIVE(self.event_list.select_latest)
        yield from self._pages.get_page_actions()
        if name:
            yield TOGGLE_DIFF(self._toggle_diff, "text" if self._is_diff_shown else "diff")
            yield from self.document.get_document_actions()
            if name in loaded_folder.folder.paths and self.event_list.is_live:
                path = loaded_folder.folder.paths[name]
                yield EDIT(lambda: self.context.editor.open_file(path, self.document.line_number))
        elif doc in loaded_folder.versions.document_names:
            yield OPEN(partial(self._select_page, doc or ""), "its document")
        yield from self._presenter.get_actions(loaded_folder.folder.path)
        yield GO_TO_SEQ(self._ask_for_seq)
        yield PREVIOUS_FOLDER(partial(self._open_adjacent_folder, -1))
        yield NEXT_FOLDER(partial(self._open_adjacent_folder, 1))
        yield OPEN_RELATED(self._open_related_link)

    async def _load_folder(self) -> None:
        path = self.location.target
        loaded_folder = await self._presenter.get_loaded_folder(path)
        if path == self.location.target:
            self._apply_loaded_folder(loaded_folder)

    def _apply_loaded_folder(self, loaded_folder: LoadedFolder) -> None:
        requested_location, self._pending_location = self._pending_location, None
        self.event_list.set_folder(loaded_folder)
        name, line_number = self._pages.current_page, None
        if requested_location:
            name = loaded_folder.find_document_name(requested_location.part or "") or ""
            self._is_diff_shown = False
            line_number = requested_location.position if name else None
            if requested_location.part or not (
                requested_location.position
                and self.event_list.select_key(requested_location.position)
            ):
                self.event_list.select_latest()
        names = dict.fromkeys(["", *loaded_folder.versions.document_names, name])
        self._pages.set_pages({page: _format_page_title(page) for page in names}, name)
        self._update_page(line_number)

    def _update_page(self, line_number: int | None = None) -> None:
        if (loaded_folder := self.event_list.loaded_folder) is None:
            return
        path, name = loaded_folder.folder.path, self._pages.current_page
        seq, is_live = self.event_list.seq, self.event_list.is_live
        self.location = (
            Location("folder", path, name or None)
            if is_live
            else Location("folder", path, None, seq)
        )
        self._header.set_lines(
            self.event_list.render_header(loaded_folder.folder.readiness if is_live else None)
        )
        if name and self._is_diff_shown:
            self.document.load_lines(
                partial(pages.render_version_diff, loaded_folder, name, seq, is_live),
                (path, name, seq),
            )
        elif name and is_live:
            content = loaded_folder.folder.documents.get(name, b"")
            header_lines = (
                []
                if name in loaded_folder.folder.documents
                else [make_line((f"{name} cannot be read.", "bad"))]
            )
            self.document.open_document(
                name, content, at_line=line_number, header_lines=header_lines, content_key=path
            )
        elif is_live:
            findings = loaded_folder.collect_findings(self.context.settings.stall_seconds)
            links = list(self._presenter.render_related_links(path))
            self.document.load_lines(
                lambda: pages.render_current_overview(loaded_folder, findings) + links, path
            )
        elif not name:
            self.document.load_lines(
                partial(pages.render_past_overview, loaded_folder, seq), (path, seq)
            )
        if not is_live:
            self.context.tasks.spawn_task(self._load_past_version(loaded_folder, name, seq))

    async def _load_past_version(self, loaded_folder: LoadedFolder, name: str, seq: int) -> None:
        """Show the readiness and document at `seq`. The lookup can run git, so it uses a thread."""
        location, versions = self.location, loaded_folder.versions
        readiness, version = await asyncio.to_thread(
            lambda: (
                versions.find_readiness(seq),
                versions.find_version(name, seq) if name else None,
            )
        )
        if (location, name) != (self.location, self._pages.current_page) or self.event_list.is_live:
            return
        self._header.set_lines(self.event_list.render_header(readiness))
        if version and not self._is_diff_shown:
            header_lines = [
                make_line((f"At seq {seq:,}, {version.provenance}", "info")),
                BLANK_LINE,
            ]
            self.document.open_document(
                name, version.content, header_lines=header_lines, content_key=location.target
            )
        elif name and not self._is_diff_shown:
            self.document.set_lines(pages.render_unknown_version(name, seq))

    def _select_page(self, name: str) -> None:
        self._pages.select_page(name)
        self._update_page()

    def _toggle_diff(self) -> None:
        self._is_diff_shown = not self._is_diff_shown
        self._update_page()

    def _open_adjacent_folder(self, direction: int) -> None:
        paths = [row.path for row in sort_folders(self.context.snapshot.folders)]
        if self.location.target in paths:
            index = (paths.index(self.location.target) + direction) % len(paths)
            self.context.navigator.open_location(Location("folder", paths[index]))

    async def _ask_for_seq(self) -> None:
        seq = await ask_number(self.context, "Go to an event", "Seq")
        if seq is not None and not self.event_list.select_key(seq):
            self.context.notifier.show_message(f"There is no seq {seq} in the event list.", "bad")

    async def _open_related_link(self) -> None:
        links = self._presenter.iter_related_links(self.location.target)
        options = [
            (make_line(make_cell(label, 12, "muted"), name), location)
            for label, name, location in links
        ]
        if not options:
            self.context.notifier.show_message(
                "This folder has no Mission and no other round.", "warn"
            )
        elif location := await choose_option(self.context, "Go to", options):
            self.context.navigator.open_location(location)


def _format_page_title(name: str) -> str:
    return os.path.basename(name).removesuffix(".md") or "Overview"
