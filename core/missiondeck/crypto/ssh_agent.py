"""Asks the ssh-agent at `SSH_AUTH_SOCK` which keys it holds."""

import os
lazy import socket

from missiondeck.crypto.keys import PublicKey
from missiondeck.errors import MissiondeckError

TIMEOUT_SECONDS = 5.0
# A length of 1, then SSH_AGENTC_REQUEST_IDENTITIES.
_IDENTITIES_REQUEST = b"\0\0\0\x01\x0b"
_MAX_REPLY_BYTES = 256 * 1024  # OpenSSH's limit.


class SshAgentTimeoutError(MissiondeckError):
    code = "AUTH_REQUIRED"


def is_held_by_ssh_agent(key: PublicKey) -> bool:
    """Return whether the ssh-agent lists `key`, alone or in a certificate."""
    if not (socket_path := os.environ.get("SSH_AUTH_SOCK")):
        return False
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(TIMEOUT_SECONDS)
            connection.connect(socket_path)
            connection.sendall(_IDENTITIES_REQUEST)
            with connection.makefile("rb") as reply:
                length = int.from_bytes(reply.read(4))
                return key.raw in reply.read(min(length, _MAX_REPLY_BYTES))
    except TimeoutError as error:
        raise SshAgentTimeoutError(
            f"The ssh-agent at {socket_path} did not say within {TIMEOUT_SECONDS:g} s whether it "
            f"holds {key.fingerprint}. Restart it, or correct SSH_AUTH_SOCK."
        ) from error
    except OSError:  # A stale SSH_AUTH_SOCK: no process can sign through it.
        return False
