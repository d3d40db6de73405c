"""The base classes that screen packages implement, and a helper for reloading a view."""

from collections.abc import Awaitable, Callable, Iterable, Sequence

from missiondeck.projection.rows import InboxRow, Snapshot
from missiondeck_console.presentation.lines import Line
from missiondeck_console.presentation.location import Location
from missiondeck_console.tui.actions import BoundAction
from missiondeck_console.tui.context import ConsoleContext
from missiondeck_console.tui.widgets.base import BaseWidget


class View(BaseWidget):
    """The content between the header and the footer. Only the visible view receives snapshots."""

    DEFAULT_CLASSES = "fill"

    location = Location("inbox")
    """The entry for the history. The router sets it before `show_location`; the view updates it."""

    def show_location(self, location: Location, /) -> None:
        """Display `location`. The router calls `apply_snapshot` immediately afterwards."""

    def apply_snapshot(self, snapshot: Snapshot, /) -> None:
        """Update the content without changing the selection, scroll position or focus."""

    def handle_deactivation(self) -> None:
        """Stop background work, because the router is switching to another view."""


class LinkPresenter:
    """Provides the preview and actions of one kind of link, for any list that shows such links."""

    def __init__(self, context: ConsoleContext) -> None:
        self.context = context

    async def load_preview(self, target: str, /) -> Sequence[Line]:
        """Return the preview of `target`. This runs per snapshot: do slow work in a thread."""
        raise NotImplementedError

    def get_actions(self, target: str, /) -> Iterable[BoundAction]:
        return ()

    def get_row_actions(self, target: str, row: InboxRow, /) -> Iterable[BoundAction]:
        """Return the actions for the inbox row `row`, which links `target`."""
        return self.get_actions(target)

    async def load_actions(self, target: str, /) -> None:
        """Read whatever `get_actions` needs in order to return every action of `target`."""

    def get_open_target(self, location: Location, row: InboxRow, /) -> tuple[str, Location]:
        """Return the label and destination of the open action for `row`, which links `location`."""
        return "open", location


class Reloader:
    """Runs `reload` once at a time. All requests made during a run cause one further run."""

    def __init__(self, view: BaseWidget, reload: Callable[[], Awaitable[None]]) -> None:
        self._view = view
        self._reload = reload
        self._is_running = False
        self._is_requested = False

    def request_reload(self) -> None:
        self._is_requested = True
        if not self._is_running:
            self._is_running = True
            self._view.context.tasks.spawn_task(self._process_requests())

    async def _process_requests(self) -> None:
        try:
            while self._is_requested:
                self._is_requested = False
                await self._reload()
        finally:
            self._is_running = False
