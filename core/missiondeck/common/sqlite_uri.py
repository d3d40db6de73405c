"""SQLite URIs. `Path.as_uri` imports `urllib.request`, which adds 20 ms to every command."""

import os
from urllib.parse import quote

from missiondeck.common.filesystem import StrPath


def format_sqlite_uri(path: StrPath, query: str) -> str:
    return f"file://{quote(os.fsencode(os.path.abspath(path)))}?{query}"
