"""Command output: sanitized text, or one JSON object."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import TextIO

lazy import click  # The agents' `acp` commands use this module, and must not load click.

from missiondeck.common.findings import Finding
from missiondeck.text import redact_passwords, to_single_line
from missiondeck_console.cli.progress import progress_line

_BROKEN_PIPE_EXIT_CODE = 141  # 128 + SIGPIPE, as a shell reports it.


def json_option[Callback: Callable[..., object]](callback: Callback) -> Callback:
    return click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")(callback)


def print_json(document: Mapping[str, object]) -> None:
    write_output(_format_json(document))


def print_lines(lines: Iterable[str]) -> None:
    write_output(_format_lines(lines))


def write_output(chunks: Iterable[str]) -> None:
    """Write already sanitized `chunks` to standard output. Exit if its reader has closed it."""
    progress_line.stop()
    try:
        sys.stdout.writelines(chunks)
        sys.stdout.flush()
    except BrokenPipeError:
        discard_output(sys.stdout)
        sys.exit(_BROKEN_PIPE_EXIT_CODE)  # click would exit with 1, which means a warning.


def discard_output(stream: TextIO) -> None:
    """Redirect `stream` to the null device, so that the flush at exit cannot fail."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def print_diagnostic(text: str) -> None:
    """Print the sanitized `text` to standard error. A failure must not change the exit code."""
    progress_line.stop()
    try:
        print(text, file=sys.stderr, flush=True)
    except OSError:
        discard_output(sys.stderr)


def print_error_document(error: Mapping[str, object] | None) -> None:
    """Print `error`, if any, and flush. A failure must not change the exit code."""
    progress_line.stop()
    try:
        sys.stdout.writelines(_format_json({"error": error}) if error else ())
        sys.stdout.flush()
    except OSError:
        discard_output(sys.stdout)


def print_warning(message: str) -> None:
    print_diagnostic(f"warning: {to_single_line(redact_passwords(message))}")


def print_outcome(as_json: bool, document: Mapping[str, object], lines: Iterable[str]) -> None:
    """Print the result of a command that took effect, which lost output cannot undo."""
    progress_line.stop()
    try:
        sys.stdout.writelines(_format_json(document) if as_json else _format_lines(lines))
        sys.stdout.flush()
    except OSError as error:
        discard_output(sys.stdout)
        print_warning(f"The command took effect, but its output was lost: {error.strerror}.")


def print_result(as_json: bool, document: Mapping[str, object], lines: Iterable[str]) -> None:
    """Print `document` if `as_json` is true, and otherwise `lines`."""
    if as_json:
        print_json(document)
    else:
        print_lines(lines)


def format_finding(finding: Finding) -> str:
    return f"{finding.location}: {finding.severity}: {finding.message} [{finding.rule}]"


def _format_json(document: Mapping[str, object]) -> Iterable[str]:
    # The output is ASCII, so no control or bidi character in agents' text reaches the terminal.
    return json.dumps(document, check_circular=False), "\n"


def _format_lines(lines: Iterable[str]) -> Iterable[str]:
    return (to_single_line(line) + "\n" for line in lines)
