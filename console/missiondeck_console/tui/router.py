"""Shows one view at a time and keeps the back and forward history."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple

from textual.widget import Widget

from missiondeck.errors import MissiondeckError
from missiondeck.projection.rows import RowLink
from missiondeck_console.presentation.location import TABS, Location
from missiondeck_console.tui.actions import Action, BoundAction
from missiondeck_console.tui.view import View
from missiondeck_console.tui.widgets.base import BaseWidget, find_first_focusable

TAB_ACTIONS = {
    tab: Action(f"go.{tab}", tab, str(number), f"Go to {tab.title()}", in_footer=False)
    for number, tab in enumerate(TABS, 1)
}
SEARCH = Action("go.search", "search", "f ctrl+k", "Search everything")
BACK = Action("go.back", "back", "escape alt+left ctrl+o", "Go back", in_footer=False)
FORWARD = Action("go.forward", "forward", "alt+right ctrl+n", "Go forward", in_footer=False)

_MAX_HISTORY_LENGTH = 200


class Route(NamedTuple):
    tab: str
    """The header tab to highlight, or an empty string for none."""
    create_view: Callable[[], View]
    """Called on the first visit. Location kinds that share a route share its view."""


class ViewRouter(BaseWidget):
    """The implementation of `Navigator`. `routes` is keyed by `Location.kind`."""

    DEFAULT_CLASSES = "fill router"

    def __init__(self, routes: Mapping[str, Route]) -> None:
        self._routes = routes
        self._views: dict[Route, View] = {}
        self.view = self._get_view(View.location)
        super().__init__(self.view)
        self._saved_focus: dict[View, Widget | None] = {}
        self._back_stack: deque[Location] = deque(maxlen=_MAX_HISTORY_LENGTH)
        self._forward_stack: deque[Location] = deque()

    @property
    def current_tab(self) -> str:
        return self._routes[self.view.location.kind].tab

    def open_location(self, location: Location | RowLink) -> None:
        location = Location(*location)
        if location != self.view.location:
            self._get_view(location)  # If this raises, the history is unchanged.
            self._back_stack.append(self.view.location)
            self._forward_stack.clear()
            self._schedule_switch(location)

    def get_actions(self) -> Iterable[BoundAction]:
        if self._back_stack:
            yield BACK(partial(self._traverse_history, self._back_stack, self._forward_stack))
        if self._forward_stack:
            yield FORWARD(partial(self._traverse_history, self._forward_stack, self._back_stack))
        yield SEARCH(partial(self.open_location, Location("search")))
        for tab, action in TAB_ACTIONS.items():
            yield action(partial(self.open_location, Location(tab)))

    def _traverse_history(self, source: deque[Location], destination: deque[Location]) -> None:
        destination.append(self.view.location)
        self._schedule_switch(source.pop())

    def _get_view(self, location: Location) -> View:
        route = self._routes[location.kind]
        if route not in self._views:
            self._views[route] = route.create_view()
        return self._views[route]

    def _schedule_switch(self, location: Location) -> None:
        # The app's queue also carries keys, so the next key is dispatched to the new view.
        self.app.call_next(self._switch_view, location)

    async def _switch_view(self, location: Location) -> None:
        previous_view, view, screen = self.view, self._get_view(location), self.screen
        self._saved_focus[previous_view] = screen.focused
        with self.app.batch_update():
            if view is not previous_view:
                previous_view.handle_deactivation()
                screen.set_focus(None)
                previous_view.display, view.display = False, True
                if not view.is_attached:
                    await self.mount(view)
                focus_target = self._saved_focus.get(view) or find_first_focusable(view)
                screen.set_focus(focus_target, scroll_visible=False)
            self.view, view.location = view, location
            try:
                view.show_location(location)
                view.apply_snapshot(self.context.snapshot)
            except (MissiondeckError, OSError) as error:
                self.context.notifier.show_error(error)
            self.context.refresh_hints()
