"""Dispatches keys and clicks to a list filter, a text input or an action."""

import asyncio
from contextlib import suppress

from textual import events
from textual.app import App

from missiondeck.projection.rows import RowLink
from missiondeck_console.presentation.location import Location
from missiondeck_console.tui.actions import Action, BoundAction, Keymap
from missiondeck_console.tui.router import ViewRouter
from missiondeck_console.tui.services import TaskRunner
from missiondeck_console.tui.widgets.virtual_list import VirtualList
lazy from missiondeck_console.tui.widgets.dialog import Dialog

_DIALOG_MOUNT_TIMEOUT_SECONDS = 2
_WORKER_START_ITERATIONS = 3  # Event loop iterations until an action's worker has started.


class ActionDispatcher:
    """The implementation of `ActionRunner`, and the app's keyboard handler."""

    def __init__(
        self, app: App[None], keymap: Keymap, router: ViewRouter, tasks: TaskRunner
    ) -> None:
        self._app = app
        self._keymap = keymap
        self._router = router
        self._tasks = tasks
        self.has_received_input = False

    @property
    def active_dialog(self) -> Dialog[object] | None:
        # The length test avoids importing `Dialog` before the first dialog opens.
        screens = self._app.screen_stack
        return screens[-1] if len(screens) > 1 and isinstance(screens[-1], Dialog) else None

    @property
    def is_capturing_text(self) -> bool:
        """Whether the focused list treats printable keys as text instead of as actions."""
        focused = self._app.screen.focused
        return isinstance(focused, VirtualList) and focused.key_handler is not None

    def get_available_actions(self) -> list[BoundAction]:
        node = self._app.screen.focused or self.active_dialog or self._router.view
        return self._keymap.collect_actions(node.ancestors_with_self)

    def run_action(self, action: Action) -> None:
        for bound in self.get_available_actions():
            if bound.action is action:
                self._tasks.run_callback(bound.callback)

    def activate_target(self, target: object) -> None:
        if isinstance(target, Location | RowLink):
            self._tasks.run_callback(lambda: self._router.open_location(target))
        elif callable(target):
            self._tasks.run_callback(target)

    async def dispatch_input(self, event: events.Key | events.Paste) -> bool:
        """Handle `event`. Return False if Textual must forward it to the focused text input."""
        if isinstance(event, events.Paste):
            key, text = "", " ".join(event.text.split())
        else:
            key, text = event.key, (event.character or "") if event.is_printable else ""
        if key == "ctrl+c":
            self._app.exit()
            return True
        await self._wait_for_pending_dialog()
        focused = self._app.screen.focused
        key_handler = focused.key_handler if isinstance(focused, VirtualList) else None
        if key_handler and key_handler(key, text):
            return True
        # A paste has no key, so pasted text never runs an action.
        if not key or (text and focused and focused.check_consume_key(key, text)):
            return False
        if bound := self._keymap.find_action(self.get_available_actions(), key, text):
            self._tasks.run_callback(bound.callback)
        return bound is not None

    async def _wait_for_pending_dialog(self) -> None:
        """Wait for a dialog that the previous key opened, so that type-ahead reaches it."""
        for _ in range(_WORKER_START_ITERATIONS):
            await asyncio.sleep(0)
        if dialog := self.active_dialog:
            with suppress(TimeoutError):
                await asyncio.wait_for(dialog.ready.wait(), _DIALOG_MOUNT_TIMEOUT_SECONDS)
