"""The review screen. It shows one session, and polls again when the Mission may have changed."""

import asyncio
import time
from collections.abc import Iterable, Iterator
from functools import partial

from textual.app import ComposeResult
from textual.widget import Widget

from missiondeck.errors import MissiondeckError
from missiondeck.missions.protocol.references import ArtifactRef
from missiondeck.projection.rows import Snapshot
from missiondeck.review.changes.comparison import describe_artifact
from missiondeck.review.changes.model import FileVersion
from missiondeck.review.checks.model import Check
from missiondeck.review.poll import diff_reviews
from missiondeck.review.session import ReviewSession
from missiondeck_console.presentation.lines import Line, make_heading, make_line, make_paragraph
from missiondeck_console.presentation.location import Location
from missiondeck_console.presentation.review_commands import build_verify_commands
from missiondeck_console.presentation.review_list import (
    format_header,
    format_verdict_hint,
    list_log_artifacts,
)
from missiondeck_console.tui.actions import Action, BoundAction
from missiondeck_console.tui.screens.missions.git_panel import GitPanel
from missiondeck_console.tui.screens.missions.presenter import GO_TO_MISSION, MissionPresenter
from missiondeck_console.tui.screens.review.annotations import NOTE, SIGN_MARKS, AnnotationCommands
from missiondeck_console.tui.screens.review.diff_page import NEXT_FILE, DiffPage
from missiondeck_console.tui.screens.review.summary_page import SummaryPage
from missiondeck_console.tui.shared_actions import COPY
from missiondeck_console.tui.view import Reloader, View
from missiondeck_console.tui.widgets.base import StaticLines
from missiondeck_console.tui.widgets.document import DocumentPane
lazy from missiondeck.review.checks.project import read_project_version
lazy from missiondeck_console.tui.screens.review import dialogs

APPROVE = Action("review.approve", "approve", "A", "Approve what is on screen", is_write=True)
REQUEST = Action("review.request-changes", "changes", "R", "Request changes", is_write=True)
WAIVE = Action(
    "review.waive", "waive", "w", "Waive this no-go, or remove its waiver", is_write=True
)
RELOAD = Action("review.reload", "reload", "ctrl+r", "Review the current state of the Mission")
EXPORT = Action("review.export", "export", "e", "Export the record of the Approval", is_write=True)
VERIFY = Action("review.verify", "copy commands", "y", "Copy the commands that verify it")
SUMMARY = Action("review.summary", "summary", "s", "Switch between the diff and the summary")
PREVIEW = Action("review.preview", "preview", "p", "Read the whole file, with Markdown rendered")
NEXT_REVIEW = Action("review.next", "next review", "space", "Open the next review, or the inbox")
CLOSE_PAGE = Action("review.close-page", "close", "escape", "Return to the previous page")

# A poll hashes every Artifact, so polling is limited to a third of one core.
_IDLE_SECONDS_PER_POLL_SECOND = 2
_FIRST_FRAME_SECONDS = 0.1
_PROJECT_WATCH_INTERVAL_SECONDS = 2


class ReviewView(View):
    def __init__(self, presenter: MissionPresenter) -> None:
        super().__init__()
        self._presenter = presenter
        self._header = StaticLines(wrap=True)
        self._git_panel = GitPanel(presenter)
        self._rule = StaticLines()
        self.session: ReviewSession | None = None
        self.diff_page = DiffPage(self._open_check, self._update_header)
        self._summary_page = SummaryPage(self._open_artifact)
        self._document_page = DocumentPane()
        self._annotations = AnnotationCommands(self.diff_page)
        # The last page is on screen, and `escape` returns to the one before it.
        self._page_stack: list[Widget] = [self.diff_page]
        self._summary_page.display = self._document_page.display = False
        self._approval_prompt: dialogs.ApprovalPrompt | None = None
        self._error_lines: list[Line] = []
        self._is_reloading = False
        self._next_poll_at = 0.0
        self._poller = Reloader(self, self._poll_if_changed)
        self._polled_version: object = None  # As of the last poll that succeeded.
        self._project_watcher = Reloader(self, self._poll_if_project_changed)
        self._project_version: object = None

    def on_mount(self) -> None:
        # The projection does not index source files, so no snapshot announces their changes.
        self.set_interval(_PROJECT_WATCH_INTERVAL_SECONDS, self._project_watcher.request_reload)

    def compose(self) -> ComposeResult:
        yield from (self._header, self._git_panel, self._rule)
        yield from (self.diff_page, self._summary_page, self._document_page)

    def on_resize(self) -> None:
        self._update_header()

    def show_location(self, location: Location) -> None:
        session = self.session
        if not (session and session.mission.id == location.target and session.is_awaiting_owner):
            self._error_lines = []
            self._set_session(None)
            self._show_pages(self.diff_page)
        self._update_git_panel()
        self._polled_version = None

    def handle_deactivation(self) -> None:
        self._git_panel.clear_mission()

    def apply_snapshot(self, snapshot: Snapshot) -> None:
        self._poller.request_reload()

    def get_actions(self) -> Iterable[BoundAction]:
        session, page = self.session, self._page_stack[-1]
        if session and session.is_stale:
            yield RELOAD(self._reload_session)
        yield from self._presenter.get_merge_actions(self.location.target)
        yield from self._git_panel.get_log_actions()
        if session and page is self.diff_page:
            yield from self.diff_page.get_primary_actions()
            yield from self._annotations.get_primary_actions(session)
            yield SUMMARY(self._open_summary)
        elif session and page is self._summary_page:
            yield from self._summary_page.get_primary_actions()
        yield from self._presenter.get_answer_actions(self.location.target, self._reload_session)
        if session and not session.is_stale:
            yield from self._get_session_actions(session)
        if session:
            yield from self._get_secondary_actions(session)
        yield GO_TO_MISSION(
            partial(self.context.navigator.open_location, Location("mission", self.location.target))
        )
        yield from self._presenter.get_receipt_actions(self.location.target)

    def _get_session_actions(self, session: ReviewSession) -> Iterator[BoundAction]:
        if session.is_awaiting_owner:
            check = self._find_selected_check()
            if check and check.waivable:
                label = "unwaive" if check.id in session.waivers else ""
                yield WAIVE(partial(self._toggle_waiver, session, check), label)
            yield APPROVE(partial(self._approve_mission, session))
            yield REQUEST(partial(self._request_changes, session))
        elif location := self._find_next_review():
            yield NEXT_REVIEW(partial(self.context.navigator.open_location, location))
        else:
            yield NEXT_REVIEW(
                partial(self.context.navigator.open_location, Location("inbox")), "inbox"
            )
        if commands := " && ".join(build_verify_commands(session.review)):
            yield VERIFY(
                partial(self.context.clipboard.copy_text, commands, "the commands that verify it")
            )
        if session.review.view.approval_status == "verified":
            yield EXPORT(partial(dialogs.export_approval, self.context, session))

    def _get_secondary_actions(self, session: ReviewSession) -> Iterator[BoundAction]:
        page = self._page_stack[-1]
        if self._page_stack[1:]:
            yield CLOSE_PAGE(lambda: self._show_pages(*self._page_stack[:-1]))
        if page is self._summary_page and session.files:
            yield SUMMARY(partial(self._show_pages, self.diff_page), "diff")
            yield NEXT_FILE(partial(self._show_pages, self.diff_page), "diff")
        if page is self.diff_page:
            yield from self.diff_page.get_secondary_actions()
            yield from self._annotations.get_secondary_actions(session)
            section = self.diff_page.current_file_section
            if section and (version := section.file.change.new or section.file.change.old):
                yield PREVIEW(partial(self._open_document, section.file.change.path, version))
                yield COPY(partial(self.context.clipboard.copy_text, version.hash))
        if session.is_awaiting_owner and page is not self._document_page:
            yield NOTE(partial(self._edit_comment, session))
        if session.source.workspace and session.session_marks.has_unsigned_entries(
            session.mission.id
        ):
            yield SIGN_MARKS(lambda: dialogs.sign_marks(self._presenter, session))

    def _find_next_review(self) -> Location | None:
        """Return the review of the inbox's first other Mission that awaits approval."""
        locations = (
            Location("review", row.subject)
            for row in self.context.snapshot.attention_rows
            if row.kind == "approve" and row.subject != self.location.target
        )
        return next(locations, None)

    def _find_selected_check(self) -> Check | None:
        if self._page_stack[-1] is self._summary_page:
            return self._summary_page.selected_check
        return self.diff_page.selected_check if self._page_stack[-1] is self.diff_page else None

    def _show_pages(self, *stack: Widget) -> None:
        """Show the last page of `stack`."""
        self._page_stack = list(stack)
        focus_targets: dict[Widget, Widget] = {
            self.diff_page: self.diff_page.pane,
            self._summary_page: self._summary_page.rows,
            self._document_page: self._document_page,
        }
        for page in focus_targets:
            page.display = page is stack[-1]
        if stack[-1] is self._summary_page:
            self._summary_page.zoom_pane(None)
            self._summary_page.set_session(self.session)
        if self.display:
            self.screen.set_focus(focus_targets[stack[-1]], scroll_visible=False)
        self._update_header()

    def _open_summary(self, check: Check | None = None) -> None:
        self._show_pages(self.diff_page, self._summary_page)
        self._summary_page.select_check(check)

    def _open_check(self, check: Check | None) -> None:
        """Show the only log of `check`, or else its row of the poll."""
        logs = list_log_artifacts(self.session, check) if self.session and check else []
        if len(logs) == 1:
            self._open_artifact(logs[0])
        else:
            self._open_summary(check)

    def _open_artifact(self, artifact: ArtifactRef) -> None:
        if session := self.session:
            self._open_document(artifact.name, describe_artifact(session.source.blobs, artifact))

    def _open_document(self, name: str, version: FileVersion) -> None:
        heading = make_heading((name, "strong"), version.hash[:19])
        self._document_page.open_document(
            name, version.read_content, header_lines=[heading], content_key=version.hash
        )
        pages = [page for page in self._page_stack if page is not self._document_page]
        self._show_pages(*pages, self._document_page)

    def _force_poll(self) -> None:
        """Poll even if the version is unchanged. An altered blob, for one, does not change it."""
        self._polled_version = None
        self._poller.request_reload()

    async def _poll_if_project_changed(self) -> None:
        session = self.session
        if not (self.display and session and session.is_awaiting_owner):
            return
        try:
            version = await asyncio.to_thread(
                read_project_version, session.source, session.review.record
            )
        except MissiondeckError as error:
            version = str(error)  # The poll reports it.
        if version != self._project_version:
            self._project_version = version
            self._force_poll()

    async def _poll_if_changed(self) -> None:
        version = await asyncio.to_thread(self._presenter.get_review_version, self.location.target)
        if version == self._polled_version:
            return
        self._polled_version = version
        if self.session and not self._is_reloading:
            await asyncio.sleep(self._next_poll_at - time.monotonic())
        started_at, self._error_lines = time.monotonic(), []
        try:
            session = self.session
            await (
                self._open_session()
                if session is None or self._is_reloading
                else self._detect_changes(session)
            )
        except (MissiondeckError, OSError) as error:
            self._error_lines, self._polled_version = make_paragraph(str(error), "bad"), None
        ended_at = time.monotonic()
        self._next_poll_at = ended_at + (ended_at - started_at) * _IDLE_SECONDS_PER_POLL_SECOND
        self._update_header()

    async def _open_session(self) -> None:
        mission_id, previous = self.location.target, self.session
        # A reload scans the receipts as signing does, so that both see the same receipts.
        receipts = (
            None if self._is_reloading else self._presenter.get_live_receipt_index(mission_id)
        )
        presenter = self._presenter
        previewed = presenter.take_previewed_review(mission_id, self._polled_version)

        def open_session() -> ReviewSession:
            if previewed and previous is None:
                return ReviewSession(previewed, presenter.session_marks)
            source = presenter.get_source(mission_id)
            return ReviewSession.open(
                source, mission_id, receipts, previous, presenter.session_marks
            )

        session = await asyncio.to_thread(open_session)
        if mission_id == self.location.target:
            self._is_reloading = False
            self._set_session(session)
            if previous is None or session.mission.state != previous.mission.state:
                has_diff = session.files and session.mission.state != "approved"
                self._show_pages(self.diff_page if has_diff else self._summary_page)
                self._summary_page.select_check(None)
            if session.review is previewed:
                self.context.tasks.spawn_task(self._confirm_preview(session))

    async def _confirm_preview(self, session: ReviewSession) -> None:
        """Poll after opening on the preview's result, which misses changes to files on disk."""
        await asyncio.sleep(_FIRST_FRAME_SECONDS)
        current = await asyncio.to_thread(session.poll_mission)
        if session is self.session and diff_reviews(session.review, current):
            is_same_submission = current.hashes == session.review.hashes
            if is_same_submission and self._approval_prompt is None:
                self._reload_session()
            else:
                self._force_poll()

    async def _detect_changes(self, session: ReviewSession) -> None:
        current = await asyncio.to_thread(session.poll_mission)
        prompt = self._approval_prompt
        # The owner's own signature also changes the Mission. The authority resolves that race.
        if self._is_reloading or (prompt and prompt.form.is_submitting):
            return
        if not session.is_awaiting_owner and current.view.mission.state != "awaiting_approval":
            if diff_reviews(session.review, current):
                self._reload_session()  # There is nothing to sign, so follow the Mission.
        elif session.record_differences(current) and prompt:
            self._approval_prompt = None
            prompt.interrupt_signing()

    def _reload_session(self) -> None:
        self._is_reloading = True
        self._force_poll()

    def _set_session(self, session: ReviewSession | None) -> None:
        self.session = session
        self._update_git_panel()
        self.diff_page.set_session(session)
        if session is None or self._summary_page in self._page_stack:
            self._summary_page.set_session(session)
        self._update_header()

    def _update_git_panel(self) -> None:
        if self.session and self.display:
            self._git_panel.show_mission(self.session.source, self.session.review.view)
        else:
            self._git_panel.clear_mission()

    def _update_header(self) -> None:
        session, key = self.session, self.context.keymap.format_keys(RELOAD)
        error_lines = (
            self._presenter.format_offline_notice(self.location.target) or self._error_lines
        )
        lines = []
        if session:
            width = (self.size.width or self.app.size.width) - 2
            lines = format_header(session, self.diff_page.total_counts, key, width)
            if self._page_stack[-1] is self._summary_page:
                lines += format_verdict_hint(session)
        has_rule = session and self._page_stack[-1] is self._summary_page
        self._rule.set_lines([make_heading("")] if has_rule else [])
        self._header.set_lines([*error_lines, *lines] or [make_line(("Polling…", "muted"))])
        self.context.refresh_hints()

    async def _edit_comment(self, session: ReviewSession) -> None:
        hint = "It is signed into your Approval, or used as the start of your change request."
        body = [make_line((hint, "muted"))]
        draft_key = f"comment {session.mission.id} {session.review.revision}"
        text = await dialogs.prompt_for_note(
            self.context, "Comment", body, session.comment, draft_key
        )
        if text is not None:
            session.comment = text
            self._set_session(self.session)

    async def _toggle_waiver(self, session: ReviewSession, check: Check) -> None:
        if check.id in session.waivers:
            session.remove_waiver(check)
        else:
            await dialogs.prompt_for_waiver(self.context, session, check)
        self._set_session(self.session)

    async def _approve_mission(self, session: ReviewSession) -> None:
        if no_gos := sorted(session.unwaived_no_gos, key=lambda check: check.waivable):
            self._open_summary(no_gos[0])
            hint = "Fix the cause, or waive it." if no_gos[0].waivable else "It cannot be waived."
            raise MissiondeckError(f"No-go on {no_gos[0].name}. {hint}")
        self._approval_prompt = prompt = dialogs.ApprovalPrompt(self._presenter, session)
        prompt.form.on_failure = self._force_poll
        self._force_poll()
        try:
            is_signed = await prompt.request_signature()
        finally:
            self._approval_prompt = None
        if is_signed:
            self._reload_session()
            self.context.notifier.show_message(f"Approved revision {session.review.revision}.")
        else:
            self._force_poll()

    async def _request_changes(self, session: ReviewSession) -> None:
        if await dialogs.request_changes(self._presenter, session):
            self._set_session(None)
            location = self._find_next_review() or Location("mission", session.mission.id)
            self.context.navigator.open_location(location)
