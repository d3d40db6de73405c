"""The per-user configuration, data and cache directories, which are outside any project."""

import os
from pathlib import Path
from typing import Literal

lazy from platformdirs import PlatformDirs

HOME_VARIABLE = "MISSIONDECK_HOME"


def get_config_directory() -> Path:
    """Return the directory of the settings file and user themes."""
    return _get_directory("config")


def get_data_directory() -> Path:
    """Return the directory of state that cannot be rebuilt: keys, pins, history and marks."""
    return _get_directory("data")


def get_cache_directory() -> Path:
    """Return the directory of projection caches, which may be deleted at any time."""
    return _get_directory("cache")


def _get_directory(kind: Literal["config", "data", "cache"]) -> Path:
    if home := os.environ.get(HOME_VARIABLE):
        return Path(home).absolute() / kind
    path: Path = getattr(PlatformDirs("missiondeck"), f"user_{kind}_path")
    return path
