"""Creates and runs the console, and restores the terminal on exit or on a signal."""

import asyncio
import gc
import io
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from missiondeck.common.settings import Settings, load_settings
from missiondeck.missions.sdk.address import SourceOptions
from missiondeck.projection.deck import Deck
from missiondeck_console.tui.actions import REGISTRY, load_all_actions
from missiondeck_console.tui.app import BannerFormatter, ConsoleApp
from missiondeck_console.tui.theme import DEFAULT_THEME_NAME, list_theme_names, load_theme

_SHUTDOWN_TIMEOUT_SECONDS = 3
_TERMINAL_POLL_SECONDS = 1
# With the default first threshold, garbage collection dominates the time to parse a long document
# or log. A higher one makes collections rare, so the older generations use a threshold of 1:
# rendered lines contain reference cycles and would otherwise accumulate for about 15 minutes.
_GC_THRESHOLDS = (20_000, 1, 1)


class _ErrorIgnoringFile(io.FileIO):
    """Ignores write errors, which would block Textual's writer thread after a terminal hangup."""

    def write(self, data: Any) -> int:
        with suppress(OSError):
            return super().write(data)
        return len(data)


def create_app(
    paths: Sequence[str],
    *,
    read_only: bool = False,
    theme: str | None = None,
    format_banner: BannerFormatter | None = None,
    passphrase_hint: str = "",
    options: SourceOptions | None = None,
) -> ConsoleApp:
    """Return a console for `paths`. The caller must close `app.context.deck`."""
    settings = _load_validated_settings()
    loaded_theme = load_theme(theme or settings.theme or DEFAULT_THEME_NAME)
    deck = Deck(paths, settings, options=options)
    return ConsoleApp(
        deck,
        settings,
        loaded_theme,
        read_only=read_only,
        format_banner=format_banner,
        passphrase_hint=passphrase_hint,
    )


def run_console(
    paths: Sequence[str],
    *,
    read_only: bool = False,
    theme: str | None = None,
    format_banner: BannerFormatter | None = None,
    passphrase_hint: str = "",
    options: SourceOptions | None = None,
) -> int:
    """Run the console on `paths` until it exits, and return the process exit code."""
    app = create_app(
        paths,
        read_only=read_only,
        theme=theme,
        format_banner=format_banner,
        passphrase_hint=passphrase_hint,
        options=options,
    )
    gc.set_threshold(*_GC_THRESHOLDS)
    stderr_file = _ErrorIgnoringFile(sys.stderr.fileno(), "w", closefd=False)
    stderr = io.TextIOWrapper(io.BufferedWriter(stderr_file), "utf-8")
    sys.stderr = sys.__stderr__ = stderr  # type: ignore[misc]
    return asyncio.run(_run_app(app))


def _load_validated_settings() -> Settings:
    """Load the settings and validate the theme name and action ids, if they contain any."""
    settings = load_settings()
    if settings.keys.keys() - REGISTRY.keys():
        load_all_actions()
    if settings.keys or settings.theme:
        return load_settings(themes=list_theme_names(), binding_ids=REGISTRY)
    return settings


async def _run_app(app: ConsoleApp) -> int:
    loop = asyncio.get_running_loop()
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(signal_number, _handle_signal, app, signal_number)
    async with app.context.deck:
        terminal_monitor = asyncio.create_task(_exit_when_terminal_closes(app))
        await app.run_async()
        terminal_monitor.cancel()
    return app.return_code or 0


async def _exit_when_terminal_closes(app: ConsoleApp) -> None:
    """Handle a hangup without SIGHUP, which reaches only the session that the terminal controls."""
    while sys.stdin.isatty():
        await asyncio.sleep(_TERMINAL_POLL_SECONDS)
    _handle_signal(app, signal.SIGHUP)


def _handle_signal(app: ConsoleApp, signal_number: int) -> None:
    signal.alarm(_SHUTDOWN_TIMEOUT_SECONDS)  # SIGALRM terminates the process if shutdown hangs.
    app.exit(return_code=128 + signal_number)
