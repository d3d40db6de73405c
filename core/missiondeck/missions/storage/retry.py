"""Retrying an operation while a shared store is unavailable."""

import time
from collections.abc import Callable
lazy import logging

from missiondeck.missions.errors import StoreUnavailableError

# Longer than a server restart, and well below the clock skew that a Command may have.
RETRY_TIMEOUT_SECONDS = 60.0
RETRY_INTERVAL_SECONDS = 0.25


def retry_while_unavailable[T](operation: Callable[[], T]) -> T:
    """Call the idempotent `operation` until the store responds or the retry timeout expires."""
    deadline = time.monotonic() + RETRY_TIMEOUT_SECONDS
    while True:
        try:
            return operation()
        except StoreUnavailableError as error:
            if time.monotonic() >= deadline:
                raise
            logging.getLogger(__name__).debug("Retrying after: %s", error)
        time.sleep(RETRY_INTERVAL_SECONDS)
