"""Terminal output that bypasses Textual's renderer: escape sequences and crash reports."""

import base64
import os
import signal
import sys
import traceback
from typing import Any

from rich.console import Console, RenderableType
from rich.text import Text
from textual.app import App
from textual.driver import Driver
from textual.drivers.linux_driver import LinuxDriver

from missiondeck.text import to_single_line, visible

BELL = "\a"
SAVE_TITLE = "\x1b[22;0t"
RESTORE_TITLE = "\x1b[23;0t"

_MAX_NOTIFICATION_LENGTH = 200


class _RegisteringDriver(LinuxDriver):
    """Gives the app a reference to its driver, for which Textual has no public accessor."""

    def __init__(self, app: TerminalApp, **options: Any) -> None:
        super().__init__(app, **options)
        app.terminal_driver = self


class TerminalApp(App[None], inherit_bindings=False):
    """A Textual app that can write escape sequences and whose crash report has no variables.

    Textual's crash report prints local variables, which can contain a passphrase. This class
    discards all of Textual's exit output and prints a standard traceback instead.
    """

    def __init__(self, *, ansi_color: bool) -> None:
        self.terminal_driver: Driver | None = None
        super().__init__(driver_class=_RegisteringDriver, ansi_color=ansi_color)
        self._report_console = self.error_console
        self.error_console = Console(quiet=True)
        self._crash_reports: list[RenderableType] = []

    def write_to_terminal(self, sequence: str) -> None:
        """Queue `sequence` between frames. In headless mode, do nothing."""
        if self.terminal_driver is not None:
            self.terminal_driver.write(sequence)

    def suspend_job(self) -> None:
        """Restore the terminal and stop until the shell continues the job."""
        # Textual's own action sends SIGSTOP to this process only. That hangs the terminal under a
        # launcher, which keeps running, and where no shell can continue the job.
        with self.suspend():
            previous_handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
            os.killpg(os.getpgrp(), signal.SIGTSTP)
            signal.signal(signal.SIGTSTP, previous_handler)

    def copy_to_clipboard(self, text: str) -> None:
        # tmux accepts Textual's plain OSC 52 with `set-clipboard on`, and the wrapped one with
        # `allow-passthrough`.
        super().copy_to_clipboard(text)
        if _is_inside_tmux():
            payload = base64.b64encode(text.encode()).decode()
            self.write_to_terminal(_wrap_for_tmux(f"\x1b]52;c;{payload}\a"))

    def bell(self) -> None:
        # This is the only public method that Textual calls while it handles an uncaught exception.
        if self.return_code and sys.exception():
            self._crash_reports.append(Text(visible(traceback.format_exc())))
        super().bell()

    def panic(self, *renderables: RenderableType) -> None:
        # Textual reports stylesheet and driver errors here, without local variables.
        self._crash_reports += renderables
        super().panic(*renderables)

    async def run_async(self, **options: Any) -> None:
        try:
            await super().run_async(**options)
        finally:
            if self._crash_reports:  # Later errors are consequences of the first.
                self._report_console.print(self._crash_reports[0], soft_wrap=True)


def format_title_sequence(title: str) -> str:
    return f"\x1b]2;{to_single_line(title)}\a"


def format_notification_sequence(summary: str, body: str) -> str:
    """Return the escape sequence that requests a desktop notification from this terminal."""
    summary, body = (
        to_single_line(text)[:_MAX_NOTIFICATION_LENGTH].replace(";", ",")
        for text in (summary, body)
    )
    if os.environ.get("TERM") == "xterm-kitty" or "KITTY_WINDOW_ID" in os.environ:
        sequence = f"\x1b]99;;{summary}: {body}\a"
    elif os.environ.get("LC_TERMINAL") == "iTerm2":
        sequence = f"\x1b]9;{summary}: {body}\a"
    else:
        sequence = f"\x1b]777;notify;{summary};{body}\a"
    return _wrap_for_tmux(sequence) if _is_inside_tmux() else sequence


def _is_inside_tmux() -> bool:
    # An ssh session started from tmux inherits TERM but not TMUX.
    return "TMUX" in os.environ or os.environ.get("TERM", "").startswith("tmux")


def _wrap_for_tmux(sequence: str) -> str:
    return "\x1bPtmux;" + sequence.replace("\x1b", "\x1b\x1b") + "\x1b\\"
