"""The directory of pins. Keep the imports light: every scan lists it."""

import json
import logging
from collections.abc import Iterator
from pathlib import Path

from missiondeck.common.app_dirs import get_data_directory
from missiondeck.common.filesystem import UnreadableFileError, read_bytes

logger = logging.getLogger(__name__)


def get_pin_directory() -> Path:
    return get_data_directory() / "pins"


def iter_pinned_roots() -> Iterator[tuple[str, Path]]:
    """Yield each workspace root for which a key is pinned, and the path of its pin."""
    for path in sorted(get_pin_directory().glob("*.json")):
        try:
            fields = json.loads(read_bytes(path))
        except (UnreadableFileError, ValueError, RecursionError) as error:
            # Opening the pin's workspace reports the damage.
            logger.debug("Skipping the pin %s: %s", path, error)
            continue
        match fields:
            case {"for": str(subject)} if subject.startswith("/"):
                yield subject, path
