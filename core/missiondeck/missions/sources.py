"""Detecting and opening SDK deployments. Keep the imports light: most paths are not one."""

import json
import os
import re
from collections.abc import Collection
from itertools import islice
from typing import Literal

from missiondeck.common.filesystem import (
    MAX_DOCUMENT_BYTES,
    StrPath,
    UnreadableFileError,
    open_regular_file,
)
from missiondeck.errors import MissiondeckError
from missiondeck.missions.sdk.address import DATABASE_FILE_LOCK, SourceAddress, SourceOptions
lazy from missiondeck.missions.interfaces import MissionOwner, MissionSource
lazy from missiondeck.missions.owner import Owner
lazy from missiondeck.missions.sdk.owner import SdkOwner
lazy from missiondeck.missions.sdk.source import SdkSource

_SQLITE_HEADER = b"SQLite format 3\0"
_REQUIRED_EVENT_KEYS = {"eventId", "kind", "acceptedBy"}
_MAX_DETECTION_LINES = 20
_URL_PATTERN = re.compile(
    r"(?P<scheme>[a-z]+)(?:\+\w+)?://(?P<remainder>.*)", re.DOTALL | re.IGNORECASE
)
_POSTGRES_URL_PATTERN = re.compile(
    r"(?:(?P<user>[^:@/?]*)(?::[^@/]*)?@)?"
    r"(?P<location>(?:(?:\[[\w:.%]+\]|[\w.%-]*)(?::\d+)?,)*(?:\[[\w:.%]+\]|[\w.%-]*)(?::\d+)?"
    r"(?:/[^@?]*)?)(?:\?(?P<query>[^@]*))?"
)
# A displayed URL may be pasted into a command, so it keeps the connection and TLS parameters.
_DISPLAYED_PARAMETERS = (
    *("host=", "port=", "dbname=", "user=", "service="),
    *("sslmode=", "sslrootcert=", "sslcert=", "sslkey="),
)


def detect_source_address(path_or_url: StrPath) -> SourceAddress | None:
    """Return the deployment's address, detected from a URL's scheme or a file's first lines."""
    path = os.fspath(path_or_url)
    if url := _URL_PATTERN.fullmatch(path):
        if url["scheme"].lower() in ("postgres", "postgresql"):
            return _parse_postgres_address(url["remainder"])
        if url["scheme"].lower() != "sqlite":
            raise MissiondeckError(
                f"Cannot open a {url['scheme']} URL. Use postgresql:// or sqlite://."
            )
        # As in the SDK, the path is absolute, whatever the number of leading slashes.
        return SourceAddress("sqlite", os.path.realpath("/" + url["remainder"].lstrip("/")))
    kind = _detect_file_kind(path) if os.path.isfile(path) else None
    return SourceAddress(kind, os.path.realpath(path)) if kind else None


def open_source(path_or_url: StrPath, options: SourceOptions | None = None) -> SdkSource | None:
    """Return the deployment at `path_or_url`, or None if it is not one. It is read on first use."""
    address = detect_source_address(path_or_url)
    return open_address(address, options) if address else None


def require_source(path_or_url: StrPath, options: SourceOptions | None = None) -> SdkSource:
    """Like `open_source`, but raise if `path_or_url` is not a deployment."""
    if source := open_source(path_or_url, options):
        validate_source_options(source.options, [source.address])
        return source
    # Quoted only if it exists, because it may be a connection string with a password.
    reason = f"{path_or_url} is neither" if os.path.exists(path_or_url) else "No such file exists"
    raise MissiondeckError(f"A source is an SDK database or a JSONL file of Events. {reason}.")


def validate_source_options(options: SourceOptions, addresses: Collection[SourceAddress]) -> None:
    """Reject unused `options`: an ignored registry would imply that signatures were checked."""
    if options.registry and not any(address.kind == "events" for address in addresses):
        raise MissiondeckError(
            "--registry verifies a JSONL file, one wire Event per line, and none was named. "
            "The Events in an SDK database are not signed."
        )
    if any(options) and not addresses:
        raise MissiondeckError("--artifacts and --key are for an SDK deployment. Name one.")


def open_address(address: SourceAddress, options: SourceOptions | None = None) -> SdkSource:
    return SdkSource(address, options or SourceOptions())


def unlock_owner(source: MissionSource, passphrase: str) -> MissionOwner:
    """Decrypt the owner's key with `passphrase`, to sign on `source`."""
    if source.workspace:
        return Owner.unlock(source.workspace, passphrase)
    return SdkOwner.unlock(source, passphrase)


def _parse_postgres_address(remainder: str) -> SourceAddress:
    # Strict, because a driver parses the end of an unescaped password as a host and quotes it.
    if not (match := _POSTGRES_URL_PATTERN.fullmatch(remainder)):
        raise MissiondeckError(
            "The PostgreSQL URL cannot be parsed. Write @ as %40 and / as %2F in a password, "
            "or preferably move the password to ~/.pgpass."
        )
    user = f"{match['user']}@" if match["user"] else ""
    parameters = [
        parameter
        for parameter in (match["query"] or "").split("&")
        if parameter.startswith(_DISPLAYED_PARAMETERS)
    ]
    name = f"postgresql://{user}{match['location']}" + (
        f"?{'&'.join(parameters)}" if parameters else ""
    )
    return SourceAddress("postgresql", name, f"postgresql://{remainder}")


def _detect_file_kind(path: str) -> Literal["sqlite", "events"] | None:
    try:
        with DATABASE_FILE_LOCK, open(open_regular_file(path)[0], "rb") as file:
            if file.peek(len(_SQLITE_HEADER)).startswith(_SQLITE_HEADER):
                return "sqlite"
            lines = islice(
                iter(lambda: file.readline(MAX_DOCUMENT_BYTES), b""), _MAX_DETECTION_LINES
            )
            return "events" if any(map(_is_event_line, lines)) else None
    except UnreadableFileError, OSError:
        return None


def _is_event_line(line: bytes) -> bool:
    if b'"acceptedBy"' not in line:
        return False
    try:
        document = json.loads(line.splitlines()[0])
    except ValueError, RecursionError:
        return False
    return isinstance(document, dict) and document.keys() >= _REQUIRED_EVENT_KEYS
