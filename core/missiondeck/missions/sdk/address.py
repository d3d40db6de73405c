"""The location and options of an SDK deployment. Keep the imports light."""

from threading import RLock
from typing import Literal, NamedTuple

# Closing any descriptor of a file drops every SQLite lock that this process has on it. Hold
# this lock while any file that may be a database is open.
DATABASE_FILE_LOCK = RLock()


class SourceOptions(NamedTuple):
    """Paths that a deployment does not record, from the command-line options of the same names."""

    artifacts: str | None = None
    registry: str | None = None
    key: str | None = None


class SourceAddress(NamedTuple):
    kind: Literal["sqlite", "postgresql", "events"]
    # A real path, or a URL without its secrets: the only form that is displayed or stored.
    name: str
    url: str | None = None

    def __repr__(self) -> str:
        return f"SourceAddress({self.name!r})"
