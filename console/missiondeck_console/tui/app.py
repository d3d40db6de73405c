"""The Textual app: builds the context, lays out the screen and forwards snapshots and input."""

import gc
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from textual import events
from textual.app import ComposeResult
from textual.screen import Screen

from missiondeck.common.settings import Settings
from missiondeck.projection.deck import Deck
from missiondeck.projection.rows import Snapshot
from missiondeck_console.presentation.lines import BLANK_LINE, Line
from missiondeck_console.presentation.location import Location
from missiondeck_console.tui.actions import Action, BoundAction, Keymap
from missiondeck_console.tui.alerts import AlertSender
from missiondeck_console.tui.context import ConsoleContext
from missiondeck_console.tui.dispatcher import ActionDispatcher
from missiondeck_console.tui.drafts import DraftStore
from missiondeck_console.tui.router import BACK, ViewRouter
from missiondeck_console.tui.routes import Presenters, build_routes
from missiondeck_console.tui.services import Clipboard, DialogService, Editor, Notifier, TaskRunner
from missiondeck_console.tui.terminal import TerminalApp
from missiondeck_console.tui.theme import BUILT_IN_DIRECTORY, Theme, ThemeManager
from missiondeck_console.tui.widgets.bars import render_header, render_key_hints
from missiondeck_console.tui.widgets.base import Canvas, StaticLines
from missiondeck_console.tui.widgets.split_pane import MIN_SIDE_BY_SIDE_WIDTH
lazy from missiondeck.bridge.follower import BridgeFollower
lazy from missiondeck_console.tui.screens.help import (
    choose_theme,
    show_all_actions,
    show_help,
    show_palette,
)

PALETTE = Action("console.palette", "commands", "ctrl+p", "Find any command", in_footer=False)
HELP = Action("console.help", "help", "? f1", "List the keys of this view", in_footer=False)
THEME = Action("console.theme", "theme", "", "Change the theme", in_footer=False)
ACTIONS = Action("console.actions", "ids", "", "List all actions, with their ids", in_footer=False)
SUSPEND = Action("console.suspend", "suspend", "ctrl+z", "Suspend to the shell", in_footer=False)
QUIT = Action("console.quit", "quit", "q", in_footer=False)

_AGE_REFRESH_SECONDS = 10
_MIN_TALL_HEIGHT = 30  # From this terminal height, the stylesheet adds vertical padding.

type BannerFormatter = Callable[[Snapshot, Location], Line]


class _MainScreen(Screen[None], inherit_bindings=False):
    """A screen without Textual's default bindings: every key goes through the action registry."""


class ConsoleApp(TerminalApp, inherit_bindings=False):
    """The console. The line from `format_banner` is displayed above the footer."""

    CSS = (BUILT_IN_DIRECTORY / "console.tcss").read_text()
    TITLE = "missiondeck"
    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False

    def __init__(
        self,
        deck: Deck,
        settings: Settings,
        theme: Theme,
        *,
        read_only: bool = False,
        format_banner: BannerFormatter | None = None,
        passphrase_hint: str = "",
    ) -> None:
        # `App.__init__` calls `get_theme_variable_defaults`, which needs the theme.
        self._theme_manager = ThemeManager(self, theme, partial(self._repaint_all, restyle=True))
        # Without `ansi_color`, Textual replaces the terminal's own colours with fixed RGB values.
        super().__init__(ansi_color=theme.background.is_default)
        self._theme_manager.install_initial_theme()
        self._format_banner = format_banner
        self._header = StaticLines(id="header")
        self._footer = StaticLines(id="footer", wrap=True)
        self._alert_sender = AlertSender(settings.notifications, self.write_to_terminal)
        self._bridge_follower: BridgeFollower | None = None

        keymap = Keymap(settings.keys, read_only)
        notifier = Notifier(self, on_change=self._refresh_bars)
        tasks = TaskRunner(self, notifier, on_finish=self._refresh_bars)
        self.presenters = Presenters(self)
        self.router = ViewRouter(build_routes(self.presenters))
        self._dispatcher = ActionDispatcher(self, keymap, self.router, tasks)
        self.context = ConsoleContext(
            deck=deck,
            snapshot=deck.get_cached_snapshot(),
            settings=settings,
            read_only=read_only,
            passphrase_hint=passphrase_hint or "unlocks your owner key",
            keymap=keymap,
            actions=self._dispatcher,
            navigator=self.router,
            notifier=notifier,
            dialogs=DialogService(self),
            drafts=DraftStore(deck.roots),
            tasks=tasks,
            clipboard=Clipboard(self, notifier),
            editor=Editor(self),
            theme=self._theme_manager,
            refresh_hints=self._refresh_bars,
        )

    def get_actions(self) -> Iterable[BoundAction]:
        if self._dispatcher.active_dialog is None:
            yield PALETTE(lambda: show_palette(self.context))
            yield HELP(lambda: show_help(self.context))
            yield THEME(lambda: choose_theme(self.context))
            yield ACTIONS(lambda: show_all_actions(self.context))
            yield QUIT(self.exit)
        if self.terminal_driver is not None:
            yield SUSPEND(self.suspend_job)

    def get_default_screen(self) -> Screen[Any]:
        is_tall = self.size.height >= _MIN_TALL_HEIGHT
        return _MainScreen(id="main", classes="tall" if is_tall else "")

    def get_theme_variable_defaults(self) -> dict[str, str]:
        return self._theme_manager.current.to_textual_theme().variables

    def compose(self) -> ComposeResult:
        yield from (self._header, self.router, self._footer)

    def on_mount(self) -> None:
        self.router.view.apply_snapshot(self.context.snapshot)
        self._refresh_bars()
        self.call_after_refresh(lambda: self.context.tasks.spawn_task(self._follow_snapshots()))
        self.set_interval(_AGE_REFRESH_SECONDS, self._repaint_all)

    def on_resize(self, event: events.Resize) -> None:
        if self.screen_stack:
            self.screen_stack[0].set_class(event.size.height >= _MIN_TALL_HEIGHT, "tall")

    def on_unmount(self) -> None:
        self._alert_sender.restore_title()
        if self._bridge_follower:
            self._bridge_follower.close()

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.MouseDown):
            self._dispatcher.has_received_input = True
        if isinstance(event, events.Key | events.Paste) and not event.is_forwarded:
            self.context.notifier.clear_message()
            if await self._dispatcher.dispatch_input(event):
                self._refresh_bars()
                return
        await super().on_event(event)
        if isinstance(event, events.MouseUp | events.Resize):
            self.call_after_refresh(self._refresh_bars)

    async def _follow_snapshots(self) -> None:
        deck = self.context.deck
        if not self.context.read_only:
            self._bridge_follower = BridgeFollower(deck.get_source, deck.report_problems)
        is_index_frozen = False
        async for snapshot in deck.snapshots():
            if snapshot.progress is None and not is_index_frozen:
                gc.freeze()  # A full collection over the long-lived index would delay keys.
                is_index_frozen = True
            if self._bridge_follower:
                self._bridge_follower.update(snapshot.missions, snapshot.folders, snapshot.inbox)
            self._apply_snapshot(snapshot)

    def _apply_snapshot(self, snapshot: Snapshot) -> None:
        context = self.context
        context.snapshot = snapshot
        # `run_callback` catches a view's expected errors, which must not end the snapshot loop.
        context.tasks.run_callback(partial(self.router.view.apply_snapshot, snapshot))
        self._refresh_bars()
        self._alert_sender.send_terminal_alerts(snapshot)
        if snapshot.alerts and context.settings.notifications.command:
            context.tasks.spawn_task(self._alert_sender.run_alert_command(snapshot.alerts))

    def _refresh_bars(self) -> None:
        """Redraw the header, the footer and the key hints of an open dialog."""
        if not self.screen_stack or not self.router.is_attached:
            return
        context = self.context
        header = render_header(
            context.snapshot,
            context.deck.scope.names,
            self.router.current_tab,
            context.read_only,
            self.size.width,
        )
        self._header.set_lines([header])
        message_lines = list(context.notifier.message_lines)
        if self._format_banner:
            message_lines.append(self._format_banner(context.snapshot, self.router.view.location))
        if dialog := self._dispatcher.active_dialog:
            self._footer.set_lines([*message_lines, BLANK_LINE])
            dialog.refresh_hints()
        else:
            self._footer.set_lines([*message_lines, self._render_footer_hints()])

    def _render_footer_hints(self) -> Line:
        keymap, width = self.context.keymap, self.size.width
        actions = keymap.list_reachable_actions(self._dispatcher.get_available_actions())
        if self._dispatcher.is_capturing_text:
            actions = [bound for bound in actions if keymap.is_usable_while_typing(bound.action)]
        pinned = (BACK, HELP) if width < MIN_SIDE_BY_SIDE_WIDTH else (BACK, PALETTE, HELP)
        pinned_actions = [bound for bound in actions if bound.action in pinned]
        return render_key_hints(actions, keymap, width, pinned_actions)

    def _repaint_all(self, restyle: bool = False) -> None:
        for screen in self.screen_stack:
            for canvas in screen.query(Canvas):
                canvas.repaint_frame(restyle)
