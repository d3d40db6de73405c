"""The secret that authenticates cache entries, so that an edited cache cannot hide a row.

It is in the data directory, and so is as well protected as the pins are.
"""

import logging
import os
from pathlib import Path

from missiondeck.common.app_dirs import get_data_directory
from missiondeck.common.filesystem import UnreadableFileError, read_bytes, write_atomically

logger = logging.getLogger(__name__)

_SECRET_SIZE = 32


def read_cache_secret() -> bytes | None:
    """Return the secret, or None if it is missing or damaged."""
    try:
        secret = read_bytes(_get_secret_path())
    except UnreadableFileError:
        return None
    return secret if len(secret) == _SECRET_SIZE else None


def create_cache_secret() -> bytes:
    """Store a new secret. If two processes race, the loser's entries are rebuilt once."""
    path, secret = _get_secret_path(), os.urandom(_SECRET_SIZE)
    try:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        write_atomically(path, secret, 0o600)
    except OSError as error:
        logger.info("Cannot write %s, so the next start will not use the cache: %s", path, error)
    return secret


def _get_secret_path() -> Path:
    return get_data_directory() / "cache_secret"
