"""Alerts for inbox rows that start to need attention: title, bell, desktop and command."""

import asyncio
from collections.abc import Callable, Sequence
from subprocess import DEVNULL, PIPE
lazy import json

from missiondeck.common.settings import NotificationSettings
from missiondeck.errors import MissiondeckError
from missiondeck.projection.rows import InboxRow, Snapshot
from missiondeck_console.presentation.inbox_facts import format_row_summary
from missiondeck_console.tui import terminal
lazy from missiondeck.projection.serialization import inbox_row_to_json

_COMMAND_TIMEOUT_SECONDS = 30


class AlertSender:
    def __init__(
        self, settings: NotificationSettings, write_to_terminal: Callable[[str], None]
    ) -> None:
        self._settings = settings
        self._write_to_terminal = write_to_terminal
        self._title = ""
        self._command_lock = asyncio.Lock()

    def send_terminal_alerts(self, snapshot: Snapshot) -> None:
        """Update the title, then send the bell and desktop notification for `snapshot.alerts`."""
        self._update_title(len(snapshot.attention_rows))
        if not snapshot.alerts:
            return
        if self._settings.bell:
            self._write_to_terminal(terminal.BELL)
        if self._settings.desktop:
            first_row, *other_rows = snapshot.alerts
            summary = f"{first_row.kind.upper()} {first_row.title}"
            body = format_row_summary(first_row) + (
                f" (and {len(other_rows)} more)" if other_rows else ""
            )
            self._write_to_terminal(terminal.format_notification_sequence(summary, body))

    async def run_alert_command(self, rows: Sequence[InboxRow]) -> None:
        """Run the configured command once per row, with the row as JSON on its stdin."""
        async with self._command_lock:
            for row in rows:
                json_line = f"{json.dumps(inbox_row_to_json(row))}\n"
                await _run_command(self._settings.command, json_line.encode())

    def restore_title(self) -> None:
        if self._title:
            self._write_to_terminal(terminal.format_title_sequence("") + terminal.RESTORE_TITLE)

    def _update_title(self, attention_count: int) -> None:
        title = f"({attention_count}) missiondeck" if attention_count else "missiondeck"
        if self._settings.title and title != self._title:
            save_sequence = "" if self._title else terminal.SAVE_TITLE
            self._write_to_terminal(save_sequence + terminal.format_title_sequence(title))
            self._title = title


async def _run_command(command: Sequence[str], stdin: bytes) -> None:
    def build_error(failure: str) -> MissiondeckError:
        return MissiondeckError(
            f"The notification command {command[0]} {failure}. "
            "Check notifications.command in settings.toml."
        )

    try:
        process = await asyncio.create_subprocess_exec(
            *command, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True
        )
    except OSError as error:
        raise build_error(f"cannot start: {error.strerror}") from error
    try:
        await asyncio.wait_for(process.communicate(stdin), _COMMAND_TIMEOUT_SECONDS)
    except TimeoutError as error:
        raise build_error(f"timed out after {_COMMAND_TIMEOUT_SECONDS} s") from error
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        raise build_error(f"exited with {process.returncode}")
