"""The owner's key: an Ed25519 key in OpenSSH format, always encrypted with a passphrase."""

from pathlib import Path
from typing import cast

from cryptography.exceptions import InvalidTag, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from missiondeck.common.app_dirs import get_data_directory
from missiondeck.common.filesystem import StrPath, lock_directory, read_bytes, write_atomically
from missiondeck.crypto.keys import PrivateKey, PublicKey
from missiondeck.crypto.openssh import BEGIN_MARKER, KeyFileHeader, parse_key_header
from missiondeck.crypto.ssh_agent import is_held_by_ssh_agent
from missiondeck.errors import MissiondeckError
from missiondeck.missions.public_keys import read_keyring

_KDF_ROUNDS = 16  # The default of ssh-keygen.


def get_default_key_file() -> Path:
    return get_data_directory() / "owner_ed25519"


class SigningKeyError(MissiondeckError):
    code = "AUTH_REQUIRED"


class WrongPassphraseError(SigningKeyError):
    pass


def create_key(path: Path, passphrase: str) -> PrivateKey:
    """Generate a key at `path`. If another process created one first, unlock that instead."""
    key = generate_key()
    content = _encrypt_key(key, passphrase, _KDF_ROUNDS)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with lock_directory(path.parent):
        if path.exists():
            return unlock_key(path, passphrase)
        write_atomically(path, content, 0o600)
    return key


def generate_key() -> PrivateKey:
    return PrivateKey(Ed25519PrivateKey.generate().private_bytes_raw())


def write_key(path: Path, key: PrivateKey, passphrase: str) -> None:
    content = _encrypt_key(key, passphrase, _KDF_ROUNDS)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    write_atomically(path, content, 0o600)


def change_passphrase(path: Path, key: PrivateKey, new_passphrase: str) -> None:
    """Encrypt `key`, which was unlocked from `path`, again. The KDF never gets weaker."""
    path = path.resolve()  # Replacing a symbolic link would leave the old passphrase valid.
    with lock_directory(path.parent):
        header = _parse_header(path, read_bytes(path))
        if header.public_key != key.public_key:
            raise SigningKeyError(
                f"{path} no longer contains {key.public_key.fingerprint}. Try again."
            )
        content = _encrypt_key(key, new_passphrase, max(header.kdf_rounds, _KDF_ROUNDS))
        write_atomically(path, content, 0o600)


def unlock_key(path: Path, passphrase: str) -> PrivateKey:
    content, password = read_bytes(path), _encode_passphrase(passphrase)
    header = _parse_header(path, content)
    try:
        key = serialization.load_ssh_private_key(content, password)
    except UnsupportedAlgorithm as error:
        raise SigningKeyError(
            f"{path} is encrypted with the cipher {header.cipher}, which is not supported. "
            f"Convert it: ssh-keygen -p -Z aes256-ctr -f {path}"
        ) from error
    except (ValueError, InvalidTag) as error:
        # Only a failed checksum or authentication tag depends on the passphrase.
        if isinstance(error, InvalidTag) or "checksum" in str(error):
            raise WrongPassphraseError(
                f"That passphrase does not unlock {path}. Try again."
            ) from error
        raise _build_damage_error(path, error) from error
    return PrivateKey(cast(Ed25519PrivateKey, key).private_bytes_raw())


def require_key_not_in_ssh_agent(key: PublicKey, path: Path, advice: str) -> None:
    if is_held_by_ssh_agent(key):
        raise SigningKeyError(
            f"ssh-agent holds the key in {path} ({key.fingerprint}), so any process can sign "
            f"Approvals with it, without the passphrase. {advice}"
        )


def read_public_key(path: StrPath) -> PublicKey:
    """Read the current key from a file that `missiondeck key` or `key export` printed."""
    keys = read_keyring([path]).list_active_keys()
    if len(keys) != 1:
        raise SigningKeyError(
            f"{path} has {len(keys)} keys that are not retired; expected 1. Use `missiondeck key`."
        )
    return keys[0]


def _parse_header(path: Path, content: bytes) -> KeyFileHeader:
    """Return the header of a key file. Raise unless it has an encrypted Ed25519 key."""
    if BEGIN_MARKER not in content:
        kind = "in PEM or PKCS#8 format, " if b"PRIVATE KEY-----" in content else ""
        raise SigningKeyError(
            f"{path} is {kind}not an OpenSSH private key. Create one: ssh-keygen -t ed25519"
        )
    try:
        header = parse_key_header(content)
    except ValueError as error:
        raise _build_damage_error(path, error) from error
    if header.public_key is None:
        raise SigningKeyError(
            f"{path} is not an Ed25519 key: its type is {header.key_type}; expected ssh-ed25519. "
            "Create one: ssh-keygen -t ed25519"
        )
    if header.cipher == "none":
        raise SigningKeyError(
            f"{path} has no passphrase, so any agent could sign with it. "
            f"Add one: ssh-keygen -p -f {path}"
        )
    return header


def _build_damage_error(path: Path, error: Exception) -> SigningKeyError:
    return SigningKeyError(
        f"{path} is damaged: {error}. Restore it from a backup, or run: missiondeck key recover"
    )


def _encrypt_key(key: PrivateKey, passphrase: str, kdf_rounds: int) -> bytes:
    file_format = serialization.PrivateFormat.OpenSSH
    builder = file_format.encryption_builder().kdf_rounds(kdf_rounds)
    return Ed25519PrivateKey.from_private_bytes(key.seed).private_bytes(
        serialization.Encoding.PEM, file_format, builder.build(_encode_passphrase(passphrase))
    )


def _encode_passphrase(passphrase: str) -> bytes:
    if not passphrase:
        raise SigningKeyError(
            "The passphrase is empty. Enter one: it prevents agents from signing as you."
        )
    return passphrase.encode(errors="surrogateescape")
