"""`missiondeck agent vouch`."""

import click

from missiondeck_console.cli.output import json_option, print_outcome
from missiondeck_console.cli.signing import passphrase_option, unlock_owner
lazy from missiondeck.missions.attestation import attest_capabilities
lazy from missiondeck.missions.workspace import Workspace


@click.command("vouch")
@click.argument("name")
@click.argument("capabilities", metavar="CAPABILITY...", nargs=-1, required=True)
@click.option("--withdraw", "is_withdrawal", is_flag=True, help="Stop vouching for them.")
@passphrase_option
@json_option
def vouch_for_agent(
    name: str,
    capabilities: tuple[str, ...],
    is_withdrawal: bool,
    passphrase_stdin: bool,
    as_json: bool,
) -> int:
    """Vouch, as the owner, for capabilities that an Agent declares. Only these count as verified.

    \b
    Example:
      missiondeck agent vouch builder code.python
    """
    with Workspace.find() as workspace:
        owner = unlock_owner(workspace, passphrase_stdin)
        verified = attest_capabilities(owner, name, capabilities, is_withdrawal=is_withdrawal)
    lines = [f"Verified capabilities of {name}: {', '.join(verified) or 'none'}."]
    print_outcome(as_json, {"agent": name, "verifiedCapabilities": verified}, lines)
    return 0
