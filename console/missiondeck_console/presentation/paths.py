"""Formats file paths for display."""

import os
from collections.abc import Sequence


def shorten_path(path: str, roots: Sequence[str] = ()) -> str:
    """Return `path` relative to the root if `roots` has exactly one, else with `~` for home."""
    if len(roots) == 1 and path.startswith(f"{roots[0]}/"):
        return path[len(roots[0]) + 1 :]
    home = os.path.expanduser("~")
    return f"~{path[len(home) :]}" if f"{path}/".startswith(f"{home}/") else path
