"""Verifying an Approval offline, with only the owner's public key."""

from missiondeck.common.filesystem import StrPath, read_bytes
from missiondeck.common.strict_json import JsonParseError, parse_json_file
from missiondeck.crypto.keyring import Keyring
from missiondeck.crypto.keys import PublicKey
from missiondeck.missions.errors import CommandRejectedError
from missiondeck.missions.protocol.documents import Approval
from missiondeck.review.changes.source import VerificationError
lazy from missiondeck.review.changes.acp_folder import AcpFolderSource


def verify_approval(path: StrPath, owner_key: PublicKey | Keyring) -> Approval:
    """Return the Approval in the file `path`.

    Raise `VerificationError` unless `owner_key` signed it as a root Mission's final approval.
    """
    return verify_approval_content(read_bytes(path), path, owner_key)


def verify_approval_content(
    content: bytes, path: StrPath, owner_key: PublicKey | Keyring
) -> Approval:
    """Like `verify_approval`, for `content`. `path` names it in errors."""
    try:
        document, ambiguity = parse_json_file(content)
        approval = Approval.parse_document(document)
    except JsonParseError as error:
        raise VerificationError(f"{path}:{error.line}: {error}.") from error
    except CommandRejectedError as error:
        raise VerificationError(f"{path} is not a valid Approval: {error}") from error
    if ambiguity:  # JSON parsers disagree on duplicate keys, which could hide the signed value.
        raise VerificationError(f"{path} is not a valid Approval: {ambiguity}.")
    keyring = Keyring.from_key(owner_key) if isinstance(owner_key, PublicKey) else owner_key
    if not approval.find_signer(keyring):
        raise _build_signature_error(path, approval, keyring)
    if (approval.kind, approval.decision) != ("mission_final", "approved"):
        raise VerificationError(
            f"{path} has kind '{approval.kind}' and decision '{approval.decision}'; "
            "a Mission's final approval has 'mission_final' and 'approved'."
        )
    return approval


def verify_folder(approval: Approval, path: StrPath) -> int:
    """Raise `VerificationError` unless the ACP folder `path` has the signed names and contents.

    Return the number of files that were compared.
    """
    return AcpFolderSource.verify_content(approval, path)


def _build_signature_error(
    path: StrPath, approval: Approval, keyring: Keyring
) -> VerificationError:
    keys = [entry.key for entry in keyring.entries]
    if retired_key := next(filter(approval.is_signed_by, keys), None):
        return VerificationError(
            f"{path} is signed by the retired key {retired_key.fingerprint}, but is not among the "
            "documents that it had signed when it was retired. Do not trust it."
        )
    return VerificationError(
        f"{path} is not signed by {' or '.join(key.fingerprint for key in keys)}: the file was "
        "edited, or the key is not its owner's. After a key rotation, use: missiondeck key export"
    )
