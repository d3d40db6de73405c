"""The `missiondeck` entry point: run the command, and convert failures to exit codes."""

import io
import os
import sys
from typing import NoReturn
lazy import traceback

from missiondeck.errors import IncompleteError, MissiondeckError
from missiondeck.text import redact_passwords, visible
from missiondeck_console.cli.output import (
    print_diagnostic,
    print_error_document,
    print_outcome,
    print_warning,
)
from missiondeck_console.cli.progress import progress_line
lazy from missiondeck_console.cli.acp.dispatch import parse_agent_command
lazy from missiondeck_console.cli.log_file import enable_file_logging
lazy from missiondeck_console.cli.root import run_command
lazy from missiondeck_console.cli.status_report import print_status

# The commands whose time grows with the project.
_PROGRESS_LABELS = {
    "adopt": "Adopting",
    "approve": "Approving",
    "audit": "Verifying every Event",
    "check": "Checking",
    "export": "Exporting",
    "import": "Importing",
    "merge": "Merging",
    "review": "Polling",
    "search": "Searching",
    "status": "Reading the project",
    "sync": "Synchronizing",
    "verify": "Verifying",
}
_WARNING_EXIT_CODE = 1
_ERROR_EXIT_CODE = 2
_INTERRUPTED_EXIT_CODE = 130


def main() -> NoReturn:
    # A standard stream is None if the parent process closed its descriptor.
    sys.stdin = sys.stdin or open(os.devnull)  # noqa: SIM115
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The locale may not be UTF-8.
    arguments = sys.argv[1:]
    as_json = "--json" in arguments
    try:
        if log_path := os.environ.get("MISSIONDECK_LOG"):
            enable_file_logging(log_path)
        sys.exit(_dispatch_command(arguments))
    except IncompleteError as error:
        warning = {"code": error.code, "message": redact_passwords(str(error))}
        print_warning(str(error))
        print_outcome(as_json, error.result_fields | {"warning": warning}, [])
        sys.exit(_WARNING_EXIT_CODE)
    except MissiondeckError as error:
        _report_error(error.code, str(error), as_json)
    except OSError as error:
        prefix = f"{error.filename}: " if isinstance(error.filename, str) else ""
        _report_error("IO_ERROR", prefix + (error.strerror or str(error)), as_json)
    except MemoryError:
        message = "Out of memory. Raise the memory limit, or pass fewer paths."
        _report_error("OUT_OF_MEMORY", message, as_json)
    except KeyboardInterrupt:
        _exit_with_error("INTERRUPTED", "Interrupted.", as_json, _INTERRUPTED_EXIT_CODE)
    except Exception as error:
        # An uncaught exception would exit with 1, which means "valid, with warnings".
        print_diagnostic(visible(redact_passwords(traceback.format_exc())))
        message = f"internal error in missiondeck: {error!r}. Please report it."
        _report_error("INTERNAL", message, as_json)


def _dispatch_command(arguments: list[str]) -> int | None:
    if arguments and arguments[0] in _PROGRESS_LABELS:
        progress_line.start(_PROGRESS_LABELS[arguments[0]])
    try:
        return _select_and_run(arguments)
    finally:
        progress_line.stop()


def _select_and_run(arguments: list[str]) -> int | None:
    # `status` and the agents' `acp` commands bypass click, whose import is much of their time.
    if arguments[:1] == ["acp"] and (run_agent_command := parse_agent_command(arguments[1:])):
        return run_agent_command()
    if arguments[:1] == ["status"]:
        paths = [argument for argument in arguments[1:] if argument not in ("--line", "--json")]
        # click reports an unknown option, and a path that exists but cannot be read.
        if all(not path.startswith("-") and os.access(path, os.R_OK) for path in paths):
            as_line, as_json = "--line" in arguments, "--json" in arguments
            return print_status(paths, None, as_line=as_line, as_json=as_json)
    return run_command(arguments)


def _report_error(error_code: str, message: str, as_json: bool) -> NoReturn:
    message = redact_passwords(message)
    print_diagnostic(f"error: {visible(message)}")
    _exit_with_error(error_code, message, as_json, _ERROR_EXIT_CODE)


def _exit_with_error(error_code: str, message: str, as_json: bool, exit_code: int) -> NoReturn:
    print_error_document({"code": error_code, "message": message} if as_json else None)
    sys.exit(exit_code)
