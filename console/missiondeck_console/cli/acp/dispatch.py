"""The option table of the agent commands, and a parser for it that does not need click.

Importing click takes about as long as a whole run of a reference script. Well-formed calls are
therefore parsed here; click uses the same table for help and usage errors.
"""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from missiondeck_console.cli.acp import agent_commands


class OptionSpec(NamedTuple):
    flag: str
    name: str
    help: str
    required: bool = False
    is_repeatable: bool = False
    convert: Callable[[str], object] | None = str
    """Converts the option's value. None for a boolean flag, which takes no value."""


FOLDER_OPTION = OptionSpec(
    "--folder", "folder", "The collaboration folder.", required=True, convert=os.path.expanduser
)
JSON_OPTION = OptionSpec("--json", "as_json", "Print one JSON object.", convert=None)
STALL_OPTION = OptionSpec(
    "--stall-minutes",
    "stall_minutes",
    "Report a wait longer than this as stalled. Default: your settings, or 30.",
    convert=float,
)
_PARTICIPANT_OPTION = OptionSpec(
    "--participant", "participant", "The participant's id.", required=True
)

_INIT_OPTIONS = (
    OptionSpec(
        "--participant",
        "participants",
        "A participant id; repeatable. The first is the owner.",
        required=True,
        is_repeatable=True,
    ),
    OptionSpec("--objective", "objective", "What the collaboration must decide.", required=True),
    OptionSpec(
        "--completion", "gates", "A completion gate; repeatable.", required=True, is_repeatable=True
    ),
    OptionSpec(
        "--primary-deliverable-type",
        "primary_type",
        "adr, design-spec, implementation-plan, decision-memo, review-report, test-plan or custom.",
    ),
    OptionSpec("--primary-deliverable-file", "primary_file", "Default: <type>.md."),
    OptionSpec(
        "--primary-deliverable-check",
        "checklist",
        "A required section of a custom type; repeatable.",
        is_repeatable=True,
    ),
    OptionSpec("--deliverables-mode", "mode", "internal, the default, or external."),
    OptionSpec("--deliverables-dir", "directory", "Default: deliverables."),
    OptionSpec(
        "--repo-root",
        "repo_root",
        "For external mode: the root relative to the folder, as in ../..",
    ),
    OptionSpec("--resume", "resume", "Succeed if the folder already exists.", convert=None),
)
_APPEND_OPTIONS = (
    _PARTICIPANT_OPTION,
    OptionSpec("--event", "name", "The event, such as review_submitted.", required=True),
    OptionSpec("--summary", "summary", "A one-line summary of the event.", required=True),
    OptionSpec("--reply-to", "reply_to", "The seq of the event that this replies to.", convert=int),
    OptionSpec("--doc", "doc", "The document, or the deliverable's ref."),
    OptionSpec("--role", "role", "For a deliverable event: primary or supporting."),
    OptionSpec("--sha256", "sha256", "For a freeze: the file's digest."),
)
_WAIT_OPTIONS = (
    _PARTICIPANT_OPTION,
    OptionSpec(
        "--interval",
        "interval",
        "Seconds between reads when no change is detected. Default: 2.",
        convert=float,
    ),
    OptionSpec(
        "--timeout", "timeout", "Seconds; 0 disables it. Default: v1 1800, v2 0.", convert=float
    ),
    OptionSpec(
        "--next-round",
        "until_next_round",
        "Wait for a new round of this folder instead of for a turn.",
        convert=None,
    ),
)

AGENT_COMMANDS: dict[str, tuple[Callable[..., int], Sequence[OptionSpec]]] = {
    "init": (agent_commands.run_init, (FOLDER_OPTION, *_INIT_OPTIONS, JSON_OPTION)),
    "append": (agent_commands.run_append, (FOLDER_OPTION, *_APPEND_OPTIONS, JSON_OPTION)),
    "next": (agent_commands.run_next, (FOLDER_OPTION, _PARTICIPANT_OPTION, JSON_OPTION)),
    "wait": (agent_commands.run_wait, (FOLDER_OPTION, *_WAIT_OPTIONS, JSON_OPTION)),
    "validate": (agent_commands.run_validate, (FOLDER_OPTION, STALL_OPTION, JSON_OPTION)),
}


def parse_agent_command(arguments: Sequence[str]) -> Callable[[], int] | None:
    """Return the call for the `arguments` after `acp`, or None if click must handle them."""
    if not arguments or arguments[0] not in AGENT_COMMANDS:
        return None
    function, options = AGENT_COMMANDS[arguments[0]]
    values: dict[str, Any] = {option.name: _get_default_value(option) for option in options}
    remaining_arguments = iter(arguments[1:])
    try:
        for argument in remaining_arguments:
            flag, separator, inline_value = argument.partition("=")
            option = _find_option(options, flag)
            if separator and not option.convert:
                return None
            value = (
                option.convert(inline_value if separator else next(remaining_arguments))
                if option.convert
                else True
            )
            values[option.name] = (*values[option.name], value) if option.is_repeatable else value
    except ValueError, StopIteration:
        return None
    if any(option.required and values[option.name] in (None, ()) for option in options):
        return None
    return partial(function, **values)


def _get_default_value(option: OptionSpec) -> object:
    if option.is_repeatable:
        return ()
    return None if option.convert else False


def _find_option(options: Sequence[OptionSpec], flag: str) -> OptionSpec:
    """Return the option that starts with `flag`. Raise `ValueError` unless exactly one does.

    The reference scripts also accept abbreviated flags.
    """
    (option,) = (option for option in options if option.flag.startswith(flag))
    return option
