"""Keeps capability tokens out of Groups, where every member could read and use them."""

import re

from missiondeck.missions.errors import CommandRejectedError

TOKEN_PREFIX = "mdcap1."
_TOKEN_PATTERN = re.compile(re.escape(TOKEN_PREFIX.encode()) + rb"[\w-]{100}")


def reject_embedded_token(content: bytes, subject: str) -> None:
    """Raise if `content` contains a capability token. `subject` names it in the error."""
    if _TOKEN_PATTERN.search(content):
        raise CommandRejectedError(
            "AUTH_FORBIDDEN",
            f"{subject} contains a capability token, which must not enter a Group. "
            f"Remove the text that starts with {TOKEN_PREFIX}",
        )
