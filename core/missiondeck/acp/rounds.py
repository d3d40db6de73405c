"""Finding the round that continues a finished folder, which itself is never modified."""

import json
import os

from missiondeck.acp.collaboration import Collaboration, resolve_previous_round
from missiondeck.acp.constants import PROTOCOL_FILE
from missiondeck.acp.validation.protocol import PREVIOUS_ROUND_KEY
from missiondeck.acp.validation.state_machine import FINAL_PHASES
from missiondeck.acp.validation.syntax import decode_document, parse_json_object
from missiondeck.common.filesystem import UnreadableFileError, read_bytes


def can_start_new_round(collaboration: Collaboration) -> bool:
    """Return whether `collaboration` is in a final phase or has an invalid log."""
    return collaboration.phase in FINAL_PHASES or collaboration.log_error is not None


def find_latest_round(collaboration: Collaboration) -> str | None:
    """Return the path of the last round that descends from `collaboration`, if there is one."""
    if not can_start_new_round(collaboration):
        return None
    next_rounds = _map_next_rounds(os.path.dirname(collaboration.path))
    path = collaboration.path
    while path in next_rounds:
        path = next_rounds.pop(path)  # Removing each link ends a cycle.
    return None if path == collaboration.path else path


def _map_next_rounds(directory: str) -> dict[str, str]:
    """Map each folder in `directory` that has a next round to the newest such round."""
    try:
        with os.scandir(directory) as entries:
            paths = [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
    except OSError:
        return {}
    links = sorted(filter(None, map(_read_round_link, paths)))
    return {previous_path: path for _, path, previous_path in links}


def _read_round_link(path: str) -> tuple[str, str, str] | None:
    """Return the `createdAt`, path and previous round of the folder `path`, if it is a round."""
    try:
        content = read_bytes(f"{path}/{PROTOCOL_FILE}", follow_symlinks=False)
        if PREVIOUS_ROUND_KEY.encode() not in content:
            return None
        fields = parse_json_object(decode_document(content, "replace"))
    except UnreadableFileError, json.JSONDecodeError:
        return None
    previous_path = resolve_previous_round(path, fields)
    return (str(fields.get("createdAt")), path, previous_path) if previous_path else None
