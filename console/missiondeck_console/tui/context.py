"""The state and services that widgets, views and presenters can use."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, cast

from textual.dom import DOMNode

from missiondeck.common.settings import Settings
from missiondeck.projection.deck import Deck
from missiondeck.projection.rows import RowLink, Snapshot
from missiondeck_console.presentation.location import Location
from missiondeck_console.tui.actions import Action, BoundAction, Keymap
from missiondeck_console.tui.drafts import DraftStore
from missiondeck_console.tui.services import Clipboard, DialogService, Editor, Notifier, TaskRunner
from missiondeck_console.tui.theme import ThemeManager


class Navigator(Protocol):
    def open_location(self, location: Location | RowLink) -> None:
        """Show the view for `location` and add the current location to the history."""


class ActionRunner(Protocol):
    has_received_input: bool
    """Whether the user has pressed a key or clicked since start-up."""

    def get_available_actions(self) -> list[BoundAction]:
        """Return the actions of the focused widget and its ancestors, innermost first."""

    def run_action(self, action: Action) -> None:
        """Run `action` if it is currently available."""

    def activate_target(self, target: object) -> None:
        """Open or call `target`, the click target of a span."""


@dataclass(slots=True, kw_only=True, eq=False, repr=False)
class ConsoleContext:
    deck: Deck
    snapshot: Snapshot
    """The latest snapshot of `deck`. Only the app assigns it."""
    settings: Settings
    read_only: bool
    passphrase_hint: str
    """The placeholder text of passphrase fields."""
    keymap: Keymap
    actions: ActionRunner
    navigator: Navigator
    notifier: Notifier
    dialogs: DialogService
    drafts: DraftStore
    tasks: TaskRunner
    clipboard: Clipboard
    editor: Editor
    theme: ThemeManager
    refresh_hints: Callable[[], None]
    """Redraws the header and the key hints. Call it when background work changes the actions."""


class ContextProvider(Protocol):
    context: ConsoleContext


def get_context(node: DOMNode) -> ConsoleContext:
    """Return the context of the app that runs `node`."""
    return cast(ContextProvider, node.app).context
