"""`missiondeck demo`."""

import os
import shlex
import signal
import sys
from contextlib import ExitStack
from functools import partial
from typing import NoReturn

import click

from missiondeck.errors import MissiondeckError
from missiondeck_console.cli.output import json_option, print_result
lazy from missiondeck.missions.protocol import ids
lazy from missiondeck.review.poll import review
lazy from missiondeck_console.demo.guide import GUIDED_SCRIPT, format_next_step
lazy from missiondeck_console.demo.runner import INTERACTIVE_STEP_SECONDS, DemoRunner, start_demo
lazy from missiondeck_console.presentation.review_commands import (
    build_verify_commands,
    find_program,
)
lazy from missiondeck_console.tui.launch import run_console

_TERMINATION_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@click.command("demo")
@click.option(
    "--dir",
    "directory",
    type=click.Path(),
    metavar="D",
    help="A new or empty directory in which to keep the project.",
)
@click.option("--headless", is_flag=True, help="Run without delays or the console, then exit.")
@json_option
def run_demo(directory: str | None, headless: bool, as_json: bool) -> int:
    """Run scripted agents in a git project, then review, merge and verify their work.

    The passphrase is: demo

    The project is deleted afterwards, unless you pass --dir or approve a Mission. Its demo key is
    in D/home, so set MISSIONDECK_HOME to that directory when you run other commands there.

    \b
    Examples:
      missiondeck demo
      missiondeck demo --dir /tmp/shop --headless
    """
    if not (headless or (sys.stdin.isatty() and sys.stderr.isatty())):
        raise MissiondeckError("The demo's console needs a terminal. In a script, add --headless.")
    step_seconds = 0 if headless else INTERACTIVE_STEP_SECONDS
    received_signals: list[int] = []
    _defer_termination_signals(received_signals)
    try:
        with ExitStack() as cleanup:
            demo = cleanup.enter_context(start_demo(directory, step_seconds=step_seconds))
            exit_code = 0
            if headless:
                demo.run_until(lambda: bool(received_signals) or demo.is_idle())
            else:
                # The console then opens with the first step as its selected row.
                click.echo("Starting the demo's agents…", err=True)
                demo.run_until(
                    lambda: bool(received_signals) or demo.has_permission_request(),
                    grants_requests=False,
                )
            if not (headless or received_signals):
                exit_code = _open_console(demo, cleanup)
                _defer_termination_signals([])  # The console restores the default handlers.
            document, lines = _build_summary(demo, has_own_directory=directory is not None)
    except MissiondeckError:
        if not received_signals:  # Ctrl-C also ends the git commands that are running.
            raise
    if received_signals:
        return 128 + received_signals[0]
    if exit_code == 0 and (headless or document["dir"] or as_json):
        print_result(as_json, document, lines)
    return exit_code


def _defer_termination_signals(received_signals: list[int]) -> None:
    """Record signals instead of raising. An exception inside `Popen` would orphan its process."""
    for signal_number in _TERMINATION_SIGNALS:
        signal.signal(signal_number, lambda number, _: received_signals.append(number))


def _open_console(demo: DemoRunner, cleanup: ExitStack) -> int:
    def force_exit(signal_number: int, _: object) -> NoReturn:
        try:
            cleanup.close()
        finally:
            os._exit(128 + signal_number)

    # After a termination signal, the console sets an alarm in case its shutdown hangs.
    signal.signal(signal.SIGALRM, force_exit)
    try:
        return run_console(
            [str(demo.root)],
            format_banner=partial(format_next_step, demo.mission_ids[GUIDED_SCRIPT]),
            passphrase_hint=f"the demo's is: {demo.scenario.passphrase}",
        )
    finally:
        signal.alarm(0)


def _build_summary(
    demo: DemoRunner, *, has_own_directory: bool
) -> tuple[dict[str, object], list[str]]:
    """Return the final state of the demo, as a JSON document and as lines of text."""
    mission_documents, lines = [], []
    for mission_id in demo.mission_ids.values():
        result = review(demo.workspace, mission_id)
        mission = result.view.mission
        mission_documents.append(
            {"id": mission.id, "title": mission.title, "state": mission.state, "go": result.go}
        )
        line = f"{ids.shorten_id(mission.id)}  {mission.title}: {mission.state.replace('_', ' ')}"
        is_submitted = mission.state == "awaiting_approval"
        lines.append(f"{line}, {'go' if result.go else 'no-go'}" if is_submitted else line)
    approved_ids = demo.list_approved_missions()
    is_kept = has_own_directory or bool(approved_ids)
    document: dict[str, object] = {
        "dir": str(demo.root) if is_kept else None,
        "home": str(demo.home) if is_kept else None,
        "passphrase": demo.scenario.passphrase,
        "missions": mission_documents,
    }
    if not is_kept:
        return document, [*lines, "", "The project was temporary. To keep it, pass --dir."]
    lines += [
        "",
        f"The project is kept, with the passphrase {demo.scenario.passphrase}. To open it:",
        f"  cd {shlex.quote(str(demo.root))}",
        f"  export MISSIONDECK_HOME={shlex.quote(str(demo.home))}",
        f"  {shlex.quote(find_program())}",
    ]
    if approved_ids:
        commands = build_verify_commands(review(demo.workspace, approved_ids[0]))
        lines += ["", "To verify what you merged:", *(f"  {command}" for command in commands)]
    return document, lines
