"""The files that hold the console's drafts, and removing a passphrase that was typed into one."""

import os
from collections.abc import Mapping
from pathlib import Path
lazy import logging

from missiondeck.common.app_dirs import get_data_directory
from missiondeck.errors import MissiondeckError
lazy from missiondeck.common.versioned_file import JsonFormat

MIN_DISTINCT_SECRET_LENGTH = 8  # A shorter secret can occur in a text by coincidence.

_RECOVERY_HINT = "Delete the file."


def get_draft_directory() -> Path:
    return get_data_directory() / "drafts"


def read_draft(path: Path) -> dict[str, str]:
    """Return the values of the draft at `path` by field name. An unreadable draft has none."""
    try:
        fields = JsonFormat(_RECOVERY_HINT).read(path) or {}
    except MissiondeckError as error:
        logging.getLogger(__name__).info("Cannot read a draft: %s", error)
        return {}
    values = fields.get("values")
    if not isinstance(values, dict):
        return {}
    return {name: text for name, text in values.items() if isinstance(text, str)}


def write_draft(path: Path, values: Mapping[str, str]) -> None:
    """Write the draft at `path`, or delete it if `values` is empty."""
    if values:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        JsonFormat(_RECOVERY_HINT).write(path, {"values": values}, mode=0o600)
    elif os.path.lexists(path):
        path.unlink()


def remove_secret(values: Mapping[str, str], secret: str) -> dict[str, str]:
    """Return `values` without `secret`, and without the fields that held nothing else."""
    remaining = {name: text for name, text in values.items() if text.strip() != secret.strip()}
    if len(secret) < MIN_DISTINCT_SECRET_LENGTH:
        return remaining
    return {name: text.replace(secret, "") for name, text in remaining.items()}


def erase_secret_from_drafts(secret: str) -> None:
    """Remove `secret` from the drafts of every project. This never raises."""
    for path in get_draft_directory().glob("*.json"):
        values = read_draft(path)
        if (remaining := remove_secret(values, secret)) != values:
            try:
                write_draft(path, remaining)
            except OSError as error:
                logging.getLogger(__name__).warning("Cannot rewrite %s: %s", path, error)
