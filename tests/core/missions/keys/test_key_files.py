"""Key files that ssh-keygen writes, and keys that an ssh-agent holds."""

import shutil
import socket
import subprocess
import tempfile
from base64 import b64decode, b64encode
from pathlib import Path

import pytest

from missiondeck.crypto import ssh_agent
from missiondeck.crypto.openssh import parse_key_header
from missiondeck.errors import MissiondeckError
from missiondeck.missions.key_replacement import rotate_key
from missiondeck.missions.owner import Owner
from missiondeck.missions.owner_key import (
    SigningKeyError,
    change_passphrase,
    get_default_key_file,
    read_public_key,
    unlock_key,
)
from missiondeck.missions.setup import OwnerKey, init_workspace
from tests.support.missions import PASSPHRASE

pytestmark = pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="OpenSSH is not installed")


def run_ssh_keygen(path, *options):
    command = ["ssh-keygen", "-q", "-t", "ed25519", "-a", "1", "-N", PASSPHRASE, "-f", path]
    subprocess.run([*command, *options], check=True)
    return path


def rewrite_key_bytes(path, transform):
    begin, *body, end = path.read_bytes().splitlines()
    path.write_bytes(b"\n".join([begin, b64encode(transform(b64decode(b"".join(body)))), end]))


@pytest.fixture
def socket_path(monkeypatch):
    # `tmp_path` can exceed the limit of 108 bytes.
    with tempfile.TemporaryDirectory() as directory:
        monkeypatch.setenv("SSH_AUTH_SOCK", f"{directory}/agent")
        yield f"{directory}/agent"


@pytest.fixture
def add_to_agent(socket_path, tmp_path):
    def add_key(key_file):
        plain_file = Path(shutil.copyfile(key_file, tmp_path / "plain"))
        plain_file.chmod(0o600)
        decrypt = ["ssh-keygen", "-q", "-p", "-P", PASSPHRASE, "-N", "", "-f", plain_file]
        subprocess.run(decrypt, check=True, capture_output=True)
        subprocess.run(["ssh-add", "-q", plain_file], check=True)

    with subprocess.Popen(["ssh-agent", "-D", "-a", socket_path], stdout=subprocess.PIPE) as agent:
        agent.stdout.readline()  # It prints after it has bound the socket.
        yield add_key
        agent.terminate()


@pytest.mark.parametrize("cipher", ["aes256-ctr", "aes256-cbc", "aes256-gcm@openssh.com"])
def test_supported_cipher_unlocks_only_with_its_passphrase(tmp_path, cipher):
    path = run_ssh_keygen(tmp_path / "id", "-Z", cipher)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert unlock_key(path, PASSPHRASE).public_key == read_public_key(tmp_path / "id.pub")
    with pytest.raises(SigningKeyError, match="does not unlock"):
        unlock_key(path, "wrong")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-Z", "chacha20-poly1305@openssh.com"], "cipher chacha20-poly1305@openssh.com, which"),
        (["-Z", "aes128-ctr"], "cipher aes128-ctr, which is not supported"),
        (["-Z", "3des-cbc"], "cipher 3des-cbc, which is not supported"),
        (["-t", "ecdsa"], "its type is ecdsa-sha2-nistp256"),
        (["-t", "ecdsa", "-m", "PEM"], "PEM or PKCS#8 format"),
        (["-t", "ecdsa", "-m", "PKCS8"], "PEM or PKCS#8 format"),
        (["-N", ""], "has no passphrase"),
    ],
)
def test_unusable_key_error_names_the_cause(tmp_path, options, message):
    with pytest.raises(SigningKeyError, match=message):
        unlock_key(run_ssh_keygen(tmp_path / "id", *options), PASSPHRASE)


def test_security_key_error_names_its_type(tmp_path):
    path, key_type = run_ssh_keygen(tmp_path / "id"), b"sk-ssh-ed25519@openssh.com"
    header = b"\0\0\0\x33\0\0\0\x0bssh-ed25519"
    sk_header = (40 + len(key_type)).to_bytes(4) + len(key_type).to_bytes(4) + key_type
    rewrite_key_bytes(path, lambda raw: raw.replace(header, sk_header))
    with pytest.raises(SigningKeyError, match="its type is sk-ssh-ed25519@openssh"):
        unlock_key(path, PASSPHRASE)


def test_truncated_key_is_reported_as_damaged(tmp_path):
    path = run_ssh_keygen(tmp_path / "id", "-Z", "aes256-gcm@openssh.com")
    content = path.read_bytes()
    for length in range(1, 300, 7):
        path.write_bytes(content)
        rewrite_key_bytes(path, lambda raw, length=length: raw[:-length])
        with pytest.raises(SigningKeyError, match="is damaged"):
            unlock_key(path, PASSPHRASE)
    path.write_bytes(content[:200])
    with pytest.raises(SigningKeyError, match="is damaged"):
        unlock_key(path, PASSPHRASE)


def test_passphrase_change_keeps_the_key_the_link_and_the_kdf_rounds(tmp_path):
    path, link = run_ssh_keygen(tmp_path / "id", "-a", "17"), tmp_path / "link"
    link.symlink_to(path)
    change_passphrase(link, unlock_key(link, PASSPHRASE), "another passphrase")
    command = ["ssh-keygen", "-y", "-P", "another passphrase", "-f", path]
    public_line = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert public_line.strip() == read_public_key(tmp_path / "id.pub").openssh_line
    assert (link.is_symlink(), parse_key_header(path.read_bytes()).kdf_rounds) == (True, 17)


def test_key_in_ssh_agent_cannot_be_pinned(tmp_path, add_to_agent):
    add_to_agent(key_file := run_ssh_keygen(tmp_path / "id"))
    with pytest.raises(SigningKeyError, match="ssh-agent holds"):
        init_workspace(tmp_path / "project", PASSPHRASE, key_file=key_file)
    with pytest.raises(SigningKeyError, match="ssh-agent holds"):
        OwnerKey.from_private_file(key_file, PASSPHRASE)
    other_file = run_ssh_keygen(tmp_path / "other")
    init_workspace(tmp_path / "project", PASSPHRASE, key_file=other_file).close()


def test_pinned_key_in_ssh_agent_signs_only_a_rotation(harness, add_to_agent):
    add_to_agent(get_default_key_file())
    with pytest.raises(SigningKeyError, match=r"ssh-agent holds.*missiondeck key rotate"):
        Owner.unlock(harness.workspace, PASSPHRASE)
    rotate_key(harness.workspace, PASSPHRASE, "new")
    harness.owner = Owner.unlock(harness.workspace, "new")
    assert harness.create_mission()


def test_stale_socket_is_ignored_but_a_timeout_is_an_error(harness, socket_path, monkeypatch):
    Owner.unlock(harness.workspace, PASSPHRASE)
    monkeypatch.setattr(ssh_agent, "TIMEOUT_SECONDS", 0.05)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(socket_path)
        listener.listen()
        with pytest.raises(MissiondeckError, match="did not say within"):
            Owner.unlock(harness.workspace, PASSPHRASE)
