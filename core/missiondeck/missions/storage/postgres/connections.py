"""PostgreSQL connections, and the classification of failures as outages or permanent errors."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo

from missiondeck.missions.errors import CommitUnconfirmedError, StoreError, StoreUnavailableError
from missiondeck.missions.storage.postgres.tls import compute_tls_options
from missiondeck.missions.storage.postgres.url import parse_store_url
from missiondeck.missions.storage.store_directory import LOCK_TIMEOUT_SECONDS
lazy from missiondeck.missions.storage.postgres.diagnosis import find_permanent_failure_hint

Connection = psycopg.Connection[tuple[Any, ...]]

SCHEMA_NAME = "missiondeck"

_POOLING_PROBE_COUNT = 3
# These detect an unresponsive network in about ten seconds. The URL can override each.
_DEFAULT_OPTIONS = {
    "application_name": "missiondeck",
    "connect_timeout": "4",
    "keepalives_idle": "4",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "10000",
}
# Server-side keepalives release the locks of a client that disappears during a transaction.
# Query plans are cached, so a sequential scan planned for a small table would persist as it grows.
_SESSION_SETUP_SQL = f"""
    SET search_path = {SCHEMA_NAME};
    SET lock_timeout = '{LOCK_TIMEOUT_SECONDS}s';
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 3; SET tcp_keepalives_count = 3;
    SET tcp_user_timeout = 20000;
    SET enable_seqscan = off; SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false)
        WHERE current_setting('synchronous_commit') = 'off'
"""


def connect_to_server(display_name: str, options: Mapping[str, Any]) -> Connection:
    """Connect with libpq's `options`. Errors show `display_name`, never a password."""
    options = {
        **_DEFAULT_OPTIONS,
        **options,
        **compute_tls_options(options),
        "client_encoding": "UTF8",
    }
    try:
        conninfo = make_conninfo("", **options)
        return psycopg.connect(conninfo, autocommit=True, cursor_factory=psycopg.RawCursor)
    except psycopg.Error as error:
        reason, hint = _extract_reason(error), find_permanent_failure_hint(options, error)
    # Raised outside the handler, because the psycopg exception references the password.
    if hint:
        raise StoreError(f"Cannot connect to {display_name}: {reason}. {hint}")
    raise _build_offline_error(display_name, reason)


class ConnectionPool:
    """Gives each transaction its own connection, and reuses those that are still usable."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._options = parse_store_url(url)
        self._idle_connections: list[Connection] = []
        self._is_pooling_checked = False

    def open_connection(self) -> Connection:
        connection = connect_to_server(self.url, self._options)
        try:
            with self._translate_errors(connection):
                if not self._is_pooling_checked:
                    self._require_own_session(connection)
                    self._is_pooling_checked = True
                connection.execute(_SESSION_SETUP_SQL)
        except StoreError:
            connection.close()
            raise
        return connection

    @contextmanager
    def begin_transaction(self, begin_statement: str = "BEGIN") -> Iterator[Connection]:
        """Roll back on any exception. A block that writes must call `commit_transaction`."""
        connection = self._acquire_connection(begin_statement)
        end_transaction = connection.rollback
        try:
            with self._translate_errors(connection):
                yield connection
            if connection.closed:  # The block suppressed a failure, so its result is invalid.
                raise _build_offline_error(self.url, "the connection was lost")
            # On a rollback, psycopg drops every prepared statement.
            end_transaction = connection.commit
        finally:
            self._release_connection(connection, end_transaction)

    def commit_transaction(self, connection: Connection, statement: str = "COMMIT") -> None:
        if connection.info.transaction_status == psycopg.pq.TransactionStatus.INERROR:
            # COMMIT would roll back, and report success.
            raise StoreError(f"{self.url}: a statement failed, so nothing was changed.")
        try:
            connection.execute(statement, prepare=False)
        except psycopg.Error as error:
            if not _is_connection_lost(connection, error):
                raise
            raise CommitUnconfirmedError(
                f"{self.url} went offline before it confirmed the change, which may or may not "
                "have been made. Check the Mission when the server is online again."
            ) from error

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle_connections.pop().close()

    def _require_own_session(self, connection: Connection) -> None:
        """Raise if a pooler shares the server session of `connection` with other clients."""
        backend_pid = _read_backend_pid(connection)
        if backend_pid == connection.info.backend_pid:
            return  # A pooler reports a pid of its own to the client.
        with connect_to_server(self.url, self._options) as other_connection:
            for _ in range(_POOLING_PROBE_COUNT):
                if (
                    _read_backend_pid(other_connection) == backend_pid
                    or _read_backend_pid(connection) != backend_pid
                ):
                    raise StoreError(
                        f"{self.url} uses transaction pooling, which loses LISTEN and session "
                        "settings. Connect to the server directly, or set pool_mode = session."
                    )

    def _acquire_connection(self, begin_statement: str) -> Connection:
        # An idle connection may have been dropped although the server is reachable now.
        try:
            return self._execute_begin(self._idle_connections.pop(), begin_statement)
        except IndexError, StoreUnavailableError:
            self.close()
        return self._execute_begin(self.open_connection(), begin_statement)

    def _execute_begin(self, connection: Connection, begin_statement: str) -> Connection:
        try:
            with self._translate_errors(connection):
                connection.execute(begin_statement, prepare=False)
        except BaseException:
            connection.close()
            raise
        return connection

    def _release_connection(
        self, connection: Connection, end_transaction: Callable[[], None]
    ) -> None:
        try:
            end_transaction()
        except psycopg.Error:
            connection.close()
        else:
            self._idle_connections.append(connection)

    @contextmanager
    def _translate_errors(self, connection: Connection) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            if _is_connection_lost(connection, error):
                raise _build_offline_error(self.url, _extract_reason(error)) from error
            raise StoreError(f"{self.url}: {_format_query_error(error)}") from error


def _read_backend_pid(connection: Connection) -> int:
    [(backend_pid,)] = connection.execute("SELECT pg_backend_pid()", prepare=False)
    return int(backend_pid)


def _build_offline_error(display_name: str, reason: str) -> StoreUnavailableError:
    return StoreUnavailableError(
        f"{display_name} is offline: {reason}. Check the server and the network."
    )


def _is_connection_lost(connection: Connection, error: psycopg.Error) -> bool:
    """Close `connection` if `error` is fatal: psycopg can detect a dead socket before libpq."""
    if isinstance(error, psycopg.OperationalError) and _is_fatal(error):
        connection.close()
    return connection.closed


def _is_fatal(error: psycopg.Error) -> bool:
    return error.sqlstate is None or error.diag.severity_nonlocalized != "ERROR"


def _format_query_error(error: psycopg.Error) -> str:
    match error:
        case psycopg.errors.UndefinedTable():
            return (
                "there is no workspace here that this role can read. Check the URL, "
                "or create one: missiondeck init --store URL"
            )
        case psycopg.errors.LockNotAvailable():
            return (
                f"the lock timeout of {LOCK_TIMEOUT_SECONDS} s expired for this Mission. Try again."
            )
    return (
        f"{_extract_reason(error)}. Nothing was changed. "
        "Check the server, and the role's privileges."
    )


def _extract_reason(error: psycopg.Error) -> str:
    """Return the first line of `error` for display, without libpq's list of attempts."""
    line = str(error).partition("\n")[0]
    return line.rpartition("failed: ")[2].removeprefix("FATAL:").strip(" .")
