"""Showing running checks on a terminal."""

import codecs
import sys

from missiondeck.bridge.git.checks import CheckObserver
from missiondeck.text import to_single_line, visible
from missiondeck_console.cli.progress import progress_line


def create_check_observer() -> CheckObserver:
    """Return an observer that copies each check's output to standard error, if it is a terminal."""
    if not sys.stderr.isatty():
        return CheckObserver()
    decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def print_text(text: str) -> None:
        progress_line.stop()
        print(text, end="", file=sys.stderr, flush=True)

    return CheckObserver(
        on_start=lambda command: print_text(f"Running check: {to_single_line(command)}\n"),
        on_output=lambda chunk: print_text(visible(decoder.decode(chunk))),
    )
