"""`missiondeck audit`."""

import os

import click

from missiondeck.common.findings import get_exit_code
from missiondeck.common.process_pool import create_process_pool
from missiondeck.missions.audit import audit as audit_workspace
from missiondeck.missions.workspace import Workspace
from missiondeck.text import to_single_line
from missiondeck_console.cli.output import (
    format_finding,
    json_option,
    print_diagnostic,
    print_result,
)
from missiondeck_console.cli.signing import passphrase_option, unlock_owner

# One replay keeps no more than this many workers busy.
_MAX_WORKER_COUNT = 3


@click.command()
@click.option(
    "--acknowledge",
    is_flag=True,
    help="With the owner key, accept the listed faults and rebuild edited records.",
)
@passphrase_option
@json_option
def audit(acknowledge: bool, passphrase_stdin: bool, as_json: bool) -> int:
    """Replay every Group, checking order, signatures and Artifacts.

    Finds an Event that was edited, removed or moved, a changed blob, stored state that does not
    match the Events, a forged Approval, and a store that was rolled back.

    \b
    Example:
      missiondeck audit
    """
    with Workspace.find() as workspace:
        if acknowledge:
            _acknowledge_faults(workspace, passphrase_stdin)
        # The workers are forked on first use, which a small workspace never reaches.
        with create_process_pool(min(os.process_cpu_count() or 1, _MAX_WORKER_COUNT)) as executor:
            findings = audit_workspace(workspace, executor)
    clean_message = "Clean: every Event, Command and Artifact is as it was signed."
    document = {"findings": [finding.to_json() for finding in findings]}
    print_result(as_json, document, list(map(format_finding, findings)) or [clean_message])
    return get_exit_code(findings)


def _acknowledge_faults(workspace: Workspace, passphrase_stdin: bool) -> None:
    """List the faults on stderr before the passphrase prompt, and acknowledge exactly those."""
    if faults := workspace.verifier.verify_workspace():
        print_diagnostic("The store fails verification. Your passphrase acknowledges:")
        for fault in faults:
            print_diagnostic(to_single_line(f"- {fault.title}: {fault.cause}."))
        unlock_owner(workspace, passphrase_stdin).acknowledge_faults(faults)
