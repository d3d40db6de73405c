"""Classifying a failed connection without its message, which the server and libpq translate."""

import ctypes
import re
import selectors
import sys
import time
from collections.abc import Mapping
from typing import Any

import psycopg
from psycopg import pq
from psycopg.conninfo import make_conninfo

_PQERRORS_SQLSTATE = 3
_ATTEMPT_TIMEOUT_SECONDS = 4
_ADDRESS_OPTIONS = ("host", "hostaddr", "port", "service", "connect_timeout")
# Connection exception, insufficient resources, operator intervention, system and internal error.
_TRANSIENT_SQLSTATE_CLASSES = ("08", "53", "57", "58", "XX")

_LOGIN_HINT = "Check the URL, and the password in ~/.pgpass or PGPASSWORD."
_TLS_HINT = (
    "Check sslmode, sslrootcert and the server's certificate. Beyond loopback, sslmode is "
    "verify-full unless the URL sets it."
)


def find_permanent_failure_hint(options: Mapping[str, Any], error: psycopg.Error) -> str | None:
    """Return how to fix the failure `error` of connecting with `options`, or None for an outage."""
    if isinstance(error, psycopg.errors.ConnectionTimeout):
        return None
    if isinstance(error, psycopg.ProgrammingError) or (
        error.pgconn and error.pgconn.needs_password
    ):
        return _LOGIN_HINT
    if (status := _ping_server(options)) != pq.Ping.OK:
        return _LOGIN_HINT if status == pq.Ping.NO_ATTEMPT else None
    if (message := _read_failure_message(options)) is None:
        return None
    if sqlstates := re.findall(rb":  ([0-9A-Z]{5})$", message, re.MULTILINE):
        is_transient = sqlstates[-1].decode().startswith(_TRANSIENT_SQLSTATE_CLASSES)
        # PgBouncer reports a failed login as a protocol violation.
        is_rejected = sqlstates[-1] == b"08P01" and error.pgconn and error.pgconn.used_password
        return _LOGIN_HINT if is_rejected or not is_transient else None
    # The server answers and sent no error, so libpq itself refused it, unless it has just stopped.
    # During a failover, libpq refuses every server for `target_session_attrs`.
    if "target_session_attrs" in options or _ping_server(options) != pq.Ping.OK:
        return None
    return _TLS_HINT


def _load_libpq() -> ctypes.CDLL:
    """Return psycopg's extension module, which resolves the symbols of its bundled libpq."""
    return ctypes.CDLL(sys.modules[pq.PGconn.__module__].__file__)


def _ping_server(options: Mapping[str, Any]) -> int:
    """Ask whether the server accepts connections. It is not verified, so send it no credential."""
    conninfo = make_conninfo(
        "user=missiondeck_ping dbname=postgres require_auth=none sslmode=prefer "
        "sslrootcert='' sslcertmode=disable gssencmode=disable",
        **{name: options[name] for name in _ADDRESS_OPTIONS if name in options},
    )
    # psycopg's wrapper holds the GIL while it waits, which would freeze the console.
    return int(_load_libpq().PQping(conninfo.encode()))


def _read_failure_message(options: Mapping[str, Any]) -> bytes | None:
    """Connect again with SQLSTATEs in place of messages. Return None on success or a timeout."""
    connection = pq.PGconn.connect_start(make_conninfo("", **options).encode())
    try:
        # libpq has no other access to the SQLSTATE of a login, and psycopg does not wrap this.
        _load_libpq().PQsetErrorVerbosity(
            ctypes.c_void_p(connection.pgconn_ptr), _PQERRORS_SQLSTATE
        )
        deadline = time.monotonic() + _ATTEMPT_TIMEOUT_SECONDS
        status: int = pq.PollingStatus.WRITING
        while connection.status != pq.ConnStatus.BAD:
            is_reading = status == pq.PollingStatus.READING
            with selectors.DefaultSelector() as selector:
                event = selectors.EVENT_READ if is_reading else selectors.EVENT_WRITE
                selector.register(connection.socket, event)
                if not selector.select(deadline - time.monotonic()):
                    return None
            if (status := connection.connect_poll()) == pq.PollingStatus.OK:
                return None
        return connection.error_message
    finally:
        connection.finish()
