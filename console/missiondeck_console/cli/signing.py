"""Reading the owner's passphrase, only from a pipe or a hidden prompt.

Agents can read another process's arguments and environment.
"""

import getpass
import os
import sys
from collections.abc import Callable

import click

from missiondeck.errors import MissiondeckError
from missiondeck_console.cli.progress import progress_line
lazy from missiondeck.common.draft_files import erase_secret_from_drafts
lazy from missiondeck.missions.owner import Owner
lazy from missiondeck.missions.workspace import Workspace


class PassphraseUnavailableError(MissiondeckError):
    code = "AUTH_REQUIRED"


def passphrase_option[Callback: Callable[..., object]](callback: Callback) -> Callback:
    """Add `--passphrase-stdin`, which reaches the command as `passphrase_stdin`."""
    return click.option(
        "--passphrase-stdin", is_flag=True, help="Read the owner key's passphrase from a pipe."
    )(callback)


def read_passphrase(from_stdin: bool, confirm: bool = False) -> str:
    """Return the passphrase. If `confirm` is set, a terminal prompts twice for a new one."""
    if sys.stdin.isatty():  # Even with `from_stdin`, so that the input is never echoed.
        return (
            _prompt_for_new_passphrase()
            if confirm
            else _read_hidden_input("Passphrase for the owner key: ")
        )
    if from_stdin:
        return os.fsdecode(sys.stdin.buffer.readline()).removesuffix("\n").removesuffix("\r")
    raise PassphraseUnavailableError(
        "This needs the owner key's passphrase, and there is no terminal to ask on. "
        "Run it in a terminal, or pipe the passphrase in with --passphrase-stdin."
    )


def unlock_owner(workspace: Workspace, from_stdin: bool) -> Owner:
    passphrase = read_passphrase(from_stdin)
    owner = Owner.unlock(workspace, passphrase)
    erase_secret_from_drafts(passphrase)
    return owner


def _prompt_for_new_passphrase() -> str:
    passphrase = _read_hidden_input("Choose a passphrase for the owner key: ")
    if _read_hidden_input("Type it again: ") != passphrase:
        raise PassphraseUnavailableError(
            "The two passphrases differ. Nothing was changed. Try again."
        )
    return passphrase


def _read_hidden_input(prompt: str) -> str:
    progress_line.stop()
    try:
        passphrase = getpass.getpass(prompt)
    except EOFError:
        raise PassphraseUnavailableError("No passphrase was given. Nothing was changed.") from None
    progress_line.start()
    return passphrase
