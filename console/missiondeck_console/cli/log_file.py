"""The debug log that the `MISSIONDECK_LOG` environment variable enables."""

import logging
import os
from typing import override

from missiondeck.errors import MissiondeckError
from missiondeck.text import redact_passwords, to_single_line

logger = logging.getLogger(__name__)

# Not the root logger: third-party debug records may contain secrets or Message text.
_LOGGER_NAMES = ("missiondeck", "missiondeck_console")
_RECORD_FORMAT = "%(asctime)s %(process)d %(levelname)s %(name)s: %(message)s"


class _SanitizingFormatter(logging.Formatter):
    """Formats each record as one line, so that agents' text cannot imitate another record."""

    @override
    def format(self, record: logging.LogRecord) -> str:
        return to_single_line(redact_passwords(super().format(record)))


def enable_file_logging(path: str) -> None:
    """Append all of missiondeck's log records to `path`, which is created with mode 0600."""
    try:
        os.close(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600))
        handler = logging.FileHandler(path, encoding="utf-8")
    except OSError as error:
        raise MissiondeckError(
            f"Cannot open the log file {path}: {error.strerror}. Change or unset MISSIONDECK_LOG."
        ) from error
    handler.setFormatter(_SanitizingFormatter(_RECORD_FORMAT))
    logging.raiseExceptions = False  # A full disk must not print tracebacks over the console.
    for name in _LOGGER_NAMES:
        logging.getLogger(name).addHandler(handler)
        logging.getLogger(name).setLevel(logging.DEBUG)
    logger.debug("Logging started")
