"""`missiondeck key`: printing, exporting and replacing the owner's key."""

import sys
from functools import partial

import click

from missiondeck.crypto.keys import PrivateKey, PublicKey
from missiondeck.crypto.trusted_keys import list_pinned_roots
from missiondeck.errors import MissiondeckError
from missiondeck.missions.key_replacement import (
    ReplacementResult,
    recover_key,
    require_pin,
    rotate_unlocked_key,
)
from missiondeck.missions.owner import unlock_pinned_key
from missiondeck.missions.owner_key import change_passphrase
from missiondeck.missions.public_keys import format_keyring
from missiondeck.missions.registry_export import build_key_registry
from missiondeck.missions.storage.workspace_directory import find_workspace_root
from missiondeck.missions.workspace import Workspace
from missiondeck.projection.inbox.marks import InboxMarks, get_marks_path
from missiondeck.text import format_count
from missiondeck_console.cli.output import (
    json_option,
    print_json,
    print_outcome,
    print_result,
    print_warning,
)
from missiondeck_console.cli.signing import passphrase_option, read_passphrase
lazy from missiondeck.review.marks import sign_marks_with_successor


@click.group("key", invoke_without_command=True)
@json_option
@click.pass_context
def key_group(context: click.Context, as_json: bool) -> None:
    """Print the owner's pinned public key as one OpenSSH line, or manage the key.

    \b
    Examples:
      missiondeck key > owner.pub
      missiondeck key rotate
    """
    if context.invoked_subcommand:
        context.default_map = {context.invoked_subcommand: {"as_json": as_json}}
        return
    with Workspace.find() as workspace:
        key = require_pin(workspace).key
        _print_with_notices(workspace, as_json, _serialize_key(key), [key.openssh_line])


@key_group.command("list")
@json_option
def list_keys(as_json: bool) -> None:
    """List the current key and the keys that it replaced.

    \b
    Example:
      missiondeck key list
    """
    with Workspace.find() as workspace:
        key, history = require_pin(workspace).key, workspace.read_trust_state().history
        entries = [_serialize_key(key) | {"status": "current"}]
        lines = [f"{key.fingerprint}  current"]
        for retired in history.retired_keys if history else ():
            signature_count = len(retired.signed_digests)
            entries.append(
                _serialize_key(retired.public_key)
                | {"status": "retired", "reason": retired.reason, "retiredAt": retired.retired_at}
                | {"signatures": signature_count}
            )
            lines.append(
                f"{retired.public_key.fingerprint}  retired by {retired.reason} on "
                f"{retired.retired_at[:10]}, with {format_count(signature_count, 'signature')}"
            )
        _print_with_notices(workspace, as_json, {"keys": entries}, lines)


@key_group.command("export")
@json_option
def export_keys(as_json: bool) -> None:
    """Print all of the owner's public keys, for --owner-key in CI.

    Each retired key verifies only what it had signed when it was retired.

    \b
    Example:
      missiondeck key export > owner.pub
    """
    with Workspace.find() as workspace:
        require_pin(workspace)
        lines = list(format_keyring(workspace.owner_keys))
        _print_with_notices(workspace, as_json, {"keys": lines}, lines)


@key_group.command("registry")
@json_option
def export_registry(as_json: bool) -> None:
    """Print the public keys that verify this workspace's Events, as JSON for --registry.

    \b
    Example:
      missiondeck key registry > registry.json
    """
    with Workspace.find() as workspace:
        require_pin(workspace)
        print_json(build_key_registry(workspace))


@key_group.command("rotate")
@passphrase_option
@json_option
def rotate(passphrase_stdin: bool, as_json: bool) -> int:
    """Replace the owner's key with a new one that it endorses. Old Approvals stay verified.

    Reads the old passphrase, then the new one: two lines with --passphrase-stdin. Applies to
    every workspace on this machine that has the same key.

    \b
    Example:
      missiondeck key rotate
    """
    with Workspace.find() as workspace:
        key = unlock_pinned_key(workspace, read_passphrase(passphrase_stdin))
        new_passphrase = _read_new_passphrase(passphrase_stdin)
        result = rotate_unlocked_key(workspace, key, new_passphrase, partial(_sign_marks, key))
    return _print_replacement(result, as_json, "Rotated", "Other hosts follow automatically.")


@key_group.command("recover")
@click.option(
    "--distrust", metavar="FINGERPRINT", help="Stop trusting what this key and later ones signed."
)
@passphrase_option
@json_option
def recover(distrust: str | None, passphrase_stdin: bool, as_json: bool) -> int:
    """Replace a key whose file or passphrase is lost. Reads only the new passphrase.

    The old key does not endorse the new one, so the recovery stays visible in every Mission, and
    each other host must pin the new key itself.

    \b
    Example:
      missiondeck key recover
    """
    with Workspace.find() as workspace:
        require_pin(workspace)
        passphrase = read_passphrase(passphrase_stdin, confirm=True)
        result = recover_key(workspace, passphrase, distrust=distrust)
    advice = "On each other host, run: missiondeck join URL --owner-key owner.pub"
    return _print_replacement(result, as_json, "Recovered", advice)


@key_group.command("passphrase")
@passphrase_option
@json_option
def change_key_passphrase(passphrase_stdin: bool, as_json: bool) -> None:
    """Change the key file's passphrase. The key stays the same.

    Reads the old passphrase, then the new one: two lines with --passphrase-stdin.

    \b
    Example:
      missiondeck key passphrase
    """
    with Workspace.find() as workspace:
        key = unlock_pinned_key(workspace, read_passphrase(passphrase_stdin))
        key_file = workspace.get_signing_key_file()
    change_passphrase(key_file, key, _read_new_passphrase(passphrase_stdin))
    lines = [f"Changed the passphrase of {key_file}. Copies of it keep the old passphrase."]
    print_outcome(as_json, _serialize_key(key.public_key) | {"keyFile": str(key_file)}, lines)


def _read_new_passphrase(from_stdin: bool) -> str:
    passphrase = read_passphrase(from_stdin, confirm=True)
    if not passphrase and not sys.stdin.isatty():
        raise click.UsageError(
            "Line 2 of standard input is empty or missing; expected the new passphrase."
        )
    return passphrase


def _serialize_key(key: PublicKey) -> dict[str, object]:
    return {"key": key.openssh_line, "fingerprint": key.fingerprint}


def _print_with_notices(
    workspace: Workspace, as_json: bool, document: dict[str, object], lines: list[str]
) -> None:
    findings = workspace.list_key_findings()
    print_result(as_json, document | {"findings": [item.to_json() for item in findings]}, lines)
    if not as_json:  # Standard output is usually redirected to a key file.
        for finding in findings:
            print(f"{finding.severity}: {finding.message}", file=sys.stderr)


def _sign_marks(retired_key: PrivateKey, key: PrivateKey) -> None:
    try:
        InboxMarks(get_marks_path()).sign_with_successor(retired_key.public_key, key)
    except (MissiondeckError, OSError) as error:  # Nothing may prevent a rotation.
        print_warning(f"The inbox rows that you hid will reappear: {error}")
    for root in list_pinned_roots(retired_key.public_key):
        try:
            if find_workspace_root(root) == root:  # Pins outlive deleted projects.
                with Workspace(root) as workspace:
                    sign_marks_with_successor(workspace, key)
        except (MissiondeckError, OSError) as error:
            print_warning(f"The viewed marks of {root} will be unconfirmed: {error}")


def _print_replacement(result: ReplacementResult, as_json: bool, verb: str, advice: str) -> int:
    retired_file = result.retired_key_file and str(result.retired_key_file)
    document = _serialize_key(result.key) | {
        "keyFile": str(result.key_file),
        "retired": _serialize_key(result.retired_key) | {"keyFile": retired_file},
        "workspaces": list(map(str, result.updated_roots)),
        "unfinished": {str(root): error for root, error in result.errors_by_root.items()},
    }
    lines = [
        f"{verb} the owner key in {format_count(len(result.updated_roots), 'workspace')}.",
        *(f"  workspace  {root}" for root in result.updated_roots),
        f"  new key    {result.key.fingerprint}",
        f"             {result.key_file}",
        f"  retired    {result.retired_key.fingerprint}",
        *([f"             {retired_file}"] if retired_file else []),
        "Back up the new key file. For CI, run: missiondeck key export > owner.pub",
        advice,
    ]
    print_outcome(as_json, document, lines)
    for root, error in result.errors_by_root.items():
        print_warning(f"{root} still has the retired key. Repeat this command there. {error}")
    return 1 if result.errors_by_root else 0
