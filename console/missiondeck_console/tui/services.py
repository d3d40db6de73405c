"""The services in `ConsoleContext`. Each wraps one capability of the Textual app."""

import logging
import os
import subprocess
import weakref
from collections.abc import Callable, Coroutine
from inspect import iscoroutine
from typing import Any
lazy import shlex

from textual.app import App, SuspendNotSupported
from textual.screen import Screen

from missiondeck.errors import MissiondeckError
from missiondeck.text import visible
from missiondeck_console.presentation.lines import Line, make_paragraph
from missiondeck_console.tui import terminal

logger = logging.getLogger(__name__)

_MESSAGE_TIMEOUT_SECONDS = 6
_MAX_MESSAGE_LENGTH = 1000
_MAX_MESSAGE_LINES = 6


class Notifier:
    """Holds the message that is displayed above the footer."""

    def __init__(self, app: App[None], on_change: Callable[[], None]) -> None:
        self._app = app
        self._on_change = on_change
        self.message_lines: list[Line] = []

    def show_message(self, text: str, style: str = "ok") -> None:
        """Show `text` until the next key or a timeout. With style `bad` there is no timeout."""
        lines = make_paragraph(text[:_MAX_MESSAGE_LENGTH], style)[:_MAX_MESSAGE_LINES]
        self.message_lines = lines
        self._on_change()
        if style != "bad":
            self._app.set_timer(_MESSAGE_TIMEOUT_SECONDS, lambda: self._expire_message(lines))

    def show_error(self, error: Exception) -> None:
        logger.info("A console operation failed with %s", type(error).__name__)
        self.show_message(str(error), "bad")

    def clear_message(self) -> None:
        if self.message_lines:
            self.message_lines = []
            self._on_change()

    def _expire_message(self, lines: list[Line]) -> None:
        if self.message_lines is lines:
            self.clear_message()


class TaskRunner:
    """Runs callbacks and coroutines. A `MissiondeckError` or `OSError` becomes a message."""

    def __init__(self, app: App[None], notifier: Notifier, on_finish: Callable[[], None]) -> None:
        self._app = app
        self._notifier = notifier
        self._on_finish = on_finish

    def run_callback(self, callback: Callable[[], object]) -> None:
        """Call `callback` now. If it returns a coroutine, run that in the background."""
        try:
            if iscoroutine(result := callback()):
                self.spawn_task(result)
        except (MissiondeckError, OSError) as error:
            self._notifier.show_error(error)

    def spawn_task(self, coroutine: Coroutine[Any, Any, object]) -> None:
        async def run_coroutine() -> None:
            try:
                await coroutine
            except (MissiondeckError, OSError) as error:
                self._notifier.show_error(error)
            self._on_finish()

        self._app.run_worker(run_coroutine)  # type: ignore[arg-type]
        # Exiting can cancel a worker before it starts, which would leave `coroutine` unawaited.
        weakref.finalize(run_coroutine, coroutine.close)

    def schedule_call(self, delay_seconds: float, callback: Callable[[], object]) -> None:
        self._app.set_timer(delay_seconds, callback)


class DialogService:
    def __init__(self, app: App[None]) -> None:
        self._app = app

    async def show_dialog[T](self, dialog: Screen[T]) -> T:
        """Show `dialog` and return its result. Call this only from an action or a spawned task."""
        return await self._app.push_screen_wait(dialog)

    def push_dialog(self, dialog: Screen[Any]) -> None:
        """Show `dialog` immediately, without waiting for its result."""
        self._app.push_screen(dialog)


class Clipboard:
    def __init__(self, app: terminal.TerminalApp, notifier: Notifier) -> None:
        self._app = app
        self._notifier = notifier

    def copy_text(self, text: str, description: str = "") -> None:
        """Copy `text` and confirm it with a message that shows `description`, or else `text`."""
        text = visible(text)  # A hidden control character must not be pasted into a shell.
        self._app.copy_to_clipboard(text)
        self._notifier.show_message(f"Copied {description or text}")


class Editor:
    def __init__(self, app: App[None]) -> None:
        self._app = app

    def open_file(self, path: str, line_number: int | None = None) -> None:
        """Suspend the console and run `$VISUAL`, `$EDITOR` or vi on `path` until it exits."""
        editor = os.getenv("VISUAL", "").strip() or os.getenv("EDITOR", "").strip() or "vi"
        try:
            failure_reason = self._run_in_terminal(build_editor_command(editor, path, line_number))
        except ValueError as error:
            failure_reason = str(error)
        if failure_reason:
            raise MissiondeckError(
                f"Cannot run {editor}: {failure_reason}. Check $VISUAL and $EDITOR."
            )

    def open_shell(self, directory: str) -> None:
        """Suspend the console and run `$SHELL` in `directory` until it exits."""
        if not os.path.isdir(directory):
            raise MissiondeckError(f"{directory} no longer exists. See the Mission's review.")
        shell = os.getenv("SHELL") or "/bin/sh"
        banner = f"A shell in {visible(directory)}, outside the sandbox. `exit` returns.\n"
        if failure_reason := self._run_in_terminal([shell], directory, banner):
            raise MissiondeckError(f"Cannot run {shell}: {failure_reason}. Check $SHELL.")

    def _run_in_terminal(
        self, command: list[str], directory: str | None = None, banner: str = ""
    ) -> str | None:
        """Run `command` while the console is suspended. Return why it did not start, if so."""
        try:
            with self._app.suspend():
                # Textual resumes the app only if this block raises nothing.
                try:
                    print(banner, end="", flush=True)
                    subprocess.run(command, cwd=directory, check=False)
                except (OSError, ValueError) as error:
                    return getattr(error, "strerror", None) or str(error)
        except SuspendNotSupported as error:
            return str(error)
        return None


def build_editor_command(editor: str, path: str, line_number: int | None) -> list[str]:
    """Return the arguments that open `path`, which must be absolute so that it is not an option."""
    command = shlex.split(editor)
    if line_number is None:
        return [*command, path]
    match os.path.basename(command[0]):
        case "code" | "codium" | "cursor":
            return [*command, "--goto", f"{path}:{line_number}"]
        case "subl" | "zed" | "hx":
            return [*command, f"{path}:{line_number}"]
    return [*command, f"+{line_number}", path]
