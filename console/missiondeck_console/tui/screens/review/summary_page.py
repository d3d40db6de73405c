"""The review's second page: the summary and the poll, beside the details of the selected row."""

from collections.abc import Callable, Hashable, Iterator
from functools import partial

from missiondeck.missions.protocol.references import ArtifactRef
from missiondeck.review.checks.model import Cause, Check
from missiondeck.review.session import ReviewSession
from missiondeck_console.presentation import review_list, review_summary
from missiondeck_console.presentation.lines import BLANK_LINE, Line, make_line
from missiondeck_console.tui.actions import BoundAction
from missiondeck_console.tui.widgets.split_pane import SplitPane
from missiondeck_console.tui.widgets.text_pane import TextPane
from missiondeck_console.tui.widgets.virtual_list import OPEN, VirtualList
lazy from missiondeck_console.tui.widgets.dialog import choose_option

_SUMMARY = "Summary"


class SummaryPage(SplitPane):
    """`open_artifact` shows a check's log, or the Artifact that causes a no-go."""

    def __init__(self, open_artifact: Callable[[ArtifactRef], None]) -> None:
        self.rows: VirtualList[str | Check] = VirtualList(
            get_key=_get_entry_key,
            render_item=self._render_entry,
            on_select=lambda entry: self._show_detail(),
        )
        self.detail = TextPane()
        super().__init__(self.rows, self.detail, width_percent=47, stacked_height_percent=55)
        self._open_artifact = open_artifact
        self.session: ReviewSession | None = None

    @property
    def selected_check(self) -> Check | None:
        entry = self.rows.selected_item
        return entry if isinstance(entry, Check) else None

    def set_session(self, session: ReviewSession | None) -> None:
        self.session = session
        self.rows.set_items([_SUMMARY, *session.checks] if session else [])
        self._show_detail()

    def select_check(self, check: Check | None) -> None:
        """Select `check`, or the summary if it is None."""
        self.zoom_pane(None)
        self.rows.select_key(_get_entry_key(check or _SUMMARY))

    def get_primary_actions(self) -> Iterator[BoundAction]:
        if (session := self.session) and (check := self.selected_check):
            label = "log" if check.log_hashes else "cause" if check.causes else "open"
            yield OPEN(partial(self._open_check_target, session, check), label)
        elif self.rows.display:
            yield OPEN(partial(self.zoom_pane, self.detail), "read")

    def _render_entry(self, entry: str | Check) -> Line:
        if isinstance(entry, str):
            return make_line((entry, "strong"))
        return review_list.format_check_row(self.session, entry) if self.session else BLANK_LINE

    def _show_detail(self) -> None:
        if (session := self.session) is None:
            self.detail.set_lines([])
        elif check := self.selected_check:
            self.detail.load_lines(
                partial(review_list.format_check_details, session, check), _get_entry_key(check)
            )
        else:
            self.detail.load_lines(
                partial(review_summary.format_summary, session.review, session.comment),
                session.mission.state,
            )

    async def _open_check_target(self, session: ReviewSession, check: Check) -> None:
        if logs := review_list.list_log_artifacts(session, check):
            options = [(make_line(log.name), log) for log in logs]
            if log := await choose_option(self.context, "Read", options) if logs[1:] else logs[0]:
                self._open_artifact(log)
            return
        cause: Cause | None = next(iter(check.causes), None)
        if len({item.target for item in check.causes}) > 1 and check.name != "criteria":
            causes = [(make_line(item.text), item) for item in check.causes]
            if (cause := await choose_option(self.context, "Go to", causes)) is None:
                return
        location = (
            review_list.locate_cause(session, cause)
            if cause
            else review_list.locate_check_subject(session, check)
        )
        artifacts = {artifact.hash: artifact for artifact in session.review.artifacts}
        if location:
            self.context.navigator.open_location(location)
        elif cause and cause.target in artifacts:
            self._open_artifact(artifacts[cause.target])
        else:
            self.zoom_pane(self.detail)


def _get_entry_key(entry: str | Check) -> Hashable:
    """Return a key that keeps the cursor on a check when its causes change."""
    return ("check", entry.base_id) if isinstance(entry, Check) else entry
