"""The URL of a shared store. It is saved and displayed, so it must not contain a secret."""

import re

import psycopg
from psycopg.conninfo import conninfo_to_dict

from missiondeck.errors import MissiondeckError

_SECRET_OPTION_PATTERN = re.compile(r"password|secret|scram_.*_key")


def parse_store_url(url: str) -> dict[str, str]:
    """Return the libpq options of `url`. No error quotes `url` or chains an error that does."""
    scheme, _, remainder = url.partition("://")
    # Checked first, because libpq parses a password that contains a slash as a database name.
    if ":" in remainder.rpartition("@")[0]:
        raise _build_password_error()
    options = _parse_libpq_options(url) if scheme in ("postgresql", "postgres") else None
    if options is None or not re.fullmatch("[0-9,]*", options.get("port", "")):
        raise MissiondeckError(
            "The store URL is invalid. Write it as postgresql://USER@HOST:PORT/DATABASE"
        )
    if any(map(_SECRET_OPTION_PATTERN.search, options)):
        raise _build_password_error()
    return options


def _parse_libpq_options(url: str) -> dict[str, str] | None:
    try:
        return {name: str(value) for name, value in conninfo_to_dict(url).items()}
    except psycopg.Error, ValueError:
        return None


def _build_password_error() -> MissiondeckError:
    return MissiondeckError(
        "The store URL contains a password, which would be saved where agents can read it. "
        "Remove it, and put it in ~/.pgpass or PGPASSWORD."
    )
