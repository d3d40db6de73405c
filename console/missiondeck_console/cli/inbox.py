"""`missiondeck inbox`: snooze, dismiss and restore rows, as the console does."""

import asyncio
import os
from collections.abc import Callable, Sequence

import click

from missiondeck.common.event_loop import PipeWakeupEventLoop
from missiondeck.common.settings import load_settings
from missiondeck.errors import MissiondeckError
from missiondeck.projection.deck import Deck
from missiondeck.projection.inbox.protection import require_hideable
from missiondeck.projection.rows import InboxRow
from missiondeck_console.cli.output import json_option, print_outcome, print_warning
from missiondeck_console.cli.signing import passphrase_option, unlock_owner

_subject_argument = click.argument("subject")
_paths_argument = click.argument("paths", nargs=-1, type=click.Path())


@click.group("inbox")
def inbox_group() -> None:
    """Hide inbox rows until they change, or restore them.

    SUBJECT is the folder, Mission id or receipt id that `missiondeck status` shows under a row.
    A row that is addressed to the owner needs the passphrase, and some cannot be hidden at all.

    \b
    Example:
      missiondeck inbox snooze .acp/api-naming --minutes 90
    """


@inbox_group.command("snooze")
@_subject_argument
@_paths_argument
@click.option("--minutes", default=60, show_default=True, type=click.IntRange(1, 1_000_000))
@passphrase_option
@json_option
def snooze_rows(
    subject: str, paths: tuple[str, ...], minutes: int, passphrase_stdin: bool, as_json: bool
) -> int:
    """Hide SUBJECT's rows for --minutes, or until they change.

    \b
    Example:
      missiondeck inbox snooze .acp/api-naming --minutes 90
    """
    return _hide_rows(subject, paths, minutes * 60, passphrase_stdin, as_json)


@inbox_group.command("dismiss")
@_subject_argument
@_paths_argument
@passphrase_option
@json_option
def dismiss_rows(
    subject: str, paths: tuple[str, ...], passphrase_stdin: bool, as_json: bool
) -> int:
    """Hide SUBJECT's rows until they change.

    \b
    Example:
      missiondeck inbox dismiss .acp/api-naming
    """
    return _hide_rows(subject, paths, None, passphrase_stdin, as_json)


@inbox_group.command("restore")
@_subject_argument
@_paths_argument
@json_option
def restore_rows(subject: str, paths: tuple[str, ...], as_json: bool) -> int:
    """Show SUBJECT's rows again.

    \b
    Example:
      missiondeck inbox restore .acp/api-naming
    """
    return _update_rows(subject, paths, _restore_rows, "restored", as_json)


def _hide_rows(
    subject: str, paths: Sequence[str], seconds: int | None, passphrase_stdin: bool, as_json: bool
) -> int:
    """Hide the rows of `subject` for `seconds`, or with None until they change."""

    def hide_rows(deck: Deck, rows: list[InboxRow]) -> list[InboxRow]:
        if not (hideable_rows := [row for row in rows if row.hide_policy != "nobody"]):
            require_hideable(rows[0])
        key = None
        if owner_row := next((row for row in rows if row.hide_policy == "owner"), None):
            key = unlock_owner(deck.get_row_workspace(owner_row), passphrase_stdin).signer.key
        for row in hideable_rows:
            if seconds is None:
                deck.dismiss_row(row, key)
            else:
                deck.snooze_row(row, seconds, key)
        return hideable_rows

    return _update_rows(subject, paths, hide_rows, "snoozed" if seconds else "dismissed", as_json)


def _restore_rows(deck: Deck, rows: list[InboxRow]) -> list[InboxRow]:
    for row in rows:
        deck.restore_row(row)
    return rows


def _update_rows(
    subject: str,
    paths: Sequence[str],
    action: Callable[[Deck, list[InboxRow]], list[InboxRow]],
    result_key: str,
    as_json: bool,
) -> int:
    """Pass the rows of `subject` to `action`, which returns those that it has updated."""
    deck = Deck(paths, load_settings(), should_poll=False)
    candidates = {subject, os.path.realpath(subject)}
    # `action` runs outside the event loop, which would defer Ctrl-C at the passphrase prompt.
    with asyncio.Runner(loop_factory=PipeWakeupEventLoop) as runner:
        try:
            inbox = runner.run(deck.refresh()).inbox
            if not (rows := [row for row in inbox if candidates & {row.subject, row.key}]):
                raise MissiondeckError(
                    f"The inbox has no row about {subject}. See 'missiondeck status'."
                )
            updated_rows = action(deck, rows)
        finally:
            runner.run(deck.close())
    lines = (f"{result_key.capitalize()}: {row.title}" for row in updated_rows)
    print_outcome(as_json, {result_key: [row.key for row in updated_rows]}, lines)
    remaining_rows = [row for row in rows if row not in updated_rows]
    for row in remaining_rows:
        print_warning(f"The {row.kind} row of {row.title} cannot be hidden.")
    return 1 if remaining_rows else 0
