"""The composition root: creates every view and presenter and passes it its dependencies.

All screens except the inbox are imported lazily, so that they do not delay the first frame.
"""

from functools import cached_property

from missiondeck_console.tui.context import ContextProvider
from missiondeck_console.tui.router import Route
from missiondeck_console.tui.screens.inbox import InboxView
from missiondeck_console.tui.view import LinkPresenter
lazy from missiondeck_console.tui.screens.agents.presenter import RunPresenter
lazy from missiondeck_console.tui.screens.agents.view import AgentsView
lazy from missiondeck_console.tui.screens.collaborations.detail_view import CollaborationDetailView
lazy from missiondeck_console.tui.screens.collaborations.dialogs import create_collaboration
lazy from missiondeck_console.tui.screens.collaborations.list_view import CollaborationListView
lazy from missiondeck_console.tui.screens.collaborations.presenter import FolderPresenter
lazy from missiondeck_console.tui.screens.file import FilePresenter, FileView
lazy from missiondeck_console.tui.screens.missions.detail_view import MissionDetailView
lazy from missiondeck_console.tui.screens.missions.list_view import MissionListView
lazy from missiondeck_console.tui.screens.missions.mark_signing import prompt_for_mark_key
lazy from missiondeck_console.tui.screens.missions.presenter import MissionPresenter
lazy from missiondeck_console.tui.screens.receipts.handoffs import HandoffsView
lazy from missiondeck_console.tui.screens.receipts.observations import ObservationsView
lazy from missiondeck_console.tui.screens.receipts.presenter import ReceiptPresenter
lazy from missiondeck_console.tui.screens.receipts.triage import TriageView
lazy from missiondeck_console.tui.screens.receipts.view import ReceiptsView
lazy from missiondeck_console.tui.screens.review.screen import ReviewView
lazy from missiondeck_console.tui.screens.search import SearchView


class Presenters:
    """One presenter per kind of `RowLink`, created on first use and shared between views."""

    def __init__(self, app: ContextProvider) -> None:
        self._app = app

    @cached_property
    def files(self) -> FilePresenter:
        return FilePresenter(self._app.context)

    @cached_property
    def folders(self) -> FolderPresenter:
        return FolderPresenter(self._app.context, self.missions.get_folder_actions)

    @cached_property
    def missions(self) -> MissionPresenter:
        return MissionPresenter(self._app.context)

    @cached_property
    def receipts(self) -> ReceiptPresenter:
        return ReceiptPresenter(self._app.context)

    @cached_property
    def runs(self) -> RunPresenter:
        return RunPresenter(self.missions)

    def get_presenter(self, link_kind: str) -> LinkPresenter:
        match link_kind:
            case "file":
                return self.files
            case "folder":
                return self.folders
            case "mission":
                return self.missions
            case "receipt":
                return self.receipts
            case "run":
                return self.runs
        raise ValueError(f"Link kind {link_kind!r} has no presenter. Add one to Presenters.")


def build_routes(presenters: Presenters) -> dict[str, Route]:
    """Return the route of each `Location.kind`. The lambdas defer the lazy imports."""

    def create_inbox_view() -> InboxView:
        return InboxView(
            presenters.get_presenter,
            lambda context: create_collaboration(context),
            lambda row, verb: prompt_for_mark_key(presenters.missions, row, verb),
            lambda: presenters.runs.get_start_actions(),
        )

    receipts_route = Route("receipts", lambda: ReceiptsView(presenters.receipts))
    agents_route = Route("agents", lambda: AgentsView(presenters.runs))
    return {
        "inbox": Route("inbox", create_inbox_view),
        "search": Route("", lambda: SearchView()),
        "file": Route("", lambda: FileView()),
        # ACP collaboration folders
        "collaborations": Route(
            "collaborations", lambda: CollaborationListView(presenters.folders)
        ),
        "folder": Route("collaborations", lambda: CollaborationDetailView(presenters.folders)),
        # Missions
        "missions": Route("missions", lambda: MissionListView(presenters.missions)),
        "mission": Route("missions", lambda: MissionDetailView(presenters.missions)),
        "review": Route("missions", lambda: ReviewView(presenters.missions)),
        # Supervised runs
        "agents": agents_route,
        "run": agents_route,
        # Receipts
        "receipts": receipts_route,
        "receipt": receipts_route,
        "handoffs": Route("receipts", lambda: HandoffsView()),
        "observations": Route("receipts", lambda: ObservationsView()),
        "triage": Route("receipts", lambda: TriageView()),
    }
