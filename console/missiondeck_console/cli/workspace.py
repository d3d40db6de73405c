"""`missiondeck init` and `join`: creating a workspace and pinning its owner's key."""

from collections.abc import Callable
from pathlib import Path

import click

from missiondeck.missions.owner_key import get_default_key_file
from missiondeck.missions.protocol import ids
from missiondeck.missions.setup import (
    OwnerKey,
    init_workspace,
    join_workspace,
    require_key_outside_project,
    require_no_workspace,
)
from missiondeck.missions.workspace import Workspace
from missiondeck_console.cli.output import json_option, print_outcome
from missiondeck_console.cli.signing import passphrase_option, read_passphrase

FILE_PATH = click.Path(dir_okay=False, path_type=Path)

store_option = click.option(
    "--store", metavar="URL", help="A PostgreSQL database to share. By default, a local file."
)


def add_owner_key_options[Callback: Callable[..., object]](callback: Callback) -> Callback:
    public_key_option = click.option(
        "--owner-key",
        "public_file",
        metavar="PUBFILE",
        type=FILE_PATH,
        help="The owner's public key: enough to read, and to run agents.",
    )
    private_key_option = click.option(
        "--key", "key_file", type=FILE_PATH, help="The owner's private key, to sign here too."
    )
    return public_key_option(private_key_option(passphrase_option(callback)))


def read_owner_key_options(
    public_file: Path | None, key_file: Path | None, from_stdin: bool
) -> OwnerKey | None:
    """Return the key that `--owner-key` or `--key` specifies, if any."""
    if public_file and key_file:
        raise click.UsageError("Give --owner-key or --key, not both.")
    if key_file:
        return OwnerKey.from_private_file(key_file, read_passphrase(from_stdin))
    return OwnerKey.from_public_file(public_file) if public_file else None


def print_workspace(
    workspace: Workspace,
    as_json: bool,
    headline: str,
    extra_fields: dict[str, object] | None = None,
) -> None:
    owner, pin = ids.shorten_id(workspace.organization.owner.id), workspace.read_current_pin()
    key_file = pin and pin.key_file and str(pin.key_file)
    document = {
        "workspace": workspace.name,
        "store": workspace.store_url,
        "owner": owner,
        "fingerprint": workspace.owner_key.fingerprint,
        "keyFile": key_file,
    }
    lines = [
        headline,
        f"  store  {workspace.store_url or workspace.store_directory}",
        f"  owner  {owner}, {workspace.owner_key.fingerprint}",
        f"  key    {key_file or 'not on this machine, which can read and run agents'}",
    ]
    print_outcome(as_json, document | (extra_fields or {}), lines)


@click.command()
@click.option("--owner", metavar="NAME", help="The owner's name. By default, your login name.")
@click.option(
    "--key",
    "key_file",
    type=FILE_PATH,
    help="An Ed25519 key in OpenSSH format, with a passphrase, and not in ssh-agent. "
    "Generated if missing.",
)
@store_option
@passphrase_option
@json_option
def init(
    owner: str | None,
    key_file: Path | None,
    store: str | None,
    passphrase_stdin: bool,
    as_json: bool,
) -> None:
    """Create a workspace in this directory, and pin its owner's key.

    \b
    Examples:
      missiondeck init --owner ada
      missiondeck init --store postgresql://deck@db.example.com/shop
    """
    root, key_file = Path.cwd(), key_file or get_default_key_file()
    # Validate the arguments before asking for a passphrase.
    require_no_workspace(root, store)
    require_key_outside_project(root, key_file)
    passphrase = read_passphrase(passphrase_stdin, confirm=not key_file.exists())
    with init_workspace(root, passphrase, owner=owner, key_file=key_file, store=store) as workspace:
        print_workspace(workspace, as_json, f"Created a workspace in {workspace.root}.")


@click.command()
@click.argument("url", required=False)
@add_owner_key_options
@json_option
def join(
    url: str | None,
    public_file: Path | None,
    key_file: Path | None,
    passphrase_stdin: bool,
    as_json: bool,
) -> None:
    """Work from this directory in the shared workspace at URL, and pin its owner's key.

    With no URL, pins the key for the local workspace that is already here.

    \b
    Example:
      missiondeck join postgresql://deck@db.example.com/shop --owner-key owner.pub
    """
    owner_key = read_owner_key_options(public_file, key_file, passphrase_stdin)
    if owner_key is None:
        raise click.UsageError(
            "Give the owner's key: --owner-key PUBFILE, from `missiondeck key` on the owner's "
            "machine, or --key FILE to sign here too."
        )
    with join_workspace(".", owner_key, url) as workspace:
        print_workspace(workspace, as_json, f"Joined the workspace in {workspace.root}.")
